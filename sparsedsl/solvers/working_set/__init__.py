"""Choosing columns for the driver, and holding them."""
