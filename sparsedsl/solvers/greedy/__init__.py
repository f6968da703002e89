"""Heuristics for models that bound a count."""
