"""Our loss or penalty for each function of single entries, once its slopes are known."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, inner
from ..language.loss import Loss
from ..language.terms import Term
from ..losses.hinge import HingeLoss, SquaredHingeLoss
from ..losses.huber import HuberLoss
from ..losses.labels import negative_entropy
from ..losses.logistic import LogisticLoss
from ..losses.multinomial import MultinomialLoss
from ..losses.poisson import PoissonLoss
from ..losses.quantile import QuantileLoss
from ..losses.squared import SquaredLoss
from ..penalties.entrywise import L1, Ridge
from .affine import Affine, compact
from .atoms import refuse_negative
from .summands import Entrywise

_ROUNDING = 1e-12

Pieces = Iterator[Term | float]  # the numbers are constants


class _WithAbsentClasses(Loss):
    """Labels from 0 that leave some of the classes out, as when the signs have been multiplied into X."""

    def __init__(self, X: Any, y: Array, *, count: int, **options: Any) -> None:
        self._count = count
        super().__init__(X, y, **options)

    def encode(self, y: Any) -> Array:
        every = np.broadcast_to(np.arange(self._count), (*y.shape[1:], self._count)).T
        return super().encode(np.concatenate([y, every]))[: len(y)]


class SignedLogisticLoss(_WithAbsentClasses, LogisticLoss): ...


class SignedHingeLoss(_WithAbsentClasses, HingeLoss): ...


class SignedSquaredHingeLoss(_WithAbsentClasses, SquaredHingeLoss): ...


class PartialMultinomialLoss(_WithAbsentClasses, MultinomialLoss): ...


_WITH_ABSENT_CLASSES: dict[type[Loss], type[Loss]] = {
    LogisticLoss: SignedLogisticLoss,
    HingeLoss: SignedHingeLoss,
    SquaredHingeLoss: SignedSquaredHingeLoss,
    MultinomialLoss: PartialMultinomialLoss,
}


def pieces_of(item: Entrywise, as_loss: bool) -> Pieces:
    """`as_loss` decides for squares and magnitudes, which can be either."""
    refuse_negative(item.node, item.heights)
    if item.heights.any() or (item.slopes.any() and item.function != "pos squared"):
        yield from _RULES[item.function](item, as_loss)


def rises(item: Entrywise) -> tuple[Array, Array]:
    """How steeply "pos" or "logistic" rises to the right, and to the left."""
    right, left = (
        np.where(np.abs(r) > _ROUNDING * item.heights, r, 0.0) for r in (item.heights + item.slopes, -item.slopes)
    )
    refuse_negative(item.node, item.heights)
    return right, left


def labelling_slopes(item: Entrywise) -> Array:
    """Slopes near the item's own that stand for labels, or for counts. A linear term must take the rest."""
    heights, slopes = item.heights, item.slopes
    refuse_negative(item.node, heights)
    if item.function in ("pos", "logistic", "exp"):
        return np.clip(slopes, -np.where(heights > 0, np.inf, 0.0) if item.function == "exp" else -heights, 0.0)
    if item.function == "log":
        return np.where(slopes > 0, slopes, heights.mean())
    if item.function == "log_sum_exp":
        table = slopes.reshape(item.z.shape)
        return -heights * (table.argmin(axis=1)[:, None] == np.arange(table.shape[1])).ravel()
    return slopes


def quantile_of(item: Entrywise) -> float | None:
    """Of "pos", if every entry has the same one, and it is neither 0 nor 1."""
    shares = rises(item)[1][item.heights > 0] / item.heights[item.heights > 0]
    is_shared = shares.size and np.ptp(shares) <= _ROUNDING and _ROUNDING < shares[0] < 1 - _ROUNDING
    return float(shares[0]) if is_shared else None


def _square(item: Entrywise, as_loss: bool) -> Pieces:
    move = item.slopes / np.where(item.heights > 0, 2 * item.heights, 1.0)
    yield -inner(item.heights, move**2)
    centre, weights = item.centre - move, 2 * item.heights
    yield _loss(SquaredLoss, item.z, centre, weights) if as_loss else _penalty(Ridge, item.z.shifted(-centre), weights)


def _kink(item: Entrywise, as_loss: bool) -> Pieces:
    if (quantile := quantile_of(item)) is None:
        for side, weights in _sides(*rises(item)):
            yield _loss(HingeLoss, item.z.shifted(2 * side - 1 - item.centre), side, weights)
    elif quantile == 0.5 and not as_loss:
        yield _penalty(L1, item.z.shifted(-item.centre), item.heights / 2)
    else:
        yield _loss(QuantileLoss, item.z, item.centre, item.heights, quantile=quantile)


def _sides(right: Array, left: Array) -> list[tuple[Array, Array]]:
    """Labels and weights: one pair if no entry rises on both sides. The label 1 is for a rise to the left."""
    if (right * left).any():
        return [(np.zeros(len(right), int), right), (np.ones(len(left), int), left)]
    return [(1 * (left > 0), right + left)]


def _squared_kink(item: Entrywise, as_loss: bool) -> Pieces:
    side = 1 * (item.slopes < 0)
    yield _loss(SquaredHingeLoss, item.z.shifted(2 * side - 1 - item.centre), side, item.heights)


def _logistic(item: Entrywise, as_loss: bool) -> Pieces:
    for side, weights in _sides(*rises(item)):
        yield _loss(LogisticLoss, item.z.shifted(-item.centre), side, weights)


def _exp(item: Entrywise, as_loss: bool) -> Pieces:
    counts = -item.slopes / np.where(item.heights > 0, item.heights, 1.0)
    yield inner(item.heights, counts - negative_entropy(counts))
    yield _loss(PoissonLoss, item.z.shifted(-item.centre), counts, item.heights)


def _log(item: Entrywise, as_loss: bool) -> Pieces:
    """cvxpy takes 0 * log(0) for NaN, so a count of 0 becomes a trace, which keeps its mean off 0."""
    counts = item.heights / item.slopes
    counts = np.where(counts > 0, counts, _ROUNDING * counts.max())
    yield inner(item.slopes, counts - negative_entropy(counts))
    yield _loss(PoissonLoss, item.z.shifted(-item.centre), counts, item.slopes, link="identity")


def _huber(item: Entrywise, as_loss: bool) -> Pieces:
    yield _loss(HuberLoss, item.z, item.centre, item.heights, delta=item.option)


def _log_sum_exp(item: Entrywise, as_loss: bool) -> Pieces:
    heights, slopes = item.heights.reshape(item.z.shape), item.slopes.reshape(item.z.shape)
    labels, count = slopes.argmin(axis=1), heights.shape[1]
    if count > 1:  # or else it is linear, and its label has taken all of it
        yield _weighted(MultinomialLoss, item.z.shifted(-item.centre), labels, heights[:, 0], count)


def _penalty(kind: type[L1 | Ridge], x: Affine, weights: Array) -> Term:
    level, own = weights.max(), compact(weights / weights.max())
    return level * kind(x.expression(), weights=own.reshape(x.shape) if own.ndim else 1)


def _loss(kind: type[Loss], z: Affine, targets: Array, weights: Array, **options: Any) -> Term:
    """A loss weighs whole rows, so a matrix with other weights is flattened, unless a mask gives them."""
    if len(z.shape) == 2:
        table = weights.reshape(z.shape)
        by_row = table.max(axis=1, keepdims=True)
        if kind is SquaredLoss and (table != by_row).any() and (table == by_row * (table > 0)).all():
            table, options = np.broadcast_to(by_row, z.shape), {"mask": table > 0}
        if (table == by_row).all():
            return _weighted(kind, z, targets.reshape(z.shape), by_row[:, 0], **options)
    return _weighted(kind, z.reshaped((z.size,)), targets, weights, **options)


def _weighted(kind: type[Loss], z: Affine, targets: Array, weights: Array, count: int = 2, **options: Any) -> Term:
    if kind in _WITH_ABSENT_CLASSES and len(np.unique(targets)) < count:
        kind, options = _WITH_ABSENT_CLASSES[kind], {"count": count, **options}
    level = weights.max()
    own = None if (weights == level).all() else weights / level
    return level * kind(z.expression(), targets, sample_weight=own, reduction="sum", **options)


_RULES = {
    "square": _square,
    "pos": _kink,
    "pos squared": _squared_kink,
    "logistic": _logistic,
    "exp": _exp,
    "log": _log,
    "huber": _huber,
    "log_sum_exp": _log_sum_exp,
}
