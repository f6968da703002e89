"""Linear programs on dense matrices."""
