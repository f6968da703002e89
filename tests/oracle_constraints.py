"""Seeded random constraints, each written twice. Where a model's sets leave room, so do these."""

import contextlib
import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import oracle_penalties as penalties
from oracle_penalties import pick, some_matrix

import sparsedsl as sd


@dataclass
class Setting:
    """The short-form `loss`; and in cvxpy its coefficients, plain and scaled, its value, the objective and sets."""

    loss: sd.Loss
    W: cp.Expression
    scaled: cp.Expression
    loss_value: cp.Expression
    total: cp.Expression
    sets: list

    def least(self, value, constraints=()):
        """The minimum within the sets, or None. The variables are left at the minimiser."""
        problem = cp.Problem(cp.Minimize(value + 0 * cp.sum(self.W)), [*self.sets, *constraints])
        with warnings.catch_warnings(), contextlib.suppress(cp.SolverError):
            warnings.simplefilter("ignore")
            problem.solve("CLARABEL", ignore_dpp=True)
        return problem.value if problem.status in ("optimal", "optimal_inaccurate") else None

    def anchor(self, rng):
        """A random point in the sets, and off their boundary, where an interior-point method given no aim stays."""
        target = 0.3 * rng.standard_normal(self.W.shape)
        if not self.sets or self.least(0) is None:
            return target
        inside = self.W.value
        return inside if self.least(cp.sum_squares(self.W - target)) is None else (inside + self.W.value) / 2

    def shaped(self, values):
        return values if self.loss.coef.ndim == 2 else values[:, 0]


def penalty_budget(rng, setting):
    make = pick(rng, *BOUNDED)
    twin = make(rng, *setting.W.shape)
    value, own = twin.by_hand(setting.scaled)
    if (least := setting.least(value, own)) is None:
        return [], []
    limit = round(1.1 * least + rng.uniform(0.1, 1.5), 3)
    return [twin.on(setting.loss.coef) <= limit], [value <= limit, *own]


def loss_budget(rng, setting):
    """The model's own loss, held below where the penalties would leave it."""
    least = setting.least(setting.loss_value)
    if least is None or setting.least(setting.total) is None:
        return [], []
    limit = float(least + rng.uniform(0.4, 0.9) * (setting.loss_value.value - least) + 0.01)
    return [setting.loss <= limit], [setting.loss_value <= limit]


def second_loss_budget(rng, setting):
    A = some_matrix(rng, 5, setting.W.shape[0])
    Y, limit = A @ setting.anchor(rng), rng.uniform(0.02, 0.3)
    second = sd.SquaredLoss(A @ setting.loss.coef, setting.shaped(Y))
    return [second <= limit], [cp.sum_squares(A @ setting.W - Y) / 10 <= limit]


def equalities(rng, setting):
    p = setting.W.shape[0]
    A = pick(rng, np.ones((1, p)), some_matrix(rng, 2, p))
    right = A @ setting.anchor(rng) if setting.sets or rng.random() < 0.6 else A @ np.zeros(setting.W.shape)
    return [A @ setting.loss.coef == setting.shaped(right)], [right == A @ setting.W]


def inequalities(rng, setting):
    p = setting.W.shape[0]
    A = pick(rng, np.diff(np.eye(p), axis=0), some_matrix(rng, pick(rng, 1, 3, p + 2), p))
    right = A @ setting.anchor(rng) + rng.uniform(0.01, 0.1) if setting.sets else A @ np.zeros(setting.W.shape)
    return [A @ setting.loss.coef <= setting.shaped(right)], [right >= A @ setting.W]


BOUNDED = [penalties.l1, penalties.l1, penalties.ridge, penalties.l21, penalties.norm, penalties.tree]
BOUNDED += [penalties.overlapping_groups, penalties.fused_chain, penalties.fused_graph, penalties.generalised_lasso]
BOUNDED += [penalties.latent_groups, penalties.exclusive, penalties.nuclear, penalties.sorted_l1, penalties.laplacian]
BOUNDED += [penalties.total_variation, penalties.trend_filter]
CONSTRAINTS = [penalty_budget, penalty_budget, loss_budget, second_loss_budget, equalities, equalities, inequalities]
