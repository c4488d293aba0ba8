"""Fitting a committee to a data set, and measuring its errors."""
