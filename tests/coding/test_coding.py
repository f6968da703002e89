"""sparse_encode and DictionaryLearning."""

import pickle

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning, sparse_encode
from sparsedsl.kernels.dictionary import BALL, NONNEGATIVE, SIMPLEX, add_moments, update_atoms

TREE = nx.bfs_tree(nx.full_rary_tree(2, 7), 0)


def planted(rows=600, atoms=12, width=20, used=2, seed=0):
    rng = np.random.default_rng(seed)
    dictionary = rng.standard_normal((atoms, width))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    support = rng.random((rows, atoms)).argsort(axis=1) < used
    codes = support * rng.uniform(0.5, 1.5, support.shape) * rng.choice([-1, 1], support.shape)
    return codes @ dictionary + 0.01 * rng.standard_normal((rows, width)), dictionary


def test_codes_match_scikit_learn():
    X, dictionary = planted(50, atoms=30, used=4)
    theirs = decomposition.sparse_encode(X, dictionary, algorithm="lasso_lars", alpha=0.1)
    np.testing.assert_allclose(sparse_encode(X, dictionary, 0.1 * sd.L1(), tol=1e-10), theirs, atol=1e-8)
    theirs = decomposition.sparse_encode(X, dictionary, algorithm="omp", n_nonzero_coefs=3)
    np.testing.assert_allclose(sparse_encode(X, dictionary, sd.L0() <= 3), theirs, atol=1e-8)


def test_closed_forms_on_the_identity():
    counts, eye = np.array([[0, 1, 5, 9]]), np.eye(4)
    codes = sparse_encode(counts, eye, 0.5 * sd.L1(), loss="poisson", tol=1e-12)
    np.testing.assert_allclose(codes, np.log([[0.5, 1, 4.5, 8.5]]), atol=1e-5)
    for bits, signs in [([[0, 0, 0, 0]], -1), ([[1, 1, 1, 1]], 1), ([[-1, 1, 1, -1]], np.array([-1, 1, 1, -1]))]:
        codes = sparse_encode(bits, eye, 0.2 * sd.L1(), loss="logistic", tol=1e-12)
        np.testing.assert_allclose(codes[0], signs * np.log(4), atol=1e-5)
    codes = sparse_encode([[3, -4, 2, 1]], eye, [sd.NonNegative(), sd.L0() <= 2])
    np.testing.assert_allclose(codes, [[3, 0, 2, 0]], atol=1e-6)


@pytest.mark.parametrize("penalty", [0.1 * sd.L1(), 0.1 * sd.GroupNorm(TREE), 0.1 * sd.Norm(2), sd.L0() <= 2])
def test_zero_and_wholly_masked_rows_code_to_zero(penalty):
    X, dictionary = planted(4, atoms=7)
    X[0], X[1], X[2, :5] = 0, np.nan, np.nan
    before, codes = X.copy(), sparse_encode(X, dictionary, penalty, mask=~np.isnan(X))
    assert not codes[:2].any() and codes[2:].any(axis=1).all()
    np.testing.assert_allclose(codes[2], sparse_encode(X[2:3, 5:], dictionary[:, 5:], penalty)[0], atol=1e-4)
    np.testing.assert_array_equal(X, before)


def test_data_in_any_form():
    X, dictionary = planted(6)
    X, names = np.rint(9 * X), [f"f{j}" for j in range(20)]
    clean = sparse_encode(X, dictionary, sd.L1())
    for rows in (X.astype(np.int8), X.astype(np.float32, order="F"), sp.csr_array(X), X.tolist()):
        np.testing.assert_allclose(sparse_encode(rows, dictionary, sd.L1()), clean)
    shuffled = pd.DataFrame(dictionary, columns=names).iloc[:, ::-1]
    np.testing.assert_allclose(sparse_encode(pd.DataFrame(X, columns=names), shuffled, sd.L1()), clean)
    assert sparse_encode(X[:0], dictionary, sd.L1()).shape == (0, 12)


def test_mistakes():
    X, dictionary = planted(5)
    for call, message in [
        (lambda: sparse_encode(X, dictionary.T, sd.L1()), "Transpose it"),
        (lambda: sparse_encode(X[0], dictionary, sd.L1()), "one row a signal"),
        (lambda: sparse_encode(X, dictionary, 0.1), "sum of penalties"),
        (lambda: sparse_encode(X, dictionary, sd.L1(), mask=X.T > 0), "mask must be"),
        (lambda: sparse_encode(X, dictionary, sd.L1(), loss="poisson"), "must not be negative"),
        (lambda: sparse_encode(X, dictionary, sd.L1(), loss="logistic"), "two labels"),
        (lambda: sparse_encode(X, dictionary, sd.L1(), loss="hinge"), "loss must be"),
        (lambda: sparse_encode(X * np.nan, dictionary, sd.L1()), "mask="),
        (lambda: DictionaryLearning(0, sd.L1()).fit(X), "n_atoms"),
        (lambda: DictionaryLearning(3, sd.L1(), atoms="cube").fit(X), "atoms must be"),
        (lambda: DictionaryLearning(3, sd.L1(), method="fast").fit(X), "method is"),
        (lambda: DictionaryLearning(3, sd.L1(), initial=dictionary).fit(X), "initial has shape"),
    ]:
        with pytest.raises(sd.ModelError, match=message):
            call()


@pytest.mark.parametrize("domain", [BALL, NONNEGATIVE, SIMPLEX])
def test_the_dictionary_step_matches_cvxpy(domain):
    rng = np.random.default_rng(domain)
    codes, X = rng.standard_normal((30, 6)) * (rng.random((30, 6)) < 0.4), 3 * rng.standard_normal((30, 5))
    moments, atoms, D = (np.ones((6, 6)), np.ones((6, 5))), np.full((6, 5), 0.2), cp.Variable((6, 5))
    add_moments(codes, X, 0.0, *moments)
    for _ in range(200):
        update_atoms(*moments, atoms, domain)
    limits = [cp.norm(D, axis=1) <= 1] + [D >= 0] * (domain != BALL) + [cp.sum(D, axis=1) == 1] * (domain == SIMPLEX)
    cp.Problem(cp.Minimize(cp.sum_squares(X - codes @ D)), limits).solve(solver="CLARABEL")
    np.testing.assert_allclose(atoms, D.value, atol=1e-3)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("penalty", "atoms"),
    [
        (0.1 * sd.L1(), "ball"),
        (0.05 * sd.GroupNorm(TREE), "ball"),
        (sd.L0() <= 2, "ball"),
        (0.01 * sd.L1() + sd.NonNegative(), "simplex"),
        (0.1 * sd.L1(), "nonnegative"),
    ],
)
def test_the_batch_method_never_raises_its_objective(penalty, atoms, masked):
    X, _ = planted(80, atoms=7)
    mask = np.random.default_rng(0).random(X.shape) < 0.8 if masked else None
    model = DictionaryLearning(7, penalty, method="batch", atoms=atoms, max_iter=12, random_state=0).fit(X, mask=mask)
    assert (np.diff(model.objectives_) <= 1e-12).all() and model.objectives_[-1] < model.objectives_[0]
    assert -model.score(X, mask=mask) == pytest.approx(model.objectives_[-1], rel=0.1)
    assert np.linalg.norm(model.components_, axis=1).max() <= 1 + 1e-12
    assert atoms == "ball" or model.components_.min() >= 0
    assert atoms != "simplex" or model.components_.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("method", ["online", "batch"])
@pytest.mark.parametrize("seed", range(3))
def test_a_planted_dictionary_is_recovered(method, seed):
    X, dictionary = planted(seed=seed)
    model = DictionaryLearning(12, 0.2 * sd.L1(), method=method, batch_size=50, max_iter=30, random_state=seed).fit(X)
    assert np.abs(model.components_ @ dictionary.T).max(axis=0).min() > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_repeated_rows_give_no_twin_atoms(seed):
    X, dictionary = planted(120, atoms=6, used=1, seed=seed)
    model = DictionaryLearning(6, 0.2 * sd.L1(), random_state=seed).fit(X)
    assert np.abs(model.components_ @ dictionary.T).max(axis=0).min() > 0.99


@pytest.mark.parametrize("method", ["online", "batch"])
def test_unused_atoms_are_replaced(method):
    X, dictionary = planted(atoms=4, used=1)
    X, initial = np.c_[X, np.zeros(len(X))], np.c_[dictionary, np.zeros(4)]
    initial[2] = np.eye(21)[-1]
    model = DictionaryLearning(4, 0.2 * sd.L1(), method=method, initial=initial, max_iter=10, random_state=0).fit(X)
    assert abs(model.components_[2, :-1] @ dictionary[2]) > 0.99 and initial[2, -1] == 1


@pytest.mark.parametrize("sizes", [[100], [99, 1], [1, 99], [30, 5, 65]])
def test_partial_fit_weighs_each_row_alike(sizes):
    """With codes held at 1, the one atom is the mean of the rows, however they are batched."""
    X = 0.1 * np.random.default_rng(0).standard_normal((100, 3))
    model = DictionaryLearning(1, sd.Box(1, 1), forgetting=0)
    for batch in np.split(X, np.cumsum(sizes)[:-1]):
        model.partial_fit(batch)
    np.testing.assert_allclose(model.components_[0], X.mean(axis=0))


def test_online_learning_resumes_from_a_pickle_that_does_not_grow():
    X, _ = planted(900)
    model = DictionaryLearning(12, 0.2 * sd.L1(), random_state=0).partial_fit(X[:300])
    stored, held = pickle.dumps(model), model.components_
    before = held.copy()
    assert len(pickle.dumps(model.partial_fit(X[300:]))) <= len(stored) + 16
    np.testing.assert_allclose(pickle.loads(stored).partial_fit(X[300:]).components_, model.components_)
    np.testing.assert_array_equal(held, before)
    assert np.abs(model.inverse_transform(model.transform(X)) - X).mean() < np.abs(X).mean() / 2


@pytest.mark.parametrize("method", ["online", "batch"])
def test_the_estimator_checks(method):
    results = check_estimator(DictionaryLearning(3, 0.1 * sd.L1(), method=method, max_iter=3), on_skip=None)
    assert [result["status"] for result in results].count("passed") > 40
