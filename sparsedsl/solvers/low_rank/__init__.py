"""Least squares with a nuclear norm."""
