"""Linear programs on dense matrices.

Each entry of x, and each row of the matrices, has a piecewise linear function, so no slack or split variable is added.
A step follows the steepest edge past as many kinks as still lower the objective. Where most rows are constraints that
the start misses, as in basis pursuit, the same steps are taken on the dual. The answer is a vertex, found afresh from
its basis and then certified.
"""
