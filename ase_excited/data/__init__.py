"""Reference data: reading, checking, merging, splitting and thinning it."""
