"""The graphical lasso, on each of its independent blocks (Witten, Friedman and Simon 2011).

Variables fall into independent blocks unless a chain of covariances above their weights joins them. In each, a sweep
solves one lasso for each variable, on its active set, and updates the covariance estimate. That estimate is a dual
point, so the gap costs two Cholesky factors. Where the sweeps stall, `splitting` goes on.
"""

from itertools import islice
from typing import Any

import numpy as np

from ..arrays import EPS, Array, inner
from ..certificate.gap import Evaluation
from ..errors import Unbounded
from ..form.form import Form
from ..kernels.covariance import sweep_columns
from ..kernels.forests import connect
from ..language.log_det import LogDet, log_det
from ..storage.views import Picks
from . import tuning
from .base import Solver
from .monitor import Monitor
from .splitting import Splitting
from .stall import Stall

_SINGULAR = 10 * EPS  # an eigenvalue of a correlation matrix, over its order
_MOST_CLIQUES = 1000


class Graphical(Solver):
    name = "graphical"

    def refusal(self, form: Form) -> str | None:
        loss, penalty = form.loss, form.penalty
        if not isinstance(loss, LogDet) or form.offset is not None or not _is_symmetric(form, len(loss.S)):
            return "the loss is not one PrecisionLoss of a symmetric variable"
        if form.couplings:
            return form.couplings[0].reason
        is_zeros = penalty.bounds is None or (
            penalty.bounds_are_signs and (np.isinf(penalty.bounds[0]) == np.isinf(penalty.bounds[1])).all()
        )
        return None if penalty.is_entrywise and penalty.ridge is None and is_zeros else "the penalty is not L1"

    def method(self, form: Form) -> str:
        return "one lasso a variable on the dual, within each independent block"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        loss, design = form.loss, form.design
        assert isinstance(loss, LogDet) and isinstance(design, Picks)
        numbers, weights = design.positions.reshape(loss.S.shape), _weights(form)
        variances = loss.S.diagonal() + weights.diagonal()
        if loss.weight and variances.min() > 0 and variances.max() < np.inf:
            _Blocks(form, numbers, weights, variances, x).solve(monitor)
        if monitor.status == "running":
            on_record = monitor.on_record
            monitor.on_record = lambda _: _refuse_ray(form, monitor.best.x) or on_record(monitor)  # type: ignore[func-returns-value]
            Splitting().run(form, x if monitor.least_objective == np.inf else monitor.best.x, monitor)


def _is_symmetric(form: Form, order: int) -> bool:
    """Whether z is a symmetric matrix, in which each pair has an entry of x to itself."""
    if not isinstance(form.design, Picks) or form.shape != (order * (order + 1) // 2, 1):
        return False
    return form.design.is_symmetric


def _weights(form: Form) -> Array:
    """Of each entry of the matrix, over the loss's."""
    penalty, loss = form.penalty, form.loss
    own = np.zeros(form.shape) if penalty.l1 is None else penalty.l1 / (2 * loss.weight or 1.0)  # type: ignore[attr-defined]
    own = own if penalty.bounds is None else np.where(penalty.bounds[1] == 0, np.inf, own)
    weights = form.design.times(own).reshape(loss.S.shape)  # type: ignore[attr-defined]
    weights.flat[:: len(weights) + 1] *= 2
    return weights


def _inverse(matrix: Array) -> Array:
    """By SciPy's BLAS, as `log_det` is: NumPy's threads would wait for its."""
    from scipy.linalg.lapack import dpotrf, dpotri

    upper = dpotri(dpotrf(matrix.T)[0], overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T


def _refuse_singular_cliques(S: Array, weights: Array) -> None:
    """Where no weight lies among some variables, the likelihood grows without end along a null vector of theirs."""
    import networkx as nx

    if not (is_free := np.triu(weights == 0, 1)).any():
        return
    is_complete = np.count_nonzero(is_free) == len(S) * (len(S) - 1) // 2
    for clique in [range(len(S))] if is_complete else islice(nx.find_cliques(nx.Graph(is_free)), _MOST_CLIQUES):
        if np.linalg.eigvalsh(S[np.ix_(clique, clique)])[0] < _SINGULAR * len(clique):
            raise Unbounded(
                "The model is unbounded: the covariance matrix of some variables with no penalty among them is "
                "singular, as it is with more variables than rows. Add a penalty, such as lam * L1() with lam above 0."
            )


def _refuse_ray(form: Form, x: Array) -> None:
    """If the linear terms of a positive definite point are negative, its multiples fall without end."""
    loss, z = form.loss, form.predictions(x)
    assert isinstance(loss, LogDet)
    if loss.value(z) < np.inf and loss.weight * inner(loss.S, z) < -1.001 * form.penalty.value(x):
        raise Unbounded(
            "The model is unbounded: S is not positive semidefinite, and the penalty is too small to make up for that. "
            "Raise lam, or use the nearest semidefinite matrix."
        )


def _dual_value(W: Array) -> float:
    """The factor of a singular matrix may exist by rounding."""
    return log_det(W, _SINGULAR * len(W)) + len(W)


class _Blocks:
    """Variables are in one block if a chain of covariances above their weights joins them."""

    def __init__(self, form: Form, numbers: Array, weights: Array, variances: Array, x: Array) -> None:
        self.form, self.numbers, self.variances = form, numbers, variances
        S, labels = form.loss.S, np.arange(len(weights))  # type: ignore[attr-defined]
        connect(labels, *(np.ascontiguousarray(ends) for ends in np.nonzero(np.abs(S) > weights)))
        self.blocks = []
        for label in np.flatnonzero(np.bincount(labels) > 1):
            table = np.ix_(members := np.flatnonzero(labels == label), members)
            units = np.outer(roots := np.sqrt(variances[members]), roots)
            self.blocks.append(
                _Block(S[table] / units, weights[table] / units, x[numbers[table], 0] * units, table, units)
            )

    def solve(self, monitor: Monitor) -> None:
        weight, order, stall = self.form.loss.weight, len(self.variances), Stall()  # type: ignore[attr-defined]
        level = float(np.log(self.variances).sum()) + order - sum(len(block.S) for block in self.blocks)
        if not all(block.bound > -np.inf for block in self.blocks):
            return
        while stall.idle < tuning.PATIENCE:
            objective = weight * (level + sum(block.objective for block in self.blocks))
            gap = weight * sum(block.objective - block.bound for block in self.blocks)
            size = weight * (float(np.abs(np.log(self.variances)).sum()) + sum(own.size for own in self.blocks) + order)
            found = Evaluation.of(np.zeros(0), np.zeros(0), objective, objective - gap, 16 * EPS * size)
            found.size = abs(objective) + weight * order
            target = monitor.target(found)
            stall.note(found, least_gain=np.inf)  # a creeping objective is better left to ADMM
            is_last = gap <= target or stall.idle >= tuning.PATIENCE or not monitor.steps_left
            if is_last or monitor.is_due or monitor.is_watched:
                found.x = found.gradient = self._point()
                found.z = found.theta = self.form.predictions(found.x)
                if monitor.record(found):
                    return
            monitor.iterations += max(
                (block.improve(0.5 * target / weight * len(block.S) / order, monitor) for block in self.blocks),
                default=1,
            )

    def _point(self) -> Array:
        x = np.zeros(self.form.shape)
        x[self.numbers.diagonal(), 0] = 1 / self.variances
        for block in self.blocks:
            x[self.numbers[block.table], 0] = block.T / block.units
        return x


class _Block:
    """In units that give W a diagonal of ones. T is the best point, and `bound` the best dual value."""

    def __init__(self, S: Array, weights: Array, T: Array, table: Any, units: Array) -> None:
        self.S, self.weights, self.table, self.units = S, weights, table, units
        _refuse_singular_cliques(self._within(S), weights)
        self._finite, self.change, self._gap_per_change = np.where(np.isfinite(weights), weights, 0.0), 1.0, 0.0
        self.objective, self.size, self.bound = np.inf, 0.0, -np.inf
        self._consider(np.eye(len(S)))
        self._consider(T * np.isfinite(weights))
        self.B = np.diag(np.ones(len(S))) - self.T / self.T.diagonal()[:, None]
        for start in (self.T, np.eye(len(S))):
            self.W = self._towards(_inverse(start))
            if (bound := _dual_value(self.W)) > -np.inf:
                self.bound = bound
                break

    def _towards(self, covariance: Array) -> Array:
        """As far from S as the weights allow. Between two matrices that are semidefinite, it is so too."""
        away = covariance - self.S
        np.fill_diagonal(away, 0.0)
        ratios = np.divide(np.abs(away), self.weights, out=np.zeros(away.shape), where=self.weights > 0)
        return self._within(self.S + away / max(ratios.max(), 1.0))

    def _within(self, W: Array) -> Array:
        W = np.clip(W, self.S - self.weights, self.S + self.weights)
        np.fill_diagonal(W, 1.0)
        return W

    def _consider(self, T: Array) -> None:
        penalty, linear, volume = inner(self._finite, np.abs(T)), inner(self.S, T), log_det(T)
        if (objective := linear + penalty - volume) < self.objective:
            self.T, self.objective, self.size = T, objective, inner(np.abs(self.S), np.abs(T)) + penalty + abs(volume)

    def improve(self, goal: float, monitor: Monitor) -> int:
        """Sweep until the gap is likely to be within the goal, and return the count. It falls as the change squared."""
        if (gap := self.objective - self.bound) <= goal and monitor.iterations:
            return 1
        size, count = len(self.S), 0
        enough = max(np.sqrt(goal / (self._gap_per_change or size)), 1e-3 * self.change, 1e-15)
        while count < min(monitor.steps_left, 30):
            tolerance, self.change, count = max(0.03 * self.change, 0.1 * enough), 0.0, count + 1
            for first in range(0, size, width := max(1, int(tuning.STEP_WORK / size / 200))):
                stop = min(first + width, size) if monitor.steps_left else first
                self.change = max(
                    self.change, sweep_columns(self.S, self.weights, self.W, self.B, first, stop, min(tolerance, 1e-3))
                )
            if not self.change > enough:
                break
        T = np.diag(np.ones(size)) - self.B
        T /= np.einsum("ij,ij->i", T, self.W)[:, None]
        self._consider(np.where(T * T.T, (T + T.T) / 2, 0.0))
        self.bound = max(self.bound, _dual_value(self._within(self.W)))
        gap = self.objective - self.bound
        self._gap_per_change = gap / self.change**2 if self.change and gap > 0 else 0.0
        return count
