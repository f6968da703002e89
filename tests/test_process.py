"""What belongs to the user's process stays as the user set it."""

import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from common import X4, Y4
from threadpoolctl import threadpool_info, threadpool_limits

import sparsedsl as sd
from sparsedsl.kernels.threads import limit_threads

LAM, LOSS = sd.Parameter("lam", 0.5), sd.SquaredLoss(X4, Y4)
LASSO = LOSS + LAM * sd.L1()
ONE_FOLD = [([0, 1, 2], [3])]
CALLS = {
    "solve": lambda **options: sd.solve(LASSO, **options),
    "path": lambda **options: sd.path(LASSO, LAM, num=2, **options),
    "cross_validate": lambda **options: sd.cross_validate(LASSO, LAM, cv=2, values=[1], n_jobs=2, **options),
    "stability": lambda **options: sd.stability(LASSO, resamples=2, n_jobs=2, **options),
}


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("users", "ours"), [(1, 8), (2, 1)])
def test_blas_has_the_lower_of_two_limits(call, users, ours):
    seen = set()
    with threadpool_limits(users):
        before = blas_threads()
        CALLS[call](n_threads=ours, callback=lambda _: seen.update(blas_threads()))
        assert seen == {1} and blas_threads() == before


def test_another_thread_can_limit_blas_after_a_solve():
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    original = threadpool_limits(2)
    try:
        with threadpool_limits(2):  # whose end lets other threads set it
            pass
        sd.solve(LASSO, n_threads=1)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(limited).result() == {1}
    finally:
        with original:
            pass


def test_libraries_are_searched_for_only_after_an_import(monkeypatch):
    searches, search = [], threadpoolctl.ThreadpoolController.__init__
    with limit_threads(1):
        monkeypatch.setattr(threadpoolctl.ThreadpoolController, "__init__", lambda own: searches.append(search(own)))
    for name in ("one_import", "another_import"):
        monkeypatch.setitem(sys.modules, name, np)
        for _ in range(3):
            with limit_threads(1):
                pass
    assert len(searches) == 2


def test_a_blas_that_a_solve_loads_is_held_too():
    in_a_new_process("""
        import os
        os.environ["OPENBLAS_NUM_THREADS"] = "2"
        from threadpoolctl import threadpool_info
        from sparsedsl.kernels.threads import limit_threads

        with limit_threads(1):
            import scipy.linalg
            assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_importing_leaves_the_allocator_alone():
    in_a_new_process("""
        import numpy as np, sparsedsl

        def pages():
            return int(open("/proc/self/statm").read().split()[1])

        before = pages()
        arrays = [np.ones(2_000_000) for _ in range(10)]
        grown = pages() - before
        del arrays[:-1]
        assert pages() - before < grown / 2
    """)


def test_a_progress_line_leaves_no_thread_and_no_start_method():
    in_a_new_process("""
        import multiprocessing, threading
        from sparsedsl.problem.progress import FitCounter

        counter = FitCounter(True, "path", 1)
        counter.count()
        counter.close()
        assert threading.active_count() == 1
        multiprocessing.set_start_method("spawn")
    """)


@pytest.mark.parametrize("call", CALLS)
def test_the_warnings_module_is_untouched_during_a_call(call):
    CALLS[call]()  # imports may add filters of their own
    before, seen = (list(warnings.filters), warnings.showwarning), []
    CALLS[call](callback=lambda _: seen.append((list(warnings.filters), warnings.showwarning)))
    assert seen and all(state == before for state in seen)


def test_the_warnings_module_is_untouched_while_a_term_is_checked():
    seen = []

    class Lengths(sd.Penalty):
        def value(self, x):
            seen.append(list(warnings.filters))
            return float(np.abs(x).sum())

        def prox(self, v, step):
            return np.sign(v) * np.maximum(np.abs(v) - step, 0)

    sd.check_penalty(Lengths(), 2)
    assert seen and all(filters == warnings.filters for filters in seen)


def test_the_users_filters_judge_the_users_warnings():
    def metric(*_):
        warnings.warn("from the metric", stacklevel=1)
        return 0.0

    with pytest.warns(UserWarning, match="^from the metric$") as caught:
        sd.cross_validate(LASSO, LAM, cv=ONE_FOLD, values=[1], metric=metric)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="from the metric"):
        sd.cross_validate(LASSO, LAM, cv=ONE_FOLD, values=[1], metric=metric)


@pytest.mark.parametrize("order", [1.37, 2])
def test_only_our_own_warning_comes_from_the_cone_solver(order):
    with pytest.warns(sd.ConvergenceWarning) as caught:
        sd.solve(LOSS + 0.5 * sd.Norm(order), solver="cvxpy", max_iter=1)
    assert len(caught) == 1
