"""Choosing the penalty level: lambda_max, paths, cross-validation and stability selection."""
