"""Rewrites that remove variables and constraints before a model is laid out. `rules.py` applies them."""
