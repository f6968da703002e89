"""A task in sparsedsl. Building the model, compiling it and proving the gap are all inside the timed call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import networkx as nx

import sparsedsl as sd

from .task import Answer, Blocks, Graph, Lattice, Overlaps, Task, Tree

LOSSES = {"squared": sd.SquaredLoss, "logistic": sd.LogisticLoss, "multinomial": sd.MultinomialLoss}


def penalty_maker(structure: Any) -> Callable[[], Any]:
    """The networkx graphs stand for the user's data, so they are made here, before the clock starts."""
    match structure:
        case Blocks(1):
            return sd.L21
        case Blocks(size):
            return partial(sd.GroupNorm, size)
        case Overlaps(members):
            return partial(sd.GroupNorm, list(members))
        case Tree(_, weights, axis):
            tree = nx.DiGraph(structure.links().tolist())
            return partial(sd.GroupNorm, tree, weights=None if weights is None else weights[list(tree)], axis=axis)
        case Graph(edges, None, axis):
            return partial(sd.Fused, edges, axis=axis)
        case Graph(edges, weights, axis):
            graph = nx.Graph([(u, v, {"weight": r}) for (u, v), r in zip(edges.tolist(), weights, strict=True)])
            return partial(sd.Fused, graph, axis=axis)
        case Lattice():
            return sd.TotalVariation
    raise TypeError(f"{structure!r} is not a structure.")


def fitter(task: Task) -> Callable[[float], list[sd.Fit]]:
    makers = [lambda: task.l1 * sd.L1()] if task.l1 else []
    makers += [penalty_maker(task.structure)] if task.structure else []
    y = task.y.reshape(task.structure.shape) if isinstance(task.structure, Lattice) else task.y

    def fit(tol: float) -> list[sd.Fit]:
        loss = LOSSES[task.loss](task.X, y, intercept=task.intercept, reduction=task.reduction)
        penalty = sum(make() for make in makers)
        if len(task.levels) == 1:
            return [sd.solve(loss + task.levels[0] * penalty, tol=tol, progress=False)]
        lam = sd.Parameter("lam")
        return list(sd.path(loss + lam * penalty, lam, values=task.levels, tol=tol, progress=False))

    return fit


def answers(fits: list[sd.Fit]) -> list[Answer]:
    return [(fit.coef, fit.intercept) for fit in fits]
