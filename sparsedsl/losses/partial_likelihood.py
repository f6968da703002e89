"""Cox's partial likelihood as solvers see it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms.base import Conic
from ..kernels.path import cox
from ..language.curvature import AcrossRows, Curvature
from ..language.profiled import ProfiledTerm
from .risk_sets import Risks, RiskSets

_ROUNDING = 1e-13  # of a sum over all rows, relative to the events' weight


class PartialLikelihood(ProfiledTerm):
    """`strata` are their labels, or None."""

    name = "CoxLoss"

    def __init__(self, sets: RiskSets, factor: float, strata: Sequence[Any] | None = None) -> None:
        self.sets, self.factor, self.strata, self.shape = sets, factor, strata, (len(sets.weights), 1)
        # Where each draw's own events take all its risk.
        self.floor = factor * inner(sets.amounts[:, 0], np.log(sets.shares * sets.deaths[sets.slot_of_draws]))

    @cached_property
    def rows_in_use(self) -> Array | None:
        return None if len(self.sets.used) == self.shape[0] else self.sets.weights > 0

    def scaled(self, factor: float) -> "PartialLikelihood":
        return PartialLikelihood(self.sets, factor * self.factor, self.strata)

    def compiled(self) -> Any:
        sets, count = self.sets, len(self.sets.draws)
        ends = (own.astype(np.uint32) for own in (sets.firsts, sets.stops))
        scratch = np.zeros((4, count)), np.zeros((2, 3, count))
        slots = cox.Slots(*ends, sets.draws, self.factor * sets.deaths, sets.has_entry, *scratch)  # type: ignore[call-arg]
        return cox.Cox(slots, np.array([sets.weights, self.factor * sets.events, np.zeros(self.shape[0])]))

    def value(self, z: Array) -> float:
        return self.factor * inner(self.sets.events, self.sets.at(z).surprises())

    def gradient(self, z: Array) -> Array:
        sets = self.sets
        return self.factor * (sets.at(z).shared_out(sets.amounts) - sets.events[:, None])

    def curvature(self, z: Array) -> Curvature:
        return _RiskCurvature(self.sets.at(z), self.factor * self.sets.amounts)

    def _surplus(self, u: Array) -> Array:
        """What each of nested risk sets' rows owe to the larger sets, by slot. A stratum's largest owes nothing."""
        return np.cumsum(np.bincount(self.sets.firsts, u, len(self.sets.draws)))

    @cached_property
    def _is_inner(self) -> Array:
        """Flags for the slots that have a larger risk set."""
        return (self.sets.draws > 0) & (np.roll(self.sets.draws, -1) > 0)

    def conjugate_near(self, theta: Array, shrink: float, z: Array) -> float:
        return self.conjugate(shrink * theta) if self.sets.are_nested else super().conjugate_near(theta, shrink, z)

    def conjugate(self, theta: Array) -> float:
        """The least relative entropy of a sharing-out of the events that gives each row `theta + events`.

        From the smallest of nested risk sets up, each draws its events in proportion from the pool that is left.
        """
        sets, theta_, rows = self.sets, theta[:, 0], self.sets.used
        if not (sets.are_nested and self.factor and len(rows)):
            return super().conjugate(theta)
        expected, surplus = (theta_ / self.factor + sets.events)[rows], self._surplus(theta_ / self.factor)
        slack, is_inner = _ROUNDING * sets.deaths.sum(), self._is_inner
        if theta_[sets.weights == 0].any() or (expected < -_ROUNDING * sets.weights[rows]).any():
            return np.inf
        if surplus.min() < -slack or surplus[~is_inner].max() > slack:
            return np.inf
        surplus, deaths = (np.maximum(surplus, 0) * is_inner)[sets.draws > 0], sets.deaths[sets.draws > 0]
        # surplus log surplus - pool log pool, without the cancellation of two large numbers
        draws = inner(deaths, np.log(deaths + surplus)) + inner(surplus, np.log1p(deaths / np.maximum(surplus, 1e-100)))
        shares = np.log(np.maximum(expected, 1e-300) / sets.weights[rows])
        return self.factor * (inner(np.maximum(expected, 0), shares) - draws)

    def admitted(self, theta: Array) -> Array:
        sets = self.sets
        if not self.factor or not len(sets.used):
            return np.zeros(self.shape)
        expected = np.maximum(theta[:, 0] / self.factor + sets.events, 1e-100 * sets.weights) * (sets.weights > 0)
        deaths, totals = (np.bincount(sets.components, own) for own in (sets.events, expected))
        u = expected * (deaths / np.where(totals > 0, totals, 1.0))[sets.components] - sets.events
        if sets.are_nested and (debts := np.maximum(-self._surplus(u)[self._is_inner], 0)).any():
            inside = self.gradient(np.zeros(self.shape))[:, 0] / self.factor  # it has a surplus in every set
            u += (debts / (debts + self._surplus(inside)[self._is_inner])).max() * (inside - u)
        return self.factor * u[:, None]

    def margins(self, z: Array) -> tuple[Any, Any]:
        """One event of each slot must keep level with its ties, and ahead of the other rows at risk.

        It need only lead the rows that join there, and the last slot's leader; that one stays level if it has left.
        """
        sets, entries = self.sets, sp.eye_array(self.shape[0], format="csr")
        if not self.factor:
            return entries[:0], entries[:0]
        slots, rows, leaders = np.flatnonzero(sets.draws > 0), sets.used, np.zeros(len(sets.draws), np.int64)
        is_event = sets.events[rows] > 0
        leaders[sets.firsts[rows[is_event]]] = rows[is_event]
        leads = entries[leaders[slots[slots.searchsorted(sets.firsts[rows])]]] - entries[rows]
        last, own, components = leaders[slots[:-1]], leaders[slots[1:]], sets.components
        links, is_linked, stays = (
            entries[own] - entries[last],
            components[own] == components[last],
            sets.stops[last] > slots[1:],
        )
        rising, level = [leads[~is_event], links[stays]], [leads[is_event], links[is_linked & ~stays]]
        return sp.vstack(rising, format="csr"), sp.vstack(level, format="csr")

    def nuisance(self, z: Array) -> dict[str, Any]:
        """The logarithm of Breslow's cumulative hazard after each event, by stratum and then by time."""
        sets, risks = self.sets, self.sets.at(z)
        is_whole = sets.shares == 1
        slots = sets.slot_of_draws[is_whole]
        strata, places = divmod(sets.moments[slots], sets.timeline.period)
        steps, order = (
            np.log(sets.deaths[slots] / risks.sizes[is_whole, 0]) - risks.tops[is_whole],
            np.lexsort((-places, strata)),
        )
        starts = strata.searchsorted(np.arange(1 + (1 if self.strata is None else len(self.strata))))
        logs = np.concatenate([np.logaddexp.accumulate(own) for own in np.split(steps[order], starts[1:-1])])
        return {
            "strata": self.strata,
            "starts": starts,
            "times": sets.timeline.times[places[order]],
            "log_hazards": logs,
        }

    def to_cvxpy(self, z: Any) -> Conic:
        """One exponential cone a link: each node's log size bounds those of its sources."""
        import cvxpy as cp

        sets, (n, _), network = self.sets, self.shape, self.sets.network
        if not self.factor or not len(sets.amounts):
            return 0, []
        counts, alias = np.bincount(network.targets, minlength=network.nodes), np.arange(network.nodes)
        is_copy = (counts[network.targets] == 1) & (network.factors == 1)
        alias[network.targets[is_copy]] = network.sources[is_copy]
        while (alias != alias[alias]).any():
            alias = alias[alias]
        sums, targets = np.unique(network.targets[~is_copy], return_inverse=True)
        places = np.r_[np.arange(n), n + sums.searchsorted(np.arange(n, network.nodes))][alias]
        sizes, constraints = z + np.log(np.where(sets.weights > 0, sets.weights, 1.0)), []
        if len(sums):
            sizes = cp.hstack([sizes, cp.Variable(len(sums))])
            adding = sp.csr_array((network.factors[~is_copy], (targets, np.arange(len(targets)))))
            constraints = [adding @ cp.exp(sizes[places[network.sources[~is_copy]]] - sizes[n + targets]) <= 1]
        return self.factor * (sets.amounts[:, 0] @ sizes[places[-len(sets.amounts) :]] - sets.events @ z), constraints


class _RiskCurvature(AcrossRows):
    """The sum of the draws' covariances, each times its amount."""

    def __init__(self, risks: Risks, amounts: Array) -> None:
        self.risks, self.amounts = risks, amounts
        super().__init__(risks.shared_out(amounts))

    def times(self, change: Array) -> Array:
        risks, used = self.risks, self.risks.sets.used
        # A constant has no effect, and should leave no rounding error.
        change = np.where(risks.sets.weights[:, None] > 0, change - change[used[-1] if len(used) else 0], 0.0)
        return self.diagonal * change - risks.shared_out(self.amounts * risks.means(change))
