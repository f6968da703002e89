"""X as a Dask array. One cluster of two processes on loopback serves the tests that need one."""

import gc
import os
import pickle
import time
import tracemalloc
from collections import Counter
from types import MethodType, SimpleNamespace

import cloudpickle
import dask
import dask.array as da
import networkx as nx
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import storage_models
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
from distributed.client import FutureCancelledError

import sparsedsl as sd
from sparsedsl.solvers import tuning
from sparsedsl.storage.connection import despite_outages
from sparsedsl.storage.reading import as_design

RNG = np.random.default_rng(1)
X = RNG.standard_normal((300, 12)) * np.geomspace(0.1, 10, 12) + RNG.standard_normal((300, 1)) + 5
X.flags.writeable = False
UNITS = (X - X.mean(axis=0)) / X.std(axis=0)
Y = UNITS[:, [0, 5, 11]] @ [1, -1, 0.5] + RNG.standard_normal(300)
LABELS = np.array(["a", "b", "c"])[np.argmax(2 * UNITS[:, [0, 5, 11]] + RNG.gumbel(size=(300, 3)), axis=1)]
WEIGHTS, OFFSET = RNG.uniform(0, 2, 300) * (np.arange(300) >= 90), 0.3 * RNG.standard_normal(300)
MASK = RNG.random((300, 2)) < 0.8


def blocks(matrix, height=80, kind=None):
    array = da.from_array(matrix, chunks=(height, -1))
    return array if kind is None else array.map_blocks(kind)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as local:
        yield local


@pytest.fixture
def client(cluster):
    with Client(cluster, timeout=120) as own:
        own.wait_for_workers(2, timeout=120)
        yield own


@pytest.fixture
def passes():
    """Runs Dask's tasks in this thread, and lists the graphs' results."""
    results = []

    def get(graph, keys, **options):
        results.append(dask.get(graph, keys))
        return results[-1]

    with dask.config.set(scheduler=get):
        yield results


def assert_agree(fit, expected):
    assert fit.status == expected.status == "optimal"
    assert fit.objective == pytest.approx(expected.objective, rel=3e-6)


def ridge_coef(rho):
    centred = X - X.mean(axis=0)
    return np.linalg.solve(centred.T @ centred / len(X) + rho * np.eye(12), centred.T @ Y / len(X))


@pytest.mark.parametrize(("solver", "y"), [("workers", Y), ("workers", da.from_array(Y, 70)), ("coordinate", Y)])
def test_a_model_outlives_its_clients(cluster, solver, y):
    lam = sd.Parameter("lam")
    loss = sd.SquaredLoss(blocks(X), y)
    problem = sd.Problem(loss + lam * sd.Ridge(), solver=solver)

    def check(problem, rho):
        assert problem.solve(params={lam: rho}, tol=1e-12).coef == pytest.approx(ridge_coef(rho), abs=1e-5)

    check(problem, 1)
    for rho in (2, 3):
        with Client(cluster, timeout=120) as client:
            check(problem, rho)
            assert any(client.has_what().values())  # the blocks stay on the workers of each
            client.cancel([Future(key, client) for key in list(client.futures)], force=True)  # as a restart does
            client.submit(int).result()  # the scheduler's word of that comes first
            check(problem, rho + 2)
            twin = pickle.loads(cloudpickle.dumps(problem))
    check(problem, 6)
    check(twin, 7)


@pytest.mark.parametrize(
    ("loss", "y"), [(sd.SquaredLoss, Y), (sd.LogisticLoss, Y > 0), (sd.MultinomialLoss, LABELS), (sd.PoissonLoss, Y**2)]
)
def test_predicting_by_blocks(loss, y):
    fit, array = sd.solve(loss(X, y) + sd.Ridge()), da.from_array(X, chunks=((100, 0, 200), -1))
    lazy, expected = array.map_blocks(fit.predict, drop_axis=1), fit.predict(X)
    assert lazy.dtype == expected.dtype and lazy.compute().tolist() == pytest.approx(expected.tolist())


def test_predicting_several_outputs_by_blocks():
    fit, array = sd.solve(sd.MultinomialLoss(X, LABELS) + sd.Ridge()), blocks(X)
    lazy = array.map_blocks(fit.predict_proba, chunks=(array.chunks[0], 3))
    assert lazy.shape == (300, 3) and lazy.compute() == pytest.approx(fit.predict_proba(X))


@pytest.mark.parametrize("kind", [None, sp.csr_matrix])
@pytest.mark.parametrize("name", storage_models.MODELS)
def test_a_loss_reduced_on_the_workers_matches_memory(client, name, kind):
    fit = storage_models.check_against_memory(name, blocks(storage_models.data()[0], 70, kind))
    assert fit.plan.solver == "workers"


@pytest.mark.parametrize("kind", [None, sp.csc_array])
@pytest.mark.parametrize("name", ["lasso", "tree", "multinomial"])
def test_a_working_set_on_the_client_matches_memory(client, name, kind):
    objective = storage_models.model(name, blocks(storage_models.data()[0], 70, kind))
    fit, expected = sd.solve(objective, solver="coordinate", tol=1e-7), storage_models.in_memory(name)
    assert_agree(fit, expected)
    assert fit.support == expected.support


def test_a_wide_matrix_lends_the_client_its_working_set(passes):
    wide, lam = np.random.default_rng(0).standard_normal((60, 2400)), sd.Parameter("lam")
    y = wide[:, :3].sum(axis=1)
    ours, theirs = (sd.path(sd.SquaredLoss(own, y) + lam * sd.L1(), lam, num=8) for own in (blocks(wide, 25), wide))
    assert ours[0].plan.solver == "coordinate" and "wide" in ours[0].plan.rejected["workers"]
    for fit, expected in zip(ours, theirs, strict=True):
        assert_agree(fit, expected)


LOSSES = {
    "large mean": lambda X: sd.SquaredLoss(X, Y + 1e4, offset=OFFSET),
    "logistic": lambda X: sd.LogisticLoss(X, Y > 0, sample_weight=WEIGHTS, offset=OFFSET, standardize=True),
    "poisson": lambda X: sd.PoissonLoss(X, np.round(np.exp(Y / 2 + 1)), standardize=True),
    "huber": lambda X: sd.HuberLoss(X, 10 * Y + 30, standardize=True),
    "no intercept": lambda X: sd.SquaredHingeLoss(X, Y > 0, intercept=False),
    "masked": lambda X: sd.SquaredLoss(X, np.c_[Y, UNITS[:, 3] - Y], mask=MASK, standardize=True),
    "multinomial": lambda X: sd.MultinomialLoss(X, LABELS, standardize=True),
}
PENALTIES = {
    "lasso": lambda loss: (loss + 0.02 * sd.L1(), []),
    "fusion alone": lambda loss: (loss + 0.02 * sd.Fused(nx.cycle_graph(12)), []),
    "overlap": lambda loss: (loss + 0.02 * sd.GroupNorm([[0, 1, 2], [2, 3, 4], [4, 5, 6]], joint=True), []),
    "signs": lambda loss: (loss + 0.01 * sd.L1() + 0.1 * sd.Ridge() + sd.NonNegative(), []),
    "equality": lambda loss: (loss + 0.02 * sd.L1(), [loss.coef.sum() == 1]),
    "budget": lambda loss: (loss, [sd.L1() <= 1]),
    "latent": lambda loss: (loss + 0.02 * sd.LatentGroupNorm([range(6), range(4, 12)]), []),
}


@pytest.mark.parametrize(("loss", "penalty"), list(zip(LOSSES, [*list(PENALTIES)[1:], "lasso"], strict=True)))
def test_other_losses_and_penalties(passes, loss, penalty):
    fit, expected = (sd.solve(*PENALTIES[penalty](LOSSES[loss](own))) for own in (blocks(X), X))
    assert fit.plan.solver == "workers"
    assert_agree(fit, expected)


@pytest.mark.parametrize(("loss", "penalty"), [("multinomial", "lasso"), ("poisson", "signs")])
def test_without_room_for_a_hessian_it_is_learnt_from_few_passes(passes, monkeypatch, loss, penalty):
    monkeypatch.setattr(tuning, "MOST_SENT_UNKNOWNS", 0)
    fit, expected = (sd.solve(*PENALTIES[penalty](LOSSES[loss](own))) for own in (blocks(X, 150), X))
    assert_agree(fit, expected)
    assert fit.iterations > 5 and len(passes) < 90 and fit.support == expected.support


def test_steps_on_a_working_set_bring_back_its_rows_alone(passes, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_SENT_UNKNOWNS", 0)
    wide = np.c_[UNITS, np.random.default_rng(0).standard_normal((300, 1500))].astype(np.float32)
    objectives = (sd.MultinomialLoss(own, LABELS) + 0.12 * sd.L21() for own in (blocks(wide, 300), wide))
    assert_agree(sd.solve(next(objectives), solver="workers"), sd.solve(next(objectives)))
    heights = [len(own[0].sums.get("product", ())) for own in passes if hasattr(own[0], "sums")]
    assert heights.count(1512) <= 6 and sum(0 < height < 200 for height in heights) >= 4


def test_a_users_loss_with_a_gradient_alone(passes):
    class LogCosh(sd.Loss):
        def value(self, z, y):
            return np.logaddexp(z - y, y - z)

        def gradient(self, z, y):
            return np.tanh(z - y)

    fit, expected = (sd.solve(LogCosh(own, Y) + 0.1 * sd.L1()) for own in (blocks(UNITS, 300), UNITS))
    assert (fit.plan.solver, fit.status, fit.gap) == ("workers", "converged", np.inf)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6) and fit.support == expected.support


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "huber"])
def test_the_gap_is_true_at_every_early_stop(passes, loss):
    reference = PENALTIES["lasso"](LOSSES[loss](X))[0]
    optimum, objective = sd.solve(reference, tol=1e-10).objective, PENALTIES["lasso"](LOSSES[loss](blocks(X)))[0]
    for steps in (1, 2):
        with pytest.warns(sd.ConvergenceWarning):
            fit = sd.solve(objective, max_iter=steps, tol=1e-12)
        assert fit.objective == pytest.approx(sd.certify(reference, (fit.coef, fit.intercept)).objective, rel=1e-12)
        assert 0 < fit.objective - optimum <= fit.gap < fit.objective


def test_a_logistic_fit_takes_few_passes(passes):
    loss = sd.LogisticLoss(blocks(X), Y > 0, sample_weight=WEIGHTS, standardize=True)
    assert len(passes) == 1  # the check for NaN, the means, the deviations and the norms
    assert sd.solve(loss + 0.02 * sd.L1()).status == "optimal"
    assert len(passes) <= 16


@pytest.mark.parametrize("has_rare_feature", [False, True])
def test_tall_data_starts_with_hessians_from_a_sample(passes, has_rare_feature):
    rng = np.random.default_rng(0)
    tall = rng.standard_normal((6000, 4))
    y = rng.poisson(np.exp(2 * tall[:, 0]))
    if has_rare_feature:
        tall[:, 3], y[1] = np.arange(6000) == 1, 10_000
    losses = (sd.PoissonLoss(own, y, standardize=True) for own in (blocks(tall, 3000), tall))
    assert_agree(*(sd.solve(loss + 0.01 * sd.L1()) for loss in losses))
    assert len(passes) < 60


def test_predictions_too_large_for_the_client_stay_on_the_workers(client):
    n, k, rng = 10_000, 30, np.random.default_rng(0)
    labels = rng.integers(k, size=n)
    tall = np.c_[labels % 2 + rng.standard_normal(n), rng.standard_normal(n)]
    array, lam = blocks(tall, n // 2).persist(), sd.Parameter("lam")
    in_memory = sd.MultinomialLoss(tall, labels) + lam * sd.L21()
    top = sd.lambda_max(in_memory, lam)
    expected = sd.solve(in_memory, params={lam: top / 2})
    with dask.config.set({"sparsedsl.memory": "2MB"}):
        objective = sd.MultinomialLoss(array, labels) + lam * sd.L21()
        fit = sd.solve(objective, params={lam: top / 2})
        tracemalloc.start()  # it is slow, so it watches one step from the answer
        sd.solve(sd.MultinomialLoss(array, labels) + top / 2 * sd.L21(), warm_start=fit)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * n * k
        assert_agree(fit, expected)
        assert fit.support == expected.support == [0]
        assert sd.lambda_max(objective, lam) == pytest.approx(top, rel=1e-3)
        with pytest.raises(sd.ModelError, match=r"too large for the client.*sparsedsl\.memory"):
            sd.solve(objective, params={lam: top / 2}, solver="coordinate")
        with pytest.raises(sd.ModelError, match=r"too large for the client.*sparsedsl\.memory"):
            sd.cross_validate(objective, lam, values=[top / 2])
        with pytest.raises(sd.ModelError, match="map_blocks"):
            fit.predict(array)
        assert (array.map_blocks(fit.predict, drop_axis=1).compute() == fit.predict(tall)).all()


def test_large_operands_and_many_blocks(client):
    matrix = sp.random_array((40, 70_000), density=0.001, format="csr", random_state=0)
    design = as_design(da.from_array(matrix, chunks=(2, -1), asarray=False))
    W, R = RNG.standard_normal((70_000, 2)), RNG.standard_normal((40, 2))
    np.testing.assert_allclose(design.times(W), matrix @ W, atol=1e-12)
    np.testing.assert_allclose(design.transposed_times(R), matrix.T @ R, atol=1e-12)


def test_each_worker_adds_its_own_large_sums_first(client, monkeypatch):
    rng, graphs = np.random.default_rng(0), []
    matrix, R = rng.standard_normal((12, 300)), rng.standard_normal((12, 100))
    design = as_design(blocks(matrix, 2))
    hosts = list(client.nthreads())
    monkeypatch.setattr(client, "who_has", lambda futures: {own.key: [hosts[own.key[1] % 2]] for own in futures})

    def get(client, graph, keys):
        graphs.append((graph, keys))
        return client.get(graph, keys)

    with dask.config.set(scheduler=MethodType(get, client)):
        np.testing.assert_allclose(design.transposed_times(R), matrix.T @ R, atol=1e-12)
    graph, (total,) = graphs[-1]
    terms = [sorted(key[1] for key in graph[own].dependencies) for own in graph[total].dependencies]
    assert sorted(terms) == [[0, 2, 4], [1, 3, 5]]


def where(block, seconds):
    time.sleep(seconds)
    return get_worker().address


def test_blocks_stay_where_they_are_while_a_worker_is_idle(client):
    design = as_design(blocks(X, 50))
    design.settle()
    homes = design.map_reduce.map(where, [0.0] * 6)
    assert sorted(Counter(homes).values()) == [3, 3]
    for _ in range(2):  # the first shows Dask that the tasks are worth moving
        assert design.map_reduce.map(where, [0.4 * (own == homes[0]) for own in homes]) == homes


def test_blocks_on_one_worker_are_shared_out(client):
    with dask.annotate(workers=[min(client.nthreads())]):
        array = blocks(X, 50).map_blocks(np.copy).persist()
    assert sorted(Counter(as_design(array).map_reduce.map(where, [0.0] * 6)).values()) == [3, 3]


@pytest.mark.parametrize("factor", [None, 1.0])
def test_the_loss_keeps_blocks_that_the_user_persisted_and_let_go(client, factor):
    array = blocks(X).map_blocks(np.copy).persist()
    loss = sd.SquaredLoss(array if factor is None else factor * array, Y)
    del array
    gc.collect()
    assert sd.solve(loss + sd.Ridge(), tol=1e-12).coef == pytest.approx(ridge_coef(1), abs=1e-5)


def test_a_pass_outlives_a_worker(client, tmp_path):
    def height(block, dies):
        if dies and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)  # its nanny starts another
        return len(block)

    design = as_design(blocks(X, 50))
    design.settle()
    assert design.map_reduce.sum(height, [False] * 5 + [True]) == len(X)
    assert (tmp_path / "died").exists()


LOST = FutureCancelledError("a key", "scheduler-connection-lost")


def test_a_pass_is_run_again_after_the_client_reconnects(client):
    design, faults = as_design(blocks(X)), [FutureCancelledError("a key", "lost dependencies"), LOST]

    def get(client, graph, keys):
        if faults:
            raise faults.pop()
        return client.get(graph, keys)

    with dask.config.set(scheduler=MethodType(get, client)):
        np.testing.assert_allclose(design.times(np.ones((12, 1)))[:, 0], X.sum(axis=1))
    assert not faults


@pytest.mark.parametrize(
    ("status", "fault", "error", "message"),
    [
        ("closed", OSError(), ConnectionError, "did not reach it again.*new Client.*warm_start"),
        ("running", LOST, ConnectionError, "blocks are lost.*Build X"),
        ("running", KilledWorker("a key", None, 3), RuntimeError, "memory.*rechunk"),
        ("running", FileNotFoundError("the block's file"), FileNotFoundError, "the block's file"),
    ],
)
def test_a_fault_that_ends_a_pass_is_named(status, fault, error, message):
    def run():
        raise fault

    with pytest.raises(error, match=message):
        despite_outages(SimpleNamespace(status=status), run, lambda: None)


def traffic(client, action):
    """The bytes that each graph sends and gets back."""
    sizes = []

    def get(client, graph, keys, **options):
        result = client.get(graph, keys)
        sizes.append(len(cloudpickle.dumps(graph)) + len(pickle.dumps(result)))
        return result

    with dask.config.set(scheduler=MethodType(get, client)):  # still the client's, so nothing is placed anew
        action()
    return sizes


def test_the_bytes_of_a_pass_do_not_grow_with_the_rows(client):
    products, solves, heights = [], [], (200, 10_000)
    for height in heights:
        rng = np.random.default_rng(0)
        tall = rng.standard_normal((2 * height, 20))
        array, y = blocks(tall, height).persist(), tall[:, 0] + rng.standard_normal(2 * height)
        design, problem = as_design(array), sd.Problem(sd.LogisticLoss(array, y > 0) + 0.01 * sd.L1())
        problem.solve()  # sends y, once

        def both(design=design, y=y):
            return design.transposed_times(y[:, None]), design.times(np.ones((20, 1)))

        products.append(np.array(traffic(client, both)))
        solves.append(traffic(client, problem.solve))
    assert (products[1] - products[0] <= 8 * 2 * (heights[1] - heights[0]) + 200).all()
    assert len(solves[1]) > 5 and max(solves[1]) <= max(solves[0]) + 200


def tall_problem(height, lam):
    """Of arrays that the workers make."""
    rng, chunks = da.random.default_rng(0), (height, -1)
    array, noise = rng.standard_normal((2 * height, 2), chunks=chunks), rng.random((2 * height, 3), chunks=chunks)
    labels = (array[:, 0] + noise[:, 0]).map_blocks(lambda own: np.array(["a", "b", "c"])[np.digitize(own, [0, 1])])
    weights = noise[:, 1] * (noise[:, 1] > 0.1)
    loss = sd.MultinomialLoss(array, labels, sample_weight=weights, offset=noise[:, 2], standardize=True)
    return loss + lam * sd.L21()


def test_the_clients_peak_does_not_grow_with_the_rows(client):
    """The workers are other processes. Tracing is slow, so it watches a short path after a first one has compiled."""
    lam, height = sd.Parameter("lam"), 400_000
    sd.solve(tall_problem(100, 0.2))
    tracemalloc.start()
    fits = sd.path(tall_problem(height, lam), lam, values=[0.2], tol=1e-3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fits[0].plan.solver == "workers" and fits[0].status == "optimal" and fits[0].support == [0]
    assert peak < 8 * 2 * height  # one number a row


def with_repeats(block):
    """Each entry is stored twice, in halves."""
    half = sp.csr_array(block / 2)
    return sp.csr_array((np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr), shape=block.shape)


COUNTS = np.round(X).clip(0, 9) * (np.arange(12) != 4) + 3 * (np.arange(12) == 4)
LAYOUTS = {
    "int8": lambda: blocks(COUNTS.astype(np.int8)),
    "float32, by columns": lambda: da.from_array(np.asfortranarray(COUNTS, np.float32), chunks=(100, 5)),
    "empty and single rows": lambda: da.from_array(COUNTS, chunks=((0, 1, 150, 0, 149), -1)),
    "many blocks": lambda: blocks(COUNTS, 15),
    "coo": lambda: blocks(COUNTS.astype(int), kind=sp.coo_matrix),
    "repeated entries": lambda: blocks(COUNTS).map_blocks(with_repeats, meta=sp.csr_array((0, 0))),
    "sparse, by columns": lambda: da.from_array(COUNTS, chunks=(100, 5)).map_blocks(sp.csr_matrix),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_clean_answer(passes, layout):
    array = LAYOUTS[layout]()
    losses = [sd.SquaredLoss(own, Y, sample_weight=WEIGHTS, standardize=True) for own in (array, COUNTS)]
    np.testing.assert_allclose(losses[0].scale, losses[1].scale, rtol=1e-12)
    fit, expected = (sd.solve(loss + 0.05 * sd.L1()) for loss in losses)
    assert_agree(fit, expected)
    np.testing.assert_allclose(fit.predict(array), COUNTS @ fit.coef + fit.intercept, atol=1e-12)


def test_a_large_mean_costs_no_digits(passes):
    shifted = UNITS + 1e7
    fit = sd.solve(sd.SquaredLoss(blocks(shifted), Y, standardize=True) + 0.05 * sd.L1())
    assert_agree(fit, sd.solve(sd.SquaredLoss(UNITS, Y) + 0.05 * sd.L1()))


def test_predicting_brings_back_only_the_predictions(passes):
    fit = sd.solve(sd.LogisticLoss(X, Y > 0) + 0.02 * sd.L1())
    np.testing.assert_allclose(fit.predict_proba(blocks(X)), fit.predict_proba(X), atol=1e-12)
    assert len(pickle.dumps(passes)) < X.nbytes / 4


def test_explicit_models_paths_and_cross_validation(passes):
    w, b, lam = sd.Variable(12), sd.Variable(()), sd.Parameter("lam")
    ours, theirs = (sd.SquaredLoss(own @ w + b, Y) + lam * sd.L1(w) for own in (blocks(X, 150), X))
    found, expected = (sd.cross_validate(objective, lam, cv=2, num=4, n_jobs=1) for objective in (ours, theirs))
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-3)
    assert found.best.plan.solver == "workers"
    assert_agree(found.best, expected.best)


def test_a_loss_that_joins_rows_uses_the_products(passes):
    losses = (sd.CoxLoss(own, np.exp(-Y), OFFSET < 0.3, standardize=True) for own in (blocks(X, 150), X))
    fit, expected = (sd.solve(loss + 0.05 * sd.L1()) for loss in losses)
    assert "not a plain sum" in fit.plan.rejected["workers"]
    assert_agree(fit, expected)


@pytest.mark.parametrize("kind", [None, sp.csc_matrix])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_entry_in_a_late_block_is_named(passes, kind, value):
    bad = X.copy()
    bad[287, 7] = bad[299, 2] = value
    with pytest.raises(sd.ModelError, match=f"holds {value} in row 287, column 7. Drop or impute"):
        sd.SquaredLoss(blocks(bad, kind=kind), Y, sample_weight=np.arange(300) < 200, standardize=True)


@pytest.mark.parametrize(
    ("array", "remedy"),
    [
        (lambda: blocks(X)[blocks(X)[:, 0] > -99], r"unknown chunk sizes.*compute_chunk_sizes"),
        (lambda: da.zeros((300, 10**6), chunks=(300, 1000)), r"split by columns.*rechunk"),
        (lambda: blocks(X).map_blocks(lambda block: block[1:]), r"X\.chunks says"),
        (lambda: blocks(X).astype(complex), "real numbers"),
        (lambda: blocks(X)[:, 0], "reshape"),
        (lambda: blocks(X[:200]), "200 rows"),
    ],
)
def test_a_bad_array_gets_the_remedy(passes, array, remedy):
    with pytest.raises(sd.ModelError, match=remedy):
        sd.SquaredLoss(array(), Y)


def test_x_is_never_gathered(passes):
    objective = sd.SquaredLoss(blocks(X), Y) + 0.1 * sd.L1()
    for solver in ("cvxpy", "saga"):
        with pytest.raises(sd.ModelError, match=r"Dask array.*X\.compute\(\)"):
            sd.solve(objective, solver=solver)
    with pytest.raises(sd.ModelError, match=r"X\.compute\(\)"):
        sd.solve(objective).verify()
    with pytest.raises(sd.ModelError, match="X is not a Dask array"):
        sd.solve(sd.SquaredLoss(X, Y) + 0.1 * sd.L1(), solver="workers")
    with dask.config.set({"sparsedsl.memory": "plenty"}), pytest.raises(sd.ModelError, match="positive size"):
        sd.SquaredLoss(blocks(X), Y)


def test_killing_a_worker_changes_nothing(cluster, client):
    """It comes last, because the worker takes a while to return."""
    y, weights, offset = (da.from_array(own, chunks=70) for own in (Y > 0, WEIGHTS, OFFSET))
    loss = sd.LogisticLoss(blocks(X, 40), y, sample_weight=weights, offset=offset, standardize=True)
    objective = loss + 0.02 * sd.L1()
    expected, killed = sd.solve(objective, tol=1e-10), []

    def kill_the_fullest(fit):
        if fit.iterations == 1 and not killed:
            held = client.has_what()
            fullest = max(held, key=lambda address: len(held[address]))
            (nanny,) = (own for own in cluster.workers.values() if own.worker_address == fullest)
            killed.append(len(held[fullest]))
            psutil.Process(nanny.pid).kill()

    fit = sd.solve(objective, tol=1e-10, callback=kill_the_fullest)
    assert killed[0] >= 4 and fit.iterations > 2 and fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-9)
    assert_agree(fit, sd.solve(LOSSES["logistic"](X) + 0.02 * sd.L1()))
