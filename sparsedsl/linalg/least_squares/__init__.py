"""Least squares on fixed rows whose weights change by many orders of magnitude. `choice.py` picks a method."""
