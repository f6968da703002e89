"""SGD, RDA and SAGA, against their formulas written out in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from common import close, regression
from sklearn.linear_model import LogisticRegression

import sparsedsl as sd
from sparsedsl.solvers.classical.rda import RdaLearner
from sparsedsl.solvers.classical.samples import Samples
from sparsedsl.solvers.classical.sgd import SgdLearner

pytestmark = pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")

CONSTANTS = {"sgd": {"step": 0.05}, "saga": {"step": 0.05}, "rda": {"gamma": 3.0}}


def thin(n, p, seed=0, density=0.15):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < density)
    return X, X[:, :6] @ np.array([2, -2, 1, -1, 1, -1]) + 0.3 * rng.standard_normal(n)


def by_formula(solver, X, y, start, l1, ridge, lower, upper, passes):
    """Every entry is updated at every step."""

    def prox(v, step):
        return np.clip(np.sign(v) * np.maximum(np.abs(v) - step * l1, 0) / (1 + step * ridge), lower, upper)

    rng, w, table, total, t = np.random.default_rng(7), start, X @ start - y, 0.0, 0
    for number in range(1, passes + 1):
        for i in rng.permutation(len(y)):
            slope, t = X[i] @ w - y[i], t + 1
            if solver == "sgd":
                w = prox(w - 0.05 / number**0.75 * slope * X[i], 0.05 / number**0.75)
            elif solver == "saga":
                w = prox(w - 0.05 * ((slope - table[i]) * X[i] + X.T @ table / len(y)), 0.05)
                table[i] = slope
            else:
                total = total + slope * X[i]
                w = prox(start - np.sqrt(t) / 3 * total / t, np.sqrt(t) / 3)
    return w


@pytest.mark.parametrize("solver", CONSTANTS)
@pytest.mark.parametrize("ridge", [0, 0.01, 0.5])
@pytest.mark.parametrize("bound", [np.inf, 0.7])
def test_lazy_and_dense_updates_are_the_formulas(solver, ridge, bound):
    (X, y), rng = thin(90, 25, density=0.08), np.random.default_rng(1)
    # A start on the wrong side makes entries cross zero between the rows that hold them.
    start = np.r_[-0.6, 0.6, -0.1, 0.1, -0.02, 0.02, rng.uniform(-0.05, 0.05, 19)]
    weights, ridges = rng.uniform(0, 0.02, 25), ridge * rng.uniform(0, 2, 25)
    expected = by_formula(solver, X, y, start, weights, ridges, -bound, bound, 3)
    for design in (X, sp.csr_array(X)):
        objective = sd.SquaredLoss(design, y, intercept=False) + sd.L1(weights=weights) + sd.Ridge(weights=ridges)
        objective += sd.Box(-bound, bound)
        fit = sd.solve(objective, solver=solver, seed=7, max_iter=3, warm_start=start, **CONSTANTS[solver])
        close(fit.coef, expected, 1e-12)


def labelled(kind):
    X, y = thin(120, 10, density=0.4)
    three = np.digitize(y, [-1, 1])
    return {
        "squared": (sd.SquaredLoss, X, np.column_stack([y, -y]), {"mask": np.arange(240).reshape(120, 2) % 7 > 0}),
        "logistic": (sd.LogisticLoss, X, y > 0, {"sample_weight": np.arange(120) % 3}),
        "multinomial": (sd.MultinomialLoss, X, three, {}),
        "huber": (sd.HuberLoss, X, y, {"delta": 0.5, "offset": X[:, 7]}),
        "poisson": (sd.PoissonLoss, X, three, {"standardize": True}),
        "squared hinge": (sd.SquaredHingeLoss, X, y > 0, {}),
        "multiclass squared hinge": (sd.SquaredHingeLoss, X, three, {}),
    }[kind]


KINDS = ["squared", "logistic", "multinomial", "huber", "poisson", "squared hinge", "multiclass squared hinge"]


@pytest.mark.parametrize("solver", CONSTANTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_gradient_is_the_losss_own(solver, kind):
    built_in, X, y, options = labelled(kind)

    class Own(built_in):
        def gradient(self, z, y):
            calls.append(len(z))
            return super().gradient(z, y)

    for batch in (1, 7):
        calls, settings = [], {"solver": solver, "max_iter": 2, "batch_size": batch}
        losses = built_in(sp.csr_array(X), y, **options), Own(sp.csr_array(X), y, **options)
        compiled, own = (sd.solve(loss + 0.01 * sd.L1() + 0.02 * sd.Ridge(), **settings) for loss in losses)
        assert batch in calls and compiled.coef.any()
        close(compiled.coef, own.coef, 1e-10)


class LogCosh(sd.Loss):
    def value(self, z, y):
        return np.logaddexp(z - y, y - z)

    def gradient(self, z, y):
        return np.tanh(z - y)


class OwnGroupLasso(sd.GroupPenalty):
    is_norm = True

    @staticmethod
    def group_value(x):
        return np.sqrt(np.sum(x * x))

    @staticmethod
    def group_prox(v, step):
        return v * (1 - step / max(np.sqrt(np.sum(v * v)), step))


@pytest.mark.parametrize("solver", CONSTANTS)
def test_a_users_compiled_penalty_takes_the_built_in_ones_steps(solver):
    loss = sd.SquaredLoss(*regression(80, 12))
    own, twin = (sd.solve(loss + 0.2 * kind(3), solver=solver, max_iter=4) for kind in (OwnGroupLasso, sd.GroupNorm))
    close(own.coef, twin.coef, 1e-10)


def two_tasks():
    (X, y), W = regression(60, 6), sd.Variable((6, 2))
    return sd.SquaredLoss(X @ W[:, 0], y) + sd.LogisticLoss(X[:40] @ W[:, 1], y[:40] > 1) + 0.05 * sd.L21(W)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (
            sd.MultinomialLoss(sp.csr_array(labelled("multinomial")[1]), labelled("multinomial")[2]) + 0.03 * sd.L21()
        ),
        lambda: sd.SquaredLoss(*regression(80, 6, outputs=(3,))) + 0.3 * sd.NuclearNorm(),
        lambda: sd.PoissonLoss(regression(80, 6)[0], np.exp(regression(80, 6)[1] / 2).round()) + 0.1 * sd.GroupNorm(2),
        lambda: sd.SquaredLoss(*regression(80, 6)) + sd.Simplex(),
        lambda: LogCosh(*regression(80, 6)) + 0.05 * sd.L1(),
        two_tasks,
    ],
)
def test_any_row_loss_and_any_prox(make):
    objective = make()
    optimum = sd.solve(objective, tol=1e-9).objective
    fit = sd.solve(objective, solver="saga")
    assert fit.status in ("optimal", "converged") and fit.objective == pytest.approx(optimum, rel=2e-6)
    for solver in ("sgd", "rda"):
        fit = sd.solve(objective, solver=solver, max_iter=40)
        assert -1e-8 <= fit.objective - optimum <= min(fit.gap, 0.05 * optimum)


def test_saga_on_rows_of_very_different_lengths():
    X, y = thin(400, 150, density=0.05)
    X, y = sp.csr_array(X * np.exp(np.random.default_rng(0).standard_normal((400, 1)))), y > 0
    peer = LogisticRegression(C=1 / 4, solver="newton-cholesky", tol=1e-12).fit(X, y)
    fit = sd.solve(sd.LogisticLoss(X, y) + 0.01 * sd.Ridge(), solver="saga", tol=1e-10)
    assert fit.status == "optimal"
    close(fit.coef, peer.coef_[0], 1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rda_is_sparser_than_sgd_at_equal_passes(seed, form):
    X, y = thin(500, 100, seed)
    objective = sd.LogisticLoss(form(X), y > 0) + 0.01 * sd.L1()
    sgd, rda = (sd.solve(objective, solver=solver, max_iter=10, seed=seed) for solver in ("sgd", "rda"))
    assert sgd.iterations == rda.iterations == 10
    assert 0 < 2 * np.count_nonzero(rda.coef) < np.count_nonzero(sgd.coef) and rda.objective < 1.02 * sgd.objective


@pytest.mark.parametrize("solver", CONSTANTS)
def test_a_seed_repeats_a_run_and_too_long_a_step_is_shortened(solver):
    objective = sd.SquaredLoss(*regression(100, 8)) + 0.05 * sd.L1()
    first, again, other = (sd.solve(objective, solver=solver, max_iter=3, seed=seed).coef for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    wild = sd.solve(objective, solver=solver, max_iter=300, **({"gamma": 1e-3} if solver == "rda" else {"step": 100}))
    assert wild.objective < 1.1 * sd.solve(objective).objective


@pytest.mark.parametrize("kind", [SgdLearner, RdaLearner])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_learner_goes_on_across_batches_of_rows(kind, form):
    X, y = thin(100, 12)

    def samples(rows, coordinates=None):
        compiled = sd.Problem(sd.SquaredLoss(form(X[rows]), y[rows]) + 0.02 * sd.L1()).compiled
        return Samples(compiled.form({}), coordinates)

    first = samples(slice(30))
    whole, streamed = kind(first, np.zeros((13, 1))), kind(first, np.zeros((13, 1)))
    whole.learn(samples(slice(100), first.coordinates), np.arange(100))
    for start, stop in [(0, 30), (30, 31), (31, 75), (75, 100)]:
        streamed.learn(samples(slice(start, stop), first.coordinates), np.arange(stop - start))
    close(streamed.point, whole.point, 1e-12)
    assert np.mean((X @ whole.point[:-1, 0] - y) ** 2) < 0.7 * np.var(y)


def test_cox_is_no_sum_over_rows():
    X, y = regression(20, 3)
    with pytest.raises(sd.ModelError, match="not a sum over"):
        sd.solve(sd.CoxLoss(X, np.exp(y), y > 0), solver="sgd")
