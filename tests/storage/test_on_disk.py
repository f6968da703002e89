"""Memory maps, Zarr and HDF5 give the answers of arrays in memory, in few passes and within their budget."""

import pickle
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from common import close
from storage_models import COLUMNS, MODELS, ROWS, check_against_memory, data, in_memory, model

import sparsedsl as sd
from sparsedsl.multitask import MTFLRegressor
from sparsedsl.sklearn import SparseClassifier, SparseRegressor
from sparsedsl.storage.reading import as_design

STORAGES = ("rows", "columns", "zarr", "hdf5", "hdf5 chunks")
SMALL = 600_000  # bytes: blocks of 18 kB, and 80 to 100 held columns
X, Y, LABELS, WEIGHTS = data()
LAM = sd.Parameter("lam")


@pytest.fixture
def store(tmp_path):
    """Writes an array, and opens it for reading only."""

    def stored(array, storage="rows"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        if storage == "zarr":
            zarr.create_array(path, data=array.astype(np.float32), chunks=(70, 64))
            return zarr.open(path, mode="r")
        if storage.startswith("hdf5"):
            with h5py.File(path, "w") as file:
                file.create_dataset("X", data=array, chunks=(50, 32) if "chunks" in storage else None)
            return h5py.File(path)["X"]
        np.save(path, np.asarray(array, order="C" if storage == "rows" else "F"))
        return np.load(path, mmap_mode="r")

    return stored


def wide(n, p, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n, p), np.float32)
    return A, A[:, :20] @ rng.standard_normal(20) + 0.3 * rng.standard_normal(n)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("storage", STORAGES)
def test_the_answer_is_that_in_memory(store, storage, name):
    file = sd.OnDisk(store(X, storage), SMALL)
    check_against_memory(name, file)
    assert 2 <= file.passes <= 12


@pytest.mark.parametrize("storage", STORAGES)
def test_a_file_needs_no_wrapper(store, storage):
    array, w = store(X, storage), sd.Variable(COLUMNS)
    fit = check_against_memory("lasso", array)
    close(fit.predict(array), X @ fit.coef + fit.intercept)
    explicit = [sd.solve(sd.SquaredLoss(own @ w, Y) + 0.2 * sd.L1(w), tol=1e-9).objective for own in (array, X)]
    close(*explicit)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("memory", [580_000, 1e7])
def test_products_and_moments_match_numpy(store, storage, memory):
    rng = np.random.default_rng(1)
    A = 1e6 + rng.integers(-9, 9, (131, 777)).astype(float)
    design, weights = as_design(sd.OnDisk(store(A, storage), memory)), rng.dirichlet(np.ones(131))
    for density in (0, 0.01, 1):
        W, R = rng.standard_normal((777, 3)) * (rng.random((777, 1)) < density), rng.standard_normal((131, 2))
        close(design.times(W), A @ W)
        close(design.transposed_times(R), A.T @ R)
    for _ in range(12):  # more than can be held at once, so that some are dropped
        indices = rng.integers(777, size=rng.integers(100))
        close(design.columns(indices), A[:, indices], 0)
        close(np.vstack([block for _, block in design.row_blocks(indices)]), A[:, indices], 0)
    means, deviations = design.moments(weights)
    close(means, weights @ A)
    close(deviations, np.sqrt(weights @ (A - weights @ A) ** 2), 1e-9)


@pytest.mark.parametrize("view", [np.s_[10:, 5:], np.s_[::-2, ::3], np.s_[:1], np.s_[:, :1]])
def test_a_view_of_a_memory_map_stays_on_disk(store, view):
    array = store(X)
    for own, expected in ((array[view], X[view]), (np.asarray(array)[view].T, X[view].T)):
        design = as_design(sd.OnDisk(own, 40_000))
        close(design.times(np.ones((own.shape[1], 1)))[:, 0], expected.sum(axis=1))
    assert as_design(array.copy()).residence is None


def test_changes_to_a_copy_on_write_map_survive(store):
    array = np.load(store(X).filename, mmap_mode="c")
    array[:, 0] = X[:, 1]
    sd.solve(sd.SquaredLoss(sd.OnDisk(array), Y) + sd.L1())
    close(array[:, 0], X[:, 1], 0)


def test_one_pass_checks_and_standardises_and_one_finds_lambda_max(store):
    file = sd.OnDisk(store(X), SMALL)
    loss = sd.SquaredLoss(file, Y, sample_weight=WEIGHTS, standardize=True)
    assert file.passes == 1
    assert loss.scale[7] == 1
    fit = sd.solve(loss + 0.1 * sd.lambda_max(loss + LAM * sd.L1(), LAM) * sd.L1())
    assert file.passes == 4  # then one gathers the working set, and one certifies
    close(fit[X @ loss.coef], X @ fit.coef)
    assert sd.value(loss, fit.coef) > 0 and file.passes == 4


@pytest.mark.parametrize("case", ["lasso", "lasso on a Gram matrix", "groups", "logistic"])
def test_a_path_checks_many_levels_in_a_pass(store, case):
    A, y = wide(400, 3000)
    file = sd.OnDisk(store(A), 6e5 if "Gram" in case else 8e6)
    penalty = sd.GroupNorm(5) if case == "groups" else sd.L1()
    make = (lambda own: sd.LogisticLoss(own, y > 0)) if case == "logistic" else (lambda own: sd.SquaredLoss(own, y))
    path, expected = (sd.path(make(own) + LAM * penalty, LAM, num=50, min_ratio=0.015) for own in (file, A))
    assert {fit.status for fit in path} == {"optimal"}
    np.testing.assert_allclose([fit.objective for fit in path], [fit.objective for fit in expected], rtol=2e-6)
    assert file.passes <= (30 if "Gram" in case else 20)


def test_a_graph_on_wide_data_takes_a_working_set(store):
    A, y = wide(150, 1500)
    file = sd.OnDisk(store(A), 2e6)
    fit, expected = (sd.solve(sd.SquaredLoss(own, y) + 0.3 * sd.L1() + 0.1 * sd.Fused()) for own in (file, A))
    assert fit.status == "optimal" and fit.support == expected.support
    np.testing.assert_allclose(fit.objective, expected.objective, rtol=2e-6)
    assert file.passes <= 20


def test_a_support_past_the_budget_is_solved_by_passes_with_a_warning(store):
    with pytest.warns(UserWarning, match=r"each of its steps reads X.*OnDisk\(X, memory"):
        check_against_memory("multinomial", sd.OnDisk(store(X), 80_000))


@pytest.mark.parametrize("make", [sd.SquaredLoss, lambda A, y, **options: sd.LogisticLoss(A, y > 0, **options)])
def test_memory_stays_within_the_budget(store, make):
    A, y = wide(3000, 2000)
    file, weights = sd.OnDisk(store(A), 12e6), np.linspace(1, 2, 3000)

    def fit():
        return sd.solve(make(file, y, sample_weight=weights, standardize=True) + 0.02 * sd.L1())

    fit()  # loading kernels is not counted
    tracemalloc.start()
    status, peak = fit().status, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == "optimal" and peak < file.memory


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("storage", ["rows", "columns"])
def test_a_map_does_not_stay_resident(store, storage):
    array = store(np.ones((2000, 2000)), storage)
    sd.SquaredLoss(sd.OnDisk(array), np.ones(2000))
    entry = Path("/proc/self/smaps").read_text().split(str(array.filename))[1]
    assert int(entry.split("Rss:")[1].split()[0]) * 1024 < array.nbytes / 8


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("value", "standardize"), [(np.nan, False), (-np.inf, True)])
def test_a_late_block_with_a_missing_value_is_named(store, storage, value, standardize):
    A = X.copy()
    A[231, 289] = value
    weights = np.arange(ROWS) < 100
    with pytest.raises(sd.ModelError, match=f"X holds {value} in row 231, column 289"):
        sd.SquaredLoss(sd.OnDisk(store(A, storage), SMALL), Y, standardize=standardize, sample_weight=weights)


@pytest.mark.parametrize("storage", ["rows", "zarr"])
def test_a_budget_below_one_block_names_one_that_works(store, storage):
    array = store(X, storage)
    with pytest.raises(sd.ModelError, match="too small to read one block") as error:
        sd.OnDisk(array, 5000)
    least = int(str(error.value).split("memory=")[1].split(")")[0])
    check_against_memory("lasso", sd.OnDisk(array, least))


def test_other_mistakes(store):
    for array, memory, message in [
        (X, 1e6, "in memory as it is"),
        (store(X), "1 GB", "number of bytes"),
        (store(X), np.inf, "number of bytes"),
        (store(Y), 1e6, "must be a matrix"),
        (store(X.astype(complex)), 1e6, "real numbers"),
    ]:
        with pytest.raises(sd.ModelError, match=message):
            sd.OnDisk(array, memory)
    with pytest.raises(sd.ModelError, match="has 240 rows"):
        sd.SquaredLoss(store(X), Y[1:], standardize=True)


def test_what_needs_all_of_x_refuses_before_reading_it(store):
    file = sd.OnDisk(store(X), SMALL)
    objective = model("lasso", file)
    fit, w = sd.solve(objective), sd.Variable(COLUMNS)
    coupled = sd.L1(sd.matmul(file, w)) + sd.Ridge(w)
    passes = file.passes
    for attempt in (
        fit.verify,
        sd.Problem(objective).to_cvxpy,
        lambda: sd.solve(objective, solver="cvxpy"),
        lambda: sd.solve(objective, solver="saga"),
        lambda: sd.solve(coupled),
    ):
        with pytest.raises(sd.ModelError, match=r"X is on disk.*OnDisk\(X, memory=\.\.\.\)"):
            attempt()
    assert file.passes == passes
    with pytest.raises(sd.ModelError, match="needs all of X in memory"):
        MTFLRegressor().fit(file, np.c_[Y, Y])


def test_a_file_within_its_budget_can_be_verified(store):
    assert sd.solve(sd.SquaredLoss(store(X[:60, :20]), Y[:60]) + 0.1 * sd.L1()).verify().ok


@pytest.mark.parametrize("metric", [None, lambda fit, A, y: np.abs(fit.predict(A) - y).mean()])
def test_cross_validation(store, metric):
    losses = [
        sd.cross_validate(
            sd.SquaredLoss(own, Y, standardize=True) + LAM * sd.L1(),
            LAM,
            cv=4,
            num=8,
            min_ratio=0.1,
            metric=metric,
            n_jobs=2,
            tol=1e-10,
        ).losses
        for own in (sd.OnDisk(store(X), SMALL), X)
    ]
    close(*losses, 1e-4)


def test_solve_each(store):
    outputs = np.c_[Y, -2 * Y, X[:, 9]]
    found, expected = (
        sd.solve_each(sd.SquaredLoss(A, outputs) + 0.1 * sd.L1()) for A in (sd.OnDisk(store(X), SMALL), X)
    )
    np.testing.assert_allclose(found.objectives, expected.objectives, rtol=2e-6)


@pytest.mark.parametrize(("kind", "y"), [(SparseRegressor, Y), (SparseClassifier, LABELS)])
def test_the_estimators_leave_it_on_disk(store, kind, y):
    file = sd.OnDisk(store(X, "hdf5"), SMALL)
    found, expected = (kind(alpha=0.06, tol=1e-10).fit(own, y) for own in (file, X))
    assert found.n_features_in_ == COLUMNS
    close(found.predict(file), expected.predict(X), 1e-3)
    with pytest.raises(ValueError, match="features"):
        found.predict(store(X[:, 1:]))


def test_a_model_on_zarr_pickles_without_its_data(store):
    objective = model("lasso", sd.OnDisk(store(X, "zarr"), SMALL))
    sd.solve(objective)
    stored = pickle.dumps(objective)
    assert len(stored) < X.nbytes / 10
    close(sd.solve(pickle.loads(stored), tol=1e-9).objective, in_memory("lasso").objective)


def test_orthonormal_groups_that_the_budget_cuts(store):
    rng = np.random.default_rng(0)
    X, groups = rng.standard_normal((300, 420)), np.arange(420).reshape(7, 60).T
    y, penalty = X[:, 0] + rng.standard_normal(300), 0.03 * sd.GroupNorm(groups.tolist(), orthonormalize=True)
    fit = sd.solve(sd.SquaredLoss(sd.OnDisk(store(X), SMALL), y) + penalty)
    bases = np.hstack([np.linalg.qr((X - X.mean(axis=0))[:, group]).Q for group in groups]) * np.sqrt(300)
    twin = sd.solve(sd.SquaredLoss(bases, y) + 0.03 * 7**0.5 * sd.GroupNorm(np.arange(420).reshape(60, 7).tolist()))
    assert fit.objective == pytest.approx(twin.objective, rel=1e-5)
