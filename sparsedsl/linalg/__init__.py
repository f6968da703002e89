"""Factors, solves and other numerical tools that know nothing of models."""
