"""Unusual events in a stream, by dynamic sparse coding (Zhao, Fei-Fei and Xing 2011)."""

import copy
import itertools
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.model_selection import KFold

from .. import Laplacian, ModelError, SquaredLoss, Variable, solve
from ..arrays import Array, for_kernel
from ..language.penalty import applied_to, checked_unapplied
from ..options import finite_non_negative, positive_count
from .encode import solutions
from .parts import ReadsParts, first_dictionary

_FOLDS = 5


class EventDetector(OutlierMixin, ReadsParts):
    """A window of a stream is unusual if its patches `x_j` are costly to code. Its cost is the least value of

        sum_j (|x_j - a_j @ components_|^2 / 2 + penalty(a_j)) + smoothness * Laplacian(graph)(a)

    X is `(windows, patches, features)`, or a list with one matrix a window; the rows of a plain matrix are windows of
    one patch. `fit` starts from an opening stretch, and `watch` follows the stream from there.

    Args:
        penalty: any sum of penalties without an expression, on one patch's code.
        graph: which of a window's patches are neighbours, as for `Laplacian`. None is a chain.
        contamination: the share of new windows, like the opening ones, that are to count as unusual. It sets the
            threshold, by five-fold cross-validation on the opening windows that are not blank.
        forgetting: as for `DictionaryLearning`: the larger, the sooner the dictionary follows a change.
        tol: the gap to which a window is solved, relative to its cost.

    Fitting sets `components_`, and `offset_`, which is minus the cost at the threshold.
    """

    def __init__(
        self,
        n_atoms: int,
        penalty: Any,
        *,
        graph: Any = None,
        smoothness: float = 0.1,
        contamination: float = 0.05,
        forgetting: float = 1.0,
        tol: float = 1e-6,
        random_state: Any = None,
    ) -> None:
        self.n_atoms, self.penalty, self.graph, self.smoothness = n_atoms, penalty, graph, smoothness
        self.contamination, self.forgetting, self.tol, self.random_state = contamination, forgetting, tol, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the first dictionary from the patches, each by itself, and set the threshold."""
        if not finite_non_negative("contamination", self.contamination) <= 0.5:
            raise ModelError(f"contamination is the share of unusual windows, at most 0.5, not {self.contamination!r}.")
        size = positive_count("n_atoms", self.n_atoms)
        checked_unapplied(self.penalty)
        rows, starts = self._read(X, reset=True)
        self._learner = first_dictionary(rows, size, self.penalty, self.random_state)
        self.components_ = self._learner.components_
        windows = [own for own in np.split(rows, starts[1:-1]) if own.any()]
        costs = self._held_out_costs(windows) if len(windows) > 1 else self._costs(rows, starts).max()
        self.offset_ = -float(np.quantile(costs, 1 - self.contamination, method="weibull"))
        return self

    def _held_out_costs(self, windows: list[Array]) -> Array:
        """A dictionary codes the windows that it was fitted to more cheaply than any new ones."""
        costs, trial = [], copy.copy(self)
        for train, test in KFold(min(_FOLDS, len(windows))).split(windows):
            others, own = np.vstack([windows[i] for i in train]), [windows[i] for i in test]
            trial.components_ = first_dictionary(others, self.n_atoms, self.penalty, self.random_state).components_
            costs.append(trial._costs(np.vstack(own), np.cumsum([0, *map(len, own)])))
        return np.concatenate(costs)

    def watch(self, X: Any) -> Array:
        """Each window's cost under the dictionary so far, which then learns from it. Above `-offset_` is unusual."""
        rows, starts = self._read(X, reset=False)
        self._learner.own_state()
        self._learner.forgetting, self.components_ = self.forgetting, self._learner.components_
        # A usual pattern may pause for long, so an atom stays until its last use has lost half its weight.
        forgotten = 0.5 ** (1 / self.forgetting) if finite_non_negative("forgetting", self.forgetting) else 0.0
        costs = np.empty(len(starts) - 1)
        for window, (first, last) in enumerate(itertools.pairwise(starts)):
            codes, costs[window] = self._coded(rows[first:last])
            if (kept := rows[first:last].any(axis=1)).any():
                since = forgotten * self._learner.n_samples_seen_
                self._learner.learn_batch(rows[first:last][kept], for_kernel(codes[kept]), since)
        return costs

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """`fit` on the first windows that are not all blank, and after that `watch`."""
        if not hasattr(self, "components_") or not self._learner.n_samples_seen_:
            return self.fit(X)
        self.watch(X)
        return self

    def score_samples(self, X: Any) -> Array:
        """Minus each window's cost. Nothing is learnt."""
        return -self._costs(*self._read(X, reset=False))

    def decision_function(self, X: Any) -> Array:
        """Negative for the unusual windows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for an unusual window, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _costs(self, rows: Array, starts: Array) -> Array:
        if self._ties(np.diff(starts).max()):
            return np.array([self._coded(rows[first:last])[1] for first, last in itertools.pairwise(starts)])
        return np.add.reduceat(
            solutions(rows, self.components_, self.penalty, None, tol=self.tol).objectives, starts[:-1]
        )

    def _coded(self, patches: Array) -> tuple[Array, float]:
        """A window's codes, one row a patch, and its cost."""
        if not self._ties(len(patches)):
            found = solutions(patches, self.components_, self.penalty, None, tol=self.tol)
            return found.coef.T, found.objectives.sum()
        codes = Variable((len(self.components_), len(patches)), "codes")
        loss = SquaredLoss(self.components_.T @ codes, patches.T, reduction="sum")
        tie = self.smoothness * Laplacian(self.graph, codes, axis=1)
        penalties = (applied_to(self.penalty, codes[:, patch]) for patch in range(len(patches)))
        fit = solve(sum(penalties, loss + tie), tol=self.tol, progress=False)
        return fit[codes].T, fit.objective

    def _ties(self, patches: int) -> bool:
        return finite_non_negative("smoothness", self.smoothness) > 0 and (patches > 1 or self.graph is not None)
