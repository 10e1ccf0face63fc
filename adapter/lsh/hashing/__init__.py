"""Fit hyperplanes to the projected rows, and find a row's bucket in each table."""
