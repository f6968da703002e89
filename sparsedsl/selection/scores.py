"""How well a fit does on what a fold holds out."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, warn
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from ..options import as_number
from ..problem.fit import Fit
from ..problem.predictor import has_offset
from ..problem.proven import Proven
from ..solvers.split import subgradient
from .folds import Split
from .strata import events, targets, unit_weights
from .variants import data_matrix, total_over


@dataclass(frozen=True)
class Score:
    """`weight` is what the fold counts for in the mean over the folds."""

    of: Callable[[Fit], float]
    weight: float
    of_many: Callable[[Proven], Array] | None = None
    slope: Callable[[Fit], Array] | None = None  # its gradient in the flat, stacked predictions

    def along(self, points: Proven) -> Any:
        return self.of_many(points) if self.of_many else [self.of(points.fit(i)) for i in range(len(points))]


def held_out_loss(losses: Sequence[Loss], splits: Sequence[Split]) -> Score:
    """The sum over the losses of their weighted means."""
    scores = [_mean_loss(loss, split) for loss, split in zip(losses, splits, strict=True)]
    if len(scores) == 1:
        return scores[0]
    used = [score for score in scores if score.weight]

    def slope(fit: Fit) -> Array:
        return np.concatenate([score.slope(fit) for score in scores])  # type: ignore[misc]

    return Score(lambda fit: sum(score.of(fit) for score in used), sum(score.weight for score in used), None, slope)


def _mean_loss(loss: Loss, split: Split) -> Score:
    """A partial likelihood counts what the held-out rows add to the training rows' deviance, for each event."""
    weights, flags = unit_weights(loss, split.shape), events(loss)
    weight = float((weights if flags is None else weights * flags)[split.test].sum())
    terms: list[tuple[float, DataTerm]] = [(1.0, total_over(loss, split.counts(split.test)))] if weight else []
    saturated = 0.0
    if terms and not isinstance(terms[0][1], RowSum):
        rest = np.setdiff1d(split.train, split.test)
        sides = (1.0, np.r_[rest, split.test]), (-1.0, rest)
        terms = [(sign, total_over(loss, split.counts(rows))) for sign, rows in sides]
        saturated = sum(sign * term.floor for sign, term in terms if term.floor > -np.inf)

    def at(z: Array) -> float:
        with np.errstate(all="ignore"):
            return (sum(sign * term.value(z) for sign, term in terms) - saturated) / weight

    def of_many(points: Proven) -> Array:
        term, (n, k) = terms[0][1], points.problem._compiled.layout.design.shape[:1] + points.answers.x.shape[2:]
        if not isinstance(term, RowSum) or term.shape != (n, k):
            return np.array([at(z.reshape(term.shape)) for z in points.predictions(np.arange(n))])
        rows = np.flatnonzero(term.weights.any(axis=1))
        with np.errstate(all="ignore"):
            return term.values_on(rows, points.predictions(rows)) / weight

    def predictions(fit: Fit) -> Array:
        return np.reshape(fit[loss._z], loss._targets.shape if loss._predicts_rows else (-1, 1))

    def slope(fit: Fit) -> Array:
        z = predictions(fit)
        return sum((sign / weight * subgradient(term, z) for sign, term in terms), np.zeros(z.shape)).ravel()

    return Score(lambda fit: at(predictions(fit)), weight, of_many, slope)


def held_out_metric(metric: Callable[..., Any], losses: Sequence[Loss], splits: Sequence[Split]) -> Score:
    pairs = list(zip(losses, splits, strict=True))
    weight = float(sum(unit_weights(loss, split.shape)[split.test].sum() for loss, split in pairs))
    data = [_held_out_data(*pair) for pair in pairs]
    given = {name: [own[name] for own in data] for name in data[0]}
    arguments = {name: own[0] if len(own) == 1 else own for name, own in given.items()}
    taken = _keywords(metric)
    needed = {name for name, own in given.items() if any(item is not None for item in own)}
    options = {name: arguments[name] for name, is_required in taken.items() if is_required or name in needed}
    if "sample_weight" not in taken and any(
        len(np.unique(own)) > 1 for own in given["sample_weight"] if own is not None
    ):
        warn("metric has no argument sample_weight, so it counts a fold's rows alike. Add one to be given the weights.")

    def score(fit: Fit) -> float:
        result = metric(fit, arguments["X"], arguments["y"], **options)
        if (number := as_number(result)) is None or np.isnan(number):
            raise ModelError(f"metric must return one number, lower being better, but it returned {result!r}.")
        return number

    return Score(score, weight)


def _keywords(metric: Callable[..., Any]) -> dict[str, bool]:
    """Which of `offset` and `sample_weight` it takes, and whether each lacks a default."""
    parameters, names = inspect.signature(metric).parameters, ("offset", "sample_weight")
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named = {name: parameters[name].default is inspect.Parameter.empty for name in names if name in parameters}
    return dict.fromkeys(names if takes_any else (), False) | named


def _held_out_data(loss: Loss, split: Split) -> dict[str, Any]:
    shape = loss._z.shape or (1,)
    units = np.unravel_index(split.test, shape) if len(split.shape) == 2 else split.test
    return {
        "X": units if isinstance(units, tuple) else _rows_of_x(loss, units),
        "y": targets(loss)[units],
        "offset": np.reshape(loss._z._constant, shape)[units] if has_offset(loss) else None,  # type: ignore[arg-type]
        "sample_weight": None if loss._sample_weight is None else unit_weights(loss, split.shape)[split.test],
    }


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
