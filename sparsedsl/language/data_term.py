"""A loss as solvers see it: a function of the predictions z, an n x k matrix, with the data bound in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms.base import Conic
from ..atoms.calls import call_checked, call_named, checked_result, cvxpy_form
from ..atoms.program import NotWritable, Program, Rows
from ..errors import ModelError
from ..kernels.path import losses as compiled
from ..kernels.row_gradients import CLASS_SHORTFALLS, SOFTMAX, RowGradient
from .curvature import ContrastCurvature, Curvature, row_sums
from .newton_prox import newton_prox

# How freely a dual entry moves at a limit that shrinking restores, beside one that is well inside its limits.
_AT_LIMIT = 1e-3


class DataTerm(ABC):
    shape: tuple[int, int]
    name: str
    is_quadratic = has_asymptotes = False
    is_convex = True
    is_deferred = False  # whether its rows' data lie on a cluster, and are loaded only when they are read
    is_one_block = False  # whether its prox joins all the rows
    ignores_shifts = False  # whether adding one number to every z leaves the value as it is
    floor = -np.inf  # a lower bound on the value
    distance: tuple[float, Array] | None = None  # c and t, if it is known to be c * |z - t|^2 / 2

    @abstractmethod
    def has(self, method: str) -> bool: ...

    @property
    def is_differentiable(self) -> bool:
        """Within its domain. Solvers that step along the gradient need more: `has("gradient")`."""
        return all(task.is_differentiable for task in self.tasks) if self.tasks else self.has("gradient")

    tasks: Sequence["DataTerm"] = ()  # the losses that were stacked to make it

    @abstractmethod
    def scaled(self, factor: float) -> "DataTerm": ...

    @abstractmethod
    def value(self, z: Array) -> float: ...

    @abstractmethod
    def gradient(self, z: Array) -> Array: ...

    @abstractmethod
    def curvature(self, z: Array) -> Curvature: ...

    @abstractmethod
    def conjugate(self, theta: Array) -> float:
        """The supremum of <theta, z> - value(z)."""

    def conjugate_near(self, theta: Array, shrink: float, z: Array) -> float:
        """At least the conjugate of `shrink * theta`, for a theta that is near the gradient at z."""
        return self.conjugate(shrink * theta)

    @abstractmethod
    def admitted(self, theta: Array) -> Array:
        """A dual point nearby that meets the conjugate's equalities and lies within its known limits."""

    @abstractmethod
    def to_cvxpy(self, z: Any) -> Conic:
        """`z` is flattened in C order."""

    def compiled(self) -> Any:
        """A new kind for the path's loop, with no offset yet. None if it has none."""
        return None

    def write(self, program: Program, z: Rows) -> None:
        if not (self.has("gradient") and self.has("curvature")):
            raise NotWritable
        program.add_smooth(z, self)

    @property
    def rows_in_use(self) -> Array | None:
        """Flags for the rows of z on which the value depends, or None for all. The others may hold anything."""
        return None

    def largest(self, z: Array) -> float:
        """The magnitude that sets the rounding error of the predictions in use."""
        return float(np.abs(z if (used := self.rows_in_use) is None else z[used]).max(initial=0))

    def steepness(self, theta: Array) -> float:
        """How much the value can change for a small change of every z, given a subgradient."""
        return float(np.abs(theta).sum())

    def prox(self, v: Array, steps: Array) -> Array:
        """The minimiser of value(z) + sum((z - v)^2 / (2 * steps)). `steps` broadcasts to v, and is `evened`."""
        return newton_prox(self, v, steps, axis=(0, 1))

    def evened(self, steps: Array) -> Array:
        """Steps near these that `prox` takes: they are equal within each row of a loss that couples its outputs."""
        return steps

    def best_shift(self, z: Array) -> Array:
        """A guess at the constants, one an output, whose adding to z leaves the least value."""
        return np.zeros(self.shape[1])

    @property
    def holds_intercepts(self) -> bool:
        """Whether every output has slopes of both signs."""
        theta = self.gradient(np.zeros(self.shape))
        return bool(((theta.min(axis=0) < 0) & (theta.max(axis=0) > 0)).all())

    def margins(self, z: Array) -> tuple[Any, Any]:
        """Two sparse matrices on the flat z. The value falls for ever along any move that raises some rows of the
        first, lowers none, and leaves the second's as they are. z suggests the move."""
        size = self.shape[0] * self.shape[1]
        return sp.csr_array((0, size)), sp.eye_array(size, format="csr")

    def kinks(self) -> Array:
        """Where each flat entry bends, and its slopes below and above, if it `has` them: it is linear elsewhere."""
        raise NotImplementedError

    def usual_curvature(self) -> Array | None:
        """For each row, near a good fit, if it can say."""
        return None

    def slope_limits(self) -> tuple[Array, Array]:
        """For each entry of z, bounds on the slope that hold whatever the other entries are."""
        return np.full(self.shape, -np.inf), np.full(self.shape, np.inf)

    def gauge(self, theta: Array) -> float:
        """What theta must be divided by to lie where the conjugate is finite, if that helps; at least 1."""
        return 1.0

    def metric(self, z: Array, theta: Array) -> Curvature:
        """How freely the dual point may move near theta: not at all across a limit that no shrinking restores."""
        return self.curvature(z) if self.has("curvature") else Curvature(np.abs(theta) / (1 + np.abs(z)))


class RowSum(DataTerm):
    """The sum of `weights * loss.value(z, targets)`. The weights have one column, or one an output."""

    def __init__(self, loss: Any, targets: Array, weights: Array) -> None:
        self.loss, self.targets, self.weights = loss, targets, weights
        self.shape, self.name = (targets.shape[0], targets.shape[1]), type(loss).__name__
        self.is_quadratic, self.floor = loss.is_quadratic, 0.0 if loss.is_nonnegative else -np.inf
        self.has_asymptotes = loss.has_asymptotes

    @property
    def unloaded(self) -> tuple[Any, Any]:
        """The targets and the weights, wherever they lie."""
        return self.targets, self.weights

    def excerpt(self) -> "RowSum":
        """The loss on rows that the client has, to try its formulas on."""
        return self

    @cached_property
    def all_count(self) -> bool:
        return bool(self.weights.all())

    @cached_property
    def rows_in_use(self) -> Array | None:
        return None if self.all_count or (used := row_sums(self.weights)[:, 0] > 0).all() else used

    def has(self, method: str) -> bool:
        if self._defines(method):
            return True
        if method == "kinks":  # a subclass may have another value
            return "kink_positions" in vars(type(self.loss)) and not self.loss.couples_outputs
        if method == "prox":
            return self._defines("gradient") and self._defines("curvature")
        return method == "to_cvxpy" and self.is_quadratic

    @cached_property
    def formula(self) -> RowGradient | None:
        """The loss's compiled form, unless a subclass has changed what that stands for."""
        for own in map(vars, type(self.loss).__mro__):
            if "compiled_formula" in own:
                return self.loss.compiled_formula()
            if own.keys() & {"value", "gradient", "curvature"}:
                break
        return None

    def compiled(self) -> Any:
        if self.formula is None or (formula := self.formula.formula) == CLASS_SHORTFALLS:
            return None
        weights, targets = np.broadcast_to(self.weights, self.shape).T.ravel(), self.targets.T.ravel()
        if formula == SOFTMAX:
            return compiled.Softmax(compiled.AcrossOutputs(), np.array([weights, targets, np.zeros(len(targets))]))
        return compiled.entry_loss(self.formula, weights, targets)

    def _defines(self, method: str) -> bool:
        return getattr(self.loss, method, None) is not None

    def scaled(self, factor: float) -> "RowSum":
        return self if factor == 1 else RowSum(self.loss, self.targets, factor * self.weights)

    def _call(self, method: str, shape: Any, *arguments: Any) -> Array:
        return call_checked(self.loss, method, shape, *arguments)

    @property
    def is_distance(self) -> bool:
        """Whether it is half the squared distance to the targets, with one weight a row."""
        return self.weights.shape[1] == 1 and self.loss.distance_term(self.targets, 1.0) is not None

    def distance_to(self, targets: Array, level: float) -> "RowSum":
        """Such a loss on other targets, each with the weight `level`."""
        return self.loss.distance_term(targets, level)

    def is_like(self, other: DataTerm) -> bool:
        """Whether both are sums over single predictions, of one formula."""
        if (
            not isinstance(other, RowSum)
            or type(other.loss) is not type(self.loss)
            or self.shape[1] + other.shape[1] > 2
        ):
            return False
        own, others = (term.loss.plain_settings() for term in (self, other))
        return own is not None and own == others

    def on_outputs(self, outputs: slice | Array) -> "RowSum":
        """The loss of some columns of z, if it does not couple them."""
        weights = self.weights[:, outputs] if self.weights.shape[1] > 1 else self.weights
        return RowSum(self.loss, self.targets[:, outputs], weights)

    def values_on(self, rows: Array, z: Array) -> Array:
        """The part of some rows, for each of a stack of their predictions."""
        count, k, weights = len(z), self.shape[1], self.weights[rows]
        z, targets = z.reshape(-1, k), np.tile(self.targets[rows], (count, 1))
        values = self._call("value", (len(z),) if self.loss.couples_outputs else z.shape, z, targets)
        return np.where(weights > 0, weights * values.reshape(count, len(rows), -1), 0.0).sum(axis=(1, 2))

    def value_by_output(self, z: Array) -> Array:
        return self._weighted(self._call("value", self.shape, z, self.targets)).sum(axis=0)

    def conjugate_by_output(self, theta: Array) -> Array:
        """Theta must be zero where the weights are."""
        slopes = theta / np.where(self.weights > 0, self.weights, 1.0)
        return self._weighted(self._call("conjugate", self.shape, slopes, self.targets)).sum(axis=0)

    def _total(self, method: str, argument: Array) -> float:
        values = self._call(
            method, (self.shape[0],) if self.loss.couples_outputs else self.shape, argument, self.targets
        )
        values = values.reshape(len(values), -1)
        if values.shape != self.weights.shape:
            values = values.sum(axis=1, keepdims=True)
        return inner(self.weights, values if self.all_count else np.where(self.weights > 0, values, 0.0))

    def _weighted(self, values: Array) -> Array:
        return self.weights * (values if self.all_count else np.where(self.weights > 0, values, 0.0))

    def value(self, z: Array) -> float:
        return self._total("value", z)

    def gradient(self, z: Array) -> Array:
        return self._weighted(self._call("gradient", self.shape, z, self.targets))

    def curvature(self, z: Array) -> Curvature:
        if self.loss.couples_outputs:
            diagonal, shares = self._pair("curvature", self.shape, z, self.targets)
            return (Curvature if diagonal is shares else ContrastCurvature)(self._weighted(diagonal), shares)
        # Solvers take their scales from z = 0, where every entry may lie on a flat piece. At its target it does not.
        z = self.targets if self.loss.is_piecewise and self.loss.classes is None and not z.any() else z
        second = self._call("curvature", None, z, self.targets)
        return Curvature(self._weighted(self._broadcastable("curvature", second)))

    def _pair(self, method: str, shape: Any, *arguments: Any) -> list[Array]:
        pair = call_named(self.loss, method, *arguments)
        if not (isinstance(pair, tuple | list) or np.ndim(pair)) or len(pair) != 2:
            raise ModelError(f"{self.name}.{method} must return a pair of arrays.")
        return [checked_result(self.loss, method, shape, part) for part in pair]

    def _broadcastable(self, method: str, values: Array) -> Array:
        sizes = zip(values.shape[::-1], self.shape[::-1], strict=False)
        if values.ndim > 2 or any(own not in (1, full) for own, full in sizes):
            raise ModelError(f"{self.name}.{method} returned shape {values.shape}, but z has shape {self.shape}.")
        return values

    def evened(self, steps: Array) -> Array:
        if not self.loss.couples_outputs:
            return steps
        return np.broadcast_to(steps.min(axis=1, keepdims=True), steps.shape)

    def prox(self, v: Array, steps: Array) -> Array:
        if self.loss.couples_outputs and np.shape(steps)[1:] > (1,):
            assert (steps == steps[:, :1]).all(), "the steps are not evened"
            steps = steps[:, :1]
        if not self._defines("prox"):
            return newton_prox(self, v, steps, axis=(1,) if self.loss.couples_outputs else ())
        steps = steps * self.weights
        if steps.all():
            return self._call("prox", self.shape, v, steps, self.targets)
        return np.where(steps > 0, self._call("prox", self.shape, v, np.where(steps > 0, steps, 1.0), self.targets), v)

    def best_shift(self, z: Array) -> Array:
        if not self._defines("best_shift") or not self.weights.any():
            return super().best_shift(z)
        return self._call("best_shift", self.shape[1:], z, np.broadcast_to(self.weights, self.shape), self.targets)

    def conjugate(self, theta: Array) -> float:
        if self.all_count:
            return self._total("conjugate", theta / self.weights)
        counts = self.weights > 0
        if np.any(theta * ~counts):
            return np.inf
        return self._total("conjugate", theta / np.where(counts, self.weights, 1.0))

    def admitted(self, theta: Array) -> Array:
        if not self._defines("slopes"):
            theta = theta * (self.weights > 0)
            return theta - theta.mean(axis=1, keepdims=True) if self.loss.couples_outputs else theta
        theta = np.clip(theta, *self.dual_limits)
        if not self.loss.couples_outputs:
            return theta
        up, down = np.maximum(theta, 0), np.maximum(-theta, 0)
        rise, fall = row_sums(up), row_sums(down)
        common = np.minimum(rise, fall)  # the larger side shrinks, which keeps every limit
        return up * (common / np.where(rise > 0, rise, 1.0)) - down * (common / np.where(fall > 0, fall, 1.0))

    @cached_property
    def dual_limits(self) -> tuple[Array, Array]:
        """Of theta's entries."""
        lower, upper = (self._broadcastable("slopes", limit) for limit in self._pair("slopes", None, self.targets))
        return self._weighted(lower), self._weighted(upper)

    def slope_limits(self) -> tuple[Array, Array]:
        is_known = self._defines("slopes") and not self.loss.couples_outputs
        lower, upper = self.dual_limits if is_known else map(self._weighted, super().slope_limits())
        return np.broadcast_to(lower, self.shape), np.broadcast_to(upper, self.shape)

    @cached_property
    def _inverse_limits(self) -> list[Array]:
        return [1 / np.where(np.abs(limit) > 1e-300, limit, np.inf) for limit in self.dual_limits]

    def steepness(self, theta: Array) -> float:
        """Rounding can carry a prediction over a kink, to a slope that theta does not show."""
        if self._defines("gradient") or not self._defines("slopes"):
            return super().steepness(theta)
        lower, upper = (np.abs(np.where(np.isfinite(limit), limit, 0.0)) for limit in self.dual_limits)
        return super().steepness(np.maximum(np.abs(theta), np.maximum(lower, upper)))

    def gauge(self, theta: Array) -> float:
        if not self._defines("slopes"):
            return 1.0
        return max(float((theta * inverse).max(initial=1.0)) for inverse in self._inverse_limits)

    def margins(self, z: Array) -> tuple[Any, Any]:
        counts = np.broadcast_to(self.weights > 0, self.shape)
        entries = sp.eye_array(counts.size, format="csr")
        if not self.has_asymptotes:
            return entries[:0], entries[np.flatnonzero(counts)]
        up, down = (counts & (limit == 0) for limit in self.dual_limits[::-1])
        if self.loss.couples_outputs:
            rows, k = np.nonzero(down)[0], self.shape[1]
            return entries[rows * k + up.argmax(axis=1)[rows]] - entries[np.flatnonzero(down)], entries[:0]
        rising = sp.vstack([entries[np.flatnonzero(up)], -entries[np.flatnonzero(down)]], format="csr")
        return rising, entries[np.flatnonzero(counts & ~up & ~down)]

    def metric(self, z: Array, theta: Array) -> Curvature:
        if self.has("curvature") and not self.loss.is_piecewise:
            return self.curvature(z)
        freedom = np.abs(theta)
        if self._defines("slopes"):
            lower, upper = self.dual_limits
            room, narrower = np.minimum(theta - lower, upper - theta), np.minimum(-lower, upper)
            freedom = np.maximum(room, 0) + _AT_LIMIT * np.where(narrower > 0, narrower, freedom)
            freedom = np.where(freedom < np.inf, freedom, np.abs(theta).max())
        freedom = freedom / (max(np.abs(z).max(), np.abs(self.targets).max()) or 1.0)
        if not self.loss.couples_outputs:
            return Curvature(freedom)
        return Curvature(freedom, freedom / np.maximum(row_sums(freedom), 1e-300))

    def kinks(self) -> Array:
        below, above = (self.weights * own for own in self.loss.slopes(self.targets))
        return np.reshape(np.broadcast_arrays(self.loss.kink_positions(self.targets), below, above), (3, -1))

    def write(self, program: Program, z: Rows) -> None:
        if self._defines("to_program"):
            call_named(
                self.loss, "to_program", program, z, self.targets, np.broadcast_to(self.weights, self.shape).ravel()
            )
        else:
            super().write(program, z)

    def to_cvxpy(self, z: Any) -> Conic:
        import cvxpy as cp

        if not self.weights.any():
            return 0, []
        if self.is_quadratic:  # one sum of squares reaches the solver as a matrix, not as a cone an entry
            zero = np.zeros(self.shape)
            second = np.broadcast_to(self.curvature(zero).diagonal, self.shape).ravel()
            centre = -self.gradient(zero).ravel() / np.where(second > 0, second, 1.0)
            squares = cp.sum_squares(cp.multiply(np.sqrt(second / 2), z - centre))
            return squares + self.value(centre.reshape(self.shape)), []
        rows = np.flatnonzero(self.weights.any(axis=1))
        shape = (len(rows),) if self.loss.couples_outputs else (len(rows), self.shape[1])
        values = cvxpy_form(self.loss, cp.reshape(z, self.shape, order="C")[rows], self.targets[rows], shape=shape)
        weights = self.weights[rows, 0] if self.loss.couples_outputs else self.weights[rows]
        return cp.sum(cp.multiply(np.broadcast_to(weights, values.shape), values)), []
