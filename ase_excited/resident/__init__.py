"""The resident process, which keeps models loaded between calls, and its thin client."""
