"""By how much a point misses its constraints, as a share that does not depend on the data's units."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, inner
from .applied import Applied
from .form import Coupling, Form

_LEAST_SIDE = 1e-2  # of a row's terms, which cannot cancel to any number of digits
_LEAST_SPREAD = 1e-6  # of a row's terms, for entries that are all but equal


def usual_residual(form: Form, loss: float, slopes: Array) -> float:
    """How far the predictions move for the loss to change by its own size. It gives a size to an x that is noise."""
    steepness = form.loss.steepness(slopes)
    above = loss - form.loss.floor if np.isfinite(form.loss.floor) else abs(loss)
    return above / steepness if 0 < steepness < np.inf and 0 < above < np.inf else 0.0


class Misses:
    """Of one point, where the loss has this value and these slopes.

    A row's miss is over its right side. Where that is 0 it is over the row's size: that of its terms, and at least that
    of a usual entry. Terms alone would not do, since those of a row that is met by zeros are noise.
    """

    def __init__(self, form: Form, x: Array, loss: float, slopes: Array) -> None:
        self.form, self.x, self.residual = form, x, usual_residual(form, loss, slopes)

    def of_entries(self) -> float:
        """For the bounds and sets on x itself."""
        penalty = self.form.penalty
        if not penalty.has_sets or not penalty.excess(self.x).any():
            return 0.0
        held = np.flatnonzero(~np.broadcast_to(penalty.sets_alone().free, self.x.shape))
        matrix = sp.csr_array((np.ones(len(held)), (held, held)), (self.x.size, self.x.size))
        return self._of(Coupling(matrix, np.zeros(self.x.size), penalty, ""), self.x)[0]

    def of_rows(self, coupling: Coupling) -> tuple[float, Array]:
        """The worst share, and each row's miss beyond its rounding error."""
        if isinstance(coupling, Applied):
            return self._of_applied(coupling)
        return self._of(coupling, coupling.argument(self.x))

    def _of_applied(self, coupling: Applied) -> tuple[float, Array]:
        """The rows' sizes are estimates. They come from x less its median, so that a constant excuses nothing."""
        argument, moves = coupling.argument(self.x), self.x.ravel()[coupling.reached]
        nearest, noise = coupling.penalty.project(argument).ravel(), 100 * EPS * coupling.terms(self.x)
        missed = np.maximum(np.abs(argument.ravel() - nearest) - noise, 0.0)
        if not missed.any():
            return 0.0, missed
        centre = np.median(moves) if len(moves) else 0.0
        usual = np.median(np.abs(moves - centre)[moves != centre]) if (moves != centre).any() else 0.0
        terms, sides = coupling.terms(self.x - centre), np.abs(np.where(nearest == 0, coupling.offset, nearest))
        sizes = np.maximum(np.maximum(terms, usual * coupling.row_lengths), missed)
        sizes = np.where(sides > 16 * EPS * sizes, np.maximum(sides, _LEAST_SIDE * terms), sizes)
        return float(np.max(missed[missed != 0] / sizes[missed != 0])), missed

    def _of(self, coupling: Coupling, argument: Array) -> tuple[float, Array]:
        matrix, offset, penalty = coupling.matrix, coupling.offset, coupling.penalty
        if np.array_equal(nearest := penalty.project(argument).ravel(), argument.ravel()):
            return 0.0, np.zeros(len(nearest))
        magnitudes = coupling.magnitudes
        terms = magnitudes @ np.abs(self.x).ravel()
        missed = np.maximum(np.abs(argument.ravel() - nearest) - 16 * EPS * terms, 0.0)
        if not np.isfinite(missed).all():
            return np.inf, missed
        if not missed.any():
            return 0.0, missed
        sides = np.abs(np.where(nearest == 0, offset, nearest))
        # An x that reaches some right side is not noise, however little it moves the predictions.
        is_real = bool(np.any((sides > 0) & (sides < 2 * terms) & (terms < 2 * sides)))
        rows = np.arange(len(missed)) if penalty.opaque else np.flatnonzero(missed)
        if 2 * len(rows) > len(missed):
            sizes = self._sizes(coupling, matrix, magnitudes, terms, is_real)
        else:
            sizes = np.ones(len(missed))
            sizes[rows] = self._sizes(coupling, own := matrix[rows], abs(own), terms[rows], is_real)
        # Beside the sides that x reaches, `A @ w0` leaves such noise where it cancels.
        has_side = sides > 16 * EPS * np.maximum(sizes, np.minimum(sides, terms).max())
        sizes = np.where(has_side, np.maximum(sides, _LEAST_SIDE * np.minimum(sizes, terms)), sizes)
        for placed in penalty.opaque:  # such a set has no right side
            sizes[placed.positions] = max(sizes[placed.positions].max(), np.abs(nearest[placed.positions]).max())
        return float(np.max(missed[missed > 0] / sizes[missed > 0])), missed

    def _sizes(self, coupling: Coupling, matrix: Any, magnitudes: Any, terms: Array, is_real: bool) -> Array:
        """Of some of its rows."""
        x, form, reached = self.x.ravel(), self.form, coupling.is_reached
        if not reached.any():
            return np.zeros(matrix.shape[0])
        effects = np.repeat(form.effects, form.shape[1])
        seen, unseen = reached & (effects > 0), reached & (effects == 0)
        usual, least = np.zeros((2, len(x)))
        if seen.any():
            moves = x[seen] * effects[seen]
            usual[seen] = np.sqrt(inner(moves, moves) / len(moves)) / effects[seen]
            least[seen] = self.residual / np.sqrt(form.shape[0]) / effects[seen]
        if unseen.any():
            usual[unseen], least[unseen] = np.abs(x[unseen]).mean(), _centres(form)
        totals = magnitudes @ (ones := np.ones(len(x)))
        terms = np.maximum(terms, totals * _least_in_rows(matrix, usual))
        # A difference is as large as the entries' spread, whatever constant they share.
        spread = np.ptp(x[reached]) * totals + np.abs(matrix @ ones) * np.abs(x[reached]).max()
        sizes = np.clip(spread, _LEAST_SPREAD * terms, terms)
        return sizes if is_real else np.maximum(sizes, totals * _least_in_rows(matrix, least))


def _least_in_rows(matrix: Any, sizes: Array) -> Array:
    """Of the positive sizes of each row's entries. One in large units must not hide the others."""
    positive, is_filled = np.where(sizes > 0, sizes, np.inf), np.diff(matrix.indptr) > 0
    out = np.zeros(matrix.shape[0])
    if sizes.min() == sizes.max():
        return is_filled * sizes[0]
    out[is_filled] = np.minimum.reduceat(positive[matrix.indices], matrix.indptr[:-1][is_filled])
    return np.where(out < np.inf, out, 0.0)


def _centres(form: Form) -> float:
    """The size of the points that penalties such as L1(w - c) draw x to."""
    drawing = [coupling for coupling in form.couplings if not coupling.has_sets and coupling.offset.any()]
    return min((np.abs(c.offset).sum() / (abs(c.matrix).sum() or np.inf) for c in drawing), default=0.0)
