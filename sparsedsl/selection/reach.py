"""Which held-out predictions a fold's training data has any bearing on.

Data reaches the entries of x that its own predictions use, and from there those that a penalty or a constraint
ties to them. An entry that it does not reach stays where a penalty holds it, or is arbitrary if none does.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from ..atoms.opaque import Opaque
from ..compiler.compiled import Compiled
from ..errors import ModelError
from ..language.linear_maps import Gather
from ..structure.ties import classes
from .folds import Split
from .strata import unit_weights
from .variants import data_matrix

_STEPS = (1e-3, 1.0, 1e3)  # at which a prox is asked whether it fills entries in


class Reach:
    """For the folds of one model."""

    def __init__(self, compiled: Compiled) -> None:
        self.losses, self.design = compiled.model.losses, compiled.layout.design
        self.shape, self.ones = compiled.layout.shape, compiled.layout.ones
        # A regression with an intercept has a prediction for any row, also where a fold empties a column.
        self.is_whole = self.ones is not None and all(data_matrix(loss) is not None for loss in self.losses)
        self.is_whole |= not all(loss.predicts_rows for loss in self.losses)
        if self.is_whole:
            return
        form, size = compiled.form(None), math.prod(self.shape)
        self.is_held = np.broadcast_to(~form.penalty.unpenalised, self.shape).flatten()
        self.opaque = [(o.atom, o.positions.shape, _picking(o.positions, size)) for o in form.penalty.opaque]
        ties = [sp.csr_array((0, size))]
        for coupling in form.couplings:
            matrix, penalty = abs(sp.csr_array(coupling.matrix)), coupling.penalty
            self.opaque += [(o.atom, o.positions.shape, matrix[o.positions.ravel()]) for o in penalty.opaque]
            ties.append(matrix[np.flatnonzero(~penalty.free)])
            self.is_held[
                matrix[np.flatnonzero(~penalty.unpenalised.ravel() & (np.diff(matrix.indptr) == 1))].indices
            ] = True
        self.component = _components(sp.vstack(ties, format="csr"))

    def require_prediction(self, folds: Sequence[Sequence[Split]]) -> None:
        if not self.is_whole and not any(map(self._informs, folds)):
            raise ModelError(
                "The model cannot predict what is held out: no penalty or constraint ties it to the training data, so "
                "every level would score alike. For a matrix, hold out entries and not whole rows, with a count for "
                "cv. To choose a level that only shrinks each entry, use Path.select."
            )

    def _informs(self, splits: Sequence[Split]) -> bool:
        reached = self._using(self._reached(splits), splits)
        return any(flags[split.test].any() for flags, split in zip(reached, splits, strict=True))

    def determined(self, splits: Sequence[Split]) -> list[Split]:
        """Without held-out units whose prediction is arbitrary, as in a graph's component with no training row."""
        if self.is_whole or self.is_held.all():
            return list(splits)
        fixed = self._reached(splits) | self._joined(self.is_held)
        return [split.holding_out(~flags) for flags, split in zip(self._using(~fixed, splits), splits, strict=True)]

    def _reached(self, splits: Sequence[Split]) -> Array:
        rng, trained = np.random.default_rng(0), []
        for loss, split in zip(self.losses, splits, strict=True):
            flags = split.counts(split.train).ravel() * unit_weights(loss, split.shape) > 0
            flags = np.broadcast_to(flags.reshape(len(loss.encoded_y), -1), loss.encoded_y.shape).ravel()
            trained.append(flags if loss.entry_mask is None else flags * np.ravel(loss.entry_mask))
        z = np.concatenate(trained).reshape(-1, self.shape[1])
        reached, count = self._joined(self.design.transposed_times(z * rng.uniform(1, 2, z.shape)).ravel() != 0), 0
        while count < (count := int(np.count_nonzero(reached))) < len(reached):
            for atom, shape, matrix in self.opaque:
                filled = _filled_in(atom, (matrix @ reached > 0).reshape(shape), rng)
                reached |= self._joined(filled.ravel() @ matrix > 0)
        return reached

    def _joined(self, flags: Array) -> Array:
        """With all the entries that are tied to these."""
        return np.bincount(self.component, flags)[self.component] > 0

    def _using(self, flags: Array, splits: Sequence[Split]) -> list[Array]:
        """For each loss, the units whose prediction uses a flagged entry. The intercept does not count."""
        x = flags.reshape(self.shape) * np.random.default_rng(0).uniform(1, 2, self.shape)  # so that no sum cancels
        if self.ones is not None:
            x[self.ones] = 0
        parts = np.split(self.design.times(x).ravel(), offsets([loss.encoded_y.size for loss in self.losses])[1:-1])
        tables = (z.reshape(math.prod(split.shape), -1) for z, split in zip(parts, splits, strict=True))
        return [np.count_nonzero(table, axis=1) > 0 for table in tables]


def _picking(positions: Array, size: int) -> Any:
    return Gather(positions.ravel(), size).matrix


def _components(ties: Any) -> Array:
    """Labels that are equal for the columns that a row holds."""
    ends = ties.indices[np.repeat(ties.indptr[:-1], np.diff(ties.indptr))]
    return classes(ties.shape[1], ends, ties.indices)


def _filled_in(atom: Opaque, known: Array, rng: np.random.Generator) -> Array:
    """The entries that a prox moves from zero when only the known ones are not; all, if there is no prox to ask."""
    if not atom.has("prox") or not known.any():
        return np.full(known.shape, known.any())
    v = known * rng.standard_normal(known.shape)
    return np.any([np.abs(atom.prox(v, step)) > 1e-10 for step in _STEPS], axis=0)
