"""A matrix times a few vectors. BLAS rearranges the matrix first, which takes longer than the product."""

from ..arrays import Array
from .blocks import index
from .jit import routine

THIN = 24  # vectors, past which BLAS is as quick and has threads


@routine
def dot_in_threes(lines: Array, count: int, n: int, vectors: Array, at: int, number: int, out: Array, top: int) -> None:
    """Write the products of the first lines with the vectors from `at`, a vector to each row of `out` from `top`.

    Both lie flat, n entries each, and set the precision. They are taken four lines and three vectors at a time, and the
    last of each stands in for those past the end.
    """
    for first in range(0, count, 4):
        a, b, c, d = first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
        for left in range(0, number, 3):
            u, v, w = left, min(left + 1, number - 1), min(left + 2, number - 1)
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = lines.dtype.type(0)
            for i in range(n):
                x, y = vectors[index(at + u * n + i)], vectors[index(at + v * n + i)]
                z, line = vectors[index(at + w * n + i)], lines[index(a * n + i)]
                au, av, aw, line = au + line * x, av + line * y, aw + line * z, lines[index(b * n + i)]
                bu, bv, bw, line = bu + line * x, bv + line * y, bw + line * z, lines[index(c * n + i)]
                cu, cv, cw, line = cu + line * x, cv + line * y, cw + line * z, lines[index(d * n + i)]
                du, dv, dw = du + line * x, dv + line * y, dw + line * z
            for vector, one, two, three, four in (u, au, bu, cu, du), (v, av, bv, cv, dv), (w, aw, bw, cw, dw):
                row = index(top + vector)
                out[row, index(a)], out[row, index(b)], out[row, index(c)], out[row, index(d)] = one, two, three, four
