"""NumPy's functions on expressions. Left to itself, NumPy would take an expression for one opaque scalar."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..errors import ModelError
from ..size_limits import check_size
from ..storage.labels import labels_of
from ..storage.reading import as_finite
from .expressions import NUMPY_FUNCTIONS, Expression, call_formula, checked_axis, constant_expression
from .functions import diff, hstack, stacked, vstack
from .linear_maps import Mix


def _rearranged(function: Callable[..., Any], x: Expression, *arguments: Any, **options: Any) -> Expression:
    positions = np.asarray(function(x.positions, *arguments, **options))
    return x.gathered(positions, call_formula(function.__name__, x.text))


def _sum(x: Expression, axis: Any = None, *, keepdims: bool = False) -> Expression:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes, total = sorted({checked_axis(x, own) for own in given}), x.sum() if axis is None else x
    for own in () if axis is None else reversed(axes):
        total = total.sum(own)
    return total.reshape([1 if own in axes else size for own, size in enumerate(x.shape)]) if keepdims else total


def _mean(x: Expression, axis: Any = None, *, keepdims: bool = False) -> Expression:
    total = _sum(x, axis, keepdims=keepdims)
    return total / (x.size // total.size)


def _average(x: Expression, axis: Any = None, weights: Any = None) -> Expression:
    if weights is None:
        return _mean(x, axis)
    values = as_finite(weights, "numpy.average's weights")
    if values.shape == x.shape:
        total = _sum(x * weights, axis)
        sums = values.sum(axis)
        index = labels_of(weights, "weights")[1 - checked_axis(x, axis)] if x.ndim == 2 and sums.ndim == 1 else None
        return total.entrywise(constant_expression(sums, (index,)), "/")
    if axis is None or values.shape != (x.shape[checked_axis(x, axis)],):
        raise ModelError(f"numpy.average needs weights of shape {x.shape}, or one for each entry along its axis.")
    return _sum(_rearranged(np.moveaxis, x, axis, -1) * weights, -1) / values.sum()


def _cumsum(x: Expression, axis: Any = None) -> Expression:
    x = x.reshape(-1) if axis is None else x
    axis = checked_axis(x, axis or 0)
    length = x.shape[axis]
    check_size("memory", 24 * x.size * length, f"numpy.cumsum of {length:,} entries", "Solve for the sums, with diff")
    lines = np.moveaxis(x.positions, axis, -1)
    later, earlier = (lines[..., index].ravel() for index in np.tril_indices(length))
    matrix = sp.csr_array((np.ones(len(later)), (later, earlier)), (x.size, x.size))
    return x.mapped(Mix(matrix), x.shape, call_formula("cumsum", x.text))


def _dot(a: Any, b: Any) -> Expression:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b if isinstance(a, Expression) else b * a
    return a @ b if isinstance(a, Expression) else b.__rmatmul__(a)


def _stack(items: Any, axis: int = 0) -> Expression:
    return stacked(np.stack, items, axis=axis)


def _concatenate(items: Any, axis: int | None = 0) -> Expression:
    return stacked(np.concatenate, items, axis=axis)


_REARRANGING = (
    *(np.ravel, np.reshape, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.broadcast_to),
    *(np.flip, np.roll, np.take, np.delete, np.repeat, np.tile, np.diagonal),
)
NUMPY_FUNCTIONS.update({function: partial(_rearranged, function) for function in _REARRANGING})
NUMPY_FUNCTIONS.update(
    {
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
        np.sum: _sum,
        np.mean: _mean,
        np.average: _average,
        np.cumsum: _cumsum,
        np.diff: lambda x, n=1, axis=-1: diff(x, n, axis=axis),
        np.trace: lambda x, offset=0: _rearranged(np.diagonal, x, offset).sum(-1),
        np.dot: _dot,
        np.hstack: hstack,
        np.vstack: vstack,
        np.column_stack: partial(stacked, np.column_stack),
        np.stack: _stack,
        np.concatenate: _concatenate,
    }
)
