"""Cheap steps, which the driver runs."""
