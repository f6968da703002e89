"""One harness for every penalty: its value, prox and dual against hand-written cvxpy."""

import cvxpy as cp
import numpy as np
import oracle
import pytest
from common import close

import sparsedsl as sd
from sparsedsl.certificate.gap import Certificate

ACCURATE = {"solver": "CLARABEL", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
pytestmark = [
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:Solving with cvxpy"),
    pytest.mark.parametrize("make", oracle.EVERYTHING["penalties"]),
    pytest.mark.parametrize("seed, k", [(0, 1), (1, 1), (2, 3), (3, 3), (4, 4)]),
]
P = 8


def by_hand(twin, k, objective, constraints=lambda W: []):
    W = cp.Variable((P, k))
    value, own = twin.by_hand(W)
    problem = cp.Problem(cp.Minimize(value + objective(W)), [*own, *constraints(W)])
    problem.solve(**ACCURATE)
    return problem.value, W.value


def case(make, seed, k):
    rng = np.random.default_rng(seed)
    return make(rng, P, k), 2 * rng.standard_normal((P, k))


def denoising(twin, v):
    loss = sd.SquaredLoss(None, v)
    return sd.Problem(loss + twin.on(loss.coef))


def test_prox_and_value(make, seed, k):
    twin, v = case(make, seed, k)
    optimum, expected = by_hand(twin, k, lambda W: cp.sum_squares(W - v) / 1.4)
    term = twin.on(sd.Variable(v.shape))
    found = sd.prox(term, v, 0.7)
    close(found, expected, 2e-4)
    assert (0 if twin.is_set else sd.value(term, found)) + np.sum((found - v) ** 2) / 1.4 == pytest.approx(
        optimum, rel=1e-6, abs=1e-7
    )


def test_cvxpy_form(make, seed, k):
    twin, v = case(make, seed, k)
    written = denoising(twin, v).to_cvxpy()
    optimum, _ = by_hand(twin, k, lambda W: cp.sum_squares(W - v) / 2)
    assert written.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6, abs=1e-7)


def test_dual_bounds_the_optimum_from_any_point_and_meets_it_at_the_solution(make, seed, k):
    twin, v = case(make, seed, k)
    optimum, _ = by_hand(twin, k, lambda W: cp.sum_squares(W - v) / 2)
    problem = denoising(twin, v)
    fit = problem.solve(tol=1e-9)
    assert fit.objective - fit.gap == pytest.approx(optimum, rel=1e-6, abs=1e-7)
    form = problem.compiled.form({})
    for noise in (1e-3, 0.1, 3):
        x = form.penalty.project(noise * np.random.default_rng(seed).standard_normal(form.shape))
        x[:P] += fit.coef.reshape(-1, form.shape[1])[:P] if x.size == v.size else 0
        assert Certificate(form).evaluate(form.penalty.project(x)).bound <= optimum * (1 + 1e-7) + 1e-8
