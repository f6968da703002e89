"""The metrics that have names. Each is lower for a better fit."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..kernels.concordance import concordant_weight
from ..language.loss import Loss
from ..losses.cox import CoxLoss
from ..losses.logistic import LogisticLoss
from .strata import has_labels

Measure = Callable[[Array], float]  # of the predictions of some rows

METRICS = "mse", "mae", "misclassification", "auc", "concordance"


def measure(name: str, loss: Loss, rows: Array, weights: Array) -> Measure | None:
    """`weights` has one for each of these rows, or for each of their entries. None if nothing can be scored.

    "misclassification" takes what the loss predicts from.
    """
    y, is_binary, outputs = loss.encoded_y[rows], _is_binary(loss), loss.encoded_y.shape[1] // weights.shape[1]
    if name in ("mse", "mae") and loss.predicts_rows and not (loss.has_cutpoints or isinstance(loss, CoxLoss)):
        if (mean := _mean_of(loss)) is not None:
            power = 2 if name == "mse" else 1
            return _weighted(lambda z: np.abs(mean(z) - y) ** power, weights)
    elif name == "misclassification" and is_binary:
        return _weighted(lambda z: np.where(z > 0, 1 - y.clip(0), y.clip(0)) / outputs, weights)
    elif name == "misclassification" and loss.has_cutpoints:
        return _weighted(lambda z: loss.predict(z, loss.classes)[:, None] != loss.given_labels(y), weights)
    elif name == "misclassification" and has_labels(loss):
        return _weighted(lambda z: (z.argmax(axis=1) != y.argmax(axis=1))[:, None], weights)
    elif name in ("auc", "concordance") and is_binary:
        shares = np.r_[(1 - y.clip(0)) * weights, y.clip(0) * weights]  # a row may hold both outcomes
        return _mean_over_outputs([_by_order(np.arange(len(own)) // len(y), own, len(y)) for own in shares.T])
    elif name == "concordance" and isinstance(loss, CoxLoss):
        timeline = loss.timeline
        pairs = _discordance(
            timeline.exits[rows], timeline.entries[rows], loss.event_flags[rows], weights[:, 0], len(y)
        )
        return _mean_over_outputs([pairs])
    elif name == "concordance" and loss.predicts_rows and not loss.couples_outputs:
        columns = zip(y.T, np.broadcast_to(weights, y.shape).T, strict=True)
        return _mean_over_outputs([_by_order(np.unique(own, return_inverse=True)[1], w, len(y)) for own, w in columns])
    raise ModelError(f"The metric {name!r} does not suit {type(loss).__name__} on this y. Use {_suited(loss)}.")


def _is_binary(loss: Loss) -> bool:
    has_two = loss.classes is not None and len(loss.classes) == 2 and not loss.couples_outputs
    return isinstance(loss, LogisticLoss) or (has_two and not loss.has_cutpoints)


def _suited(loss: Loss) -> str:
    names = ["concordance"] if isinstance(loss, CoxLoss) else ["misclassification"] if has_labels(loss) else METRICS[:2]
    return f"{some(names)}, a function, or the default" if loss.predicts_rows else "the default"


def _mean_of(loss: Loss) -> Callable[[Array], Array] | None:
    if loss.classes is None:
        return lambda z: loss.predict(z, None)
    if (chances := getattr(loss, "predict_proba", None)) is None:
        return None
    return chances if loss.couples_outputs else lambda z: chances(z)[..., 1]


def _weighted(errors: Callable[[Array], Array], weights: Array) -> Measure | None:
    total = float(weights.sum())
    return (lambda z: float(np.sum(weights * np.where(weights > 0, errors(z), 0.0))) / total) if total else None


def _mean_over_outputs(measures: list[Measure | None]) -> Measure | None:
    known = [(output, own) for output, own in enumerate(measures) if own]
    return (lambda z: float(np.mean([own(z[:, output]) for output, own in known]))) if known else None


def _by_order(ranks: Array, weights: Array, rows: int) -> Measure | None:
    """An outcome of a higher rank counts as an earlier event."""
    return _discordance(ranks, np.full(len(ranks), ranks.max() + 1), np.ones(len(ranks), bool), weights, rows)


def _discordance(exits: Array, entries: Array, events: Array, weights: Array, count: int) -> Measure | None:
    """One less Harrell's index, for moments as in a `Timeline`. Item i has the score of the row `i % count`.

    An event is compared with the rows at risk that have no event at its own time.
    """
    used = np.flatnonzero(weights)
    asking = used[events[used]]
    order = np.argsort(np.r_[4 * exits[used] + 2 * events[used], 4 * entries[used] - 1, 4 * exits[asking] + 1])
    rows, none = np.r_[used, used, asking][order] % count, np.zeros(len(asking))
    changes, asks = (
        np.r_[weights[used], -weights[used], none][order],
        np.r_[0.0 * used, 0.0 * used, weights[asking]][order],
    )
    if not np.any(asks * np.cumsum(np.sign(changes))):
        return None
    pairs = float(asks @ np.cumsum(changes))

    def of(z: Array) -> float:
        distinct, ranks = np.unique(z, return_inverse=True)
        return 1 - concordant_weight(rows, changes, asks, ranks, np.zeros(len(distinct) + 1)) / pairs

    return of
