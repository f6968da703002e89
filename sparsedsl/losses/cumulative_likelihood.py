"""The proportional odds likelihood as solvers see it: a function of z alone, with the best cutpoints for each z."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner, offsets
from ..atoms.base import Conic
from ..kernels.path import ordinal
from ..language.curvature import AcrossRows
from ..language.profiled import SharedNuisance
from .labels import sigmoid


def ordinal_losses(z: Array, lower: Array, upper: Array) -> Array:
    """Of rows whose classes lie between these cutpoints."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.logaddexp(0, z - upper) + np.logaddexp(0, lower - z) - np.log(-np.expm1(lower - upper))


class CumulativeLikelihood(SharedNuisance):
    """`order` lists the rows that have weight, class by class. `ranks` numbers their classes, skipping empty ones."""

    name, floor = "OrdinalLoss", 0.0

    def __init__(self, codes: Array, classes: int, weights: Array, factor: float) -> None:
        self.codes, self.weights, self.factor, self.shape = codes, weights, factor, (len(codes), 1)
        used = np.flatnonzero(weights)
        self.order, self.sizes = used[np.argsort(codes[used], kind="stable")], np.bincount(codes[used], None, classes)
        self.starts, self.own_weights = offsets(self.sizes[self.sizes > 0]), weights[self.order]
        self.ranks = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        self.totals = np.bincount(self.ranks, self.own_weights)
        self.nuisance_count = len(self.totals) - 1

    @cached_property
    def rows_in_use(self) -> Array | None:
        return None if len(self.order) == self.shape[0] else self.weights > 0

    def scaled(self, factor: float) -> "CumulativeLikelihood":
        twin = copy.copy(self)
        twin.factor = factor * self.factor
        return twin

    def _null_cuts(self) -> Array:
        below, above = np.cumsum(self.totals)[:-1], np.cumsum(self.totals[::-1])[-2::-1]
        return np.r_[-np.inf, np.log(below / above[: len(below)]), np.inf]

    def _fitted(self, z: Array) -> tuple[Array, Array, float, Array]:
        """The rows' z in `order` and the best cuts, both less a centre; that centre; and the cuts' factor."""
        z, cuts, count = z[self.order, 0], self._null_cuts(), len(self.starts)
        centre, factor = float(np.median(z)), np.zeros((2, count))
        z = z - centre
        cuts[1:-1] += np.sort(z)[self.starts[1:-1]]  # near the best, whether z varies little or much
        ordinal.fit_cuts(self.starts, self.own_weights, z, cuts, factor, np.zeros(count))
        return z, cuts, centre, factor

    def _scattered(self, values: Array) -> Array:
        out = np.zeros((self.shape[0], 1))
        out[self.order, 0] = self.factor * self.own_weights * values
        return out

    def compiled(self) -> Any:
        if not self.factor or len(self.totals) < 2:
            return None
        count, rows, data = len(self.starts), self.order.astype(np.uint32), np.zeros((3, self.shape[0]))
        scratch = np.zeros(len(rows)), self._null_cuts(), np.zeros((2, 2, count)), np.zeros(count)
        data[0] = self.weights
        return ordinal.Ordinal(ordinal.Cutpoints(rows, self.starts, self.factor * self.own_weights, *scratch), data)

    def value(self, z: Array) -> float:
        z, cuts, _, _ = self._fitted(z)
        return self.factor * inner(self.own_weights, ordinal_losses(z, cuts[self.ranks], cuts[self.ranks + 1]))

    def gradient(self, z: Array) -> Array:
        z, cuts, _, _ = self._fitted(z)
        return self._scattered(sigmoid(z - cuts[self.ranks + 1]) - sigmoid(cuts[self.ranks] - z))

    def curvature(self, z: Array) -> "_CutCurvature":
        z, cuts, _, factor = self._fitted(z)
        sides = np.r_[self.ranks, self.ranks + 1]
        margins = np.tile(z, 2) - cuts[sides]
        curvatures = self.factor * np.tile(self.own_weights, 2) * sigmoid(margins) * sigmoid(-margins)
        links = sp.csr_array((curvatures, (np.tile(self.order, 2), sides)), (self.shape[0], len(cuts)))[:, 1:-1]
        return _CutCurvature(links, (self.factor or 1.0) * factor[:, 1:-1])

    def admitted(self, theta: Array) -> Array:
        """Within each row's limits, and adding up to 0."""
        limit = self.factor * self.own_weights
        own = np.clip(theta[self.order, 0], -limit * (self.ranks > 0), limit * (self.ranks < len(self.totals) - 1))
        rise, fall, out = own[own > 0].sum(), -own[own < 0].sum(), np.zeros(self.shape)
        out[self.order, 0] = own * (min(rise, fall) / np.where(own > 0, rise or 1.0, fall or 1.0))
        return out

    def margins(self, z: Array) -> tuple[Any, Any]:
        """Each cut is taken to lie halfway between the highest row below it and the lowest above."""
        entries, count = sp.eye_array(self.shape[0], format="csr"), len(self.totals) - 1
        if not self.factor:
            return entries[:0], entries[:0]
        rows, inner_starts = self.order[np.lexsort((z[self.order, 0], self.ranks))], self.starts[1:-1]
        cuts = (entries[rows[inner_starts - 1]] + entries[rows[inner_starts]]) / 2
        below, above = self.ranks < count, self.ranks > 0
        rising = [cuts[self.ranks[below]] - entries[rows[below]], entries[rows[above]] - cuts[self.ranks[above] - 1]]
        return sp.vstack(rising, format="csr"), entries[:0]

    def nuisance(self, z: Array) -> dict[str, Any]:
        """A class of no weight gets no room between its cutpoints."""
        _, cuts, centre, _ = self._fitted(z)
        return {"cutpoints": centre + cuts[np.cumsum(self.sizes > 0)[:-1]]}

    def value_given(self, z: Array, training: Self) -> float:
        cuts, codes = np.r_[-np.inf, training.nuisance(z)["cutpoints"], np.inf], self.codes[self.order]
        return self.factor * inner(self.own_weights, ordinal_losses(z[self.order, 0], cuts[codes], cuts[codes + 1]))

    def gradient_given(self, z: Array, training: Self) -> Array:
        _, cuts, centre, _ = training._fitted(z)
        own, ranks = z[self.order, 0] - centre, (np.cumsum(training.sizes > 0) - 1)[self.codes[self.order]]
        lower, upper, weights = cuts[ranks], cuts[ranks + 1], self.factor * self.own_weights
        up, down, push = sigmoid(own - upper), sigmoid(lower - own), 1 / np.expm1(upper - lower)
        pulls = np.bincount(np.r_[ranks, ranks + 1], np.r_[weights * (down + push), -weights * (up + push)], len(cuts))
        return self._scattered(up - down) + training.curvature(z).through_cuts(pulls[1:-1, None])

    def to_cvxpy(self, z: Any) -> Conic:
        import cvxpy as cp

        if not self.factor or not (count := len(self.totals) - 1):
            return 0, []
        cuts, below, above = cp.Variable(count), self.ranks < count, self.ranks > 0
        total = self.own_weights[below] @ cp.logistic(z[self.order[below]] - cuts[self.ranks[below]])
        total += self.own_weights[above] @ cp.logistic(cuts[self.ranks[above] - 1] - z[self.order[above]])
        if count > 1:
            total -= self.totals[1:-1] @ cp.log(1 - cp.exp(cuts[:-1] - cuts[1:]))
        return self.factor * total, []


class _CutCurvature(AcrossRows):
    """The rows' own curvatures, less what refitting the cuts takes up. `links` has those between rows and cuts."""

    def __init__(self, links: Any, factor: Array) -> None:
        super().__init__(links.sum(axis=1)[:, None])
        roots = np.sqrt(factor[ordinal.PIVOT])
        self.links, self.band = links, np.array([roots, -factor[ordinal.BARRIER] / roots])

    def through_cuts(self, pulls: Array) -> Array:
        from scipy.linalg import cho_solve_banded

        return self.links @ cho_solve_banded((self.band, True), pulls, check_finite=False)

    def times(self, change: Array) -> Array:
        change = np.where(self.diagonal > 0, change - change[self.diagonal.argmax()], 0.0)
        return self.diagonal * change - self.through_cuts(self.links.T @ change)
