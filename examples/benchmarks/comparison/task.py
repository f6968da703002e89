"""A problem as plain arrays, and the objective by which every answer is judged.

A structure's `value` takes coefficients of shape (features, outputs).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import depth_first_order
from scipy.special import log_softmax

Answer = tuple[Any, Any]  # coefficients and intercept
Solve = Callable[[Any], Sequence[Answer]]  # from a tolerance or a count of steps to one answer a level


@dataclass
class Blocks:
    """The 2-norms of runs of `size` features, across all outputs."""

    size: int

    def value(self, coef: np.ndarray) -> float:
        return np.linalg.norm(coef.reshape(len(coef) // self.size, -1), axis=1).sum()


@dataclass
class Overlaps:
    """The 2-norms of the features in each row of `members`."""

    members: np.ndarray

    def value(self, coef: np.ndarray) -> float:
        return np.linalg.norm(coef[self.members], axis=1).sum()


@dataclass
class Tree:
    """The weighted 2-norm of each subtree. Node j holds variable j, if there is one, and the root's parent is -1."""

    parent: np.ndarray
    weights: np.ndarray | None = None
    axis: int = 0

    def links(self) -> np.ndarray:
        children = np.flatnonzero(self.parent >= 0)
        return np.column_stack([self.parent[children], children])

    def preorder(self) -> np.ndarray:
        count = len(self.parent)
        adjacency = sp.csr_matrix((np.ones(count - 1), self.links().T), (count, count))
        return depth_first_order(adjacency, self.parent.argmin(), return_predecessors=False)

    def value(self, coef: np.ndarray) -> float:
        own = np.moveaxis(coef, self.axis, 0) ** 2
        squares = np.pad(own, ((0, len(self.parent) - len(own)), (0, 0)))
        for node in self.preorder()[:0:-1]:
            squares[self.parent[node]] += squares[node]
        return (np.sqrt(squares).sum(axis=1) * (1 if self.weights is None else self.weights)).sum()


@dataclass
class Graph:
    """Each edge's |r| |w_u - sign(r) w_v|, where r is its weight."""

    edges: np.ndarray
    weights: np.ndarray | None = None
    axis: int = 0

    def value(self, coef: np.ndarray) -> float:
        tails, heads = np.moveaxis(coef, self.axis, 0)[self.edges.T]
        r = 1 if self.weights is None else self.weights[:, None]
        return np.abs(r * (tails - np.sign(r) * heads)).sum()


@dataclass
class Lattice:
    """The absolute differences between neighbours in an array of this shape."""

    shape: tuple[int, ...]

    def value(self, coef: np.ndarray) -> float:
        return sum(np.abs(np.diff(coef.reshape(self.shape), axis=axis)).sum() for axis in range(len(self.shape)))

    @property
    def edges(self) -> np.ndarray:
        nodes = np.arange(np.prod(self.shape)).reshape(self.shape)
        ends = [[np.delete(nodes, end, axis).ravel() for end in (-1, 0)] for axis in range(nodes.ndim)]
        return np.hstack(ends).T


@dataclass
class Task:
    """At each level, minimise `loss(X @ w + b, y) + level * (l1 * |w|_1 + structure(w))`. X=None is the identity."""

    X: Any
    y: np.ndarray
    levels: np.ndarray
    structure: Any = None
    l1: float = 0.0
    loss: str = "squared"
    intercept: bool = False
    reduction: str = "mean"

    @property
    def features(self) -> int:
        return len(self.y) if self.X is None else self.X.shape[1]

    @property
    def divisor(self) -> int:
        return len(self.y) if self.reduction == "mean" else 1

    def objectives(self, answers: Sequence[Answer]) -> np.ndarray:
        if len(answers) != len(self.levels):
            raise RuntimeError(f"There are {len(answers)} answers for {len(self.levels)} levels.")
        coefs = [np.reshape(w.toarray() if sp.issparse(w) else w, (self.features, -1)) for w, _ in answers]
        products = coefs if self.X is None else np.hsplit(self.X @ np.hstack(coefs), len(coefs))
        losses = [self._total_loss(z + b) for z, (_, b) in zip(products, answers, strict=True)]
        penalties = [self.l1 * np.abs(w).sum() + (self.structure.value(w) if self.structure else 0) for w in coefs]
        return np.array(losses) / self.divisor + self.levels * penalties

    def _total_loss(self, z: np.ndarray) -> float:
        y = self.y.reshape(len(z), -1)
        if self.loss == "logistic":
            return np.logaddexp(0, np.where(y, -z, z)).sum()
        if self.loss == "multinomial":
            return -np.take_along_axis(log_softmax(z, axis=1), y, axis=1).sum()
        return np.square(z - y).sum() / 2
