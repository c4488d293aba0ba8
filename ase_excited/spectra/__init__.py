"""Spectra with their uncertainty."""
