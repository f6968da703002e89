"""lambda_max against closed forms, and against hand-written cvxpy on seeded random models."""

import warnings

import cvxpy as cp
import numpy as np
import oracle
import pytest
from common import X4, Y4, regression

import sparsedsl as sd

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy")
LAM = sd.Parameter("lam")
LOSS = sd.SquaredLoss(X4, Y4)


def assert_just_above(found, true):
    assert true * (1 - 1e-9) <= found <= true * 1.001


@pytest.mark.parametrize(
    ("penalty", "true"),
    [
        (LAM * sd.L1(), 3),
        (LAM * sd.L1(weights=[0, 0.25]), 4),
        (LAM * sd.L1(weights=[np.inf, 1]), 1),
        (LAM * sd.Norm(2), np.sqrt(10)),
        (LAM * sd.Norm(np.inf), 4),
        (LAM * sd.Fused(), 1),
        (LAM * sd.L1() + sd.Box([-1, -1], [0, 0.1]), 1),
        (LAM * (0.25 * sd.L1() + 0.75 * sd.Ridge()), 12),
        (LAM * sd.Norm(2) + 0.5 * sd.L1(), np.hypot(2.5, 0.5)),
        (LAM * (sd.Fused() + sd.Ridge()), 1),
        (LAM**2 * sd.L1(), np.sqrt(3)),
        (LAM**0.5 * sd.L1(), 9),
        ((LAM + 1) * sd.L1(), 2),
        ((LAM + 4) * sd.L1(), 0),
        (LAM * sd.L1(LOSS.coef - np.array([1, 1])), 2),
        (LAM * sd.LatentGroupNorm([[0], [0, 1]], weights=[1, 2]), 3),
    ],
    ids=repr,
)
def test_closed_forms(penalty, true):
    assert_just_above(sd.lambda_max(LOSS + penalty, LAM), true)


def test_a_ridge_that_grows_on_a_free_coefficient():
    # With w[1] = 0, w[0] = 2 / (1 + lam), and the pull on w[1] is 3 - w[0]. It equals lam at 1 + sqrt(2).
    loss = sd.SquaredLoss(np.array([[1.0, 1], [0, 1]]), [2, 1], intercept=False, reduction="sum")
    assert_just_above(sd.lambda_max(loss + LAM * (sd.L1(weights=[0, 1]) + sd.Ridge()), LAM), 1 + np.sqrt(2))


@pytest.mark.parametrize(("unit", "mean"), [(1e-6, 0), (1, 0), (1e6, 0), (1, 1e3)])
def test_a_chain_in_any_units(unit, mean):
    y = mean + unit * np.random.default_rng(0).standard_normal(40)
    true = np.abs(np.cumsum(y - y.mean())).max()
    assert_just_above(sd.lambda_max(sd.SquaredLoss(None, y) + LAM * sd.Fused(), LAM), true)


def test_a_large_mean_without_an_intercept():
    loss = sd.SquaredLoss(np.c_[np.ones(4), X4], Y4 + 1e7, intercept=False)
    assert_just_above(sd.lambda_max(loss + LAM * sd.L1(weights=[0, 1, 1]), LAM), 3)


def test_a_sum_to_zero_constraint():
    X, y = regression(30, 8)
    loss, pull = sd.SquaredLoss(X, y), X.T @ (y - y.mean()) / 30
    assert_just_above(sd.lambda_max(loss + LAM * sd.L1(), LAM, [loss.coef.sum() == 0]), np.ptp(pull) / 2)


def test_a_loss_with_a_kink():
    X, y = regression(21, 4)
    true = np.abs(X.T @ np.sign(y - np.median(y))).max() / 42
    assert_just_above(sd.lambda_max(sd.QuantileLoss(X, y) + LAM * sd.L1(), LAM), true)


def test_other_parameters_and_names():
    objective = LOSS + LAM * sd.Parameter("share", 0.5) * sd.L1()
    assert_just_above(sd.lambda_max(objective, "lam"), 6)
    assert_just_above(sd.lambda_max(objective, LAM, params={"share": 0.1}), 30)


@pytest.mark.parametrize("penalty", [sd.L1(), sd.Fused(), sd.L1() + sd.Ridge()], ids=repr)
def test_a_constant_response(penalty):
    assert sd.lambda_max(sd.SquaredLoss(regression(9, 3)[0], np.full(9, 0.1)) + LAM * penalty, LAM) == 0


@pytest.mark.parametrize(
    ("penalty", "constraints"),
    [
        (LAM * sd.Ridge(), []),
        (LAM * sd.L1() + sd.Box(1, 2), []),
        (LAM * sd.L1(), [LOSS.coef.sum() == 1]),
        (1 / LAM * sd.L1(), []),
        (sd.Ridge(), [sd.L1() <= LAM]),
    ],
    ids=repr,
)
def test_no_finite_value(penalty, constraints):
    with pytest.raises(sd.ModelError, match="values="):
        sd.lambda_max(LOSS + penalty, LAM, constraints)


def solved(problem):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve("CLARABEL", warm_start=False, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.value


def check_penalty(make, seed):
    """The hand-written penalty is zero at lambda_max and not 1% below, both at our fit and at cvxpy's."""
    rng = np.random.default_rng(seed)
    n, p, k = 40, 6, oracle.pick(rng, 1, 3)
    X, Y = regression(n, p, seed, outputs=(k,))
    weights, offset = rng.uniform(0.5, 2, n), 0.3 * rng.standard_normal((n, k))
    W, b, level = cp.Variable((p, k)), cp.Variable((1, k)), cp.Parameter(nonneg=True)
    Z, shape = X @ W + np.ones((n, 1)) @ b + offset, (n, k) if k > 1 else n
    if rng.random() < 0.6:
        kind, pointwise = sd.SquaredLoss, cp.square(Z - Y) / 2
    else:
        Y = oracle.two_classes(rng, (Y - 1) / 2)
        kind, pointwise = sd.LogisticLoss, cp.logistic(Z) - cp.multiply(Y, Z)
    loss = kind(X, Y.reshape(shape), sample_weight=weights, offset=offset.reshape(shape))
    twin = make(rng, p, k)
    value, sets = twin.by_hand(W)
    objective, mean = loss + LAM * twin.on(loss.coef), cp.sum(weights @ pointwise) / weights.sum()
    reference = cp.Problem(cp.Minimize(mean + level * value), sets)

    def theirs(at):
        level.value = at
        solved(reference)
        return getattr(value, "value", value)

    def ours(at, **options):
        fit = sd.solve(objective, params={LAM: at}, **options)
        if len(reference.variables()) > 2:  # a latent norm is a minimum over further variables
            return solved(cp.Problem(cp.Minimize(value), [*sets, fit.coef.reshape(p, k) == W])), fit
        W.value = fit.coef.reshape(p, k)
        return value.value, fit

    try:
        top = sd.lambda_max(objective, LAM)
    except sd.ModelError:
        assert twin.is_set or theirs(30.0) > 1e-8
        return
    if top == 0:
        assert theirs(1e-3) < 1e-6
        return
    below = theirs(0.99 * top)
    assert below > 1e-6 and theirs(top) < 0.01 * below and theirs(0.998 * top) > 0.02 * below
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sd.ConvergenceWarning)
        assert ours(0.99 * top, tol=1e-11)[0] == pytest.approx(below, rel=0.1)
        left, cold = ours(top, tol=1e-11)  # a looser solve may stop before it has fitted the free coefficients
        assert left < 0.01 * below
    for fit in (cold, sd.path(objective, LAM, num=1)[0]):
        if fit.plan.solver != "cvxpy":
            coef = fit.coef.reshape(p, k)
            assert not (coef * twin.zeros).any()
            assert all(coef.flat[i] == sign * coef.flat[j] for i, j, sign in twin.ties)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", oracle.EVERYTHING["penalties"], ids=lambda make: make.__name__)
def test_every_penalty_is_zero_there_and_not_below(make, seed):
    check_penalty(make, seed)


@pytest.mark.parametrize("make", dict.fromkeys(oracle.EVERYTHING["losses"]), ids=lambda make: make.__name__)
def test_every_loss_is_zero_there_and_not_below(make):
    rng = np.random.default_rng(0)
    X, signal = regression(31, 4, outputs=oracle.OUTPUTS.get(make, (1,))[:1])
    kind, y, options, _ = make(rng, signal - 1)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    objective = kind(X, y, intercept=True, sample_weight=rng.uniform(0.5, 2, 31), **options) + LAM * sd.L1()
    path = sd.path(objective, LAM, num=2, min_ratio=0.99, tol=1e-9)
    assert not path.coefs[0].any() and path[1].objective < path[0].objective - path[0].gap


@pytest.mark.parametrize("mean", [0, 5, 1e6])
@pytest.mark.parametrize("kind", ["huber", "weighted"])
def test_a_mean_does_not_move_a_trend_filters_threshold(kind, mean):
    """No residual from the line passes Huber's delta, so both have the closed form of least squares."""
    rng, t, lam = np.random.default_rng(0), np.arange(30.0), sd.Parameter("lam")
    y, weights = rng.uniform(-0.4, 0.4, 30), rng.uniform(0.1, 1, 30) if kind == "weighted" else np.ones(30)
    pull = weights * (y - np.polynomial.Polynomial.fit(t, y, 1, w=weights**0.5)(t))
    make = sd.HuberLoss if kind == "huber" else sd.SquaredLoss
    objective = make(None, y + mean, sample_weight=weights) + lam * sd.TrendFilter(1)
    assert sd.lambda_max(objective, lam) == pytest.approx(np.abs(pull.cumsum().cumsum()).max(), rel=1e-3)
