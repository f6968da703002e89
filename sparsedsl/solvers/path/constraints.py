"""A form's couplings as a few more samples, if they are linear constraints that the compiled loop can take."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...form.form import Form, stacked_bounds
from ...kernels.path import multipliers as at
from ...storage.columns import dense
from .. import tuning

_EACH_WAY = 8


def why_not_samples(form: Form) -> str | None:
    """The reason for which the loop cannot take the couplings."""
    k = form.shape[1]
    for coupling in form.couplings:
        if not coupling.is_constraint or len(coupling.offset) > tuning.MOST_CONSTRAINTS * k:
            return coupling.reason
        matrix = coupling.matrix
        counts = np.diff(matrix.indptr)
        if not counts.all() or ((counts <= 2) & (coupling.offset == 0)).any():  # exact ties are another method's
            return coupling.reason
        if (matrix.indices % k != np.repeat(matrix.indices[matrix.indptr[:-1]] % k, counts)).any():
            return coupling.reason
        if form.ones is not None and form.ones in matrix.indices // k:
            return coupling.reason
    count = sum(len(coupling.offset) for coupling in form.couplings)
    if count > tuning.MOST_CONSTRAINTS and len(Constraints.of(form).matrix) > tuning.MOST_CONSTRAINTS:
        return form.couplings[0].reason
    return None


class Constraints(NamedTuple):
    """`matrix` has a row a sample, which outputs share. `places` are those of the couplings' rows in the limits."""

    matrix: Array
    places: Array
    factors: Array  # by which each of the couplings' rows was multiplied

    @classmethod
    def of(cls, form: Form) -> "Constraints":
        (count, k), matrices = form.shape, [coupling.matrix for coupling in form.couplings]
        if not matrices:
            return cls(np.zeros((0, count)), np.zeros(0, int), np.zeros(0))
        samples: dict[tuple[bytes, int], int] = {}
        rows, outputs, numbers, seen = list[Array](), [], [], dict[tuple[bytes, int], int]()
        for matrix in matrices:
            for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
                row, output = np.zeros(count), int(matrix.indices[start] % k)
                row[matrix.indices[start:stop] // k] = matrix.data[start:stop]
                repeat = seen[row.tobytes(), output] = seen.get((row.tobytes(), output), -1) + 1
                numbers.append(samples.setdefault((row.tobytes(), repeat), len(samples)))
                rows += [row] * (len(samples) > len(rows))
                outputs.append(output)
        return cls(np.array(rows), np.array(outputs) * len(rows) + numbers, np.ones(len(numbers)))

    def scaled(self, form: Form) -> "Constraints":
        """With entries like the design's, which are judged by some of the columns that each row reaches."""
        if not len(self.matrix):
            return self
        reached = [np.flatnonzero(row) for row in self.matrix]
        chosen = [own[:: 1 + len(own) // 16] for own in reached]
        columns, spreads = np.unique(np.concatenate(chosen)), np.zeros(form.shape[0])
        for span, block in form.design.panels(columns):
            spreads[columns[span]] = dense(block).std(axis=0)
        ratios = [spreads[own] / np.abs(row[own]) for row, own in zip(self.matrix, chosen, strict=True)]
        factors = np.exp2([np.round(np.log2(np.median(own[own > 0]))) if own.any() else 0.0 for own in ratios])
        return Constraints(self.matrix * factors[:, None], self.places, factors[self.places % len(factors)])

    def limits(self, form: Form, points: int) -> Array:
        k = form.shape[1]
        limits = np.zeros((at.MULTIPLIERS + points, k * len(self.matrix)))
        if not limits.size:
            return limits
        limits[at.LOW], limits[at.HIGH] = -np.inf, np.inf
        bounds, offset = stacked_bounds(form.couplings)
        limits[at.LOW : at.HIGH + 1, self.places] = (bounds - offset) * self.factors
        limits[at.SIDE, self.places] = np.abs(np.where(bounds == 0, offset, bounds)).min(axis=0) * self.factors
        limits[at.LENGTH], limits[at.TOTAL] = (
            np.tile(own.sum(axis=1), k) for own in (self.matrix != 0, abs(self.matrix))
        )
        limits[at.AIM] = np.where(limits[at.LOW] == limits[at.HIGH], limits[at.LOW], np.nan)
        curvature = np.broadcast_to(form.loss.curvature(np.zeros(form.loss.shape)).diagonal, form.loss.shape)
        limits[at.RHO] = tuning.CONSTRAINT_RHO * (curvature.sum() / k or 1.0)
        limits[at.LARGEST_RHO] = 1e4 * limits[at.RHO]
        return limits

    def needed(self, limits: Array, x: Array) -> Array:
        """Rows of x with which the constraints that it misses can most likely be met."""
        values = (self.matrix @ x).T.ravel()
        misses = np.clip(values, limits[at.LOW], limits[at.HIGH]) - values
        missed = self.matrix[np.flatnonzero(np.abs(misses) > 1e-3 * limits[at.SIDE]) % max(len(self.matrix), 1)]
        order = np.argsort(missed, axis=1)
        return np.unique(np.hstack([order[:, :_EACH_WAY], order[:, -_EACH_WAY:]]))
