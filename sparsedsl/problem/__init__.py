"""Choosing a solver, running it, and reporting the answer."""
