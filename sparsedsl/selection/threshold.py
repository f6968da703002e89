"""The least multiple of some norms at which they are zero at the optimum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import EPS, Array, inner
from ..atoms import Bounds, Differences, Squares
from ..atoms.entrywise import Slopes
from ..certificate.gap import Certificate
from ..compiler.model import Piece
from ..compiler.presolve.affine import linear_part
from ..errors import ModelError, Unbounded
from ..language.data_term import DataTerm
from ..language.expressions import Point
from ..language.scalars import Parameter, Values
from ..linalg.least_squares.choice import has_own_columns, least_squares_with
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..solvers.start import null_fit
from ..solvers.workers.remote import fits_client, within_reach
from ..storage.design import Identity
from .notices import UNFINISHED

MARGIN = 5e-4  # what is added to an estimate, so that it is neither below the true value nor 0.1% above
_BRACKET = 3e-4  # how far above the best lower bound a search must find nothing to gain
_LOOSE, _TIGHT = 1e-6, 1e-12
_MOST_SOLVES = 100


class NoLambdaMax(ModelError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"There is no finite lambda_max: {reason}. Pass values= to path or cross_validate.")


@dataclass(frozen=True)
class Threshold:
    """`fit` has the norms at zero. `doubt` says why the solves could not settle `level`, if so."""

    level: float
    fit: Fit
    margin: float = MARGIN
    doubt: str = ""


@dataclass(frozen=True)
class _Probe:
    level: float
    fit: Fit
    norm: float
    noise: float  # how far the objective may lie from the optimum


class Search:
    """The multipliers of `norms`, and no others, are proportional to `boost`."""

    def __init__(self, problem: Problem, values: Values, boost: Parameter) -> None:
        self.problem, self.compiled, self.boost = problem, problem.compiled, boost
        self.values = {**values, boost: 1.0}
        self.form = within_reach(self.compiled.form(self.values))
        live = [piece for piece in self.compiled.model.pieces if piece.is_set or piece.multiplier.evaluate(self.values)]
        self._is_nonnegative = self.form.loss.floor == 0 and not self.form.is_tilted
        self.norms = [piece for piece in live if is_scaled(piece, boost)]
        self.others = [piece for piece in live if not is_scaled(piece, boost)]

    def threshold(self) -> Threshold:
        if self._has_dual_norm():
            return self._by_dual_norm()
        return (self._has_unique_multipliers() and self._by_multipliers()) or self._by_solves()

    def _has_unique_multipliers(self) -> bool:
        """Whether the norms are one coupling with independent rows, as a trend filter is, and all else is smooth."""
        form, is_smooth = self.form, all(isinstance(piece.function, DataTerm | Squares) for piece in self.others)
        if len(form.couplings) != 1 or self.compiled.budgets or form.penalty.has_prox_part or not is_smooth:
            return False
        coupling = form.couplings[0]
        if not (form.loss.shape[0] and form.loss.has("gradient") and coupling.has_matrix and fits_client(form)):
            return False
        is_norm = coupling.penalty.ridge is None and not coupling.opaque and coupling.penalty.covered.all()
        return bool(is_norm) and has_own_columns(coupling.matrix)

    def _by_multipliers(self) -> Threshold | None:
        """With the norms at zero the gradient fixes their multipliers, whose dual norm is the threshold."""
        form, coupling = self.form, self.form.couplings[0]
        if (solve := least_squares_with(coupling.transposed)) is None:
            return None

        def dual_norm(x: Array) -> float:
            with np.errstate(all="ignore"):
                gradient = form.design.transposed_times(form.loss.gradient(form.predictions(x)))
                gradient += 0.0 if form.penalty.ridge is None else form.penalty.ridge * x
                return coupling.penalty.dual_norm(solve(gradient.ravel())[:, None], 0.0)

        x = null_fit(form)[0]
        level = dual_norm(x + isinstance(form.design, Identity) * form.loss.best_shift(form.predictions(x)))
        for _ in range(10):
            if not 0 < level < np.inf:
                return None
            top = self._solve(2 * level, _TIGHT, None)
            if self._fits_exactly(top):  # perhaps only because the level is tiny
                return None
            level = dual_norm(self.compiled.pack(_point(top.fit)))
            if level < 0.9 * top.level:
                return Threshold(level, top.fit, doubt=_doubt(top, 1e-9 * abs(top.fit.objective)))
            level = 4 * top.level
        return None

    def _has_dual_norm(self) -> bool:
        """Whether the norms act on the variables themselves, and all else is smooth or a bound."""
        form, penalty = self.form, self.form.penalty
        if form.couplings or self.compiled.budgets or not (form.loss.shape[0] and form.loss.is_differentiable):
            return False
        curved = [piece for piece in self.norms if not isinstance(piece.function, Slopes)]  # those are weights of L1
        direct = all(p.expression.constant is None and not isinstance(p.function, Differences) for p in curved)
        kinds = (DataTerm, Squares, Bounds, *[Slopes] * (not self.compiled.merged.folded))
        smooth = all(isinstance(piece.function, kinds) for piece in self.others)
        return direct and smooth and all(o.atom.has("prox") for o in penalty.opaque)

    def _by_dual_norm(self) -> Threshold:
        form, penalty = self.form, self.form.penalty
        lower, upper = penalty.bounds or (-np.inf, np.inf)
        if (penalty.covered & ((lower > 0) | (upper < 0))).any():
            raise NoLambdaMax("a bound keeps a penalised entry from zero")
        top = self._solve(1e100, _TIGHT, None)
        if _tolerance(top.fit) > 100 * _TIGHT * abs(top.fit.objective):
            top = self._solve(1e100, _TIGHT, top.fit)
        if self._fits_exactly(top):
            return Threshold(0.0, top.fit)
        with np.errstate(all="ignore"):
            x = self.compiled.pack(_point(top.fit))
            if penalty.tilt is None:
                pull = -Certificate(form).evaluate(x).gradient
            else:
                pull = -form.design.transposed_times(form.loss.gradient(form.predictions(x))) - penalty.tilt
        pull *= penalty.covered & ~np.where(pull > 0, upper == 0, lower == 0)
        duals = [o.atom.zero_level(np.take(pull, o.positions)) / o.weight for o in penalty.opaque]
        level = penalty.dual_norm(pull * ~penalty.opaque_entries, max(duals, default=0.0))
        loose = np.flatnonzero(~penalty.covered.all(axis=1)).tolist()
        is_exact = form.loss.is_quadratic and loose in ([], [form.intercept])
        return Threshold(level, top.fit, 1e-9 if is_exact else MARGIN, _doubt(top, 1e-9 * abs(top.fit.objective)))

    def _by_solves(self) -> Threshold:
        """The optimum is concave in the level, with the norms' value for its slope, and is flat past the threshold.

        So any point that beats the flat part gives a lower bound, Dinkelbach's `level + gain / norm`. Where the
        loss is smooth the gain falls quadratically, and the threshold lies twice that step away.
        """
        with np.errstate(all="ignore"):
            x, rounding = null_fit(self.form)
            z = self.form.predictions(x)
            guess, null, model = self._guess(z), abs(self.form.loss.value(z)), self.compiled.model
        is_exact = self._is_nonnegative and self.form.objective(x, z) <= rounding
        if is_exact and not model.violation(self.compiled.point(x), self.values):
            return Threshold(0.0, self._solve(1.0, _LOOSE, None).fit)
        top, below = self._climb(8 * guess, null)
        if self._fits_exactly(top):
            return Threshold(0.0, top.fit)
        flat, size = top.fit.objective - top.noise, abs(top.fit.objective) or 1.0

        def step(probe: _Probe) -> float:
            return (flat - probe.fit.objective) / probe.norm if probe.level * probe.norm > top.noise else 0.0

        level = top.level
        while below is None or step(below) <= 0:
            level /= 2 if level > 1e-3 * top.level else 16
            if level < 1e-28 * top.level:  # the guess can be off by the square of a mean
                return Threshold(0.0, top.fit)
            below = self._solve(level, 1e-9, (below or top).fit)
        leaps = True
        for _ in range(_MOST_SOLVES):
            reach = step(below)
            check, leap = (below.level + reach) * (1 + _BRACKET), below.level + 1.9 * reach
            visible = below.norm / (4 * reach) * (_BRACKET * check) ** 2  # the gain one bracket below the threshold
            leaps = leaps and check < leap < top.level
            wanted = max(0.02 * visible, 1e-4 * reach * below.norm * leaps)
            probe = self._solve(leap if leaps else check, float(np.clip(wanted / size, 1e-13, _LOOSE)), below.fit)
            if step(probe) > 0:
                below, leaps = probe, True
            elif leaps:
                leaps = False
            else:
                allowed = visible * (MARGIN / _BRACKET) ** 2
                doubt = _doubt(top, allowed) or _doubt(probe, allowed)
                return Threshold(min(below.level + 2 * reach, check), top.fit, doubt=doubt)
        return Threshold(top.level, top.fit, doubt=f"{_MOST_SOLVES} solves did not settle it")

    def _climb(self, level: float, null: float) -> tuple[_Probe, _Probe | None]:
        """A level at which the norms are zero, and the last one tried at which they are not."""
        below: _Probe | None = None
        for _ in range(_MOST_SOLVES):
            probe = self._solve(level, _LOOSE, None if below is None else below.fit)
            if level * probe.norm <= 4 * max(probe.noise, _tolerance(probe.fit)):
                probe = self._solve(level, _TIGHT, probe.fit)
                if level * probe.norm <= 4 * max(probe.noise, _tolerance(probe.fit)):
                    return probe, below
            # Were zero within reach, this term could cost no more than giving the fit up does.
            if level * probe.norm > 1e4 * (null + abs(probe.fit.objective - level * probe.norm)):
                break
            below, level = probe, 8 * level
        raise NoLambdaMax("the constraints, or the other terms, keep the penalised part from zero")

    def _guess(self, z: Array) -> float:
        """The right order of magnitude: the threshold if only the gradient's own direction were open."""
        form, layout = self.form, self.compiled.layout
        slopes = [form.loss.gradient(z)] if form.loss.shape[0] and form.loss.has("gradient") else []
        if isinstance(z, np.ndarray):  # and not left on a cluster
            slopes = [form.loss.gradient(z + form.loss.best_shift(z)) for _ in slopes]  # a constant may cost no norm
            slopes.append(np.random.default_rng(0).standard_normal(z.shape) / max(len(z), 1))
        for theta in slopes:
            pull = form.design.transposed_times(theta)
            point = self.compiled.rewriting.completed(
                layout.split(pull if layout.scale is None else pull / layout.scale)
            )
            linear = [replace(p, expression=linear_part(p.expression)) for p in self.norms]
            if (norm := self._norm(point, linear)) > 0 and pull.any():
                return inner(pull, pull) / norm
        return 1.0

    def _solve(self, level: float, tol: float, start: Fit | None) -> _Probe:
        values, point = {**self.values, self.boost: level}, start and _point(start)
        atol = None if start is None else self._rounding(start)
        try:
            fit = self.problem.solve(params=values, tol=tol, atol=atol, warm_start=point, progress=False)
        except Unbounded:
            raise NoLambdaMax(f"the model is unbounded at the level {level:.3g}") from None
        noise = min(fit.gap, max(_tolerance(fit), 1e-8 * abs(fit.objective))) if fit.gap < np.inf else _tolerance(fit)
        return _Probe(level, fit, self._norm(_point(fit), self.norms), noise)

    def _rounding(self, fit: Fit) -> float | None:
        """Of the loss near a fit. The default `atol` would swamp a response whose mean no intercept takes up."""
        loss = self.form.loss
        if not loss.has("gradient") or any(own.classes is not None for own in self.compiled.model.losses):
            return None
        z = self.form.predictions(self.compiled.pack(_point(fit)))
        shift = 32 * EPS * loss.largest(z)
        with np.errstate(all="ignore"):
            return float(shift * np.abs(loss.gradient(z + shift)).sum() + 32 * EPS * abs(fit.objective))

    def _norm(self, point: Point, pieces: Sequence[Piece]) -> float:
        return sum(p.multiplier.evaluate(self.values) * p.function.value(p.argument(point)) for p in pieces)

    def _fits_exactly(self, top: _Probe) -> bool:
        """As with a constant response, where only rounding pulls at the coefficients."""
        return self._is_nonnegative and abs(top.fit.objective) <= _tolerance(top.fit)


def is_scaled(piece: Piece, parameter: Parameter) -> bool:
    symbol = piece.multiplier.symbol
    return not piece.is_set and symbol is not None and parameter in symbol.parameters


def _point(fit: Fit) -> Point:
    return fit.origin_for("lambda_max").point


def _tolerance(fit: Fit) -> float:
    return fit.origin_for("lambda_max").tolerance


def _doubt(probe: _Probe, allowed: float) -> str:
    fit = probe.fit
    if fit.status in UNFINISHED and fit.gap > allowed:
        return f"a solve stopped ({fit.status}) with the gap {fit.gap:.2g}, where {allowed:.2g} is needed"
    return ""
