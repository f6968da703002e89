"""Solves beside each other in threads and processes, and solves that are cut short."""

import multiprocessing
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import joblib
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from threadpoolctl import threadpool_info, threadpool_limits

import sparsedsl as sd
from sparsedsl.kernels.threads import in_parallel
from sparsedsl.problem.ladder import LADDER

X, Y = regression(40, 12)
LAM, LOSS = sd.Parameter("lam"), sd.SquaredLoss(X, Y)
LASSO = sd.SquaredLoss(X4, Y4) + 0.5 * sd.L1()
SHARED = {
    "tree": (LOSS + LAM * (sd.L1() + sd.GroupNorm(2) + sd.GroupNorm(4)), []),
    "overlap": (LOSS + LAM * sd.GroupNorm([range(7), range(5, 12)]), []),
    "latent": (LOSS + LAM * sd.LatentGroupNorm([range(7), range(5, 12)]), []),
    "graph": (LOSS + LAM * sd.Fused(nx.cycle_graph(12)), []),
    "sparse": (sd.LogisticLoss(sp.csr_array(X), np.median(Y) < Y, standardize=True) + LAM * sd.L1(), []),
    "hinge": (sd.HingeLoss(X, np.median(Y) < Y) + LAM * sd.L1(), []),
    "budget": (LOSS, [sd.L1() <= 10 * LAM]),
    "count": (LOSS + LAM * sd.Ridge(), [sd.L0() <= 3]),
}


@pytest.mark.parametrize("name", SHARED)
def test_threads_share_a_model_and_a_problem(name):
    (objective, constraints), levels = SHARED[name], np.linspace(0.02, 0.2, 6)
    alone = [sd.solve(objective, constraints, params={LAM: level}).coef for level in levels]
    problem = sd.Problem(objective, constraints)
    with ThreadPoolExecutor(4) as pool:
        shared = pool.map(lambda level: problem.solve(params={LAM: level}).coef, levels)
        apart = pool.map(lambda level: sd.solve(objective, constraints, params={LAM: level}).coef, levels)
        close([list(shared), list(apart)], [alone, alone], 1e-10)


def overlapping(first, second):
    """Each calls the function that it is given. The first starts before the second, and also ends before it."""
    has_started, has_joined, has_ended = (threading.Event() for _ in range(3))

    def pause(reached, awaited):
        reached.set()
        assert awaited.wait(120)

    with ThreadPoolExecutor(2) as pool:
        early = pool.submit(first, lambda *_: pause(has_started, has_joined))
        early.add_done_callback(lambda _: has_ended.set())
        assert has_started.wait(120)
        late = pool.submit(second, lambda *_: pause(has_joined, has_ended))
        early.result(), late.result()


def test_overlapping_solves_leave_the_warning_filters_as_they_were(monkeypatch):
    data = cp.Problem.get_problem_data

    def by_cvxpy(pause):
        monkeypatch.setattr(cp.Problem, "get_problem_data", lambda *given, **named: pause() or data(*given, **named))
        assert sd.solve(LASSO, solver="cvxpy").status == "optimal"

    def along_a_path(pause):
        sd.path(LOSS + LAM * sd.L1(), LAM, values=[0.1], callback=pause)

    before = list(warnings.filters), warnings.showwarning
    for pair in ((by_cvxpy, along_a_path), (along_a_path, by_cvxpy), (along_a_path, along_a_path)):
        overlapping(*pair)
        assert (warnings.filters, warnings.showwarning) == before


def test_overlapping_solves_leave_the_threads_of_blas_as_they_were():
    def on_one_thread(pause):
        sd.solve(LASSO, n_threads=1, callback=pause)

    with threadpool_limits(2):
        before = threadpool_info()
        overlapping(on_one_thread, on_one_thread)
        assert threadpool_info() == before


def solve_on_two_threads(objective):
    return in_parallel(sd.solve, [(objective,)] * 2)[1]


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_fork_after_threads_have_run():
    close(solve_on_two_threads(LASSO).coef, [2.5, 0.5])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        close(pool.apply_async(solve_on_two_threads, [LASSO]).get(120).coef, [2.5, 0.5])


def test_a_spawned_process_solves_for_our_variables():
    w = sd.Variable(2)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        fit = pool.apply_async(sd.solve, [sd.SquaredLoss(X4 @ w + 10, Y4) + 0.5 * sd.L1(w)]).get(120)
    close(fit[w], [2.5, 0.5])


def test_joblib_workers_get_every_array_as_a_read_only_map():
    problems = [sd.Problem(*SHARED[name]) for name in ("tree", "graph", "sparse")]
    solves = (joblib.delayed(problem.solve)(params={"lam": 0.1}) for problem in problems)
    for fit, problem in zip(joblib.Parallel(2, max_nbytes=0, batch_size=3)(solves), problems, strict=True):
        close(fit.coef, problem.solve(params={"lam": 0.1}).coef, 1e-10)


def model_for(solver):
    """One that it cannot finish before its first look at the clock."""
    if solver in ("mp", "iht", "cosamp"):
        return LOSS, [sd.L0() <= 6]
    if solver in ("newton", "omp"):
        return sd.LogisticLoss(X, np.median(Y) < Y) + 0.01 * sd.Ridge(), [sd.L0() <= 6] * (solver == "omp")
    if solver == "graphical":
        return sd.PrecisionLoss(10 * X[:, :20]) + 5 * sd.L1(), []
    if solver == "low_rank":
        return sd.SquaredLoss(X, np.c_[Y, -Y]) + 0.01 * sd.NuclearNorm(), []
    if solver == "simplex":
        return sd.QuantileLoss(X, Y) + 0.01 * sd.L1(), []
    if solver == "batch":
        return sd.SquaredLoss(X, np.c_[Y, -Y]) + 0.01 * sd.L1(), []
    return LOSS + 0.01 * (sd.Fused() if solver == "smoothing" else sd.L1()), []


# One of those left out takes a single step, and the other needs Dask.
@pytest.mark.parametrize("solver", sorted(LADDER.keys() - {"direct", "workers"}))
def test_time_limit_and_ctrl_c_stop_every_solver(solver):
    problem = sd.Problem(*model_for(solver), solver=solver)
    with pytest.warns(sd.ConvergenceWarning, match="time_limit"):
        stopped = problem.solve(time_limit=0)
    with pytest.raises(KeyboardInterrupt):
        problem.solve(callback=lambda _: signal.raise_signal(signal.SIGINT))
    again = problem.solve(tol={"mp": 0.1, "graphical": 0.01}.get(solver, 0.3))
    assert stopped.status == "time_limit" and stopped.objective - stopped.gap <= again.objective < stopped.objective


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="signals cannot be sent to a thread")
def test_ctrl_c_does_not_wait_for_the_cone_solver(monkeypatch):
    is_released, threads = threading.Event(), []

    def deaf(*_, **__):
        threads.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_released.wait(120)

    monkeypatch.setattr(cp.Problem, "get_problem_data", deaf)
    with pytest.raises(KeyboardInterrupt):
        sd.solve(LASSO, solver="cvxpy")
    assert threads[0].daemon and threads[0].is_alive()
    is_released.set()
