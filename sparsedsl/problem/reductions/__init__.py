"""Solving a model by solves of other models."""
