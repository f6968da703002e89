"""Each loss's calculus and certificate, against hand-written cvxpy and closed forms."""

import pickle

import cvxpy as cp
import numpy as np
import oracle
import oracle_losses
import pytest
import scipy.sparse as sp
from common import X4, close, regression
from oracle_losses import FAMILIES, MORE_LOSSES, NON_SMOOTH

import sparsedsl as sd
from sparsedsl.form.stacked import Stacked
from sparsedsl.solvers.start import null_fit

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy", "ignore:Solution may be inaccurate")

OUTPUTS = {**oracle.OUTPUTS, **oracle_losses.OUTPUTS}
EVERY = [oracle.logistic, oracle.multinomial, *MORE_LOSSES, *FAMILIES]
SMOOTH = [make for make in EVERY if make not in NON_SMOOTH]


def twins(make, seed=0, n=9):
    """A weighted data term, the same function of a cvxpy matrix, and a random point."""
    rng = np.random.default_rng(seed)
    k = OUTPUTS.get(make, (2,))[-1]
    kind, y, options, pointwise = make(rng, rng.standard_normal((n, k)))
    weights = np.r_[rng.uniform(0.2, 2, n - 1), 0]
    term = kind(None, y, sample_weight=weights, intercept=False, **options).data_term().scaled(0.7)
    return term, lambda Z: 0.7 * cp.sum(weights @ pointwise(Z)), 2 * rng.standard_normal((n, k))


def minimum(expression, constraints=()):
    problem = cp.Problem(cp.Minimize(expression), constraints)
    return problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


def at_best_cutpoints(expression):
    return minimum(expression) if expression.variables() else expression.value


@pytest.mark.parametrize("make", EVERY)
def test_value_cvxpy_form_prox_and_conjugate(make):
    term, by_hand, v = twins(make)
    assert term.value(v) == pytest.approx(
        at_best_cutpoints(by_hand(cp.Constant(v))), rel=1e-12, abs=1e-8 * (make is oracle_losses.ordinal)
    )
    Z, steps = cp.Variable(v.shape), np.geomspace(0.1, 10, len(v))[:, None]
    distance = cp.sum_squares(cp.multiply(Z - v, np.broadcast_to((2 * steps) ** -0.5, v.shape)))
    own, constraints = term.to_cvxpy(cp.vec(Z, order="C"))
    assert minimum(own + distance, constraints) == pytest.approx(minimum(by_hand(Z) + distance), rel=1e-7)
    z = term.prox(v, steps)
    close(z, Z.value, 3e-4)
    theta = (v - z) / steps
    close(term.admitted(theta), theta, 1e-9)
    theta = term.admitted(theta)
    assert term.conjugate(theta) == pytest.approx(np.sum(theta * z) - term.value(z), abs=1e-8)
    inside = 0.5 * theta + 0.3 * term.admitted((-v - term.prox(-v, steps)) / steps)
    assert term.conjugate(inside) == pytest.approx(-minimum(by_hand(Z) - cp.sum(cp.multiply(inside, Z))), abs=1e-6)


@pytest.mark.parametrize("make", SMOOTH)
def test_gradient_and_curvature_against_differences(make):
    term, _, z = twins(make)
    rng = np.random.default_rng(1)
    move, curvature = rng.standard_normal(z.shape), term.curvature(z)
    ahead, behind = z + 1e-6 * move, z - 1e-6 * move
    close((term.value(ahead) - term.value(behind)) / 2e-6, np.sum(term.gradient(z) * move))
    close((term.gradient(ahead) - term.gradient(behind)) / 2e-6, curvature.times(move))
    units = np.eye(z.size).reshape(-1, *z.shape)
    hessian = np.array([curvature.times(unit).ravel() for unit in units])
    assert np.linalg.eigvalsh(np.diag(np.broadcast_to(curvature.diagonal, z.shape).ravel()) - hessian).min() > -1e-12
    X, entries = np.asfortranarray(rng.standard_normal((len(z), 4))), np.arange(4 * z.shape[1])[1:]
    spread = np.kron(X, np.eye(z.shape[1]))[:, entries]
    for columns in (X, sp.csc_array(X)):
        close(curvature.on_entries(columns, *divmod(entries, z.shape[1])), spread.T @ hessian @ spread, 1e-11)


@pytest.mark.parametrize("make", SMOOTH)
@pytest.mark.parametrize("step", [1e-6, 1, 1e4])
@pytest.mark.parametrize("spread", [1, 100])
def test_a_smooth_prox_solves_its_equation(make, step, spread):
    term, _, v = twins(make, n=40)
    z = term.prox(spread * v, np.full((len(v), 1), step))
    close(z + step * term.gradient(z), spread * v, 1e-9 * max(step, spread))


@pytest.mark.parametrize("make", EVERY)
def test_dual_points_are_brought_into_the_domain_and_kept_there(make):
    term, _, z = twins(make)
    rng = np.random.default_rng(2)
    wild = 3 * rng.standard_normal(z.shape)
    theta = term.admitted(wild)
    is_by_newton = make in (oracle_losses.full_cox, oracle_losses.ordinal)  # which finds no bound on the boundary
    assert term.conjugate(wild) == np.inf and (is_by_newton or np.isfinite(term.conjugate(theta)))
    theta = term.admitted(z - (z := term.prox(z, np.ones((len(z), 1)))))
    moved = theta - term.metric(z, theta).times(0.01 * rng.standard_normal(z.shape))
    assert (moved != theta).any() and np.isfinite(term.conjugate(moved / term.gauge(moved)))


@pytest.mark.parametrize("make", [*NON_SMOOTH, oracle_losses.huber])
def test_the_gauge_is_the_least_factor(make):
    term, _, z = twins(make)
    theta = 3 * term.admitted(100 * z)
    assert np.isfinite(term.conjugate(theta / term.gauge(theta)))
    assert term.conjugate(theta / term.gauge(theta) * (1 + 1e-11)) == np.inf


def test_stacked_losses_act_as_their_parts():
    terms, _, points = zip(*map(twins, EVERY), strict=True)
    stacked, v = Stacked(terms), np.concatenate([point.ravel() for point in points])[:, None]
    assert stacked.has("prox") and not stacked.has("gradient")
    steps = stacked.evened(np.geomspace(0.5, 2, len(v))[:, None])
    z = stacked.prox(v, steps)
    theta = stacked.admitted((v - z) / steps)
    assert stacked.conjugate(theta) == pytest.approx(np.sum(theta * z) - stacked.value(z), abs=1e-7)
    moved = theta - stacked.metric(z, theta).times(0.01 * v)
    assert np.isfinite(stacked.conjugate(moved / stacked.gauge(moved)))


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("make", MORE_LOSSES)
@pytest.mark.parametrize("seed", range(4))
def test_the_gap_is_true_at_every_stage(make, seed, monkeypatch):
    monkeypatch.setattr(oracle, "OUTPUTS", OUTPUTS)
    model = oracle.random_model(seed, losses=[make])
    if (optimum := model.optimum()) is None:
        pytest.skip("cvxpy finds no minimiser")
    for steps in (1, 2, 5, None):
        fit = sd.solve(model.objective, max_iter=steps)
        assert fit.objective - optimum <= fit.gap + 1e-7 * optimum < np.inf
    assert fit.status == "optimal" or fit.plan.solver == "cvxpy"
    assert fit.objective == pytest.approx(optimum, rel=2e-6)
    assert fit.verify().ok


def test_quantile_regression_agrees_with_scikit_learn():
    from sklearn.linear_model import QuantileRegressor

    X, y = regression(41, 6)
    peer = QuantileRegressor(quantile=0.3, alpha=0.05).fit(X, y)
    fit = sd.solve(sd.QuantileLoss(X, y, quantile=0.3) + 0.05 * sd.L1(), tol=1e-9)
    close(fit.predict(X), peer.predict(X), 1e-5)


def test_the_squared_hinge_agrees_with_scikit_learn():
    from sklearn.svm import LinearSVC

    X, y = regression(50, 6)
    labels = np.where(y > 1, "yes", "no")
    peer = LinearSVC(C=0.1, fit_intercept=False, tol=1e-12).fit(X, labels)
    fit = sd.solve(0.1 * sd.SquaredHingeLoss(X, labels, intercept=False, reduction="sum") + sd.Ridge(), tol=1e-12)
    close(fit.coef, peer.coef_[0], 1e-5)
    assert (fit.predict(X) == peer.predict(X)).all()


@pytest.mark.parametrize("kind", [sd.HingeLoss, sd.SquaredHingeLoss])
def test_a_hinge_predicts_several_classes(kind):
    labels = np.array(["c", "a", "b", "b"])
    fit = pickle.loads(pickle.dumps(sd.solve(kind(X4, labels) + 0.01 * sd.Ridge())))
    assert fit.coef.shape == (2, 3) and (fit.predict(X4) == labels).all()
    close(fit.intercept.sum(), 0)
    with pytest.raises(sd.ModelError, match="no probabilities"):
        fit.predict_proba(X4)


@pytest.mark.parametrize("size", [1e-12, 1, 1e15])
@pytest.mark.parametrize("offset", [0, -800, 800])
def test_poisson_fits_two_group_means_at_any_scale(size, offset):
    X, counts = np.array([[0], [0], [1], [1]]), size * np.array([0, 2, 2, 4])
    fit = sd.solve(sd.PoissonLoss(X, counts, offset=offset) + size * 0.25 * sd.L1(), tol=1e-10)
    assert fit.status == "optimal"
    close(fit.predict(X, offset) / size, [1.5, 1.5, 2.5, 2.5], 1e-4)


def test_poisson_recovers_from_a_start_that_overflows():
    loss = sd.PoissonLoss([[0], [0], [1], [1]], [0, 2, 2, 4])
    fit = sd.solve(loss + 0.25 * sd.L1(), warm_start={loss.coef: [1e4]}, tol=1e-10)
    close(fit.coef, [np.log(2.5 / 1.5)], 1e-4)


@pytest.mark.parametrize("intercept", [True, False])
def test_huber_with_nearly_every_residual_outside_delta(intercept):
    X, y = regression(80, 10)
    fit = sd.solve(sd.HuberLoss(X, 100 * y, delta=0.1, intercept=intercept) + 0.003 * sd.L1())
    w, b = cp.Variable(10), cp.Variable() if intercept else 0
    assert fit.status == "optimal" and fit.plan.solver == "coordinate"
    optimum = minimum(cp.sum(cp.huber(X @ w + b - 100 * y, 0.1)) / 160 + 0.003 * cp.norm1(w))
    assert fit.objective == pytest.approx(optimum, rel=2e-6)


def test_cox_with_three_failures_has_a_closed_form():
    # The likelihood is r / (2 r + 1) / (r + 1), which is greatest at r^2 = 1 / 2.
    fit = sd.solve(sd.CoxLoss([[1], [0], [1]], [1, 2, 3], [True] * 3), tol=1e-12)
    close([fit.coef[0], fit.intercept], [-np.log(2) / 2, 0], 1e-5)


def test_cox_weights_count_as_repeated_rows():
    X, y = regression(30, 5)
    time, event = oracle_losses.survival(np.random.default_rng(0), y[:, None])
    rows = np.repeat(np.arange(30), weights := np.arange(30) % 3)
    weighted = sd.solve(sd.CoxLoss(sp.csr_array(X), time, event, sample_weight=weights) + 0.02 * sd.L1(), tol=1e-12)
    repeated = sd.solve(sd.CoxLoss(X[rows] + 1e3, time[rows], event[rows]) + 0.02 * sd.L1(), tol=1e-12)
    close(weighted.coef, repeated.coef, 1e-5)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-9)


def test_cox_takes_predictions_that_lie_far_apart():
    loss, z = sd.CoxLoss(None, [1, 2, 3, 4], [1, 1, 1, 0]), np.array([[2000.0], [-2000], [0], [0]])
    close([sd.value(loss, z[:, 0]), loss.value(z, None).sum()], 2000 + 2 * np.log(2))
    close(loss.data_term().gradient(z)[:, 0], [0, -1, 0, 1])


@pytest.mark.parametrize(
    "loss, expected",
    [
        (sd.QuantileLoss(np.ones((5, 1)), [9, 1, 5, 1e9, 3], quantile=0.3), 3),
        (sd.QuantileLoss(np.ones((3, 1)), [1, 2, 3], sample_weight=[1, 1, 5], offset=10), -7),
        (sd.HingeLoss(np.ones((3, 1)), [0, 0, 1]), -1),
        (sd.HuberLoss(np.ones((3, 1)), [100, 101, 1e9]), 101),
    ],
)
def test_the_cold_start_fits_the_intercept(loss, expected):
    form = sd.Problem(loss).compiled.form({})
    x, atol = null_fit(form)
    close(x[form.ones], expected)
    assert atol > 0


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: sd.HuberLoss(X4, [1, 2, 3, 4], delta=0), "delta is one positive"),
        (lambda: sd.HuberLoss(X4, [1, 2, 3, 4], delta=[1, 2]), "delta is one positive"),
        (lambda: sd.QuantileLoss(X4, [1, 2, 3, 4], quantile=90), "below 1"),
        (lambda: sd.QuantileLoss(X4, [1, 2, 3, 4], quantile=np.nan), "below 1"),
        (lambda: sd.PoissonLoss(X4, [1, 2, -3, 4]), "-3 in row 2"),
        (lambda: sd.HingeLoss(X4, [1, 1, 1, 1]), "two classes"),
        (lambda: sd.HingeLoss(X4, [[0, 1], [1, 2], [0, 0], [1, 1]]), "one label a row"),
        (lambda: sd.CoxLoss(X4, [1, 0, 1, 1], [5, 6, 7, 8]), "The order is"),
        (lambda: sd.CoxLoss(X4, [5, 6, 7, 8], [1, 0, 1]), "one of each"),
        (lambda: sd.CoxLoss(X4, [5, 6, 7], [1, 0, 1]), "time has 3"),
        (lambda: sd.CoxLoss(X4, [5, np.nan, 7, 8], [1, 0, 1, 1]), "time holds nan"),
        (lambda: sd.CoxLoss(X4, [5, 6, 7, 8], [1, 0, 0, 0], sample_weight=[0, 1, 1, 1]), "censored"),
        (lambda: sd.CoxLoss(X4, [5, 6, 7, 8], [1, 0, 1, 1], intercept=True), "no intercept"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(sd.ModelError, match=message):
        build()


def test_a_confident_multinomial_row_keeps_its_digits():
    loss = sd.MultinomialLoss(np.eye(3), [0, 1, 2], intercept=False)
    assert sd.value(loss, 50 * np.eye(3)) == pytest.approx(2 * np.exp(-50), rel=1e-14, abs=0)
