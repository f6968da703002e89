"""How well a fit does on what a fold holds out."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, some, warn
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from ..language.profiled import SharedNuisance
from ..options import as_number
from ..problem.fit import Fit
from ..problem.predictor import has_offset
from ..problem.proven import Proven, fits_of
from ..solvers.split import subgradient
from .folds import Split, scored_part
from .metrics import METRICS, measure
from .reach import Reach
from .strata import events, targets, unit_weights
from .variants import data_matrix, total_over


class HeldOut:
    """What one fold holds out of one loss. `scored` is the part of `split` that counts.

    Predictions come as stacks: by point, by each of `rows`, and by output.
    """

    def __init__(self, loss: Loss, split: Split, scored: Split) -> None:
        self.loss, self.split, self.scored = loss, split, scored
        weights, flags = unit_weights(loss, split.shape), events(loss)
        self.weight = float((weights if flags is None else weights * flags)[scored.test].sum())
        self.total = total_over(loss, scored.counts(scored.test if self.weight else scored.train))
        is_held = split.counts(split.test).reshape(len(loss.encoded_y), -1).any(axis=1)
        self.rows = np.flatnonzero(is_held | (not isinstance(self.total, RowSum)))

    def predictions(self, found: Fit | Proven) -> Array:
        loss = self.loss
        if isinstance(found, Proven):
            layout, is_alone = found.problem.compiled.layout, len(found.problem.compiled.losses) == 1
            if is_alone and loss.predicts_rows and (layout.design.shape[0], layout.shape[1]) == loss.encoded_y.shape:
                return found.predictions(self.rows)
            return np.concatenate([self.predictions(fit) for fit in fits_of(found)])
        z = np.reshape(found[loss.linear_predictor], loss.encoded_y.shape if loss.predicts_rows else (-1, 1))
        return (z[self.rows] if loss.predicts_rows else z)[None]

    def of_units(self, z: Array) -> Array:
        """The predictions of the units in `split.test`, from such a stack."""
        if len(self.split.shape) == 1:
            return z[..., self.rows.searchsorted(self.split.test), :]
        rows, outputs = np.unravel_index(self.split.test, self.split.shape)
        return z[..., self.rows.searchsorted(rows), outputs, None]

    def _on_rows(self, rows: Array) -> DataTerm:
        return total_over(self.loss, self.split.counts(rows))

    @cached_property
    def _terms(self) -> list[tuple[float, DataTerm]]:
        """A partial likelihood counts what the held-out rows add to the training rows' deviance."""
        if isinstance(self.total, RowSum):
            return [(1.0, self.total)]
        rest = np.setdiff1d(self.scored.train, self.scored.test)
        return [(1.0, self._on_rows(np.r_[rest, self.scored.test])), (-1.0, self._on_rows(rest))]

    @cached_property
    def _training(self) -> Any:
        return self._on_rows(self.scored.train)

    def mean_loss(self, z: Array) -> Array:
        if isinstance(self.total, RowSum):
            return self.total.values_on(self.rows, z) / self.weight
        if isinstance(self.total, SharedNuisance):
            return np.array([self.total.value_given(own, self._training) for own in z]) / self.weight
        saturated = sum(sign * term.floor for sign, term in self._terms if term.floor > -np.inf)
        return (
            np.array([sum(sign * term.value(own) for sign, term in self._terms) - saturated for own in z]) / self.weight
        )

    def derivatives(self, fit: Fit, changes: Array) -> tuple[Array, Array]:
        """The gradient and about the Hessian of `mean_loss`, along columns of changes in all the flat predictions."""
        z, count = np.reshape(fit[self.loss.linear_predictor], self.total.shape), changes.shape[1]
        if not self.weight:
            return np.zeros(count), np.zeros((count, count))
        if isinstance(self.total, SharedNuisance):
            slope = self.total.gradient_given(z, self._training)
        else:
            slope = sum((sign * subgradient(term, z) for sign, term in self._terms), np.zeros(z.shape))
        curvature = self.total.metric(z, slope)
        if z.shape[1] == 1:
            bent = curvature.times(changes)
        else:
            bent = np.column_stack([curvature.times(own.reshape(z.shape)).ravel() for own in changes.T])
        return slope.ravel() @ changes / self.weight, changes.T @ bent / self.weight

    def named(self, name: str) -> Callable[[Array], Array] | None:
        """In the place of `mean_loss`; None if nothing can be scored."""
        loss, scored = self.loss, self.scored
        weights = (scored.counts(scored.test).ravel() * unit_weights(loss, scored.shape)).reshape(
            len(loss.encoded_y), -1
        )
        if (mask := loss.entry_mask) is not None and weights.shape[1] == 1:
            weights = weights * np.reshape(mask, loss.encoded_y.shape)
        if (of := measure(name, loss, self.rows, weights[self.rows])) is None:
            return None
        return lambda z: np.array([of(self.for_predicting(own) if name == "misclassification" else own) for own in z])

    def for_predicting(self, z: Array) -> Array:
        return self.loss.for_predicting(z, lambda: self._training.nuisance(z)["cutpoints"])


@dataclass(frozen=True)
class Score:
    """`weight` is what the fold counts for in the mean over the folds.

    It comes from one stack of predictions for each loss, or else from each fit.
    """

    weight: float
    of_predictions: Callable[[Sequence[Array]], Array] | None = None
    of_fit: Callable[[Fit], float] | None = None


def scorer_for(metric: Any) -> Callable[[Sequence[HeldOut]], Score]:
    if callable(metric):
        return partial(_by_function, metric)
    if metric is not None and not (isinstance(metric, str) and metric in METRICS):
        raise ModelError(f"metric must be one of {some(METRICS)} or a function metric(fit, X, y), not {metric!r}.")
    return partial(_by_name, metric)


def _by_name(name: str | None, parts: Sequence[HeldOut]) -> Score:
    """The sum over the losses."""
    measures = [own.mean_loss if name is None else own.named(name) for own in parts]
    used = [(number, of) for number, of in enumerate(measures) if of and parts[number].weight]

    def of_predictions(stacks: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.sum([of(stacks[number]) for number, of in used], axis=0)

    return Score(sum(parts[number].weight for number, _ in used), of_predictions)


def _by_function(metric: Callable[..., Any], parts: Sequence[HeldOut]) -> Score:
    weight = float(sum(unit_weights(own.loss, own.scored.shape)[own.scored.test].sum() for own in parts))
    data = [_held_out_data(own.loss, own.scored) for own in parts]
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

    return Score(weight, of_fit=score)


def held_out(losses: Sequence[Loss], splits: Sequence[Split], reach: Reach, fold: int) -> tuple[list[HeldOut], bool]:
    """And whether the training rows lack a class."""
    splits = reach.determined(splits)
    scored, lacks_class = zip(
        *(scored_part(loss, split, fold) for loss, split in zip(losses, splits, strict=True)), strict=True
    )
    return [HeldOut(*own) for own in zip(losses, splits, scored, strict=True)], any(lacks_class)


def _keywords(metric: Callable[..., Any]) -> dict[str, bool]:
    """Which of `offset` and `sample_weight` it takes, and whether each lacks a default."""
    parameters, names = inspect.signature(metric).parameters, ("offset", "sample_weight")
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named = {name: parameters[name].default is inspect.Parameter.empty for name in names if name in parameters}
    return dict.fromkeys(names if takes_any else (), False) | named


def _held_out_data(loss: Loss, split: Split) -> dict[str, Any]:
    shape = loss.linear_predictor.shape or (1,)
    units = np.unravel_index(split.test, shape) if len(split.shape) == 2 else split.test
    return {
        "X": units if isinstance(units, tuple) else _rows_of_x(loss, units),
        "y": targets(loss)[units],
        "offset": np.reshape(loss.linear_predictor.constant, shape)[units] if has_offset(loss) else None,  # type: ignore[arg-type]
        "sample_weight": None if loss.given_weights is None else unit_weights(loss, split.shape)[split.test],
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
