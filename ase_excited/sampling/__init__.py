"""Geometries from a model: initial conditions, scans, minima and crossing points."""
