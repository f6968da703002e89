"""Costly second-order steps, which give the last digits and the exact zeros."""
