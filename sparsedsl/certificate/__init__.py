"""Turning any point into a duality gap."""
