"""Turning any point, from any solver, into a true duality gap.

For every theta and u, with V = -(design.T @ theta + sum of matrix.T @ u), weak duality gives

    optimum >= <theta, offset> - loss*(theta) + sum of (<u, offset> - g*(u)) - penalty*(V).

The candidate is the loss's gradient, or what a solver offers. It is made orthogonal to the free directions and
shrunk into the dual balls, so nothing about it is taken on trust. A linear term c is taken from V, and does not shrink
with the rest; see `tilt.py`.

The allowance for rounding is four machine epsilons of |objective| + max|z| * sum|theta|, for the predictions z of the
rows that have weight. The sizes of the intercept and of the terms x_j X_ij are added to theirs, since those may cancel.
The terms are sized from a few rows, and only for X in memory. A few huge predictions where the loss is flat are left
out, and a loss with a kink counts its steepest slope in place of theta. A penalty on sums, such as `L1(D @ w)`, adds
its value at the sums' rounding errors. The bound is lowered by the rounding of the couplings' conjugates, and of their
sets' duals times the terms of their rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EPS, Array, inner
from ..form.form import Form
from ..form.misses import Misses, usual_residual
from ..language.data_term import Curvature, DataTerm
from .centred import Centring
from .dual_penalty import DualPenalty
from .orthogonal import Orthogonaliser
from .tilt import Tilt

_ORDINARY = 100.0  # times the usual prediction
_MOST_DROPPED = 1e-6  # of the terms' magnitudes
_RUNAWAY = 1e-9  # of the objective: the rounding error from which an offered dual is doubted
_Prox = Callable[[Array, Any], Array]


@dataclass
class Duals:
    """A solver's guess at the couplings' dual variables, and at the loss's if it has better than the gradient."""

    couplings: Sequence[Array] = ()
    loss: Array | None = None
    is_balanced: bool = False  # whether V is already within every limit, as on a central path


class Proof(NamedTuple):
    """`shrink` times these duals gives the bound."""

    couplings: Sequence[Array]
    loss: Array
    shrink: float
    bound: float


@dataclass
class Evaluation:
    """A point with its predictions z, and a lower `bound` on the optimum."""

    x: Array
    z: Array
    objective: float
    bound: float
    rounding: float
    theta: Array = field(repr=False)  # the loss's gradient in z
    gradient: Array = field(repr=False)  # in x, as it would be with the free entries refitted
    residual: float = np.inf  # stands in for the gap where a conjugate is unknown
    violation: float = 0.0
    duals: Duals | None = field(default=None, repr=False)  # as they were offered
    loss: float = np.nan  # its part of the objective, where the certificate found it
    size: float = 0.0  # the sum of the terms' magnitudes, where some are negative
    proof: Proof | None = field(default=None, repr=False)

    @classmethod
    def of(cls, x: Array, z: Array, objective: float, bound: float, rounding: float = 0.0) -> "Evaluation":
        """From a kernel's own proof. The gradients stay out, since only solvers on working sets read them."""
        return cls(x, z, float(objective), float(bound) if bound > -np.inf else -np.inf, float(rounding), z, x)

    @property
    def error(self) -> float:
        return self.residual if self.bound == -np.inf else max(self.objective - self.bound, 0.0)


def ridge_duals(form: Form, x: Array) -> list[Array]:
    """The couplings' duals, as far as their squares give them."""
    ridges = [(coupling, coupling.penalty.ridge) for coupling in form.couplings]
    return [np.zeros(c.penalty.shape) if ridge is None else ridge * c.argument(x) for c, ridge in ridges]


def _reach(loss: DataTerm, z: Array, theta: Array) -> tuple[float, float]:
    """The size of the predictions without the huge ones where the loss is flat, and with them."""
    if (largest := loss.largest(z)) <= _ORDINARY or not isinstance(z, np.ndarray):  # or they stay on the workers
        return largest, largest
    slopes = np.abs(theta)
    usual = inner(slopes, np.where(slopes > 0, np.abs(z), 0.0)) / (slopes.sum() or 1.0)
    return min(largest, _ORDINARY * max(usual, 1.0)), largest


class Certificate:
    """`earlier` is that of a form with the same structure, whose projection serves again.

    `is_close` says that the dual points offered will be all but orthogonal. It affects speed and tightness only.
    """

    def __init__(self, form: Form, earlier: "Certificate | None" = None, is_close: bool = False) -> None:
        self.form, self.is_close = form, is_close
        self.direct = DualPenalty(form.penalty)
        self.coupled = [DualPenalty(coupling.penalty) for coupling in form.couplings]
        self.parts = [self.direct, *self.coupled]
        self.can_bound = form.loss.has("conjugate") and all(part.is_known for part in self.parts)
        self.floor = form.loss.floor + sum(part.floor() for part in self.parts) if self.can_bound else -np.inf
        self.tilt = Tilt(form, self.parts)
        self.floor = -np.inf if form.is_tilted else self.floor
        self._projections: list[Orthogonaliser] = [] if earlier is None else earlier._projections  # the last one
        is_same = earlier is not None and earlier.form.design is form.design
        self._centring: Centring = earlier._centring if earlier and is_same else Centring(form)
        self._centred = self._centring.form(form)
        self.known_product: tuple[Array, Array] | None = None  # a dual point, and the design's transpose times it

    def evaluate(self, x: Array, z: Array | None = None, duals: Duals | None = None, proves: bool = True) -> Evaluation:
        """Unless it `proves`, the bound is the floor and there is no gradient."""
        form, is_own, duals = self.form, z is None, duals or Duals()
        z = self._centred.predictions(self._centring.point(form, x)) if z is None else z
        theta, loss = duals.loss, form.loss.value(z)
        if theta is None:
            has_slope = form.loss.has("gradient") or (form.loss.is_differentiable and loss < np.inf)
            theta = form.loss.gradient(z) if has_slope else np.zeros(z.shape)
        reach, largest = _reach(form.loss, z, theta)
        if reach < largest and not is_own:  # centred columns spread the errors of huge predictions over all the rows
            return self.evaluate(x, None, duals, proves)
        objective = loss + form.penalty_value(x)
        reach += 0 if form.ones is None else np.abs(x[form.ones]).max()
        terms = self._centring.magnitudes * x  # they may cancel in z, and leave their errors
        reach += np.sqrt(inner(terms, terms) / x.shape[1])
        size = abs(loss) + form.penalty_size(x) if form.is_tilted or not 0 <= loss <= objective else 0.0
        steepness = form.loss.steepness(theta)
        if duals.loss is not None and EPS * reach * steepness > _RUNAWAY * abs(objective) and form.loss.has("gradient"):
            steepness = form.loss.steepness(form.loss.gradient(z))  # a dual that has run off would excuse any error
        rounding = 4 * EPS * float(max(abs(objective), size) + reach * steepness)
        rounding += sum(coupling.rounding(x) for coupling in form.couplings)
        evaluation = Evaluation(x, z, objective, self.floor, rounding, theta, theta, duals=duals, loss=loss, size=size)
        if not proves:
            evaluation.gradient = np.zeros(x.shape)
        elif not (self.can_bound and self._raise_bound(evaluation, duals)):
            evaluation.gradient = form.add_adjoints(self.form.design.transposed_times(theta), duals.couplings)
        if form.couplings:
            evaluation.violation = self._violation(evaluation, duals.couplings)
        if (
            proves
            and objective < np.inf
            and evaluation.bound == -np.inf
            and all(o.atom.has("prox") for p in self.parts for o in p.penalty.opaque)
        ):
            # Where a proof is only slow to come, the solve is not to end on an estimate.
            evaluation.residual = self._residual(evaluation, duals.couplings) * (
                1e4 if self.tilt.is_strict and self.can_bound else 1
            )
        return evaluation

    def _violation(self, evaluation: Evaluation, duals: Sequence[Array]) -> float:
        """At least the model's own measure, and the share of the objective that missing the sets has saved."""
        form, worst, saved = self.form, 0.0, 0.0
        if not (form.penalty.has_sets or any(coupling.has_sets for coupling in form.couplings)):
            return 0.0
        misses = Misses(form, evaluation.x, evaluation.loss, evaluation.theta)
        if form.penalty.opaque and form.penalty.has_sets:
            worst, saved = misses.of_entries(), inner(form.penalty.excess(evaluation.x), np.abs(evaluation.gradient))
        for number, coupling in enumerate(form.couplings):
            if coupling.has_sets:
                share, missed = misses.of_rows(coupling)
                worst = max(worst, share)
                saved += inner(missed[:, None], np.abs(duals[number])) if duals else 0.0
        level = max(abs(evaluation.objective), 1e-6 * evaluation.size)
        return max(worst, min(saved / level, 1.0) if level else 0.0)

    def _raise_bound(self, evaluation: Evaluation, offered: Duals) -> bool:
        """Set the bound and the gradient, if an orthogonal dual point is found."""
        x, theta = self._centring.point(self.form, evaluation.x), evaluation.theta
        arguments = [coupling.argument(x) for coupling in self.form.couplings]
        duals = list(offered.couplings) or [np.zeros(argument.shape) for argument in arguments]
        duals = [dual * ~part.infeasible(dual) for part, dual in zip(self.coupled, duals, strict=True)]
        equalities, tilt = (
            self.direct.unbounded if offered.is_balanced else self.direct.equalities(x),
            self.form.penalty.tilt,
        )
        held = np.zeros(x.shape) if self.tilt.is_strict else None  # the values of V in the equalities
        for _ in range(4 + 4 * self.tilt.is_strict):
            if equalities.any():
                wanted = None if held is None else -held - (0.0 if tilt is None else tilt)
                found = self._projected(evaluation.z, equalities, theta, arguments, duals, wanted)
                if found is None:
                    return False
                theta, duals = found
            V = self.form.add_adjoints(self._adjoint(theta), duals)
            evaluation.gradient = V = np.ascontiguousarray(V)
            # What is left of the equalities is rounding, but it counts where their values are large and cancel.
            V, dropped = -V if tilt is None else -V - tilt, 0.0
            if equalities.any():
                flags = np.broadcast_to(equalities, V.shape)
                own = 0.0 if held is None else held[flags]
                dropped, V[flags] = abs(inner(V[flags] - own, x[flags])), own
                if tilt is not None and dropped > _MOST_DROPPED * evaluation.size:
                    return True  # that is no rounding error, and x may be running off along a ray
            infeasible = self.direct.infeasible(V) if self.form.penalty.bounds is not None else np.zeros(1, bool)
            if held is not None and (repair := self.tilt.repair(theta, [V, *duals], [x, *arguments])):
                theta, duals, infeasible = repair.theta, repair.couplings, infeasible | repair.moved
                held = np.where(repair.moved, repair.V, held)
            elif not infeasible.any():
                break
            if np.count_nonzero(infeasible) > max(
                20, int(equalities.sum()), 0 if held is None else 2 * np.count_nonzero(x)
            ):
                return True  # far from optimal: not worth a large projection
            equalities = equalities | infeasible
        else:
            return True
        if not any(part.infeasible(dual).any() for part, dual in zip(self.coupled, duals, strict=True)):
            can_absorb = any(part.can_absorb for part in self.parts)
            for absorbing in (True,) if tilt is not None else (False, True) if can_absorb else (False,):
                bound, shrink = self._dual_value(evaluation.z, theta, [V, *duals], [x, *arguments], absorbing)
                if bound - dropped > evaluation.bound:
                    evaluation.bound, evaluation.proof = bound - dropped, Proof(duals, theta, shrink, bound - dropped)
        return True

    def _adjoint(self, theta: Array) -> Array:
        known = self._centred is self.form and self.known_product
        return known[1].copy() if known and known[0] is theta else self._centred.design.transposed_times(theta)

    def _projected(
        self,
        z: Array,
        equalities: Array,
        theta: Array,
        arguments: Sequence[Array],
        duals: Sequence[Array],
        wanted: Array | None = None,
    ) -> tuple[Array, list[Array]] | None:
        if not self._projections or not np.array_equal(self._projections[0].equalities, equalities):
            self._projections[:] = [Orthogonaliser(self._centred, equalities, self.is_close)]
        return self._projections[0](theta, duals, partial(self._metrics, z, theta, arguments, duals), wanted)

    def dual_point(self, x: Array, z: Array) -> Array:
        """The loss's gradient, made orthogonal to the free directions of a form without couplings."""
        theta, equalities = self.form.loss.gradient(z), self.direct.equalities(x)
        found = self._projected(z, equalities, theta, (), ()) if equalities.any() else None
        return theta if found is None else found[0]

    def _metrics(
        self, z: Array, theta: Array, arguments: Sequence[Array], duals: Sequence[Array]
    ) -> tuple[Curvature, list[Array]]:
        """How freely each dual variable may move: not at all where it must be zero, and little near a sign limit."""
        metrics = []
        for part, argument, dual in zip(self.coupled, arguments, duals, strict=True):
            size = np.abs(dual).max() or np.abs(theta).max(initial=0)
            one_sided = part.flat & (np.isinf(part.lower) | np.isinf(part.upper))
            room = np.where(one_sided, np.abs(dual), size)
            if self.form.is_tilted and part.penalty.l1 is not None:  # no shrinking may bring it back from beyond
                is_kink = (part.l1 > 0) & ~part.penalty.joint & (part.ridge == 0)
                room = np.where(is_kink, np.maximum(part.l1 - np.abs(dual), 0.0) + 1e-6 * part.l1, room)
            metrics.append(room / (np.abs(argument).max() or 1.0))
        return self.form.loss.metric(z, theta), metrics

    def _dual_value(
        self, z: Array, theta: Array, duals: Sequence[Array], points: Sequence[Array], absorbing: bool
    ) -> tuple[float, float]:
        """With the factor by which the dual point has shrunk."""
        form, triples = self.form, list(zip(self.parts, duals, points, strict=True))
        linear = 0.0 if form.offset is None else inner(theta, form.offset)
        linear += sum(inner(dual, coupling.offset) for coupling, dual in zip(form.couplings, duals[1:], strict=True))
        cancelling = sum(  # the duals of sets that repeat each other can be of any size
            inner(np.abs(dual).ravel(), own.magnitudes @ np.abs(points[0]).ravel() + np.abs(own.offset))
            for own, dual in zip(form.couplings, duals[1:], strict=True)
            if own.has_sets and own.has_matrix
        )

        def value(shrink: float) -> float:
            V, missed = self.tilt.before_shrinking(duals[0], points[0], shrink)
            coupled = [part.conjugate(dual, point, shrink, absorbing) for part, dual, point in triples[1:]]
            penalties = sum(coupled) + self.direct.conjugate(V, points[0], shrink, absorbing)
            penalties += form.loss.conjugate_near(theta, shrink, z)
            rounding = EPS * (shrink * cancelling + sum(map(abs, coupled)))
            return shrink * linear - penalties + form.penalty.level - missed - rounding

        direct, *others = (part.gauge(dual, point, absorbing) for part, dual, point in triples)
        shrink = min(self.tilt.shrink(direct), 1 / max([form.loss.gauge(theta), *others]))
        best = value(shrink)
        if best == -np.inf and any(part.penalty.opaque for part in self.parts):
            shrink, outside = 0.0, shrink  # such a conjugate shows its domain only by being finite
            for _ in range(50):
                trial = value(middle := (shrink + outside) / 2)
                shrink, outside, best = (shrink, middle, best) if trial == -np.inf else (middle, outside, trial)
        return best if np.isfinite(best) else -np.inf, shrink

    def _residual(self, evaluation: Evaluation, duals: Sequence[Array]) -> float:
        """How far each term's dual is from a subgradient: the length of a proximal step, in the objective's units."""
        form, level = self.form, max(abs(evaluation.objective), evaluation.size) or 1.0
        if len(duals) < len(form.couplings) or not (form.loss.has("gradient") or form.loss.has("prox")):
            return np.inf

        def length(prox: _Prox, ridge: Array | None, point: Array, dual: Array, least: float = 0.0) -> float:
            dual, size = dual if ridge is None else dual - ridge * point, max(inner(point, point), least**2)
            step = 0.01 * size / level or level / (inner(dual, dual) or 1.0)
            near = prox(point + step * dual, np.full((len(point), 1), step))
            size = max(size, inner(near, near))
            return float(np.sqrt(inner(point - near, point - near) * size)) / step

        # The length of x stands in for its distance from the optimum. An intercept, or rounding error, says nothing.
        x, effects = evaluation.x.copy(), form.effects[form.effects > 0]
        if form.intercept is not None:
            x[form.intercept] = 0.0
        least = usual_residual(form, evaluation.loss, evaluation.theta) / np.median(effects) if len(effects) else 0.0
        gradient = evaluation.gradient  # it is of a projected dual point, if one was sought
        if self.can_bound:
            gradient = form.add_adjoints(form.design.transposed_times(evaluation.theta), duals)
        total = length(form.penalty.prox, form.penalty.ridge, x, -gradient, 0.01 * float(least))
        for coupling, dual in zip(form.couplings, duals, strict=True):
            total += length(coupling.penalty.prox, coupling.penalty.ridge, coupling.argument(evaluation.x), dual)
        return (
            total if form.loss.has("gradient") else total + length(form.loss.prox, None, evaluation.z, evaluation.theta)
        )


def evaluate_together(certificates: Sequence[Certificate], points: Sequence[Array]) -> list[Evaluation]:
    """Each point under its own certificate, in two passes in all. The forms share a design and have no couplings."""
    form, count = certificates[0].form, len(points)
    offset = 0.0 if form.offset is None else form.offset
    predictions = [z + offset for z in np.hsplit(form.design.times(np.hstack(points)), count)]
    thetas = [own.dual_point(x, z) for own, x, z in zip(certificates, points, predictions, strict=True)]
    products, found = np.hsplit(form.design.transposed_times(np.hstack(thetas)), count), []
    for own, x, z, theta, product in zip(certificates, points, predictions, thetas, products, strict=True):
        own.known_product = theta, product
        found.append(replace(own.evaluate(x, z, Duals(loss=theta)), theta=form.loss.gradient(z)))
    return found
