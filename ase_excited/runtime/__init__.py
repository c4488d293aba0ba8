"""Serving: model files, Hamiltonians and the committee. Imports no torch."""
