"""The fallback on cvxpy."""
