"""A task in each other package. A function arranges the data as its package likes, and returns the call to time.

Imports are local, since no one environment holds all the packages. docs/reference/conversions.md explains the levels.
"""

import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from .task import Answer, Overlaps, Solve, Task, Tree

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))


def centred(task: Task) -> tuple[Any, np.ndarray, np.ndarray]:
    """X and y with the intercept taken out, and X's means."""
    if not task.intercept:
        return task.X, task.y, np.zeros(task.features)
    means = task.X.mean(axis=0)
    return task.X - means, task.y - task.y.mean(), means


def with_intercepts(task: Task, coefs: Any, means: np.ndarray) -> list[Answer]:
    level = task.y.mean() if task.intercept else 0.0
    return [(coef, level - means @ coef) for coef in coefs]


def adelie_options(task: Task, outputs: int = 1) -> dict[str, Any]:
    """It is a path solver, so a lone level gets a short path that leads to it."""
    starts = np.arange(0, task.features, task.structure.size if task.structure else 1)
    path = task.levels if len(task.levels) > 1 else task.levels[0] * 2.0 ** np.arange(3, -1, -1)
    quiet = {"early_exit": False, "progress_bar": False, "n_threads": THREADS, "max_iters": 10**7}
    return {"groups": starts, "penalty": np.ones(len(starts)), "lmda_path": path / outputs, **quiet}


def adelie(task: Task) -> Solve:
    from adelie import glm, grpnet, matrix

    y = np.eye(task.y.max() + 1)[task.y] if task.loss == "multinomial" else np.ascontiguousarray(task.y)
    squared = glm.gaussian if y.ndim == 1 else glm.multigaussian
    family = {"squared": squared, "logistic": glm.binomial, "multinomial": glm.multinomial}[task.loss](y)
    X = (matrix.sparse if sp.issparse(task.X) else matrix.dense)(task.X, n_threads=THREADS)
    options = adelie_options(task, y[0].size)

    def solve(tol: float) -> list[Answer]:
        state = grpnet(X, family, intercept=task.intercept, tol=tol, irls_tol=tol, **options)
        return list(zip(state.betas.toarray(), state.intercepts, strict=True))[-len(task.levels) :]

    return solve


def adelie_gram(task: Task) -> Solve:
    from adelie import gaussian_cov

    def solve(tol: float) -> list[Answer]:
        means, n = task.X.mean(axis=0) * task.intercept, len(task.y)
        gram, moments = task.X.T @ task.X / n - np.outer(means, means), task.X.T @ task.y / n - means * task.y.mean()
        state = gaussian_cov(gram.T, moments, tol=tol * task.y.var(), **adelie_options(task))
        return with_intercepts(task, state.betas.toarray()[-len(task.levels) :], means)

    return solve


def sklearn(task: Task) -> Solve:
    from sklearn.linear_model import lasso_path

    def solve(tol: float) -> list[Answer]:
        X, y, means = centred(task)
        _, coefs, _ = lasso_path(X, y, alphas=task.levels, tol=tol, max_iter=10**6, copy_X=False)
        return with_intercepts(task, coefs.T, means)

    return solve


def lars(task: Task) -> Solve:
    from scipy.interpolate import make_interp_spline
    from sklearn.linear_model import lars_path

    def solve(_: None) -> list[Answer]:
        X, y, means = centred(task)
        options = {"method": "lasso", "Gram": "auto", "alpha_min": task.levels[-1], "max_iter": 10**5}
        knots, _, coefs = lars_path(X, y, **options)
        return with_intercepts(
            task, make_interp_spline(-knots, coefs.T, k=1)(-np.minimum(task.levels, knots[0])), means
        )

    return solve


def liblinear(task: Task) -> Solve:
    from sklearn.linear_model import LogisticRegression

    rows, options = task.X.tocsr(), {"solver": "liblinear", "l1_ratio": 1, "fit_intercept": False, "random_state": 0}
    model = LogisticRegression(C=1 / (len(task.y) * task.levels[0]), max_iter=10**4, **options)
    return lambda tol: [(model.set_params(tol=tol).fit(rows, task.y).coef_, 0.0)]


def skglm(task: Task) -> Solve:
    from skglm import Lasso
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedL1GroupL2
    from skglm.solvers import GroupBCD
    from skglm.utils.data import grp_converter

    level = task.levels[0]

    def lasso(tol: float) -> list[Answer]:
        model = Lasso(level, tol=tol * level, fit_intercept=task.intercept).fit(task.X, task.y)
        return [(model.coef_, model.intercept_)]

    def sparse_group_lasso(tol: float) -> list[Answer]:
        indices, bounds = grp_converter(task.structure.size, task.features)
        penalty = WeightedL1GroupL2(level, np.ones(len(bounds) - 1), np.full(task.features, task.l1), bounds, indices)
        solver = GroupBCD(tol=tol * level, ws_strategy="fixpoint")
        return [(solver.solve(task.X, task.y, QuadraticGroup(bounds, indices), penalty)[0], 0.0)]

    solve = sparse_group_lasso if task.structure else lasso
    solve(0.1)  # compiles
    return solve


def spams_layout(tree: Tree, variables: int) -> tuple[dict[str, Any], np.ndarray]:
    """SPAMS numbers nodes and variables depth first. This is its tree, and the variables in its order."""
    nodes, count = tree.preorder(), len(tree.parent)
    number, holds_one = np.empty(count, int), nodes < variables
    number[nodes] = np.arange(count)
    parents, children = number[tree.links()].T
    layout = {
        "groups": sp.csc_matrix((np.ones(count - 1, bool), (children, parents)), (count, count)),
        "eta_g": np.ones(count) if tree.weights is None else tree.weights[nodes],
        "N_own_variables": holds_one.astype(np.int32),
        "own_variables": np.r_[0, holds_one.cumsum()[:-1]].astype(np.int32),
    }
    return layout, nodes[holds_one]


def spams_tree(task: Task) -> Solve:
    from spams import fistaTree

    layout, order = spams_layout(task.structure, task.features)
    X, y, zero = (np.asfortranarray(a) for a in (task.X[:, order], task.y[:, None], np.zeros((task.features, 1))))
    model = {"loss": "square", "regul": "tree-l2", "lambda1": task.divisor * task.levels[0], "L0": float(len(y))}

    def solve(steps: int) -> list[Answer]:
        # it0 is how often it computes a gap, which would cost it time.
        coef = fistaTree(y, X, zero, layout, max_it=steps, it0=steps + 1, tol=1e-15, **model)
        return [(coef[order.argsort()], 0.0)]

    return solve


def spams_lars(task: Task) -> Solve:
    from spams import lasso

    return lambda _: [(lasso(task.y, task.X, lambda1=task.divisor * task.levels[0], numThreads=THREADS), 0.0)]


def prox_tv(task: Task) -> Solve:
    from prox_tv import tv1_1d

    return lambda _: [(tv1_1d(task.y, task.divisor * task.levels[0], method="condat"), 0.0)]


def cut_pursuit(task: Task) -> Solve:
    from pycut_pursuit.cp_d1_ql1b import cp_d1_ql1b

    edges, level = task.structure.edges, float(task.divisor * task.levels[0])
    tails, heads = edges[np.lexsort(edges.T[::-1])].T
    graph = np.searchsorted(tails, np.arange(task.features + 1)).astype(np.uint32), heads.astype(np.uint32)
    X = np.ones(1) if task.X is None else task.X
    options = {"edge_weights": level, "l1_weights": level * task.l1 or None, "cp_it_max": 100, "verbose": 0}

    def solve(tol: float) -> list[Answer]:
        pieces, values = cp_d1_ql1b(task.y, X, *graph, cp_dif_tol=tol, balance_parallel_split=False, **options)
        return [(values.ravel()[pieces], 0.0)]

    return solve


def differences(task: Task) -> sp.csr_matrix:
    """The matrix whose product with the coefficients has the graph's penalty as its 1-norm."""
    graph = task.structure
    nodes = sp.identity(task.y.shape[1] if graph.axis else task.features, format="csr")
    r = np.ones(len(graph.edges)) if graph.weights is None else graph.weights
    return sp.diags(np.abs(r)) @ nodes[graph.edges[:, 0]] - sp.diags(r) @ nodes[graph.edges[:, 1]]


def through_cvxpy(task: Task, solver: str, tolerances: list[str]) -> Solve:
    import cvxpy as cp

    def solve(tol: float) -> list[Answer]:
        w = cp.Variable((task.features, *task.y.shape[1:]))
        if isinstance(task.structure, Overlaps):
            structure = cp.sum([cp.norm2(w[members]) for members in task.structure.members])
        else:
            structure = cp.norm1(cp.vec(differences(task) @ (w.T if task.structure.axis else w), order="F"))
        loss = cp.sum_squares(task.X @ w - task.y) / (2 * task.divisor)
        objective = loss + task.levels[0] * (structure + task.l1 * cp.norm1(cp.vec(w, order="F")))
        cp.Problem(cp.Minimize(objective)).solve(solver, **{name: tol for name in tolerances})
        return [(w.value, 0.0)]

    return solve


def scs(task: Task) -> Solve:
    return through_cvxpy(task, "SCS", ["eps_abs", "eps_rel"])


def clarabel(task: Task) -> Solve:
    return through_cvxpy(task, "CLARABEL", ["tol_feas", "tol_gap_abs", "tol_gap_rel"])
