"""Least squares with a nuclear norm.

For regression, one eigendecomposition of X's smaller Gram matrix makes the loss diagonal, and serves a whole path.
ADMM's own dual variable is then feasible, so the gap falls with the square of the error.

For completion, the point is kept as two thin factors, and a step reads only the observed entries. It alternates ridge
regressions for the factors, adds the gradient's leading directions, and finds all the singular values by non-negative
least squares, which drops those that should be zero. The certificate takes the whole matrix's top singular value once,
at the end. Where the rank grows so high that this costs more than proximal steps would, `proximal` goes on.

Elsewhere, the norm's prox finds only the singular values above its threshold, from the smaller Gram matrix.
"""
