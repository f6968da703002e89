"""Hierarchical image coding: topical coding's two layers, with a squared loss and any penalty on the upper one."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from .. import L1, Ridge, SquaredLoss, Variable, solve
from ..arrays import Array, for_kernel
from ..kernels.dictionary import BALL, add_moments, update_atoms
from ..language.penalty import applied_to, checked_unapplied
from ..options import finite_non_negative, positive, positive_count
from .encode import solutions
from .learner import Learner
from .parts import ReadsParts, first_dictionary

_ATOM_SWEEPS = 3


class HierarchicalCoding(Learner, ReadsParts):
    """One code theta for an image, tied to a code `s_n` for each of its descriptors `x_n`. It minimises

        sum_n (|x_n - s_n @ components_|^2 / 2 + gamma |s_n - theta|^2 + rho |s_n|_1) + penalty(theta)

    summed over the images, with atoms in the unit ball. X is `(images, descriptors, features)`, or a list with one
    matrix an image; the rows of a plain matrix are images of one descriptor.

    Args:
        penalty: any sum of penalties without an expression, such as `0.5 * GroupNorm(4)`.
        max_iter: the most passes, each of which updates the descriptors' codes, the images' codes and the atoms.
        tol: fitting stops once a pass lowers the objective by less than this share.
        transform_tol: the gap to which `transform` solves an image, relative to its objective.

    Fitting sets `components_`, `n_iter_`, and `objectives_`: an image's mean objective after each pass.
    """

    def __init__(
        self,
        n_atoms: int,
        penalty: Any,
        *,
        gamma: float = 0.1,
        rho: float = 0.1,
        max_iter: int = 50,
        tol: float = 1e-3,
        transform_tol: float = 1e-6,
        random_state: Any = None,
    ) -> None:
        self.n_atoms, self.penalty, self.gamma, self.rho = n_atoms, penalty, gamma, rho
        self.max_iter, self.tol, self.transform_tol, self.random_state = max_iter, tol, transform_tol, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `components_`, in turns with both layers of codes."""
        size, passes = positive_count("n_atoms", self.n_atoms), positive_count("max_iter", self.max_iter)
        (gamma, rho), tol = self._levels(), finite_non_negative("tol", self.tol)
        checked_unapplied(self.penalty)
        rows, starts = self._read(X, reset=True)
        flat = first_dictionary(rows, size, rho * L1() + 2 * gamma * Ridge(), self.random_state, max_iter=1)
        atoms, sizes, tie = flat.components_, np.diff(starts), np.sqrt(2 * gamma)
        lower, upper = np.zeros((len(rows), size)), np.zeros((len(sizes), size))
        moments, objectives = (np.zeros((size, size)), np.zeros(atoms.shape)), []
        for _ in range(passes):
            # The tie is a squared loss on further features, so all descriptors share one lasso design.
            targets, design = np.c_[rows, tie * np.repeat(upper, sizes, axis=0)], np.c_[atoms, tie * np.eye(size)]
            lower = for_kernel(solutions(targets, design, rho * L1(), None, warm_start=lower.T).coef.T)
            means = np.add.reduceat(lower, starts[:-1]) / sizes[:, None]
            total = self._improve_upper(upper, means, sizes * 2 * gamma)
            total += gamma * np.square(lower - np.repeat(means, sizes, axis=0)).sum() + rho * np.abs(lower).sum()
            add_moments(lower, rows, 0.0, *moments)
            for _ in range(_ATOM_SWEEPS):
                update_atoms(*moments, atoms, BALL)
            residuals = rows - lower @ atoms
            errors = np.square(residuals).sum(axis=1)
            unused = np.flatnonzero(~lower.any(axis=0))[: np.count_nonzero(errors)]
            worst = np.argsort(-errors)[: len(unused)]
            atoms[unused] = residuals[worst] / np.sqrt(errors[worst, None])
            objectives.append((total + errors.sum() / 2) / len(sizes))
            if len(objectives) > 1 and objectives[-2] - objectives[-1] <= tol * objectives[-1]:
                break
        self.components_, self.objectives_, self.n_iter_ = atoms, np.array(objectives), len(objectives)
        return self

    def transform(self, X: Any) -> Array:
        """Each image's code, `(images, atoms)`."""
        return np.array([codes[-1] for codes, _ in self._solved(X)])

    def part_codes(self, X: Any) -> list[Array]:
        """For each image, its descriptors' codes, `(descriptors, atoms)`."""
        return [codes[:-1] for codes, _ in self._solved(X)]

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean objective of an image."""
        return -float(np.mean([objective for _, objective in self._solved(X)]))

    def _improve_upper(self, upper: Array, means: Array, curvatures: Array) -> float:
        """Each image's code is the prox of its descriptors' mean code. Return the sum of those objectives."""
        total = 0.0
        for level in np.unique(curvatures):
            own, scale = curvatures == level, np.sqrt(level)
            design = scale * np.eye(upper.shape[1])
            found = solutions(scale * means[own], design, self.penalty, None, warm_start=upper[own].T)
            upper[own], total = found.coef.T, total + found.objectives.sum()
        return total

    def _solved(self, X: Any) -> Iterator[tuple[Array, float]]:
        """For each image, its descriptors' codes with its own as the last row, and its objective."""
        (rows, starts), (gamma, rho) = self._read(X, reset=False), self._levels()
        tol = finite_non_negative("transform_tol", self.transform_tol)
        for first, last in itertools.pairwise(starts):
            # With theta as a masked column of the same variable, the design stays the dictionary itself.
            codes = Variable((len(self.components_), last - first + 1), "codes")
            targets = np.c_[rows[first:last].T, np.full(rows.shape[1], np.nan)]
            loss = SquaredLoss(self.components_.T @ codes, targets, mask=~np.isnan(targets), reduction="sum")
            lower = 2 * gamma * Ridge(codes[:, :-1] - codes[:, -1:]) + rho * L1(codes[:, :-1])
            fit = solve(loss + lower + applied_to(self.penalty, codes[:, -1]), tol=tol, progress=False)
            yield fit[codes].T, fit.objective

    def _levels(self) -> tuple[float, float]:
        return positive("gamma", self.gamma), finite_non_negative("rho", self.rho)
