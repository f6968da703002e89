"""From terms to the normal form that solvers read."""
