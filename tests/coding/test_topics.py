"""Sparse topical coding."""

import pickle
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close
from scipy.optimize import linear_sum_assignment
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.coding import SparseTopicalCoding, topics
from sparsedsl.kernels.topics import Levels, update_topics


def corpus(documents, words, size, length, seed=0):
    rng = np.random.default_rng(seed)
    planted = rng.dirichlet(np.full(words, 0.1), size)
    return rng.poisson(length * rng.dirichlet(np.full(size, 0.2), documents) @ planted), planted


COUNTS, ROOT = corpus(30, 25, 3, 40)[0], Path(__file__).parents[2]


def objective(counts, beta, theta, S, lam, gamma, rho):
    """Of one document, for cvxpy's variables or constants. beta has a row for each of its distinct words."""
    means = cp.sum(cp.multiply(S, beta), axis=1)
    pull = cp.sum_squares(S - cp.vstack([theta] * len(counts)))
    return cp.sum(means) - counts @ cp.log(means) + lam * cp.sum(theta) + gamma * pull + rho * cp.sum(S)


@pytest.mark.filterwarnings("ignore:Every document")
@pytest.mark.parametrize("levels", [(1, 0.2, 0.01), (0, 0.05, 0.3), (2, 1, 0), (5, 0.01, 0.1), (0.1, 30, 0.1)])
def test_codes_match_cvxpy(levels):
    options = dict(zip(("lam", "gamma", "rho"), levels, strict=True))
    model = SparseTopicalCoding(5, **options, transform_tol=1e-9, random_state=0).fit(COUNTS)
    for row in COUNTS[:2]:
        counts, beta = row[row > 0], model.components_.T[row > 0]
        theta, S = cp.Variable(5, nonneg=True), cp.Variable(beta.shape, nonneg=True)
        optimum = cp.Problem(cp.Minimize(objective(counts, beta, theta, S, *levels))).solve(cp.CLARABEL)
        code, words = model.transform([row])[0], model.word_codes([row]).toarray()
        close(objective(counts, beta, code, words, *levels).value, optimum, 1e-5)
        close(-model.score([row]), optimum, 1e-5)
        close(code, np.maximum(words.mean(axis=0) - levels[0] / (2 * levels[1] * len(counts)), 0))
        close(code, theta.value, 0.02)


def test_the_gap_bounds_the_error_at_every_step():
    model = SparseTopicalCoding(5, random_state=0).fit(COUNTS)
    documents = topics._Documents(sp.csr_array(COUNTS, dtype=float), Levels(1.0, 0.2, 0.01), model.components_.T.copy())
    documents.codes[:] = np.random.default_rng(0).exponential(20, documents.codes.shape)
    optima = np.array([-model.score([row]) for row in COUNTS])
    for steps in (0, 1, 1, 1, 2, 20):
        documents.improve_codes(steps)
        assert (documents.report[:, 0] - optima <= documents.report[:, 1] + 1e-9).all()
    assert documents.report[:, 1].max() < 1e-4


def test_the_topic_step_matches_cvxpy():
    rng = np.random.default_rng(0)
    credit, usage = rng.exponential(size=(12, 3)) * (rng.random((12, 3)) < 0.7), rng.exponential(size=(12, 3))
    usage[:, 2] = 100 + usage[:, 2]  # this column's sum stays below 1
    beta, ours = cp.Variable((12, 3)), np.full((12, 3), 1 / 12)
    goal = cp.sum(cp.multiply(usage, beta) - cp.multiply(credit, cp.log(beta)))
    cp.Problem(cp.Minimize(goal), [beta >= 0.01, cp.sum(beta, axis=0) <= 1]).solve(cp.CLARABEL)
    update_topics(credit, usage, 0.01, ours)
    close(ours, beta.value, 1e-4)


def test_fitted_topics_are_the_best_for_their_word_codes():
    model = SparseTopicalCoding(3, max_iter=1500, tol=1e-11, transform_tol=1e-9, random_state=0).fit(COUNTS)
    S, (rows, words), beta = model.word_codes(COUNTS).toarray(), COUNTS.nonzero(), cp.Variable((25, 3))
    means = cp.sum(cp.multiply(S, beta[words]), axis=1)
    loss = cp.sum(means) - COUNTS[rows, words] @ cp.log(means)
    optimum = cp.Problem(cp.Minimize(loss), [beta >= 0.1 / 25, cp.sum(beta, axis=0) == 1]).solve(cp.CLARABEL)
    beta.value = model.components_.T
    close(loss.value, optimum, 1e-3)


@pytest.mark.filterwarnings("ignore:Every document")
@pytest.mark.parametrize("seed", range(12))
def test_the_objective_never_rises(seed):
    rng = np.random.default_rng(seed)
    lam, gamma, rho = 10 ** rng.uniform(-3, 1, 3)
    X = corpus(20, 30, 3, 10 ** rng.uniform(0.3, 3), seed)[0]
    model = SparseTopicalCoding(8, lam=lam, gamma=gamma, rho=rho, max_iter=25, tol=0, random_state=seed).fit(X)
    assert model.n_iter_ > 1 and np.diff(model.objectives_).max() <= 1e-9 * X.sum()
    assert -model.score(X) * len(X) <= model.objectives_[-1] + 1e-6 * X.sum()
    close(model.components_.sum(axis=1), 1, 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_planted_topics_are_recovered(seed):
    X, planted = corpus(400, 200, 5, 150, seed)
    model = SparseTopicalCoding(5, smoothing=0.001, gamma=1, random_state=seed)
    codes = model.fit_transform(X)
    distances = np.abs(planted[:, None] - model.components_).sum(axis=2) / 2
    assert distances[linear_sum_assignment(distances)].max() < 0.1
    assert (codes == 0).mean() > 0.15


def test_an_unused_topic_becomes_the_document_that_is_fitted_worst():
    X = np.array([[9.0, 9, 0, 0]] * 5 + [[0, 0, 1, 1], [0, 0, 0, 0]])
    fitting = topics._Corpus(sp.csr_array(X), Levels(1.0, 0.2, 0.01), 2, 1e-6)
    fitting.topics[:] = [[0.49, 1e-6], [0.49, 1e-6], [0.01, 1e-6], [0.01, 1e-6]]
    before = fitting.improve_codes(50)
    assert not fitting.codes[:, 1].any()
    fitting.improve_topics()
    close(fitting.topics[:, 1], [0, 0, 0.5, 0.5], 1e-5)
    assert fitting.improve_codes(50) < before - 1


def test_any_form_of_counts_and_any_threads_give_one_answer():
    X = corpus(300, 100, 4, 80)[0]
    rows, words = X.nonzero()
    repeated = sp.coo_array((np.r_[X[rows, words] - 1, np.ones(len(rows))], (np.tile(rows, 2), np.tile(words, 2))))
    repeated.resize(X.shape)
    expected = SparseTopicalCoding(40, max_iter=2, n_threads=1, random_state=0).fit_transform(X)
    for form in (repeated, sp.csc_matrix(X, dtype=np.int16), pd.DataFrame(X)):
        close(SparseTopicalCoding(40, max_iter=2, n_threads=3, random_state=0).fit_transform(form), expected, 1e-9)
    assert repeated.nnz == 2 * len(rows)


def test_empty_documents_and_unseen_words():
    model = SparseTopicalCoding(3, random_state=0).fit(np.c_[COUNTS, np.zeros(30)])
    new = np.zeros((2, 26))
    new[1, -1] = 4
    assert not model.transform(new)[0].any() and np.isfinite(model.score(new))
    assert model.word_codes(new[:1]).shape == (0, 3)


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_example_on_two_separate_vocabularies(has_labels, tmp_path, monkeypatch):
    y = np.arange(50) % 2
    X = sp.csr_array(np.random.default_rng(0).poisson(np.repeat(np.eye(2), 80, axis=1)[y]))
    stored = {f"X_{part}": getattr(X, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "c.npz", **stored, feature_names=np.arange(160).astype(str), **({"y": y} if has_labels else {}))
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "c.npz"), "--topics=2", "--seeds=2", "--lda-passes=1"])
    assert runpy.run_path(str(ROOT / "examples" / "topics_from_text.py"))["table"][:, 0].min() > 95


def test_codes_that_are_all_zero_warn():
    with pytest.warns(UserWarning, match="Lower lam"):
        SparseTopicalCoding(3, random_state=0).fit(COUNTS / 1000)


@pytest.mark.filterwarnings("ignore:Every document")
def test_the_estimator_checks():
    results = check_estimator(SparseTopicalCoding(3), on_skip=None)
    assert [result["status"] for result in results].count("passed") > 40


def test_a_pickle_carries_a_version():
    model = SparseTopicalCoding(3, random_state=0).fit(COUNTS)
    close(pickle.loads(pickle.dumps(model)).transform(COUNTS), model.transform(COUNTS), 0)
    with pytest.raises(sd.ModelError, match="later release"):
        SparseTopicalCoding().__setstate__(model.__getstate__() | {"_state_version": 99})


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, 2], [0, -3]], {}, "-3 in row 1, column 1"),
        ([[1, np.nan]], {}, "NaN"),
        ([[0, 0]], {}, "no counts"),
        (COUNTS, {"lam": 0, "rho": 0}, "both 0"),
        (COUNTS, {"gamma": 0}, "gamma must"),
        (COUNTS, {"smoothing": 1}, "below 1"),
        (COUNTS, {"n_topics": 2.5}, "n_topics must"),
    ],
)
def test_mistakes(X, options, message):
    with pytest.raises(sd.ModelError, match=message):
        SparseTopicalCoding(**options).fit(X)
