"""The certificate on seeded random models, against hand-written cvxpy."""

import numpy as np
import oracle
import oracle_hard
import pytest

import sparsedsl as sd
from sparsedsl.atoms.calls import call_checked
from sparsedsl.linalg.factors import factorised

pytestmark = pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning", "ignore:Solving with cvxpy")


def solved(seed, **choices):
    model = oracle.random_model(seed, **choices)
    if (optimum := model.optimum()) is None:
        pytest.skip("cvxpy finds no minimiser")
    return model, optimum


def assert_true_gap(fit, optimum):
    assert np.isfinite(fit.gap)
    assert fit.objective - optimum <= fit.gap + 1e-7 * optimum


@pytest.mark.parametrize("seed", range(60))
def test_the_gap_is_true_at_every_stage(seed):
    model, optimum = solved(seed)
    automatic = sd.explain(model.objective).solver
    for solver in {automatic, *{"batch": ["coordinate"], "coordinate": ["proximal"]}.get(automatic, []), "cvxpy"}:
        fit = sd.solve(model.objective, solver=solver)
        assert fit.status == "optimal" or solver == "cvxpy"
        assert fit.objective == pytest.approx(optimum, rel=2e-6)
        assert_true_gap(fit, optimum)
        for steps in (1, 2, 5):
            early = sd.solve(model.objective, solver=solver, max_iter=steps)
            assert early.iterations <= steps
            assert_true_gap(early, optimum)


@pytest.mark.parametrize("seed", range(60, 75))
def test_the_reported_objective_is_the_value_at_the_point(seed):
    model, _ = solved(seed)
    fit = sd.solve(model.objective)
    model.coef.value = fit.coef.reshape(model.coef.shape)
    if not isinstance(model.intercept, np.ndarray):
        model.intercept.value = np.reshape(fit.intercept, model.intercept.shape)
    assert fit.objective == pytest.approx(model.reference.objective.value, rel=1e-9)
    assert fit.verify().ok


# A Laplacian at the price 0; two with near ties within a budget; one with near ties; one whose answer is all zeros.
HARD = [363, 45, 92, 154, 259]


@pytest.mark.parametrize("seed", [*range(5, 30), *HARD])
def test_any_convex_model(seed):
    trial = oracle.trial(oracle.random_model(seed, **oracle.EVERYTHING))
    assert not trial.faults
    assert trial.status == "optimal" or trial.kind != "minimiser"


@pytest.mark.parametrize("seed", [326, 383, 443])
def test_a_coupled_model_with_no_minimiser_ends_by_itself(seed):
    model = oracle.random_model(seed, **oracle.EVERYTHING)
    with pytest.warns(sd.ConvergenceWarning) as caught:
        fit = sd.solve(model.objective, model.constraints)
    assert any("no minimiser" in str(warning.message) for warning in caught)
    assert fit.status in ("optimal", "stalled")


ILL_CONDITIONED = {
    "an exact fit on columns that differ by rounding": 31263,
    "equalities that repeat a simplex": 31906,
    "a constant column that only a coupling reaches": 991902,
    "a right side that is rounding noise": 991953,
    "a bound on SortedL1 beside scaled columns": 991537,
    "scaled columns under equalities": 37,
    "huge means and a small lam": 101,
    "huge means and a budget": 163,
    "duplicates, huge means and scales in a matrix": 105,
    "separable classes": 118,
    "lam 0": 100,
    "one of two graphs at lam 0": 10540,
    "lam far above lambda_max": 168,
    "a weight of 1e6 on an affine term": 10935,
    "ties between columns of unlike sizes": 10404,
    "a simplex over scaled columns": 11736,
    "a Poisson loss that overflows on a simplex": 11339,
    "a simplex beside latent groups": 11897,
    "a hinge that rounding moves over its kink": 11697,
    "an intercept beside a mean of 1e13": 31206,
    "the same in a sparse design": 661224,
    "an answer far beyond the interior point's first reach": 660540,
    "an interior point that turns to QR too late": 661917,
    "one whose Cholesky factor creeps": 31441,
    "equalities on entries that are pinned": 201891,
    "a simplex that starts a classifier far out on its tail": 204550,
    "duals that the interior point leaves out of balance": 202881,
    "a first price that is 1e9 times too high": 202175,
    "a box on columns that differ by rounding": 31111,
    "signs on such columns": 990140,
    "a steep coupling on columns of unlike sizes": 31757,
}


@pytest.mark.parametrize("seed", ILL_CONDITIONED.values(), ids=ILL_CONDITIONED)
def test_an_ill_conditioned_model_ends_optimal(seed):
    trial = oracle_hard.trial(oracle_hard.hard_model(seed), max_iter=500)
    assert (trial.status, trial.faults, trial.is_matched) == ("optimal", {}, True)


@pytest.mark.parametrize("seed", [991888, 210420])
def test_so_does_one_whose_newton_steps_overflow(seed):
    """A Poisson loss on a simplex, with a column in the millions; a Huber loss with no curvature in one output."""
    trial = oracle_hard.trial(oracle_hard.hard_model(seed), max_iter=5000)
    assert (trial.status, trial.faults, trial.is_matched) == ("optimal", {}, True)


def test_so_does_one_that_cvxpy_cannot_solve():
    """Classes that share a huge mean. The objective is checked by hand."""
    trial = oracle_hard.trial(oracle_hard.hard_model(11186), max_iter=500)
    assert (trial.status, trial.faults) == ("optimal", {})


@pytest.mark.parametrize("seed", [11257, 20499])
def test_one_whose_proof_is_lost_to_rounding_ends_converged(seed):
    """Free columns that repeat others but for rounding, in Cox's model; a huge weight on sums that should be zero."""
    trial = oracle_hard.trial(oracle_hard.hard_model(seed), max_iter=500)
    assert (trial.status, trial.faults) == ("converged", {})


def test_quantiles_that_are_fitted_exactly_end_optimal():
    """12 rows and 4 inequalities, all independent, on 20 columns: the optimum is 0, and cvxpy adds only noise."""
    model = oracle_hard.hard_model(10884)
    X = model.by_hand.data.X
    assert not any(model.levels) and np.linalg.matrix_rank(X) == len(X)
    trial = oracle_hard.trial(model, max_iter=500)
    assert (trial.status, trial.faults) == ("optimal", {})
    assert 0 <= trial.fit.objective <= trial.fit.gap < 1e-7


def test_a_gap_that_is_all_rounding_error_warns():
    """A weight of 1e16 on a sum that should be zero makes its last digit as large as the loss."""
    rng = np.random.default_rng(0)
    X, w = rng.standard_normal((30, 3)), sd.Variable(3)
    loss = sd.SquaredLoss(X @ w, X @ [1.0, 2.0, -3.0] + rng.standard_normal(30))
    with pytest.warns(sd.ConvergenceWarning, match="Rounding error leaves the gap"):
        fit = sd.solve(loss + 1e16 * sd.L1(np.array([[0.3, 0.3, 0.3]]) @ w))
    assert fit.status == "converged" and fit.gap > 1e-3 * fit.objective


@pytest.mark.parametrize(("seed", "kind"), [(8, "infeasible"), (209, "no minimiser")])
def test_an_ill_conditioned_model_with_no_answer_says_so(seed, kind):
    trial = oracle_hard.trial(oracle_hard.hard_model(seed))
    assert (trial.kind, trial.faults) == (kind, {})


def test_a_hessian_whose_diagonal_is_lost_in_rounding_still_gives_a_descent_direction():
    gradient = np.array([[1.0], [-2.0], [0.5]])
    hessian = np.array([[1e-40, 1e-17, 0], [1e-17, 1, 0.5], [0, 0.5, 1]])
    assert 0 < np.vdot(gradient, factorised(hessian)(gradient)) < np.inf


def test_a_prox_is_not_blamed_for_a_point_that_has_overflowed():
    with np.errstate(all="ignore"):
        assert np.isnan(call_checked(sd.Simplex(), "prox", (2,), np.array([np.inf, 0.0]), 1.0, finite=True)).all()


def test_duals_that_cancel_prove_nothing():
    """The duals of two copies of one simplex ran off to 1e232, and their conjugates left a bound above the optimum."""
    assert oracle_hard.trial(oracle_hard.hard_model(30629), max_iter=300).faults == {}


@pytest.mark.parametrize("seed", [30014, 30629])
def test_a_dual_that_runs_off_excuses_no_error(seed):
    trial = oracle_hard.trial(oracle_hard.hard_model(seed))
    assert (trial.status, trial.faults) == ("optimal", {})
