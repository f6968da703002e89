"""Which rows, or entries of a matrix, each fold trains on and holds out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array, Shape, read_only
from ..errors import ModelError, counted, some, warn
from ..language.data_term import RowSum
from ..language.linear_maps import Product
from ..language.loss import Loss
from ..options import generator, is_position
from ..storage.design import Ones
from ..storage.in_memory import DenseDesign, SparseDesign
from ..storage.labels import in_order
from ..storage.reading import as_array, is_missing
from .strata import dealt, dealt_in_groups, events, has_labels, strata, targets, unit_weights
from .variants import data_matrix


@dataclass(frozen=True)
class Split:
    """Positions among one loss's units, which `shape` shows to be rows or entries.

    Where training takes all the others they are not listed, since leave-one-out would then hold rows squared.
    """

    shape: Shape
    test: Array
    listed_train: Array | None = None

    @property
    def train(self) -> Array:
        return np.flatnonzero(self.counts(self.test) == 0) if self.listed_train is None else self.listed_train

    def counts(self, positions: Array) -> Array:
        """How often each unit is among the positions."""
        return np.bincount(positions, minlength=math.prod(self.shape)).reshape(self.shape)

    def as_pair(self) -> tuple[Array, Array]:
        """Positions of rows, or flags for entries."""
        sides = self.train, self.test
        return sides if len(self.shape) == 1 else (self.counts(sides[0]) > 0, self.counts(sides[1]) > 0)

    def holding_out(self, flags: Array) -> "Split":
        """With the same training units, and only the flagged ones of `test`."""
        return replace(self, test=self.test[flags.ravel()[self.test]], listed_train=self.train)


def make_folds(losses: Sequence[Loss], cv: Any, groups: Any, seed: Any) -> list[list[Split]]:
    """For each fold, one split a loss. Losses with equally many rows are split alike."""
    if not losses:
        raise ModelError("Cross-validation holds out a loss's rows, and the model has no loss.")
    alike, rng = by_rows(losses), generator(seed)
    if len(alike) > 1 and (groups is not None or not (is_position(cv) or hasattr(cv, "split"))):
        raise ModelError(f"The losses have {some(alike)} rows, so one list fits only some. Pass cv=5, and no groups.")
    splits = {rows: _splits(own, cv, groups, rng) for rows, own in alike.items()}
    if len({len(own) for own in splits.values()}) > 1 or not all(splits.values()):
        raise ModelError("cv must give at least one fold, and equally many for each loss. Pass cv=5.")
    return [list(fold) for fold in zip(*(splits[len(loss.encoded_y)] for loss in losses), strict=True)]


def by_rows(losses: Sequence[Loss]) -> dict[int, list[Loss]]:
    alike: dict[int, list[Loss]] = {}
    for loss in losses:
        alike.setdefault(len(loss.encoded_y), []).append(loss)
    return alike


def _splits(losses: Sequence[Loss], cv: Any, groups: Any, rng: np.random.Generator) -> list[Split]:
    loss = max(losses, key=lambda loss: loss.classes is not None)
    has_entries = all(
        own.linear_predictor.shape == loss.linear_predictor.shape and _has_entries_apart(own) for own in losses
    )
    if is_position(cv):
        return _dealt_splits(losses, cv, groups, has_entries, rng)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ModelError(f"cv must be a whole number, a scikit-learn splitter or a list of (train, test), not {cv!r}.")
    if hasattr(cv, "split"):
        cv = cv.split(_matrix_for_splitter(loss), targets(loss), None if groups is None else _labels(groups, loss))
    elif groups is not None:
        raise ModelError("cv lists its folds, so groups would be ignored. Pass one or the other.")
    return [_listed_split(pair, loss, has_entries, i) for i, pair in enumerate(cv)]


def _has_entries_apart(loss: Loss) -> bool:
    """Whether y is a matrix whose rows are no samples, since no data matrix tells one from another."""
    if loss.encoded_y.shape[1] == 1 or loss.couples_outputs:
        return False
    steps = [step for _, chain in loss.linear_predictor.parts for step in chain]
    has_data = any(isinstance(step, Product) and not isinstance(step.design, Ones) for step in steps)
    return not has_data and isinstance(loss.data_term(), RowSum)


def _dealt_splits(
    losses: Sequence[Loss], count: int, groups: Any, has_entries: bool, rng: np.random.Generator
) -> list[Split]:
    rows, outputs = losses[0].encoded_y.shape
    labels = None if groups is None else _labels(groups, losses[0], has_entries)
    shape = (rows, outputs) if has_entries and (labels is None or labels.ndim > 1) else (rows,)
    numbers: dict[Any, int] = {}
    members = [] if labels is None else [numbers.setdefault(label, len(numbers)) for label in labels.ravel().tolist()]
    most = len(numbers) or math.prod(shape)
    if not 2 <= count <= most:
        units = ("group",) if members else ("entry", "entries") if len(shape) == 2 else ("row",)
        raise ModelError(f"cv is {count}, but it must be at least 2, and the data has {counted(most, *units)}.")
    codes = strata(losses, shape)
    fold = dealt_in_groups(codes, np.array(members), count, rng) if members else dealt(codes, count, rng)
    ends = np.cumsum(np.bincount(fold, minlength=count))[:-1]
    return [Split(shape, test) for test in np.split(np.argsort(fold, kind="stable"), ends)]


def _matrix_for_splitter(loss: Loss) -> Any:
    """The rows' positions stand in where there is no single X in memory."""
    design = data_matrix(loss)
    if isinstance(design, SparseDesign):
        return design.array
    return read_only(design.array) if isinstance(design, DenseDesign) else np.arange(len(loss.encoded_y))[:, None]


def _as_rows_of(loss: Loss, data: Any, what: str) -> Array:
    return as_array(in_order(data, what, loss.row_labels, loss.output_labels, "the data"), what)


def _side(side: Any, loss: Loss, what: str) -> Array:
    """Flags are matched by label. Positions say by themselves which rows they mean."""
    array = as_array(side, what)
    return _as_rows_of(loss, side, what) if array.dtype == bool else array


def _labels(groups: Any, loss: Loss, has_entries: bool = False) -> Array:
    labels, rows = _as_rows_of(loss, groups, "groups"), len(loss.encoded_y)
    fits = labels.shape == (rows,) or (has_entries and labels.shape == loss.linear_predictor.shape)
    if not fits or any(map(is_missing, labels.ravel().tolist())):
        raise ModelError(f"groups must give one label to each of the {rows:,} rows, with none missing.")
    return labels


def _listed_split(pair: Any, loss: Loss, has_entries: bool, fold: int) -> Split:
    sides = [_side(side, loss, f"Fold {fold}") for side in pair] if isinstance(pair, Iterable) else []
    are_entries = has_entries and all(
        side.dtype == bool and side.shape == loss.linear_predictor.shape for side in sides
    )
    if len(sides) != 2 or not (are_entries or all(side.ndim == 1 for side in sides)):
        masks = ", or of flags in y's shape" * has_entries
        raise ModelError(f"Fold {fold} must be a pair (train, test) of row positions{masks}.")
    shape = loss.encoded_y.shape if are_entries else loss.encoded_y.shape[:1]
    size = math.prod(shape)
    train, test = (np.flatnonzero(side) if side.dtype == bool and side.size == size else side for side in sides)
    for side, what in ((train, "training"), (test, "held-out")):
        if not len(side):
            raise ModelError(f"Fold {fold} has no {what} rows.")
        if side.dtype.kind not in "iu" or side.min() < 0 or side.max() >= size:
            raise ModelError(f"Fold {fold}'s {what} rows must be positions from 0 to {size - 1}, or one flag a row.")
    split = Split(shape, test.astype(np.int64))
    return split if np.array_equal(split.train, train) else replace(split, listed_train=train.astype(np.int64))


def scored_part(loss: Loss, split: Split, fold: int) -> tuple[Split, bool]:
    """Without held-out units of no weight or of a class that training lacks; and whether it lacks one."""
    counts, train, lost = unit_weights(loss, split.shape) > 0, split.train, np.zeros(0)
    if not counts[train].any():
        raise ModelError(f"Fold {fold} trains only on rows of weight 0. Choose other folds.")
    if (flags := events(loss)) is not None and not (flags & counts)[train].any():
        raise ModelError(f"Fold {fold} trains only on censored rows. Choose folds that leave events in training.")
    if has_labels(loss) and (labels := targets(loss)).size == len(counts):
        labels = labels.ravel()
        seen, present = np.unique(labels[train[counts[train]]]), np.unique(labels[counts])
        if len(seen) == 1:
            raise ModelError(
                f"Fold {fold} trains on the class {some(seen)} alone, and a classifier needs two. "
                "Choose folds that leave rows of another class in training."
            )
        if len(lost := np.setdiff1d(present, seen)):
            warn(f"Fold {fold} trains on no row of the class {some(lost)}, so its held-out loss leaves such rows out.")
            counts &= np.isin(labels, seen)
    return split.holding_out(counts), bool(len(lost))
