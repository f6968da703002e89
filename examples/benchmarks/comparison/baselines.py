"""First-order methods in NumPy, for the problems on which they beat every package tried."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import svds

from .packages import differences, spams_layout
from .task import Answer, Solve, Task

Map = Callable[[np.ndarray], np.ndarray]


def least_squares(X: np.ndarray, Y: np.ndarray) -> tuple[Map, float]:
    """The gradient of the mean loss, with one row an output, and a bound on its curvature."""
    n, p = X.shape
    curvature = 1.02 * svds(X, 1, tol=0.3, v0=np.ones(min(n, p)), return_singular_vectors=False)[0] ** 2 / n
    if p > 2 * n or Y.shape[1] == 1:
        return lambda W: (W @ X.T - Y.T) @ X / n, curvature
    gram, moments = X.T @ X / n, Y.T @ X / n
    return lambda W: W @ gram - moments, curvature


def accelerate(step: Map, point: np.ndarray, steps: int) -> np.ndarray:
    """Nesterov's momentum on a proximal gradient step, dropped whenever it points uphill."""
    probe, streak = point, 0
    for _ in range(steps):
        following = step(probe)
        move = following - point
        streak = streak + 1 if np.vdot(following - probe, move) >= 0 else 0
        point, probe = following, following + streak / (streak + 3) * move
    return point


def fista_on_spams(task: Task) -> Solve:
    from spams import proximalTree

    tree, X, Y = task.structure, task.X, task.y.reshape(len(task.y), -1)
    layout, order = spams_layout(tree, (Y if tree.axis else X).shape[1])
    X, Y = (X, Y[:, order]) if tree.axis else (X[:, order], Y)

    def solve(steps: int) -> list[Answer]:
        gradient, curvature = least_squares(X, Y)
        prox = partial(proximalTree, tree=layout, regul="tree-l2", lambda1=task.levels[0] / curvature, numThreads=1)

        def step(W: np.ndarray) -> np.ndarray:
            V = W - gradient(W) / curvature
            return prox(np.asfortranarray(V)) if tree.axis else prox(V.T).T

        W = accelerate(step, np.zeros((Y.shape[1], X.shape[1])), steps)
        return [(W.T.take(order.argsort(), tree.axis), 0.0)]

    return solve


def smoothing(task: Task) -> Solve:
    """Chen, Lin, Kim, Carbonell and Xing's method for a graph on the outputs, with less smoothing at each stage."""
    level = task.levels[0]
    D = level * differences(task)
    transposed = D.T.tocsr()

    def solve(stages: int) -> list[Answer]:
        gradient, curvature = least_squares(task.X, task.y)
        spread = np.linalg.norm((transposed @ D).toarray(), 2)

        def step(sharpness: float, W: np.ndarray) -> np.ndarray:
            length = 1 / (curvature + sharpness * spread)
            V = W - length * (gradient(W) + transposed @ (sharpness * (D @ W)).clip(-1, 1))
            return V - V.clip(-length * level * task.l1, length * level * task.l1)

        W = np.zeros((task.y.shape[1], task.features))
        for stiffness in 2.0 ** np.arange(stages):
            W = accelerate(partial(step, stiffness * curvature / spread), W, round(15 + 4 * stiffness**0.33))
        return [(W.T, 0.0)]

    return solve
