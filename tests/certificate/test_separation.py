"""Models with no minimiser warn, and their neighbours that have one do not."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedsl as sd

RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((40, 3))
LABELS = np.arange(40) % 2
RARE = 1.0 * np.isin(np.arange(40), (1, 3))  # it occurs with one label only
X = np.c_[RARE, NOISE]
FIRST_FREE = 0.05 * sd.L1(weights=[0, 1, 1, 1])
TIME = np.r_[5.0, 1, 6, 2, np.arange(7, 43)]  # the rows with the rare feature fail first
LINE = np.linspace(-1, 1, 40)
SUMS_TO_LINE = np.c_[NOISE, LINE - NOISE.sum(axis=1)]


def logistic(X=X, y=LABELS, **options):
    return sd.LogisticLoss(X, y, **options)


def with_constraint(make):
    loss = logistic()
    return loss + FIRST_FREE, [make(loss.coef)]


def with_linear_term(slopes):
    loss = logistic()
    return loss + FIRST_FREE + np.array(slopes) @ loss.coef


def two_losses(column):
    w = sd.Variable(4)
    return sd.LogisticLoss(X @ w, LABELS) + sd.SquaredLoss(w[column], 1.0)


SEPARATED = {
    "zero weight": lambda: logistic() + FIRST_FREE,
    "sparse and standardised": lambda: logistic(sp.csr_array(X * 1e-9), standardize=True) + FIRST_FREE,
    "ungrouped": lambda: logistic() + 0.05 * sd.GroupNorm([[1, 2, 3]]),
    "no penalty": lambda: logistic(np.c_[LINE + 100, NOISE], LINE > 0) + 0 * sd.L1(),
    "many features": lambda: logistic(np.random.default_rng(1).standard_normal((40, 600))),
    "open side of a bound": lambda: logistic() + sd.NonNegative(),
    "fused constant": lambda: logistic(SUMS_TO_LINE, LINE > 0) + 0.1 * sd.Fused(),
    "linear trend": lambda: logistic(SUMS_TO_LINE, LINE > 0) + 0.1 * sd.TrendFilter(1),
    "task with one label": lambda: logistic(NOISE, np.c_[LABELS, np.ones(40)]) + 0.05 * sd.L1(),
    "class without weight": lambda: (
        sd.MultinomialLoss(NOISE, np.arange(40) % 3, sample_weight=np.arange(40) % 3) + 0.05 * sd.L1()
    ),
    "multinomial": lambda: sd.MultinomialLoss(X, np.where(RARE, 0, np.arange(40) % 3)) + FIRST_FREE,
    "poisson": lambda: sd.PoissonLoss(X, (1 - RARE) * (1 + LABELS)) + FIRST_FREE,
    "no counts": lambda: sd.PoissonLoss(NOISE, np.zeros(40)) + sd.L1(),
    "cox": lambda: sd.CoxLoss(X, TIME, np.ones(40)) + FIRST_FREE,
    "two losses": lambda: two_losses(1),
    "linear term elsewhere": lambda: with_linear_term([0, 1e-4, 0, 0]),
    "constraint elsewhere": lambda: with_constraint(lambda w: w[1] + w[2] == 1),
}
ATTAINED = {
    "penalised": lambda: logistic() + 1e-5 * sd.L1(),
    "ridge": lambda: logistic() + FIRST_FREE + 1e-8 * sd.Ridge(),
    "closed side of a bound": lambda: logistic(-X) + sd.NonNegative(),
    "box": lambda: logistic() + sd.Box(-50, 50),
    "one row against": lambda: logistic(np.c_[RARE + 1e-5 * (np.arange(40) == 0), NOISE]) + FIRST_FREE,
    "duplicate columns": lambda: logistic(np.c_[LINE, LINE], (LINE > 0) ^ (np.arange(40) == 17)),
    "fused constant of no effect": lambda: (
        logistic(SUMS_TO_LINE - LINE[:, None] / 4, NOISE[:, 0] > 0.5) + 1e-3 * sd.Fused()
    ),
    "squared hinge": lambda: sd.SquaredHingeLoss(X, LABELS) + FIRST_FREE,
    "cox": lambda: sd.CoxLoss(np.c_[np.ones(40), 30 * RARE, NOISE[:, :2]], TIME, np.ones(40)) + FIRST_FREE,
    "two losses": lambda: two_losses(0),
    "constraint": lambda: with_constraint(lambda w: w[0] + w[1] <= 8),
    "budget": lambda: (logistic(), [sd.L1() <= 8]),
}


def says_no_minimiser(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sd.solve(*(model if isinstance(model, tuple) else [model]), max_iter=2000)
    return any(w.category is sd.ConvergenceWarning and "no minimiser" in str(w.message) for w in caught)


@pytest.mark.parametrize("name", SEPARATED)
def test_a_separating_free_direction_warns(name):
    assert says_no_minimiser(SEPARATED[name]())


@pytest.mark.parametrize("name", ATTAINED)
def test_a_model_with_a_minimiser_does_not(name):
    assert not says_no_minimiser(ATTAINED[name]())


def test_a_rising_linear_term_stops_the_fall():
    """The loss is log(1 + exp(-w)), so that its slope is -c at w = log(1 / c - 1)."""
    loss = sd.LogisticLoss(np.array([[1.0], [-1.0]]), [1, 0], intercept=False)
    fit = sd.solve(loss + 1e-3 * loss.coef[0], tol=1e-10)
    assert fit.coef[0] == pytest.approx(np.log(999), abs=1e-3)


def test_a_column_that_spans_many_magnitudes_hides_no_separation():
    X = np.random.default_rng(17).standard_normal((40, 3))
    X[:, 1] = np.exp(-32 * X[:, 1] ** 2)
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(sd.LogisticLoss(X, X[:, 0] > 0))
