"""Users' own penalties and losses."""

import cvxpy as cp
import numpy as np
import pytest
from common import X4, Y4, close, regression

import sparsedsl as sd
from sparsedsl.atoms import Magnitudes

LOSS = sd.SquaredLoss(X4, Y4)


class Overshoot(sd.Penalty):
    """The part of each magnitude above 1."""

    def value(self, x):
        return np.maximum(np.abs(x) - 1, 0).sum()

    def to_cvxpy(self, x):
        return cp.sum(cp.pos(cp.abs(x) - 1))


class WithProx(Overshoot):
    def prox(self, v, step):
        return v - np.sign(v) * np.clip(np.abs(v) - 1, 0, step)


class WithConjugate(WithProx):
    def conjugate(self, v):
        return np.abs(v).sum() if np.abs(v).max() <= 1 else np.inf


def test_a_cvxpy_form_alone_falls_back_with_one_warning():
    with pytest.warns(UserWarning, match="Overshoot has no prox") as caught:
        fit = sd.solve(LOSS + 0.5 * Overshoot())
    assert len(caught) == 1 and fit.plan.solver == "cvxpy" and fit.status == "converged" and fit.gap == np.inf
    close(fit.coef, [2.5, 1], 1e-3)


@pytest.mark.parametrize("penalty, status", [(WithProx, "converged"), (WithConjugate, "optimal")])
def test_a_prox_gives_a_solver_and_a_conjugate_a_gap(penalty, status):
    fit = sd.solve(LOSS + 0.5 * penalty() + 0.25 * sd.Ridge(), tol=1e-10)
    assert (fit.plan.solver, fit.status, np.isfinite(fit.gap)) == ("proximal", status, status == "optimal")
    close(fit.coef, [2, 0.8])
    assert fit.verify().ok


def test_declared_atoms_give_everything():
    class Ramp(sd.Penalty):
        def atoms(self, domain):
            return [Magnitudes(np.arange(domain.size))]

    fit = sd.solve(LOSS + 0.5 * Ramp(), tol=1e-12)
    assert fit.plan.solver == "coordinate" and Ramp().value(np.ones(3)) == 3
    close(fit.coef, [3, 0.5])


def test_overriding_the_value_of_a_declared_penalty_is_refused():
    with pytest.raises(TypeError, match="solvers would ignore"):
        type("Twice", (sd.L1,), {"value": lambda self, x: 2 * np.abs(x).sum()})


@pytest.mark.parametrize("prox", [lambda v: 1 / 0, lambda v: v[:1], lambda v: v * np.nan])
def test_a_broken_method_is_named(prox):
    broken = type("Broken", (Overshoot,), {"prox": lambda self, v, step: prox(v)})
    with pytest.raises(sd.ModelError, match=r"Broken\.prox"):
        sd.solve(LOSS + broken())


class Quartic(sd.Loss):
    def value(self, z, y):
        return (z - y) ** 4 / 4

    def gradient(self, z, y):
        return (z - y) ** 3


def test_a_loss_with_a_gradient_alone():
    fit = sd.solve(Quartic(None, np.array([5.0, -3, 1])) + 8 * sd.L1(), tol=1e-10)
    assert fit.status == "converged"
    close(fit.coef, [3, -1, 0])


@pytest.mark.parametrize("coupling", ["chain", "overlap", "constraint"])
def test_a_loss_with_a_gradient_alone_beside_a_coupling(coupling):
    X, y = regression(40, 6)
    loss, w, b = Quartic(X, y), cp.Variable(6), cp.Variable()
    penalty, constraints, theirs, their_constraints = {
        "chain": (sd.Fused(), [], cp.norm1(cp.diff(w)), []),
        "overlap": (sd.GroupNorm([range(4), range(2, 6)], weights=[1, 1]), [], cp.norm(w[:4]) + cp.norm(w[2:]), []),
        "constraint": (sd.L1(), [np.ones(6) @ loss.coef == 1], cp.norm1(w), [cp.sum(w) == 1]),
    }[coupling]
    optimum = cp.Problem(cp.Minimize(cp.sum((X @ w + b - y) ** 4) / 160 + 0.1 * theirs), their_constraints).solve()
    fit = sd.solve(loss + 0.1 * penalty, constraints)
    assert fit.status == "converged" and fit.gap == np.inf
    assert fit.objective == pytest.approx(optimum, rel=1e-5)
