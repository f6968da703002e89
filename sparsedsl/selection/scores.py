"""How well a fit does on a fold's held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss, sample_weights
from ..options import as_number
from ..problem.fit import Fit
from .folds import Split, targets
from .variants import data_matrix, reweighted

Score = Callable[[Fit], float]


def held_out_loss(losses: Sequence[Loss], splits: Sequence[Split]) -> Score:
    """The sum over the losses of their weighted means."""
    scores = [_mean_loss(loss, split) for loss, split in zip(losses, splits, strict=True)]
    return lambda fit: sum(score(fit) for score in scores)


def _mean_loss(loss: Loss, split: Split) -> Score:
    """A loss that is no sum over rows counts what the held-out rows add to the training rows' total."""
    held = total_over(loss, split.scored)
    terms = [(1.0, held)]
    if not isinstance(held, RowSum):
        rest = np.setdiff1d(split.train, split.scored)
        terms = [(1.0, total_over(loss, np.r_[rest, split.scored])), (-1.0, total_over(loss, rest))]
    weight = float(sample_weights(loss)[split.scored].sum())

    def score(fit: Fit) -> float:
        z = np.reshape(fit[loss._z], held.shape)
        with np.errstate(all="ignore"):
            return sum(sign * term.value(z) for sign, term in terms) / weight

    return score


def total_over(loss: Loss, rows: Array) -> DataTerm:
    """The loss summed over some rows, with their sample weights."""
    twin = reweighted(loss, np.bincount(rows, minlength=len(loss._targets)))
    twin._is_mean = False
    return twin._data_term()


def held_out_metric(metric: Callable[..., Any], losses: Sequence[Loss], splits: Sequence[Split]) -> Score:
    data = [
        (_rows_of_x(loss, split.test), targets(loss)[split.test]) for loss, split in zip(losses, splits, strict=True)
    ]
    X, y = data[0] if len(data) == 1 else map(list, zip(*data, strict=True))

    def score(fit: Fit) -> float:
        given = metric(fit, X, y)
        if (number := as_number(given)) is None or np.isnan(number):
            raise ModelError(f"metric must return one number, lower being better, but it returned {given!r}.")
        return number

    return score


def _rows_of_x(loss: Loss, rows: Array) -> Any:
    """The rows' positions stand in where there is no single X."""
    design = data_matrix(loss)
    if design is None:
        return rows
    design.check_copy("Passing a fold's rows to metric=", len(rows) * design.shape[1])
    if (stretches := None if design.is_sparse else design.row_blocks(np.arange(design.shape[1]))) is not None:
        out = np.empty((len(rows), design.shape[1]))
        for span, block in stretches:
            inside = (span.start <= rows) & (rows < span.stop)
            out[inside] = block[rows[inside] - span.start]
        return out
    blocks = [block[rows] for _, block in design.panels(np.arange(design.shape[1]))]
    return sp.hstack(blocks, format="csr") if design.is_sparse else np.hstack(blocks)
