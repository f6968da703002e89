"""Cox's partial likelihood as solvers see it. Risk sets are nested, so every sum over them is cumulative."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms.base import Conic
from ..kernels.path import losses as compiled
from ..kernels.recurrence import discounted_sums
from ..language.curvature import Curvature, ImplicitCurvature
from ..language.data_term import DataTerm
from ..storage.columns import Columns, dense, pick_columns

_PANEL = 1 << 20  # entries
_ROUNDING = 1e-13  # of a sum over all rows, relative to the events' weight


class RiskSets:
    """`order` lists the rows that are ever at risk, latest first, so that risk set t is its rows up to `ends[t]`.

    `weights`, `events` and `first_set` follow that order. `totals` is the weight of each set's own events.
    """

    def __init__(self, times: Array, events: Array, weights: Array) -> None:
        self.rows, self.total_weight = len(times), float(weights.sum())
        moments = np.unique(-times[events & (weights > 0)])
        counted = np.flatnonzero((weights > 0) & (-times <= moments.max(initial=-np.inf)))
        self.order = counted[np.argsort(-times[counted], kind="stable")]
        self.first_set = np.searchsorted(moments, -times[self.order])
        self.ends = np.cumsum(np.bincount(self.first_set)) - 1
        self.weights = weights[self.order, None]
        self.events = self.weights * events[self.order, None]
        self.totals = np.bincount(self.first_set, self.events[:, 0])[:, None]

    def at(self, z: Array) -> "Risks":
        return Risks(self, z[self.order])

    def scattered(self, values: Array) -> Array:
        """From `order` to the data's rows."""
        out = np.zeros((self.rows, values.shape[1]))
        out[self.order] = values
        return out


class Risks:
    """Each row's share in each risk set. Sums are in units of the greatest e^z so far, so no z is too large."""

    def __init__(self, sets: RiskSets, z: Array) -> None:
        self.sets, self.z, self.top = sets, z, np.maximum.accumulate(z)
        self.risks, self.decay = sets.weights * np.exp(z - self.top), np.exp(-np.diff(self.top[:, 0]))
        self.sizes = self._sums(self.risks.copy())

    def _sums(self, values: Array) -> Array:
        discounted_sums(self.decay, values, False)
        return values[self.sets.ends]

    def surprises(self) -> Array:
        """The loss that each row has if it is an event."""
        own = self.sets.first_set
        return np.log(self.sizes)[own] + (self.top[self.sets.ends[own]] - self.z)

    def means(self, values: Array) -> Array:
        """Over each risk set, by the rows' shares."""
        return self._sums(np.ascontiguousarray(self.risks * values)) / self.sizes

    def shared_out(self, amounts: Array) -> Array:
        """What each row gets when each risk set shares out its amount."""
        values = np.zeros((len(self.z), amounts.shape[1]))
        values[self.sets.ends] = amounts / self.sizes
        discounted_sums(self.decay, values, True)
        return self.risks * values


class PartialLikelihood(DataTerm):
    name, has_asymptotes, ignores_shifts = "CoxLoss", True, True

    def __init__(self, sets: RiskSets, factor: float) -> None:
        self.sets, self.factor, self.shape = sets, factor, (sets.rows, 1)
        self.floor = factor * _entropy(sets.totals)  # where each set's own events take all its risk

    @cached_property
    def rows_in_use(self) -> Array | None:
        sets = self.sets
        return None if len(sets.order) == sets.rows else sets.scattered(sets.weights)[:, 0] > 0

    def has(self, method: str) -> bool:
        return method in ("gradient", "curvature", "prox", "conjugate", "to_cvxpy")

    def scaled(self, factor: float) -> "PartialLikelihood":
        return PartialLikelihood(self.sets, factor * self.factor)

    def compiled(self) -> Any:
        sets, data, deaths = self.sets, np.zeros((3, self.sets.rows)), np.zeros(len(self.sets.order))
        data[compiled.WEIGHT, sets.order], deaths[sets.ends] = sets.weights[:, 0], self.factor * sets.totals[:, 0]
        data[compiled.TARGET, sets.order] = self.factor * sets.events[:, 0]
        return compiled.Cox(compiled.RiskSets(sets.order.astype(np.uint64), deaths), data)

    def value(self, z: Array) -> float:
        return self.factor * inner(self.sets.events, self.sets.at(z).surprises())

    def gradient(self, z: Array) -> Array:
        sets = self.sets
        return sets.scattered(self.factor * (sets.at(z).shared_out(sets.totals) - sets.events))

    def curvature(self, z: Array) -> Curvature:
        return _RiskCurvature(self.sets.at(z), self.factor * self.sets.totals)

    def _surplus(self, u: Array) -> Array:
        """What each risk set's rows owe to the larger sets. The largest owes nothing."""
        return np.cumsum(u, axis=0)[self.sets.ends]

    def conjugate(self, theta: Array) -> float:
        """The least relative entropy of a sharing-out of the events that gives each row `theta + events`.

        From the smallest risk set up, each one draws its events in proportion from the pool that its rows have left.
        """
        sets = self.sets
        if np.count_nonzero(theta) > np.count_nonzero(own := theta[sets.order]):
            return np.inf
        if not self.factor or not len(own):
            return np.inf if own.any() else 0.0
        expected, surplus = own / self.factor + sets.events, self._surplus(own / self.factor)
        slack = _ROUNDING * sets.totals.sum()
        if (expected < -_ROUNDING * sets.weights).any() or surplus.min() < -slack or surplus[-1, 0] > slack:
            return np.inf
        surplus, totals = np.maximum(surplus[:-1], 0), sets.totals
        pools = totals + np.r_[surplus, [[0.0]]]
        # surplus log surplus - pool log pool, without the cancellation of two large numbers
        draws = inner(totals, np.log(pools)) + inner(surplus, np.log1p(totals[:-1] / np.maximum(surplus, 1e-100)))
        return self.factor * (_entropy(expected) - inner(expected, np.log(sets.weights)) - draws)

    def admitted(self, theta: Array) -> Array:
        sets = self.sets
        if not self.factor or not len(sets.order):
            return np.zeros(self.shape)
        expected = np.maximum(theta[sets.order] / self.factor + sets.events, 1e-100 * sets.weights)
        u = expected * (sets.totals.sum() / expected.sum()) - sets.events
        debts = np.maximum(-self._surplus(u)[:-1], 0)
        if debts.any():  # move towards the gradient at zero, which has a surplus in every set
            inside = sets.at(np.zeros(self.shape)).shared_out(sets.totals) - sets.events
            u += (debts / (debts + self._surplus(inside)[:-1])).max() * (inside - u)
        return sets.scattered(self.factor * u)

    def margins(self) -> tuple[Any, Any]:
        """One event of each risk set must keep level with its ties, and ahead of the set's other rows."""
        sets, entries = self.sets, sp.eye_array(self.sets.rows, format="csr")
        if not self.factor:
            return entries[:0], entries[:0]
        is_event, leaders = sets.events[:, 0] > 0, np.zeros(len(sets.ends), np.int64)
        leaders[sets.first_set[is_event]] = sets.order[is_event]
        leads = entries[leaders[sets.first_set]] - entries[sets.order]
        rising = sp.vstack([leads[~is_event], entries[leaders[1:]] - entries[leaders[:-1]]], format="csr")
        return rising, leads[is_event]

    def to_cvxpy(self, z: Any) -> Conic:
        """One exponential cone a row and one a risk set: each set's log size bounds its new rows and the set before."""
        import cvxpy as cp

        sets, count = self.sets, len(self.sets.ends)
        if not self.factor or not count:
            return 0, []
        sizes, z = cp.Variable(count), z[sets.order]
        joins = sp.csr_array((np.ones(z.size), (sets.first_set, np.arange(z.size))))
        shares = joins @ cp.exp(z + np.log(sets.weights[:, 0]) - sizes[sets.first_set])
        if count > 1:
            shares += sp.eye_array(count, count - 1, k=-1) @ cp.exp(sizes[:-1] - sizes[1:])
        return self.factor * (sets.totals[:, 0] @ sizes - sets.events[:, 0] @ z), [shares <= 1]


def _entropy(amounts: Array) -> float:
    """The sum of a log a."""
    return inner(np.maximum(amounts, 0), np.log(np.maximum(amounts, 1e-300)))


class _RiskCurvature(ImplicitCurvature):
    """The sum of the risk sets' covariances, each times its events. `times` takes any number of columns."""

    def __init__(self, risks: Risks, totals: Array) -> None:
        self.risks, self.totals, self.expected = risks, totals, risks.shared_out(totals)
        super().__init__(risks.sets.scattered(self.expected))

    def times(self, change: Array) -> Array:
        risks, change = self.risks, change[self.risks.sets.order]
        change = change - change[-1:]  # a constant has no effect, and should leave no rounding error
        return risks.sets.scattered(self.expected * change - risks.shared_out(self.totals * risks.means(change)))

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        block, width = pick_columns(columns, rows), max(1, _PANEL // columns.shape[0])
        hessian = np.empty((len(rows), len(rows)))
        for start in range(0, len(rows), width):
            hessian[:, start : start + width] = block.T @ self.times(dense(block[:, start : start + width]))
        return (hessian + hessian.T) / 2
