"""Arrays that have a row for each of a Dask array's, and that the client does not hold."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..arrays import Array, Shape
from ..errors import ModelError
from .client_budget import RAISE_BUDGET, client_memory, gathered, holds_predictions

_HEAD = 64  # rows


class OneHot(NDArrayOperatorsMixin):
    """A classifier's n x k targets, where they are too large for the client. Only a few rows are ever spelt out."""

    ndim = 2

    def __init__(self, codes: Array, classes: int) -> None:
        self.codes, self.shape, self.size = codes, (len(codes), classes), len(codes) * classes

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, span: slice) -> "OneHot":
        return OneHot(self.codes[span], self.shape[1])

    def __getitem__(self, span: slice) -> Array:
        if not isinstance(span, slice):
            self._refuse()
        return (self.codes[span, None] == np.arange(self.shape[1])).astype(float)

    def reshape(self, *shape: Any) -> "OneHot":
        """It already has a row a sample, which is the only shape that is asked of targets."""
        return self

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"This needs all {self.shape[0]:,} x {self.shape[1]:,} predictions at once, and they are too large for "
            f"the client. Use solve or path with solver='auto', or {RAISE_BUDGET}."
        )

    __array__ = __array_ufunc__ = _refuse


class Deferred(NDArrayOperatorsMixin):
    """`convert` makes its rows, as a matrix, from those of `source`, a Dask array that is cut as X is. One column
    stands for all.

    Its shape is known. Any other use of it as an array loads it, once.
    """

    def __init__(self, source: Any, convert: Callable[[Any], Any], shape: Shape, what: str) -> None:
        self.source, self.convert, self.shape, self.what, self.memory = source, convert, shape, what, client_memory()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> Self:
        twin = copy.copy(self)
        twin.shape = np.broadcast_to(0.0, self.shape).reshape(*shape).shape
        return twin

    @cached_property
    def head(self) -> Array:
        """The first few rows, as a matrix."""
        return self.convert(self.source[:_HEAD].compute())[:]

    @cached_property
    def loaded(self) -> Array:
        rows = self.convert(gathered(self.source, self.what, self.memory))
        is_refused = isinstance(rows, OneHot) and not holds_predictions(*rows.shape, self.memory)
        table = np.asarray(rows if is_refused else rows[:])
        return np.repeat(table, self.size // table.size, axis=1).reshape(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "loaded"}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.loaded, name)

    def __getitem__(self, key: Any) -> Any:
        return self.loaded[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.loaded, dtype, copy=True) if copy else np.asarray(self.loaded, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(own.loaded if isinstance(own, Deferred) else own for own in inputs), **options)


class Weights(Deferred):
    """`factor` times one number a row. A multiple of them and their reductions need no loading either."""

    def __init__(self, source: Any, least: float, most: float, total: float, count: int, factor: float = 1.0) -> None:
        super().__init__(source, partial(_multiple, factor), source.shape[:1], "sample_weight")
        self.least, self.most, self.total, self.count, self.factor = least, most, total, count, factor

    @classmethod
    def even(cls, beside: Deferred) -> "Weights":
        import dask.array as da

        rows = beside.source.shape[0]
        return cls(da.ones(rows, chunks=beside.source.chunks[:1]), 1.0, 1.0, rows, rows)

    def in_use(self) -> "Weights":
        """1 for each row that has weight, and else 0."""
        return Weights(self.source > 0, self.least > 0, 1.0, self.count, self.count, 1.0 * self.any())

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, float | int):
            return super().__mul__(factor)
        return Weights(self.source, self.least, self.most, self.total, self.count, self.factor * factor).reshape(
            self.shape
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.multiply and isinstance(inputs[0], float):  # a NumPy scalar on the left
            return self * inputs[0]
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def copy(self) -> Self:
        return self

    def any(self) -> bool:
        return self.max() > 0

    def min(self) -> float:
        return self.factor * self.least

    def max(self) -> float:
        return self.factor * self.most

    def sum(self, axis: int | None = None) -> Any:
        return (
            self.reshape(-1)
            if axis == 1
            else np.full(self.shape[1:] if axis == 0 else (), self.factor * self.total)[()]
        )

    def mean(self, axis: int) -> Any:
        return self.sum(axis) / self.shape[axis]


def _multiple(factor: float, rows: Any) -> Array:
    return factor * np.asarray(rows, float).reshape(-1, 1)


def are_same_weights(a: Any, b: Any) -> bool:
    """Up to rounding. Nothing is loaded to tell."""
    if isinstance(a, Weights) and isinstance(b, Weights):
        return a.source.name == b.source.name and math.isclose(a.factor, b.factor, rel_tol=1e-14)
    are_held = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return are_held and a.shape == b.shape and np.allclose(a, b, rtol=1e-14, atol=0)


def kept_beside(map_reduce: Any, make: Callable[..., Any], *arrays: Any) -> Any:
    """For each block of X, `make` of its rows of the arrays. The worker makes those that are deferred."""
    converts = [own.convert if isinstance(own, Deferred) else None for own in arrays]
    inputs = [own.source if isinstance(own, Deferred) else [_cut(own, s) for s in map_reduce.spans] for own in arrays]
    return map_reduce.keep(partial(_made, make, converts), *inputs)


def _cut(array: Any, span: slice) -> Any:
    return None if array is None else array.rows(span) if isinstance(array, OneHot) else array[span]


def _made(make: Callable[..., Any], converts: list[Any], *parts: Any) -> Any:
    return make(*(part if convert is None else convert(part) for convert, part in zip(converts, parts, strict=True)))
