"""Which rows each fold trains on and holds out."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, counted, some, warn
from ..language.loss import Loss, sample_weights
from ..options import is_position
from ..storage.reading import as_array, is_missing


@dataclass(frozen=True)
class Split:
    """Positions among one loss's rows. `scored` are those of `test` that its held-out loss counts."""

    train: Array
    test: Array
    scored: Array
    lacks_class: bool


def make_folds(losses: Sequence[Loss], cv: Any, groups: Any) -> list[list[Split]]:
    """For each fold, one split a loss. Losses with equally many rows are split alike."""
    if not losses:
        raise ModelError("Cross-validation holds out a loss's rows, and the model has no loss.")
    by_size = {len(loss._targets): loss for loss in sorted(losses, key=lambda loss: loss.classes is not None)}
    if len(by_size) > 1 and (groups is not None or not (is_position(cv) or hasattr(cv, "split"))):
        raise ModelError(f"The losses have {some(by_size)} rows, so one list fits only some. Pass cv=5, and no groups.")
    pairs = {rows: _pairs(loss, cv, groups) for rows, loss in by_size.items()}
    if len({len(own) for own in pairs.values()}) > 1 or not all(pairs.values()):
        raise ModelError("cv must give at least one fold, and equally many for each loss. Pass cv=5.")
    splits = [[_split(loss, *pair, i) for i, pair in enumerate(pairs[len(loss._targets)])] for loss in losses]
    return [list(fold) for fold in zip(*splits, strict=True)]


def targets(loss: Loss) -> Array:
    """y as it was given: labels for a classifier, NaN where it is masked, and for survival columns time and event."""
    if (events := getattr(loss, "_events", None)) is not None:
        return np.column_stack([loss._targets, events])
    y = loss._targets.reshape(loss._z.shape or 1)
    if loss.classes is not None:
        return loss.predict(y - 0.5, loss.classes)
    mask = getattr(loss, "_mask", None)
    return y if mask is None else np.where(mask, y, np.nan)


def strata(loss: Loss) -> Array:
    """Each row's class, numbered by first appearance; all 0 unless there is one label a row."""
    rows = len(loss._targets)
    if loss.classes is None or (labels := targets(loss)).size != rows:
        return np.zeros(rows, np.int64)
    _, first, codes = np.unique(labels.ravel(), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def _pairs(loss: Loss, cv: Any, groups: Any) -> list[tuple[Array, Array]]:
    rows = len(loss._targets)
    groups = None if groups is None else _checked_groups(groups, rows)
    if is_position(cv):
        units, what = (rows, "row") if groups is None else (len(set(groups.tolist())), "group")
        if not 2 <= cv <= units:
            raise ModelError(f"cv is {cv}, but it must be at least 2, and the data has {counted(units, what)}.")
        fold = _stratified(strata(loss), cv) if groups is None else _grouped(groups, cv)
        return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(cv)]
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ModelError(f"cv must be a whole number, a scikit-learn splitter or a list of (train, test), not {cv!r}.")
    if hasattr(cv, "split"):
        cv = cv.split(np.zeros((rows, 1)), targets(loss), groups)
    elif groups is not None:
        raise ModelError("cv lists its folds, so groups would be ignored. Pass one or the other.")
    return [_checked_pair(pair, rows, i) for i, pair in enumerate(cv)]


def _stratified(codes: Array, count: int) -> Array:
    """Each row's fold. Each class is cut into consecutive runs, and the folds' sizes differ by at most one."""
    order, fold = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    dealt = np.arange(len(codes)) % count
    fold[order] = dealt[np.lexsort((dealt, codes[order]))]
    return fold


def _grouped(groups: Array, count: int) -> Array:
    """Each row's fold. Groups join the smallest fold so far, from the largest down."""
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in groups.tolist()])
    sizes, loads, fold = np.bincount(codes), [(0, i) for i in range(count)], np.empty(len(numbers), np.int64)
    for group in np.argsort(-sizes, kind="stable"):
        load, fold[group] = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], fold[group]))
    return fold[codes]


def _checked_groups(groups: Any, rows: int) -> Array:
    labels = as_array(groups, "groups")
    if labels.shape != (rows,) or any(map(is_missing, labels.tolist())):
        raise ModelError(f"groups must give one label to each of the {rows:,} rows, with none missing.")
    return labels


def _checked_pair(pair: Any, rows: int, fold: int) -> tuple[Array, Array]:
    sides = [as_array(side, f"Fold {fold}") for side in pair] if isinstance(pair, Iterable) else []
    if len(sides) != 2 or any(side.ndim != 1 for side in sides):
        raise ModelError(f"Fold {fold} must be a pair (train, test) of row positions.")
    train, test = (np.flatnonzero(side) if side.dtype == bool and len(side) == rows else side for side in sides)
    for side, what in ((train, "training"), (test, "held-out")):
        if not len(side):
            raise ModelError(f"Fold {fold} has no {what} rows.")
        if side.dtype.kind not in "iu" or side.min() < 0 or side.max() >= rows:
            raise ModelError(f"Fold {fold}'s {what} rows must be positions from 0 to {rows - 1}, or one flag a row.")
    return train.astype(np.int64), test.astype(np.int64)


def _split(loss: Loss, train: Array, test: Array, fold: int) -> Split:
    counts = sample_weights(loss) > 0
    scored, lost = test[counts[test]], np.zeros(0)
    if not counts[train].any():
        raise ModelError(f"Fold {fold} trains only on rows of weight 0. Choose other folds.")
    if (events := getattr(loss, "_events", None)) is not None and not (events & counts)[train].any():
        raise ModelError(f"Fold {fold} trains only on censored rows. Choose folds that leave events in training.")
    if loss.classes is not None and (labels := targets(loss)).size == len(counts):
        labels = labels.ravel()
        seen, present = np.unique(labels[train[counts[train]]]), np.unique(labels[counts])
        if len(seen) == 1:
            raise ModelError(
                f"Fold {fold} trains on the class {some(seen)} alone, and a classifier needs two. "
                "Choose folds that leave rows of another class in training."
            )
        if len(lost := np.setdiff1d(present, seen)):
            warn(f"Fold {fold} trains on no row of the class {some(lost)}, so its held-out loss leaves such rows out.")
            scored = scored[np.isin(labels[scored], seen)]
    if not len(scored):
        raise ModelError(
            f"Fold {fold} holds out only rows of weight 0, or of classes that it lacks. Choose other folds."
        )
    return Split(train, test, scored, bool(len(lost)))
