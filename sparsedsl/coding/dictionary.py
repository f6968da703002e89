"""Learning a dictionary under any penalty on the codes."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .. import ModelError
from ..arrays import Array, for_kernel
from ..errors import some
from ..kernels.dictionary import BALL, NONNEGATIVE, SIMPLEX, add_moments, project_atoms, update_atoms
from ..options import finite_non_negative, positive_count
from ..selection.each import Solutions
from ..size_limits import check_size
from ..storage.labels import column_labels, in_order, order_of
from ..storage.reading import as_finite
from .encode import observed_rows, solutions
from .learner import Learner

_DOMAINS = {"ball": BALL, "nonnegative": NONNEGATIVE, "simplex": SIMPLEX}
_LEARNING_TOL = 0.1  # of the codes in an online step, whose error the next steps average out
_MOST_SWEEPS, _LEAST_STEPS = 20, 30
_SPARE_ROWS, _TWINS = 256, 0.8  # candidates for the first atoms, and the cosine above which two are alike
_HEAD_START = 30  # rows an atom. Without it, the first steps would remember too few rows to fit each atom
_IDLE_ROWS_PER_ATOM = 20  # an atom that so many rows have not used may be replaced


class DictionaryLearning(Learner):
    """The atoms that minimise the mean over rows x of `min_a |x - a @ components_|^2 / 2 + penalty(a)`, locally.

    Args:
        penalty: as for `sparse_encode`. A `GroupNorm` on a tree gives a hierarchical dictionary.
        method: how `fit` learns: "online", in shuffled batches, or "batch", which never raises the objective.
        atoms: the set that each atom lies in: the unit "ball", its "nonnegative" part, or the "simplex".
        max_iter: the most passes over X; by default 100 for "batch", and online enough for 200 rows an atom and 30
            steps.
        tol: `fit` ends once a pass lowers the objective by less than this share.
        forgetting: online, the t-th row has a weight in proportion to `(t + 30 * n_atoms) ** forgetting`. All
            the rows of a batch have the weight of its last.
        initial: the first dictionary; by default, rows of X.

    Attributes:
        components_: the dictionary, one row an atom.
        objectives_: the mean objective of the rows' codes in each pass of `fit`. A blank row counts as 0.
        n_samples_seen_: the rows learnt from so far, so none that are blank. Online, a row counts once in each pass.
    """

    _moments: tuple[Array, Array]

    def __init__(
        self,
        n_atoms: int,
        penalty: Any,
        *,
        method: str = "online",
        atoms: str = "ball",
        batch_size: int = 1024,
        max_iter: int | None = None,
        tol: float = 1e-4,
        forgetting: float = 6.0,
        initial: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_atoms, self.penalty, self.method, self.atoms = n_atoms, penalty, method, atoms
        self.batch_size, self.max_iter, self.tol, self.forgetting = batch_size, max_iter, tol, forgetting
        self.initial, self.random_state = initial, random_state

    def fit(self, X: Any, y: Any = None, *, mask: Any = None) -> Self:
        """`mask`, of X's shape, is True where X is observed."""
        if self.method not in ("online", "batch"):
            raise ModelError(f"method is 'online' or 'batch', not {self.method!r}.")
        given, observed = self._read(X, mask, reset=True)
        rows, observed = _without_blanks(given, observed)
        self._start(rows)
        steps = max(_LEAST_STEPS, 200 * len(self.components_) / self._batch_size)
        usual = 100 if self.method == "batch" else math.ceil(steps / math.ceil(max(len(rows), 1) / self._batch_size))
        passes = usual if self.max_iter is None else positive_count("max_iter", self.max_iter)
        tol, objectives = finite_non_negative("tol", self.tol), []
        learn = self._batch_passes if self.method == "batch" else self._online_passes
        for _, objective in zip(range(passes), learn(rows, observed) if len(rows) else [0.0], strict=False):
            objectives.append(objective)
            if len(objectives) > 1 and abs(objectives[-2] - objective) <= tol * abs(objective):
                break
        self.objectives_, self.n_iter_ = np.array(objectives) * (len(rows) / len(given)), len(objectives)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, mask: Any = None) -> Self:
        """One online pass over these rows, in their order. A batch counts in proportion to its rows."""
        is_first = not hasattr(self, "components_")
        rows, observed = _without_blanks(*self._read(X, mask, reset=is_first))
        if is_first or (len(rows) and not self.n_samples_seen_ and self.initial is None):
            self._start(rows)
        if len(rows):
            self.own_state()
            self._online_pass(rows, observed, np.arange(len(rows)))
        return self

    def fit_transform(self, X: Any, y: Any = None, *, mask: Any = None) -> Array:
        return self.fit(X, mask=mask).transform(X, mask=mask)

    def transform(self, X: Any, *, mask: Any = None) -> Array:
        """The codes, one row for each of X's."""
        return np.ascontiguousarray(self._solved(X, mask).coef.T)

    def inverse_transform(self, X: Any) -> Array:
        """The signals that codes stand for."""
        check_is_fitted(self, "components_")
        if set(names := list(self.get_feature_names_out())) & set(column_labels(X, "X") or ()):
            X = in_order(X, "X", columns=names, reference="the codes")
        codes = as_finite(X, "X")
        if codes.shape[-1:] != self.components_.shape[:1]:
            raise ModelError(f"The codes have shape {codes.shape}, but there are {len(self.components_)} atoms.")
        return codes @ self.components_

    def score(self, X: Any, y: Any = None, *, mask: Any = None) -> float:
        """Minus the mean objective of the rows' codes."""
        return -float(self._solved(X, mask).objectives.mean())

    def _solved(self, X: Any, mask: Any) -> Solutions:
        rows, observed = self._read(X, mask, reset=False)
        return solutions(rows, self.components_, self.penalty, observed)

    def _read(self, X: Any, mask: Any, *, reset: bool) -> tuple[Array, Array | None]:
        rows = self._validated(X, reset=reset, order="C", ensure_all_finite=mask is None)
        if mask is None:
            return rows, None
        rows, observed = observed_rows(X, mask)  # a mask without labels lies as X does
        order = order_of(column_labels(X, "X"), self._fitted_columns, "X", "the fit")
        return (rows, observed) if order is None or observed is None else (rows[:, order], observed[:, order])

    @property
    def _batch_size(self) -> int:
        return positive_count("batch_size", self.batch_size)

    @property
    def _domain(self) -> int:
        if not isinstance(self.atoms, str) or self.atoms not in _DOMAINS:
            raise ModelError(f"atoms must be one of {some(_DOMAINS)}, not {self.atoms!r}.")
        return _DOMAINS[self.atoms]

    def _start(self, rows: Array) -> None:
        count, width = positive_count("n_atoms", self.n_atoms), rows.shape[1]
        check_size("memory", 24 * count**2, f"Learning {count:,} atoms", "Lower n_atoms")
        self._random = check_random_state(self.random_state)
        if self.initial is None:
            atoms = self._first_atoms(rows, count)
        else:
            initial = in_order(self.initial, "initial", columns=self._fitted_columns)
            atoms = np.array(as_finite(initial, "initial"), order="C")
        if atoms.shape != (count, width):
            raise ModelError(f"initial has shape {atoms.shape}, but {count} atoms for X need shape {count, width}.")
        project_atoms(atoms, self._domain)
        self.components_, self.n_samples_seen_ = atoms, 0
        self._moments = np.zeros((count, count)), np.zeros((count, width))
        self._last_used = np.zeros(count, np.int64)

    def _first_atoms(self, rows: Array, count: int) -> Array:
        """Random rows. Those that are nearly an earlier one come last, since twin atoms stay twins."""
        sample = rows[self._random.permutation(len(rows))[: count + _SPARE_ROWS]]
        atoms = self._as_atoms(sample, max(count, len(sample)))
        units = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
        likeness = np.abs(np.triu(units @ units.T, 1)).max(axis=0)
        return atoms[np.argsort(np.maximum(likeness, _TWINS), kind="stable")[:count]]

    def _as_atoms(self, directions: Array, count: int) -> Array:
        """As long as their set allows. Random ones stand in for those that are missing or zero."""
        atoms = np.zeros((count, directions.shape[1]))
        atoms[: len(directions)] = directions if self._domain == BALL else np.maximum(directions, 0)
        empty = ~atoms.any(axis=1)
        fillers = self._random.standard_normal((np.count_nonzero(empty), atoms.shape[1]))
        atoms[empty] = fillers if self._domain == BALL else np.abs(fillers)
        atoms /= np.abs(atoms).max(axis=1, keepdims=True)
        return atoms / np.linalg.norm(atoms, 1 if self._domain == SIMPLEX else 2, axis=1, keepdims=True)

    def _online_passes(self, rows: Array, observed: Array | None) -> Iterator[float]:
        while True:
            yield self._online_pass(rows, observed, self._random.permutation(len(rows)))

    def _online_pass(self, rows: Array, observed: Array | None, order: Array) -> float:
        total = 0.0
        for batch in np.array_split(order, -(-len(order) // self._batch_size)):
            own, seen = rows[batch], None if observed is None else observed[batch]
            found = solutions(own, self.components_, self.penalty, seen, tol=_LEARNING_TOL)
            codes = for_kernel(found.coef.T)
            self.learn_batch(self._filled(own, seen, codes), codes)
            total += found.objectives.sum()
        return total / len(order)

    def learn_batch(self, rows: Array, codes: Array, keeps_since: float = np.inf) -> None:
        # One online step on the atoms. One that was used after row `keeps_since` is not replaced.
        earlier, forgetting = self.n_samples_seen_, finite_non_negative("forgetting", self.forgetting)
        self.n_samples_seen_ += len(rows)
        head_start = _HEAD_START * codes.shape[1]
        keep = ((earlier + head_start) / (self.n_samples_seen_ + head_start)) ** forgetting
        if codes.any():  # else the rows say nothing of these atoms, and nothing is forgotten for them
            add_moments(codes, rows, keep, *self._moments)
            self._last_used[codes.any(axis=0)] = self.n_samples_seen_
            update_atoms(*self._moments, self.components_, self._domain)
        waits = self.n_samples_seen_ - self._last_used
        if (is_idle := (waits > _IDLE_ROWS_PER_ATOM * codes.shape[1]) & (self._last_used <= keeps_since)).any():
            # Faint rows use no atom. One gives way only if more was left unfitted meanwhile than it has fitted.
            unfitted = np.square(rows - codes @ self.components_).sum() / len(rows)
            self._replace(is_idle & (waits * unfitted > self._moments[0].diagonal()), rows, codes)

    def own_state(self) -> None:
        self.components_ = np.array(self.components_, float, order="C")  # one that a user holds stays as it is
        self._moments = for_kernel(self._moments[0]), for_kernel(self._moments[1])

    def _batch_passes(self, rows: Array, observed: Array | None) -> Iterator[float]:
        codes, objectives, atoms = None, np.full(len(rows), np.inf), self.components_
        self.n_samples_seen_ = len(rows)
        self._last_used[:] = len(rows)
        while True:
            found = solutions(
                rows, atoms, self.penalty, observed, tol=1e-4, warm_start=None if codes is None else codes.T
            )
            # A greedy code, or one within the tolerance, may be worse than the last one.
            is_better = found.objectives < objectives
            codes = for_kernel(found.coef.T if codes is None else np.where(is_better[:, None], found.coef.T, codes))
            objectives = np.minimum(found.objectives, objectives) - self._losses(rows, observed, codes)
            filled = self._filled(rows, observed, codes)
            add_moments(codes, filled, 0.0, *self._moments)
            first_gain = update_atoms(*self._moments, atoms, self._domain)
            for _ in range(_MOST_SWEEPS):
                if update_atoms(*self._moments, atoms, self._domain) <= 1e-3 * first_gain:
                    break
            self._replace(np.count_nonzero(codes, axis=0) == 0, filled, codes)
            objectives += self._losses(rows, observed, codes)
            yield float(objectives.mean())

    def _losses(self, rows: Array, observed: Array | None, codes: Array) -> Array:
        return np.square(self._filled(rows, observed, codes) - codes @ self.components_).sum(axis=1) / 2

    def _filled(self, rows: Array, observed: Array | None, codes: Array) -> Array:
        """A missing entry takes its prediction. The whole loss then lies above the masked one, and meets it."""
        return for_kernel(rows if observed is None else np.where(observed, rows, codes @ self.components_))

    def _replace(self, unused: Array, rows: Array, codes: Array) -> None:
        """By what is left of the rows that are fitted worst."""
        if unused.any():
            residuals = rows - codes @ self.components_
            errors = np.square(residuals).sum(axis=1)
            places = np.flatnonzero(unused)[: np.count_nonzero(errors)]
            self.components_[places] = self._as_atoms(residuals[np.argsort(-errors)[: len(places)]], len(places))
            self._last_used[places] = self.n_samples_seen_
            squares, products = self._moments
            squares[places] = squares[:, places] = products[places] = 0.0


def _without_blanks(rows: Array, observed: Array | None) -> tuple[Array, Array | None]:
    """A row that is zero wherever it is observed is no evidence for or against an atom."""
    if (kept := rows.any(axis=1)).all():
        return rows, observed
    return rows[kept], None if observed is None else observed[kept]
