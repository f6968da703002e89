"""A large matrix times a few vectors. BLAS rearranges the matrix first, which takes longer than the product."""

from ..arrays import Array
from .jit import kernel


@kernel
def dot_in_threes(A: Array, V: Array, out: Array) -> None:
    """out = A @ V.T, four lines and three vectors at a time. The last of each stands in for those past the end."""
    last, end = len(A) - 1, len(V) - 1
    for top in range(0, len(A), 4):
        a, b, c, d = A[top], A[min(top + 1, last)], A[min(top + 2, last)], A[min(top + 3, last)]
        for left in range(0, len(V), 3):
            u, v, w = V[left], V[min(left + 1, end)], V[min(left + 2, end)]
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = 0.0
            for i in range(len(a)):
                au, av, aw = au + a[i] * u[i], av + a[i] * v[i], aw + a[i] * w[i]
                bu, bv, bw = bu + b[i] * u[i], bv + b[i] * v[i], bw + b[i] * w[i]
                cu, cv, cw = cu + c[i] * u[i], cv + c[i] * v[i], cw + c[i] * w[i]
                du, dv, dw = du + d[i] * u[i], dv + d[i] * v[i], dw + d[i] * w[i]
            totals = au, av, aw, bu, bv, bw, cu, cv, cw, du, dv, dw
            for line in range(min(4, len(A) - top)):
                for vector in range(min(3, len(V) - left)):
                    out[top + line, left + vector] = totals[3 * line + vector]
