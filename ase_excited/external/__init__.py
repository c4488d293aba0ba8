"""Serving other programs: ORCA, Gaussian and mudslide."""
