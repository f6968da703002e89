"""A short-form loss plus a penalty, minimised over batches of rows that arrive one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..compiler.compiled import Compiled
from ..compiler.model import Model
from ..errors import ModelError
from ..form.form import Form
from ..language.loss import Loss, sample_weights, scale_from
from ..language.terms import Term
from ..losses.squared import SquaredLoss
from ..solvers.base import missing_any_prox
from ..solvers.classical.coordinates import Coordinates
from ..solvers.classical.samples import row_terms
from ..solvers.classical.stream import METHODS, Memory, MiniBatch
from ..solvers.monitor import Monitor
from ..solvers.start import null_fit
from ..storage.design import Design, Identity
from ..storage.reading import as_design
from .ladder import choose

_RARITY = 2 / 3  # as for the stochastic solvers
_MOSTLY = 0.9  # a column that is filled so often is centred
_FIT_PASSES = 10  # a fit has converged, so the steps after it are as short as after so many passes over its rows
_POINTS = ("x", "mean_x")  # kept on X's own scale, since the deviations change
_PROX_TOLERANCE, _PROX_STEPS = 1e-10, 2000
STREAM_SOLVERS = tuple(METHODS)


@dataclass(frozen=True)
class Stream:
    """Everything that the next batch needs, in numbers, text and arrays. None of it grows with the rows seen.

    `means` and `deviations` are those of X's columns, over rows of the total weight `surveyed`. `filled` counts
    each column's non-zero entries among the `counted` rows. `memory` belongs to the model described by `model`.
    `can_tie` is false in a stream that was stored before columns were centred without an intercept.
    """

    rows: int = 0
    weight: float = 0.0
    surveyed: float = 0.0
    means: Any = 0.0
    deviations: Any = 0.0
    counted: int = 0
    filled: Any = 0
    model: str = ""
    memory: dict[str, Any] | None = None
    can_tie: bool = False

    @classmethod
    def after_fit(cls, loss: Loss) -> "Stream":
        """As if the loss's rows had come first. It costs no pass over X, unless the loss is standardised."""
        weights = sample_weights(loss)
        stream = cls(int(np.count_nonzero(weights)), float(weights.sum()))
        if not loss.is_standardized:
            return stream
        design: Design = loss.linear_predictor.parts[0][1][0].design  # type: ignore[union-attr]
        shares, scale = weights / weights.sum(), loss.scale
        if design.residence or (scale == 1).any():  # a scale of 1 may stand for a constant column
            means, scale = design.moments(shares)
        else:
            means = design.transposed_times(shares[:, None])[:, 0]
        return replace(stream, surveyed=stream.weight, means=means, deviations=np.array(scale))

    def learn(
        self, X: Any, loss: Loss, penalty: Term, method: str, standardize: bool, start: Sequence[Array] | None
    ) -> tuple["Stream", Array, Array]:
        """The next state, coefficients and intercept. `loss` is on X, and `start` has the last of the latter two."""
        weights = sample_weights(loss)
        stream = self._surveyed(X, weights)
        if standardize:
            loss.coef.column_scale = scale_from(stream.deviations, stream.means, as_design(X).precision)
        compiled = Compiled(Model(loss + penalty))
        if name := compiled.model.concave_name:
            raise ModelError(f"Learning from a stream needs convex penalties, and {name} is not. Use fit.")
        compiled.check_bounds()
        form = compiled.form(compiled.model.values(None))
        if reason := _refusal(loss, form):
            raise ModelError(f"This model cannot learn from a stream: {reason}. Use fit.")
        scale = 1.0 if compiled.layout.scale is None else compiled.layout.scale
        model = f"{method}, {form.shape}, {standardize}: {penalty!r}"
        coordinates = stream._coordinates(compiled, form, loss)
        if self.memory is not None and model == self.model:
            memory = Memory(**self.memory | {name: self.memory[name] * scale for name in _POINTS})
            if coordinates.is_tied and not self.can_tie:  # RDA's means are of points that were far off
                memory.averaged = 0.0
        else:
            memory = self._first_memory(compiled, form, loss, coordinates, start)
        prox = _SolvedProx(form) if form.couplings else None
        with np.errstate(all="ignore"):
            x = MiniBatch(form, weights, coordinates, METHODS[method], prox).learn(memory)
        point, kept = compiled.point(x + 0.0), vars(memory) | {name: vars(memory)[name] / scale for name in _POINTS}
        intercept = np.zeros(loss.coef.shape[1:]) if loss.intercept is None else point[loss.intercept]
        stream = replace(stream, rows=memory.rows, weight=memory.weight, model=model, memory=kept, can_tie=True)
        return stream, point[loss.coef], intercept - (intercept.mean() if loss.couples_outputs else 0.0)

    def _surveyed(self, X: Any, weights: Array) -> "Stream":
        total, counts = weights.sum(), weights > 0
        design = as_design(X)
        means, deviations = design.moments(weights / total)
        leading = X[[int(np.argmax(weights))]]
        means = np.where(deviations > 0, means, (leading.toarray() if sp.issparse(X) else leading)[0])  # exactly
        share, step = total / (self.surveyed + total), means - self.means
        variances = (1 - share) * (np.square(self.deviations) + share * step**2) + share * deviations**2
        return replace(
            self,
            surveyed=self.surveyed + total,
            means=self.means + share * step,
            deviations=np.sqrt(variances),
            counted=self.counted + int(counts.sum()),
            filled=self.filled + np.asarray((X[counts] != 0).sum(axis=0)).ravel(),
        )

    def _first_memory(
        self, compiled: Compiled, form: Form, loss: Loss, coordinates: Coordinates, start: Sequence[Array] | None
    ) -> Memory:
        if start is not None:
            pairs = zip((loss.coef, loss.intercept), start, strict=True)
            x = compiled.pack({v: np.reshape(value, v.shape) for v, value in pairs if v is not None})
        elif form.loss.has_asymptotes or loss.classes is not None:
            x = np.zeros(form.shape)  # a few rows of one class, or of zero counts, would send the intercept to infinity
        else:
            x = coordinates.started(form, null_fit(form)[0])
        x, zero = form.penalty.project(x), np.zeros(form.shape)
        memory = Memory(x, zero, x, zero, rows=self.rows, weight=self.weight)
        if start is None or self.memory is not None:
            return memory
        memory.rows, memory.weight = _FIT_PASSES * self.rows, _FIT_PASSES * self.weight
        if not form.couplings:  # a fit's rows keep its zeros at rest
            penalty = form.penalty
            step = 1e-7 * (np.abs(x).max() ** 2 or 1.0) / (penalty.value(x) or 1.0)
            ridge = 0.0 if penalty.ridge is None else penalty.ridge
            memory.slope = memory.mean_slope = (x - penalty.prox(x, step)) / step + ridge * x
            memory.averaged = self.weight
        return memory

    def _coordinates(self, compiled: Compiled, form: Form, loss: Loss) -> Coordinates:
        density = np.maximum(self.filled, 1) / self.counted
        means = self.means * (density > _MOSTLY)
        squares = self.deviations**2 + (self.means - means) ** 2
        # A column's first few entries may be tiny or nearly equal by chance, so it borrows a size from the others.
        sizes = (self.deviations**2 + self.means**2) / density
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        squares += density * (sizes + usual) * 0.25 ** np.clip(self.filled - 1, 0, 200) / 2
        if form.intercept is not None:
            squares = np.where(squares > 1e-20 * sizes, squares, sizes)
        layout, coef = compiled.layout, loss.coef
        sources = layout.rows_of(coef) if coef in layout.hidden else slice(None)
        columns = np.ones((3, form.shape[0])) * [[0.0], [1.0], [1.0]]  # the intercept's
        own = np.array([means / loss.scale, squares / loss.scale**2, density**_RARITY])
        columns[:, layout.rows[coef]] = own[:, sources]
        return Coordinates.of(form, *columns)


def _refusal(loss: Loss, form: Form) -> str | None:
    if not loss.takes_mean or row_terms(form.loss) != [form.loss]:
        return f"{form.loss.name} is not a mean over the rows"
    if not (form.loss.has("gradient") or form.loss.has("prox")):
        return f"{form.loss.name} has neither a gradient nor a prox method"
    return missing_any_prox(form)


class _SolvedProx:
    """The prox of a form's penalty and couplings, less the ridge, by the solver that the ladder picks for it."""

    def __init__(self, form: Form) -> None:
        self.form = replace(form, offset=None, ones=None, penalty=replace(form.penalty, ridge=None))
        self.last: Array | None = None

    def __call__(self, V: Array, steps: Array) -> Array:
        distance = SquaredLoss(None, V, sample_weight=1 / steps.ravel())
        form = replace(self.form, design=Identity(len(V)), loss=distance.data_term())
        solver, monitor = choose(form, "auto"), Monitor(_PROX_TOLERANCE, None, _PROX_STEPS, np.inf)
        monitor.trusts_start = False
        solver.run(form, form.penalty.project(V if self.last is None else self.last), monitor, **solver.defaults)
        self.last = monitor.best.x
        return self.last
