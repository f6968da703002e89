"""Users' terms with the parts of the protocol that built-in cones and kinked losses use."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import sparsedsl as sd
from sparsedsl.atoms import Count, IndexSets, LatentNorms

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 6))
Y = X @ [2, -1, 0, 0, 0.5, 0] + RNG.standard_normal(40)


class Rises(sd.Penalty):
    """The sum of the positive entries."""

    def value(self, x):
        return np.maximum(x, 0).sum()

    def prox(self, v, step):
        return v - np.clip(v, 0, step)

    def conjugate(self, v):
        return 0.0 if v.min() >= -1e-12 and v.max() <= 1 + 1e-12 else np.inf

    def to_program(self, program, x, shape, weight):
        self.written.append(weight)
        program.add_kinks(x, 0.0, weight)


class NonPositive(sd.Penalty):
    is_set = is_cone = True

    def value(self, x):
        return 0.0 if x.max() <= 1e-9 else np.inf

    def prox(self, v, step):
        return np.minimum(v, 0)

    def conjugate(self, v):
        return 0.0 if v.min() >= -1e-12 else np.inf

    def lagrange_multiplier(self, dual):
        return dual


def test_a_program_opens_the_interior_solver():
    w, own, theirs = sd.Variable(6), Rises(), cp.Variable(6)
    own.written = []
    fit = sd.solve(sd.SquaredLoss(X @ w, Y) + 0.3 * own + 0.1 * sd.Ridge(), solver="interior")
    by_hand = cp.sum_squares(X @ theirs - Y) / 80 + 0.3 * cp.sum(cp.pos(theirs)) + 0.05 * cp.sum_squares(theirs)
    assert own.written and fit.objective == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve(), rel=1e-6)


def test_a_program_that_raises_is_named():
    with pytest.raises(sd.ModelError, match=r"Rises\.to_program raised AttributeError"):
        sd.solve(sd.SquaredLoss(X, Y) + 0.3 * Rises(), solver="interior")


def test_a_set_has_a_multiplier_after_pickling_too():
    w, y = sd.Variable(3), np.array([2.0, -1.0, 0.5])
    fit = sd.solve(sd.SquaredLoss(w, y, reduction="sum") + (own := NonPositive(w)), tol=1e-10)
    assert fit.dual(own) == pytest.approx([2, 0, 0.5], abs=1e-6)
    fit, own = pickle.loads(pickle.dumps((fit, own)))
    assert fit.dual(own) == pytest.approx([2, 0, 0.5], abs=1e-6)


def test_latent_norms_and_counts_can_be_declared():
    class Pairs(sd.Penalty):
        def atoms(self, domain):
            return [LatentNorms(IndexSets.listed(np.array([2, 2]), np.array([0, 1, 1, 2])), np.ones(2))]

    class Support(sd.Penalty):
        def atoms(self, domain):
            return [Count()]

    y = np.array([3.0, 4.0, 0.0])
    assert sd.solve(sd.SquaredLoss(None, y) + Pairs(), tol=1e-12).coef == pytest.approx(0.8 * y, abs=1e-5)
    assert sd.solve(sd.SquaredLoss(None, y), [Support() <= 1]).coef == pytest.approx([0, 4, 0])


def test_the_interior_solver_takes_sorted_l1():
    weights, theirs = np.linspace(0.5, 0.1, 6), cp.Variable(6)
    fit = sd.solve(sd.QuantileLoss(X, Y, intercept=False) + 0.2 * sd.SortedL1(weights), solver="interior")
    by_hand = cp.norm1(X @ theirs - Y) / 80 + 0.2 * cp.dotsort(cp.abs(theirs), weights)
    assert fit.iterations < 40 and fit.objective == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve(), rel=1e-6)


def test_an_entry_penalty_is_written_with_its_weights():
    class Magnitude(sd.EntryPenalty):
        is_norm = True

        @staticmethod
        def entry_value(x):
            return abs(x)

        @staticmethod
        def entry_prox(v, step):
            return v - min(max(v, -step), step)

        def to_program(self, program, x, shape, weight):
            program.add_kinks(x, -weight, weight)

    y, weights = np.array([3.0, -1.0, 2.0]), np.array([1.0, 2.0, 0.5])
    fit = sd.solve(sd.SquaredLoss(None, y) + Magnitude(weights=weights), solver="interior")
    assert fit.iterations < 40 and fit.coef == pytest.approx([2, 0, 1.5], abs=1e-3)
