"""Array type names, and the few array idioms that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

EPS = float(np.finfo(float).eps)


def inner(a: Array, b: Array) -> float:
    """The sum of a * b. For a long one BLAS would wake threads, which then spin on the cores that kernels need."""
    if a.size < 8192:
        return float(np.vdot(a, b))
    order: Any = "F" if a.shape == b.shape and a.flags.f_contiguous and b.flags.f_contiguous else "C"
    return float(np.einsum("i,i->", a.ravel(order), b.ravel(order)))


def offsets(sizes: Any) -> Array:
    """Where consecutive runs of these sizes start, then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes
    return np.add.accumulate(starts, out=starts)


def read_only(array: Array) -> Array:
    """A view that cannot be written to; the array itself keeps its flags."""
    view = array.view()
    view.flags.writeable = False
    return view


def for_kernel(array: Array) -> Array:
    """Writable float64 in C order, copied only if need be. Any other type would compile a kernel again."""
    array = np.asarray(array, float, "C")
    return array if array.flags.writeable else array.copy()
