"""A form whose design and loss take and give handles, so that all that has a row for each sample is on the workers."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.form import Form
from ...language.curvature import Curvature
from ...language.data_term import RowSum
from ...language.deferred_sum import DeferredSum
from ...storage.client_budget import RAISE_BUDGET
from ...storage.cluster import DaskDesign
from ...storage.deferred import Weights, are_same_weights, kept_beside
from ...storage.design import Design
from ...storage.views import Repeated, Scaled, SideBySide
from . import tasks
from .handles import DualHandle, Predictions
from .smooth import ScaledLoss
from .tasks import BlockData


def why_not_on_workers(form: Form) -> str | None:
    if not (matrices := _matrices(form.design)):
        return "X is not a Dask array"
    if len(matrices) > 1 or form.design.recipe(np.arange(form.shape[0])) is None:
        return "the predictions are not one Dask array times the coefficients, plus an intercept and an offset"
    if not isinstance(form.loss, RowSum) or not (type(form.loss) in (RowSum, DeferredSum) or form.loss.distance):
        return f"{form.loss.name} is not a plain sum over the rows"
    return None if form.loss.has("gradient") else f"{form.loss.name} has no gradient method"


def on_workers(form: Form) -> Form:
    """The rows' data are sent once for all forms in a row that share them, as those of a path do."""
    (matrix,) = _matrices(form.design)
    if (design := matrix.latest_view) is None or not design.serves(form):
        design = matrix.latest_view = RemoteDesign(matrix, form)
    offset = design.predictions(np.zeros(form.shape), share=1.0)
    return replace(form, design=design, offset=offset, loss=RemoteLoss(design))


def within_reach(form: Form) -> Form:
    """The form on the workers if its y is there or its predictions are too large for the client, and else itself."""
    return form if (not form.loss.is_deferred and fits_client(form)) or why_not_on_workers(form) else on_workers(form)


def why_not_on_client(form: Form) -> str | None:
    n, k = form.loss.shape
    return None if fits_client(form) else f"the {n:,} x {k:,} predictions are too large for the client; {RAISE_BUDGET}"


def fits_client(form: Form, more_columns: int = 0) -> bool:
    return all(matrix.holds_predictions(form.shape[1] + more_columns) for matrix in _matrices(form.design))


def _matrices(design: Design) -> list[DaskDesign]:
    """The Dask arrays that a design is a view of."""
    if design.residence is None:
        return []
    if isinstance(design, SideBySide):
        return [matrix for part in design.parts for matrix in _matrices(part)]
    if isinstance(design, Scaled | Repeated):
        return _matrices(design.base)
    return [design] if isinstance(design, DaskDesign) else []


class RemoteDesign(Design):
    """A form's design, with that form's targets, weights and offset beside its blocks."""

    def __init__(self, matrix: DaskDesign, form: Form) -> None:
        term, found = form.loss, form.design.recipe(np.arange(count := form.shape[0]))
        assert isinstance(term, RowSum) and found is not None
        self.matrix, self.form, self.term, (self.targets, self.weights) = matrix, form, term, term.unloaded
        self.shape, self.is_sparse = form.design.shape, form.design.is_sparse
        self.residence = replace(matrix.residence, room=0)
        width = matrix.shape[1] + 1  # the last column is the ones
        self.sources, self.factors = np.where(found.shifts, width - 1, found.sources), found.factors + found.shifts
        self.spread = sp.csc_array((self.factors, self.sources, np.arange(count + 1)), shape=(width, count))
        matrix.settle()
        data = partial(BlockData, term.loss.without_data()), self.targets, self.weights, form.offset
        self.reduce = partial(matrix.map_reduce.sum, each=kept_beside(matrix.map_reduce, *data))
        # Of a quadratic loss, by the intercept that centres it: some rows of x, and their Hessian.
        self.grams: dict[int | None, tuple[Array, Array]] = {}

    def serves(self, form: Form) -> bool:
        term: Any = form.loss
        is_same = form.design is self.form.design and form.offset is self.form.offset and term.loss is self.term.loss
        return is_same and term.unloaded[0] is self.targets and are_same_weights(term.unloaded[1], self.weights)

    @property
    def entries(self) -> int:
        return self.form.design.entries

    def predictions(self, W: Array, share: float = 0.0) -> Any:
        return Predictions(self.reduce, self.spread @ W, share)

    times = predictions

    def transposed_times(self, R: Any) -> Array:
        return self.spread.T @ np.vstack([R.reduced("product"), R.reduced("totals")])

    def transposed_times_on(self, rows: Array, R: Any) -> Array:
        """Some rows of `transposed_times`, at the cost of their columns alone."""
        sources = self.sources[rows]
        columns = np.unique(sources[sources < self.matrix.shape[1]])
        found = np.vstack([R.product_on(columns), R.reduced("totals")])
        return found[np.searchsorted(columns, sources)] * self.factors[rows, None]

    def columns(self, indices: Array) -> Any:
        return self.form.design.columns(indices)

    def moments(self, weights: Array, of_ones: tuple[float, float] = (1.0, 0.0)) -> tuple[Array, Array]:
        pairs = zip(self.matrix.moments(weights), of_ones, strict=True)
        means, deviations = (np.r_[pair][self.sources] * self.factors for pair in pairs)
        return means, deviations

    @cached_property
    def centres(self) -> tuple[Array, Array]:
        """A value for each column, and the column's typical distance from it, as the loss weighs the rows."""
        weights = self.weights.sum(axis=1) if self.weights.any() else np.ones(self.shape[0])
        return self.moments(weights / weights.sum(), of_ones=(0.0, 1.0))

    def hessian(
        self, z: Any, rows: Array, entries: Any, means: Array, *, of_metric: bool = False, stride: int = 1
    ) -> Array:
        """In some columns less their `means`: in `entries`, a pair of places and outputs, or for None in one output."""
        factors, how = self.factors[rows], {"entries": entries, "of_metric": of_metric, "stride": stride}
        how["size"] = len(rows if entries is None else entries[0]) ** 2
        found = self.reduce(tasks.hessian, point=z.point, indices=self.sources[rows], means=means / factors, **how)
        factors = factors if entries is None else factors[entries[0]]
        return found * np.outer(factors, factors)


class RemoteLoss(ScaledLoss):
    def __init__(self, design: RemoteDesign) -> None:
        self.design, term = design, design.term
        self.shape, self.name, self.floor = term.shape, term.name, term.floor
        self.is_quadratic = term.is_quadratic

    @cached_property
    def is_shared(self) -> bool:
        """Whether one Gram matrix serves all the outputs."""
        if self.shape[1] == 1 or not (self.is_quadratic and self.has("curvature")):
            return self.shape[1] == 1
        term = self.design.term.excerpt()
        return RowSum(term.loss, term.targets[:1], term.weights[:1]).curvature(np.zeros((1, self.shape[1]))).is_shared

    @property
    def rows_in_use(self) -> Any:
        return own.in_use() if isinstance(own := self.design.weights, Weights) else self.design.term.rows_in_use

    def largest(self, z: Any) -> float:
        return float(self.gradient(z).reduced("z"))

    def has(self, method: str) -> bool:
        return method in ("gradient", "curvature", "conjugate") and self.design.term.has(method)

    def value(self, z: Any) -> float:
        return float(self.gradient(z).reduced("value"))

    def gradient(self, z: Any) -> Any:
        return z.gradient

    def curvature(self, z: Any) -> Curvature:
        """Its total over the rows, which is all that a shift of z meets."""
        return Curvature(z.gradient.reduced("curvatures")[None])

    def best_shift(self, z: Any) -> Array:
        """The mean of the tiles' own."""
        if not (self.design.term.has("best_shift") and self.design.weights.any()):
            return super().best_shift(z)
        return z.reduce(tasks.shift, point=z.point, size=self.shape[1]) / self.design.weights.sum()

    def metric(self, z: Any, theta: Any) -> Curvature:
        return _RemoteMetric(self, z)

    def gauge(self, theta: Any) -> float:
        return float(theta.reduced("gauge"))

    def conjugate(self, theta: Any) -> float:
        return theta.conjugate()


class _RemoteMetric(Curvature):
    """The weights stand in for the diagonal, which only preconditions."""

    def __init__(self, loss: RemoteLoss, z: Predictions) -> None:
        super().__init__(loss.design.weights)
        self.design, self.z = loss.design, z

    def times(self, change: Any) -> Any:
        return DualHandle(self.z, 0.0, change, {})

    def without_columns(self, rows: Array, outputs: Array) -> Array:
        used, places = np.unique(rows, return_inverse=True)
        return self.design.hessian(self.z, used, (places, outputs), np.zeros(len(used)), of_metric=True)
