"""Reading a y, weights and an offset that are Dask arrays, as X is, without loading them.

Each is checked by one reduction over its blocks, and becomes a `Deferred`. What does not fit X is left as it is, so
that the usual reading loads it, or says what is wrong.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..arrays import Array, Shape
from ..errors import ModelError, needing
from ..storage.client_budget import is_dask_array
from ..storage.deferred import Deferred, OneHot, Weights
from ..storage.reading import as_array, as_finite, distinct
from ..storage.row_blocks import check_shape

Encode = TypeVar("Encode")
LabelsIn = Callable[[Array], Array]

_ROW_NUMBER = re.compile(r"(?<= in row )\d+|(?<= at \[)\d+")
_BLOCKWISE: dict[Any, LabelsIn | None] = {}


def blockwise(labels_in: LabelsIn | None = None) -> Callable[[Encode], Encode]:
    """Marks an `encode` that never needs all of y. One that overrides it has no mark.

    Either it only checks each number; or `labels_in` checks a block, and gives sorted labels that can stand for it.
    """

    def marked(encode: Encode) -> Encode:
        _BLOCKWISE[encode] = labels_in
        return encode

    return marked


def deferred_targets(loss: Any, X: Any, y: Any) -> Deferred | None:
    """None if the loss needs y on the client. As `encode` does, it sets a classifier's classes."""
    encode, is_plain = getattr(loss.encode, "__func__", None), loss.row_trials is None and loss.entry_mask is None
    if not (encode in _BLOCKWISE and is_plain and getattr(loss, "gradient", None) and _goes_with(X, y)):
        return None
    if (labels_in := _BLOCKWISE[encode]) is None:
        # A user's loss itself may be large, and this needs nothing of it.
        blank: Any = object.__new__(next(own for own in type(loss).__mro__ if "encode" in vars(own)))
        _reduced(y, "y", partial(_checked, blank.encode))
        return Deferred(_cut_as(X, y), _as_numbers, y.shape, "y")
    labels = labels_in(_reduced(y, "y", partial(_of_labels, labels_in)).values)
    targets = loss.read_targets(X, labels)
    if loss.couples_outputs:
        is_column = y.size == len(y)
        return Deferred(_cut_as(X, y), partial(_one_hot, labels), (len(y), len(labels)), "y") if is_column else None
    convert = _as_numbers if targets.tolist() == labels.tolist() else partial(_looked_up, labels, targets)
    return Deferred(_cut_as(X, y), convert, y.shape, "y")


def deferred_weights(X: Any, weights: Any) -> Any:
    if not (_goes_with(X, weights) and weights.size == len(weights)):
        return weights
    found = _reduced(weights, "sample_weight", _of_weights)
    return Weights(_cut_as(X, weights.ravel()), found.values[0], found.values[-1], found.total, found.count)


def deferred_offset(X: Any, offset: Any, shape: Shape) -> Any:
    """For predictions of this shape."""
    if not (_goes_with(X, offset) and offset.shape in (shape, shape[:1], (shape[0], 1))):
        return offset
    _reduced(offset, "offset", partial(_checked, partial(as_finite, what="offset")))
    return Deferred(_cut_as(X, offset), _as_numbers, shape, "offset")


def _goes_with(X: Any, data: Any) -> bool:
    """An unknown size is NaN, and so equals none."""
    are_lazy = is_dask_array(X) and is_dask_array(data)
    return are_lazy and data.ndim in (1, 2) and data.shape[:1] == X.shape[:1] and data.size > 0


def _cut_as(X: Any, data: Any) -> Any:
    return data.rechunk((X.chunks[0], -1)[: data.ndim], method="tasks")


@dataclass(frozen=True)
class _Findings:
    """Of some rows: sorted values that stand for them, their sum and how many are not 0; or the first fault."""

    values: Any = ()
    total: float = 0.0
    count: int = 0
    fault: str = ""

    def __add__(self, later: "_Findings") -> "_Findings":
        if self.fault or later.fault:
            return _Findings(fault=self.fault or later.fault)
        values = distinct(np.concatenate([self.values, later.values]), None, "y")[0]
        return _Findings(values, self.total + later.total, self.count + later.count)


def _reduced(data: Any, what: str, look: Callable[[Array], _Findings]) -> _Findings:
    """In the data's own blocks, so that none moves."""
    with needing("dask"):
        from ..storage.map_reduce import MapReduce

    blocks = MapReduce(data.rechunk({1: -1}, method="tasks") if data.ndim > 1 else data)
    found = blocks.sum(_findings, blocks.spans, others=data.shape[1:], what=what, look=look)
    if found.fault:
        raise ModelError(found.fault)
    return found


def _findings(block: Any, rows: slice, others: Shape, what: str, look: Callable[[Array], _Findings]) -> _Findings:
    check_shape(block, rows, others, what)
    try:
        return look(as_array(block, what))
    except ModelError as error:
        return _Findings(fault=_ROW_NUMBER.sub(lambda row: str(rows.start + int(row[0])), str(error), count=1))


def _checked(check: Callable[[Array], Any], block: Array) -> _Findings:
    check(block)
    return _Findings()


def _of_labels(labels_in: LabelsIn, block: Array) -> _Findings:
    return _Findings(labels_in(block))


def _of_weights(block: Array) -> _Findings:
    weights = as_finite(block, "sample_weight")
    return _Findings(np.array([weights.min(), weights.max()]), weights.sum(), int((weights != 0).sum()))


def _as_numbers(rows: Any) -> Array:
    return as_array(rows, "y").astype(float, copy=False).reshape(rows.shape[0], -1)


def _looked_up(labels: Array, targets: Array, rows: Any) -> Array:
    return targets[np.searchsorted(labels, as_array(rows, "y"))].reshape(rows.shape[0], -1)


def _one_hot(labels: Array, rows: Any) -> OneHot:
    return OneHot(np.searchsorted(labels, as_array(rows, "y").ravel()), len(labels))
