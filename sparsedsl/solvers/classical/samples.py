"""A model's data, row by row, as the stochastic solvers read it."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, for_kernel, inner
from ...atoms.calls import call_checked
from ...form.form import Form
from ...form.stacked import Stacked
from ...kernels.columns import DenseColumns, SparseColumns
from ...kernels.stochastic import Rows
from ...language.data_term import DataTerm, RowSum
from ...storage.columns import centre, dense
from .coordinates import Coordinates

_ENTRIES_AT_ONCE = 100_000


def row_terms(loss: DataTerm) -> list[RowSum] | None:
    """The loss's parts, if it is a sum over the design's rows."""
    terms = loss.terms if isinstance(loss, Stacked) else [loss]
    found = [t for t in terms if isinstance(t, RowSum) and (t is loss or not t.loss.couples_outputs)]
    return found if len(found) == len(terms) else None


def row_curvatures(loss: DataTerm, z: Array) -> Array:
    """The greatest curvature of each row's weighted loss near z."""
    if loss.has("curvature"):
        own = loss.curvature(z)
        curvatures = own.diagonal if own.shares is None else own.diagonal * np.minimum(2 - 2 * own.shares, 1)
        return np.broadcast_to(curvatures, (len(z), curvatures.shape[1])).max(axis=1)
    theta, nudge = loss.gradient(z), 1e-3 * (np.abs(z).max() or 1.0) * (-1.0) ** np.arange(z.shape[1])
    curvatures = np.abs((loss.gradient(z + nudge) - theta) / nudge)
    return np.maximum(curvatures, loss.metric(z, theta).diagonal).max(axis=1)


class Samples:
    """A copy of the design by rows. A later batch of a stream takes the first one's `coordinates`.

    A rare column takes longer steps, but not so long that the few rows which hold it would limit all the others: its
    metric is its mean square, over the share of rows that it fills to the power `rarity`.
    """

    def __init__(self, form: Form, coordinates: Coordinates | None = None, rarity: float = 2 / 3) -> None:
        self.form, self.terms = form, row_terms(form.loss) or []
        design, (count, size) = form.design, form.design.shape
        is_whole = self.terms[0] is form.loss
        own = [t.weights if is_whole else np.broadcast_to(t.weights, t.shape).reshape(-1, 1) for t in self.terms]
        self.weights = for_kernel(np.concatenate(own))
        shares = self.weights.mean(axis=1)
        self.shares = shares / shares.sum() if shares.any() else np.full(count, 1 / count)
        self.matrix: Any
        if design.is_sparse:
            self.matrix = sp.csr_array(columns := sp.csc_array(design.columns(np.arange(size))))
            filled = np.diff(columns.indptr) / count
        else:
            self.matrix, filled = np.empty((count, size)), np.ones(size)
            for span, block in design.panels(np.arange(size)):
                self.matrix[:, span] = block
        means = self._means(columns if design.is_sparse else None, filled) if coordinates is None else coordinates.means
        if coordinates is None:
            squares = self._squares_about(means)
            coordinates = Coordinates.of(form, means, squares, np.maximum(filled, 1 / count) ** rarity)
        self._centre(coordinates)
        self.coordinates, self.gains = coordinates, np.full(count, float(count))
        self._rates: Array | None = None
        self._steepest = np.cos(np.arange(len(coordinates.metric)))

    @classmethod
    def as_given(cls, form: Form) -> "Samples":
        """With no centring and no scaling, as in the textbook."""
        return cls(form, Coordinates(np.zeros(form.shape[0]), np.ones(form.shape[0]), None))

    def _means(self, sparse_columns: Any, filled: Array) -> Array:
        """Of the columns that are mostly filled: only those can lie close to the intercept's."""
        means = np.zeros(len(filled))
        if sparse_columns is None:
            reference = self.matrix[np.argmax(self.shares)]
            means = np.where(
                (self.matrix == reference)[self.shares > 0].all(axis=0), reference, self.shares @ self.matrix
            )
        else:
            means[filled > 0.9] = centre(dense(sparse_columns[:, filled > 0.9]), self.shares)
        if self.form.intercept is not None:
            means[self.form.intercept] = 0.0
        return means

    def _squares_about(self, means: Array) -> Array:
        """The columns' mean squares, were they centred."""
        if self.is_sparse:
            squares, full = self.shares @ self.matrix.power(2), np.flatnonzero(means)
            squares[full] = self.shares @ np.square(self.matrix[:, full].toarray() - means[full])
            return squares
        height = max(_ENTRIES_AT_ONCE // len(means), 1)
        spans = (slice(top, top + height) for top in range(0, len(self.shares), height))
        return sum((self.shares[span] @ np.square(self.matrix[span] - means) for span in spans), np.zeros(len(means)))

    def _centre(self, coordinates: Coordinates) -> None:
        ones, means = np.ones((len(self.shares), 1)), coordinates.means
        if not self.is_sparse:
            self.matrix -= means
        elif means.any():
            self.matrix = self.matrix - sp.csr_array(ones) @ sp.csr_array(means[None])
        if coordinates.is_tied and self.is_sparse:
            self.matrix = sp.hstack([self.matrix, sp.csr_array(ones)], format="csr")
        elif coordinates.is_tied:
            self.matrix = np.hstack([self.matrix, ones])

    @cached_property
    def _sparse_squares(self) -> Any:
        return sp.csr_array((np.square(self.matrix.data), self.matrix.indices, self.matrix.indptr), self.matrix.shape)

    def column_squares(self, weights: Array) -> Array:
        if self.is_sparse:
            return weights @ self._sparse_squares
        return np.einsum("i,ij,ij->j", weights, self.matrix, self.matrix)

    @cached_property
    def lengths(self) -> Array:
        """Each row's squared length, in the metric."""
        inverse = 1 / self.coordinates.metric
        if self.is_sparse:
            return self._sparse_squares @ inverse
        return np.einsum("ij,ij,j->i", self.matrix, self.matrix, inverse)

    @property
    def is_sparse(self) -> bool:
        return self.form.design.is_sparse

    @property
    def row_size(self) -> float:
        return max(self.matrix.size / len(self.gains), 1.0)

    def favour(self, curvatures: Array) -> None:
        """Draw the rows that would limit the step more often, and with less gain, where that doubles the step."""
        limits = curvatures * self.lengths
        rates = np.maximum(limits, limits.mean())
        self._rates = rates / rates.mean() if limits.max() > 2 * rates.mean() else None
        self.gains = len(rates) / (np.ones(len(rates)) if self._rates is None else self._rates)

    def draw(self, rng: np.random.Generator) -> Array:
        """One pass: as many rows as there are, shuffled. Each comes as often as its rate, rounded up or down."""
        if self._rates is None:
            return rng.permutation(len(self.gains))
        times = np.diff((np.cumsum(self._rates) + rng.random()).astype(np.int64), prepend=0)
        return rng.permutation(np.repeat(np.arange(len(times)), times))

    def lipschitz(self, curvatures: Array, batch: int) -> float:
        """The Lipschitz constant of a batch's gradient, in the metric."""
        single = float((self.gains * curvatures * self.lengths).max())
        if batch == 1 or not single:
            return single or 1.0
        return single / batch + self.greatest_curvature(curvatures)

    def greatest_curvature(self, curvatures: Array) -> float:
        """The Lipschitz constant of all the rows' gradient, in the metric."""
        root = np.sqrt(self.coordinates.metric)
        for _ in range(3):  # the power method, which goes on from call to call
            unit = self._steepest / np.sqrt(inner(self._steepest, self._steepest))
            pushed = (curvatures * (self.matrix @ (unit / root))) @ self.matrix / root
            self._steepest = pushed if pushed.any() else np.ones(len(unit))
        return np.sqrt(inner(pushed, pushed))

    @cached_property
    def loss_kernel(self) -> Any:
        """None unless the class that wrote the loss's gradient also gives it in compiled form."""
        return self.terms[0].formula if self.terms[0] is self.form.loss else None

    @cached_property
    def _for_kernel(self) -> tuple[Any, Array, Array, Array]:
        matrix, offset = self.matrix, np.zeros((0, 0)) if self.form.offset is None else self.form.offset
        if self.is_sparse:
            indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
            matrix = SparseColumns(matrix.indptr.astype(np.uint64), indices, matrix.data)
        kind = matrix if self.is_sparse else DenseColumns(matrix)
        return kind, for_kernel(offset), for_kernel(self.terms[0].targets), self.weights

    @property
    def kernel(self) -> Rows:
        return Rows(*self._for_kernel, self.gains)

    def gradient(self, rows: Array, z: Array) -> Array:
        """The weighted gradients of some rows, from the loss's own method. `z` lacks the offset."""
        loss, weights = self.form.loss, self.weights[rows]
        z = z if self.form.offset is None else z + self.form.offset[rows]
        if not isinstance(loss, Stacked):
            slopes = call_checked(self.terms[0].loss, "gradient", z.shape, z, self.terms[0].targets[rows])
        else:
            slopes = np.empty(z.shape)
            for term, start, stop in zip(self.terms, loss.starts, loss.starts[1:], strict=False):
                if (own := (start <= rows) & (rows < stop)).any():
                    targets = np.take(term.targets, rows[own] - start)[:, None]
                    slopes[own] = call_checked(term.loss, "gradient", targets.shape, z[own], targets)
        return weights * np.where(weights > 0, slopes, 0.0)
