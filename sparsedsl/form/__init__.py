"""The normal form as data: what the compiler makes, and solvers read."""
