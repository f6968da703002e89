"""What can be held out of a loss, and how it is dealt into folds that are alike.

A unit is a row, or an entry of y. Their `shape` is (rows,) or (rows, outputs), and positions count in C order.
"""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from ..arrays import Array, Shape
from ..language.loss import Loss, sample_weights


def targets(loss: Loss) -> Array:
    """y as it was given: labels for a classifier, NaN where it is masked, and for survival columns time and event."""
    if (flags := events(loss)) is not None:
        return np.column_stack([loss.encoded_y, flags])
    y = loss.encoded_y.reshape(loss.linear_predictor.shape or 1) if loss.predicts_rows else loss.encoded_y
    if has_labels(loss):
        return loss.given_labels(y)
    mask = loss.entry_mask
    return y if mask is None else np.where(mask, y, np.nan)


def events(loss: Loss) -> Array | None:
    """For a survival loss, which rows are not censored."""
    return getattr(loss, "event_flags", None)


def has_labels(loss: Loss) -> bool:
    """Proportions have classes too, but belong to neither."""
    return loss.classes is not None and not getattr(loss, "has_proportions", False)


def is_of_counts(loss: Loss) -> bool:
    """Whether y holds counts, rates or proportions, of which a zero has no best prediction."""
    return not has_labels(loss) and loss.has_asymptotes and events(loss) is None


def unit_weights(loss: Loss, shape: Shape) -> Array:
    """Each unit's sample weight, and 0 where none of it is observed."""
    weights, mask = sample_weights(loss), loss.entry_mask
    if len(shape) == 2:
        weights = np.repeat(weights, shape[1])
    return weights if mask is None else weights * np.reshape(mask, (len(weights), -1)).any(axis=1)


def strata(losses: Sequence[Loss], shape: Shape) -> Array:
    """Each unit's class, or whether it is an event or a count of zero; -1 where it has no weight.

    A unit with several such outcomes goes by its rarest. Strata are numbered by first appearance.
    """
    size = math.prod(shape)
    used = np.flatnonzero(sum(unit_weights(loss, shape) for loss in losses))
    tables = [own.reshape(size, -1)[used] for own in map(_outcomes, losses) if own is not None]
    codes = np.full(size, -1)
    codes[used] = 0
    if tables:
        table = np.hstack(tables).astype(np.int64)
        table += np.arange(table.shape[1]) * (table.max() + 1)
        rarest = table[np.arange(len(used)), np.bincount(table.ravel())[table].argmin(axis=1)]
        _, first, kinds = np.unique(rarest, return_index=True, return_inverse=True)
        codes[used] = np.argsort(np.argsort(first))[kinds]
    return codes


def _outcomes(loss: Loss) -> Array | None:
    if has_labels(loss):
        return np.unique(targets(loss), return_inverse=True)[1]
    if getattr(loss, "has_proportions", False):  # proportions of 0, of 1, and those between
        return np.floor(loss.encoded_y) + np.ceil(loss.encoded_y)
    return loss.encoded_y == 0 if is_of_counts(loss) else events(loss)


def dealt(codes: Array, count: int, rng: np.random.Generator) -> Array:
    """Each unit's fold. Each stratum is shuffled and dealt round, and units of no weight do not move the others."""
    used = rng.permutation(np.flatnonzero(codes >= 0))
    order = np.r_[used[np.argsort(codes[used], kind="stable")], np.flatnonzero(codes < 0)]
    fold = np.empty(len(codes), np.int64)
    fold[order] = np.arange(len(codes)) % count
    return fold


def dealt_in_groups(codes: Array, groups: Array, count: int, rng: np.random.Generator) -> Array:
    """Each unit's fold, for groups numbered from 0.

    A group goes by its rarest stratum. From the largest down, each joins the fold that has least of that stratum.
    """
    used, sizes = codes >= 0, np.bincount(groups, codes >= 0)
    ranks = np.argsort(np.argsort(np.bincount(codes[used]), kind="stable"))
    kinds = np.full(len(sizes), len(ranks))
    np.minimum.at(kinds, groups[used], ranks[codes[used]])
    order = np.lexsort((rng.random(len(sizes)), -sizes, kinds))
    fold, totals = np.empty(len(sizes), np.int64), np.zeros(count)
    for members in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        loads = sorted((0.0, total, i) for i, total in enumerate(totals.tolist()))
        for group in members:
            load, _, i = loads[0]
            fold[group] = i
            totals[i] += sizes[group]
            heapq.heapreplace(loads, (load + sizes[group], totals[i], i))
    return fold[groups]
