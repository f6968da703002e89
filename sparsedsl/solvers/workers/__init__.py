"""A loss that is reduced on a cluster's workers, and the outer loop through which the other solvers reach it."""
