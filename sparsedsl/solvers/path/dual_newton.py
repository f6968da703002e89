"""Newton's method on the dual of the loop's quadratic model, for groups with more unknowns than there are samples.

There block descent crawls along the columns' null space. But at the optimum each group is a multiple of its
correlations with the residual, x_g = (length_g / weight_g) X_g' residual, so the residual and the lengths say
everything. Their equations have the matrix I + sum of (length_g / weight_g) X_g X_g', which has a row a sample and
changes slowly. An old factor of it serves many steps, and Anderson acceleration makes up for its age.

It works in single precision: it only proposes a step, which the loop then evaluates and proves.
"""

from collections import deque
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner, offsets
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...kernels.path import space as at
from ...kernels.path.grouped import Blocks
from ...kernels.path.nonnegative import descend_above
from ...linalg.anderson import mixing_weights
from .. import tuning
from ..working_set.screening import has_tall_blocks
from .held import Held
from .singles import SingleColumns, inverse_cholesky, single_product

_MOST_STEPS, _MEMORY = 16, 6
_PRECISION = 1e-4  # the share of an error that single precision can remove


def may_have_dual_steps(form: Form, state: Any) -> bool:
    """Whether the penalty is groups of entries of one output, or of whole rows, and perhaps magnitudes."""
    penalty, (n, count), k = form.penalty, form.design.shape, form.shape[1]
    if form.design.is_sparse or state["width"] > 1 or n >= count * k or n**2 > tuning.MOST_HESSIAN_ENTRIES:
        return False
    if penalty.is_entrywise or penalty.has_sets or penalty.ridge is not None or has_tall_blocks(form):
        return False
    is_covered = np.count_nonzero(~np.broadcast_to(penalty.covered, form.shape)) == state["free"] * k
    return is_covered and (k == 1 or (penalty.l1 is None and len(penalty.heights) == count))


def _weights_of_lengths(penalty: Regulariser) -> Array | None:
    """Each row's group's weight, if the groups' prox moves each block straight towards zero by a fixed length.

    Trying the prox serves a user's penalty too. A wrong guess costs only time, since the loop judges each step.
    """
    groups, block, found = replace(penalty, l1=None, multiple_of=None), penalty.block_of, []
    for length, v in zip((1.0, 30.0), np.random.default_rng(0).standard_normal((2, *penalty.shape)), strict=True):
        v /= np.sqrt(np.bincount(block, np.square(v).sum(axis=1)))[block, None]
        if not 0 < (total := groups.value(v)) < np.inf:
            return None
        pull = (length * v - groups.prox(length * v, 0.01 / total)) * (total / 0.01)
        found.append(np.bincount(block, (pull * v).sum(axis=1))[block])
        if not np.allclose(pull, found[0][:, None] * v, rtol=1e-6, atol=1e-11 * total):
            return None
    return found[0]


class _Groups:
    """Of the known rows that are not free. A row in no group is one by itself, under its magnitude's weight."""

    def __init__(self, held: Held, weights: Array) -> None:
        state = held.state
        self.span = span = slice(state["free"], state["known"])
        rows = held.rows[held.space.rows[span]]
        _, first, self.of = np.unique(held.form.penalty.block_of[rows], return_index=True, return_inverse=True)
        magnitudes, is_joint = state["l1"] * held.table[at.L1, span], held.table[at.JOINT, span] > 0
        self.weights = np.where(is_joint[first, 0], state["groups"] * weights[rows[first]], magnitudes[first, 0])
        self.thresholds = magnitudes * is_joint if magnitudes.any() else None

    def lengths(self, values: Array) -> Array:
        return np.sqrt(np.bincount(self.of, np.einsum("ik,ik->i", values, values)))

    def shrunk(self, correlations: Array) -> Array:
        limits = self.thresholds
        return correlations if limits is None else correlations - np.clip(correlations, -limits, limits)

    def multiples(self, lengths: Array) -> Array:
        """For each row."""
        return (lengths / self.weights)[self.of]

    def violation(self, excess: Array, lengths: Array) -> float:
        """The largest, of the conditions that a norm of correlations is its weight, or less at length 0."""
        return float((np.where(lengths > 0, np.abs(excess), excess) / self.weights).max(initial=0))


class _Factor:
    """The `whitener` is the inverse of the lower factor of I + the outer products."""

    def __init__(self, columns: SingleColumns, multiples: Array) -> None:
        matrix = columns.outer_products(multiples)
        self.mass, self.mean = inner(multiples, columns.sizes**2), float(matrix.diagonal().mean())
        matrix.flat[:: len(matrix) + 1] += 1
        self.whitener = inverse_cholesky(matrix)

    def growth(self, columns: SingleColumns, multiples: Array) -> float:
        """Of the trace, at other multiples. Along a path the matrix mostly grows, which an old factor can follow."""
        return (1 + self.mean * inner(multiples, columns.sizes**2) / (self.mass or np.inf)) / (1 + self.mean)


class _Normals:
    """How the groups' norms of correlations change with the residual: by `scales * plain @ residual @ directions`."""

    def __init__(self, columns: SingleColumns, groups: _Groups, correlations: Array, whitener: Array) -> None:
        along = groups.shrunk(correlations)
        along = np.where(groups.lengths(along)[groups.of, None] > 0, along, correlations)
        along = along / (groups.lengths(along)[groups.of, None] + 1e-300)
        is_row, count = along.shape[1] > 1, len(groups.weights)
        entries = columns.sizes if is_row else columns.sizes * along[:, 0]
        self.scales = np.bincount(groups.of, np.abs(entries)) + 1e-300
        order, shares = groups.of.argsort(), (entries / self.scales[groups.of]).astype(np.float32)
        self.plain = columns.sums(sp.csr_array((shares[order], order, offsets(np.bincount(groups.of)))))
        self.directions = along[order] if is_row else np.ones((count, 1))
        self.whitened = single_product(self.plain, whitener.T, np.float32)
        self.gram = np.ascontiguousarray(single_product(self.whitened, self.whitened.T).T)
        if is_row:
            self.gram *= single_product(self.directions.astype(np.float32), self.directions.T)
        self.curvatures = np.maximum(self.gram.diagonal(), 1e-12 * self.gram.diagonal().max())

    def along(self, rows: Array, residual: Array) -> Array:
        return np.einsum("gk,gk->g", single_product(rows, residual), self.directions)


class DualNewton:
    """It outlives working sets."""

    def __init__(self, held: Held) -> None:
        self.held, self.backoff = held, 1.0
        self.factor: _Factor | None = None
        self.normals: _Normals | None = None
        self.wasted, self.fresh_steps = 0.0, 0  # work beyond the steps that the factor needed when it was new

    @cached_property
    def weights(self) -> Array | None:
        return _weights_of_lengths(self.held.form.penalty)

    def cost(self, blocks: Blocks) -> float:
        """Of a usual step. The loop asks for one once its own steps cost more."""
        self.normals, rows = None, max(int(self.held.state["known"]), len(self.held.rows) // 2)
        groups = rows * (len(blocks.held) + 1) // len(self.held.rows)
        return self.backoff * (2 * self._step_cost(rows, groups) + self._factor_cost(rows, groups) / 10)

    def _step_cost(self, rows: int, groups: int) -> float:
        n, k = self.held.form.loss.shape
        return 2.5e5 + 15 * rows * k + groups**2 + n * (rows + n + groups) * (0.2 + k / 15)

    def _factor_cost(self, rows: int, groups: int) -> float:
        n, k = self.held.form.loss.shape
        return 3e5 + (n * n * (rows + 2 * n) + groups * (2 * n * n + groups * (n + k + 150))) / 70

    def step(self) -> int:
        """Set TRIAL near the model's minimiser, and return how many iterations that took; or 0, leaving it."""
        if self.weights is None:
            self.backoff = np.inf
            return 0
        held, groups = self.held, _Groups(self.held, self.weights)
        columns, table, sizes = SingleColumns(held), held.table[:, groups.span], (len(groups.of), len(groups.weights))
        lengths = groups.lengths(table[at.BASE]) * (groups.lengths(table[at.POINT]) > 0)
        multiples, correlations = groups.multiples(lengths), -table[at.GRADIENT]
        is_stale = self.factor is None or self.wasted > self._factor_cost(*sizes)
        for is_fresh in (True,) if is_stale else (False, True):
            try:
                self.factor = _Factor(columns, multiples) if is_fresh or self.factor is None else self.factor
            except np.linalg.LinAlgError:  # too ill-conditioned for single precision
                break
            if is_fresh or self.normals is None or len(self.normals.scales) != len(lengths):
                self.normals = _Normals(columns, groups, correlations, self.factor.whitener)
            growth = self.factor.growth(columns, multiples)
            steps = self._iterate(columns, groups, lengths, self.factor.whitener, growth, self.normals)
            self.fresh_steps = steps if is_fresh else min(steps, self.fresh_steps)
            self.wasted = self.wasted * (not is_fresh) + (steps - self.fresh_steps + 0.5) * self._step_cost(*sizes)
            if steps:
                return steps
        self.factor, self.backoff = None, 2 * self.backoff
        return 0

    def _iterate(
        self, columns: SingleColumns, groups: _Groups, lengths: Array, whitener: Array, growth: float, normals: _Normals
    ) -> int:
        """The unknowns are the lengths, and the scaled residual's change since BASE."""
        table, state = self.held.table, self.held.state
        base, correlations = table[at.BASE, groups.span], -table[at.GRADIENT, groups.span]
        residual, shrunk = np.zeros((len(whitener), base.shape[1])), groups.shrunk(correlations)
        first = groups.violation(groups.lengths(shrunk) - groups.weights, lengths)
        enough = max(state["reduction"], _PRECISION) * first
        points: deque[Array] = deque(maxlen=_MEMORY)
        steps: deque[Array] = deque(maxlen=_MEMORY)
        for done in range(_MOST_STEPS):
            x = groups.multiples(lengths)[:, None] * shrunk
            image, free_move = columns.times(x - base)
            mismatch, excess = -image - residual, groups.lengths(shrunk) - groups.weights
            violation = groups.violation(excess + normals.scales * normals.along(normals.plain, mismatch), lengths)
            if done and violation <= enough:
                table[at.TRIAL, groups.span] = x
                table[at.TRIAL, : state["free"]] = table[at.BASE, : state["free"]] + free_move
                return done
            if not np.isfinite(violation):
                break
            mismatch, lowest, move = single_product(whitener, mismatch), -lengths * normals.scales, 0.0 * lengths
            slopes = growth * excess / normals.scales + normals.along(normals.whitened, mismatch)
            descend_above(normals.gram, normals.curvatures, slopes, lowest, move)
            pushed = single_product(normals.whitened.T, move[:, None] * normals.directions)
            change = single_product(whitener.T, mismatch - pushed).ravel() / growth
            points.append(np.concatenate([residual.ravel() + change, lengths + move / normals.scales]))
            steps.append(np.concatenate([change, move * np.sqrt(normals.curvatures) / growth]))
            mixed = np.einsum("i,ij->j", mixing_weights(np.array(steps)), np.array(points)) if done else points[0]
            residual, lengths = mixed[: len(change)].reshape(residual.shape), mixed[len(change) :]
            lengths = np.where((lengths > 0) & (move > lowest), lengths, 0.0)
            shrunk = groups.shrunk(correlations + columns.transposed_times(residual))
        return 0
