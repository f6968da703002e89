"""What holds between the methods of any convex function. Each law rests on `value` alone, or on laws before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner
from ..errors import ModelError
from ..options import as_number, is_position
from ..problem.conic.solver import solve_quietly
from .search import Case, uphold

Broken = tuple[str, Case] | None

_MOST_AXES = 8  # probed one at a time
_CONE_ACCURACY = 1e-5


@dataclass(frozen=True)
class Effort:
    seed: int
    trials: int
    tol: float

    def __post_init__(self) -> None:
        for name, value, least in (("seed", self.seed, 0), ("trials", self.trials, 1)):
            if not is_position(value) or value < least:
                raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r}.")
        if not 0 < (as_number(self.tol) or 0) < 1:
            raise ModelError(f"tol must be a number above 0 and below 1, not {self.tol!r}.")


@dataclass
class Laws:
    """`function` has an opaque atom's methods. Points are drawn around zero and around `centre`."""

    function: Any
    shape: Shape
    effort: Effort
    context: Case = field(default_factory=dict)
    centre: Array | float = 0.0
    scales: tuple[float, ...] = (1.0, 3.0, 0.3, 10.0, 0.05, 100.0, 0.003)

    def __post_init__(self) -> None:
        self.random, self.tol = np.random.default_rng(self.effort.seed), self.effort.tol
        self.value, self.has, self.label = self.function.value, self.function.has, self.function.label
        self.noise = self.random.standard_normal((3, *self.shape))
        size = self.noise[0].size
        self.axes = [
            1.0 * (np.arange(size) == i).reshape(self.shape) for i in self.random.permutation(size)[:_MOST_AXES]
        ]

    def check(self) -> None:
        self.uphold(self.convexity, 8, self.pair)
        self.check_slopes()
        if self.has("prox"):
            self.uphold(self.prox_minimises, 1, self.point_and_step)
        if self.has("dual_norm"):
            self.uphold(self.norm_scales, 1, lambda trial: {"x": self.point(trial), "c": self.step()})
            self.uphold(self.dual_norm_bounds, 1, lambda trial: {"v": self.point(trial)})
            self.uphold(self.dual_norm_is_reached, 1, self.point_and_step)
        if self.has("conjugate"):
            self.uphold(self.conjugate_is_reached, 1, self.point_and_step)
            self.uphold(self.conjugate_bounds, 1, lambda trial: {"v": self.point(trial)})
        if self.has("to_cvxpy"):
            self.uphold(self.cvxpy_minimises, 0.1, lambda trial: {"v": self.point(trial)})
            if not self.function.is_set:
                self.uphold(self.cvxpy_evaluates, 0.5, lambda trial: {"x": self.point(trial)})

    def check_slopes(self) -> None:
        """For functions that have derivatives."""

    def uphold(self, law: Callable[..., Broken], share: float, draw: Callable[[int], Case]) -> None:
        uphold(law, map(draw, range(int(np.ceil(share * self.effort.trials)))), self.context)

    def point(self, trial: int) -> Array:
        """Zeros, ties and one sign are where mistakes hide."""
        random = self.random
        x = np.array(random.standard_normal(self.shape))
        style = random.integers(8) if trial else 7
        if style < 2:
            x *= random.random(self.shape) < 0.5
        elif style < 5:
            x = (np.round(2 * x) / 2, np.abs(x), -np.abs(x))[style - 2]
        return np.array(self.scales[trial % len(self.scales)] * x + random.integers(2) * self.centre)

    def step(self) -> float:
        return float(10 ** self.random.uniform(-1.5, 1.5))

    def point_and_step(self, trial: int) -> Case:
        return {"v": self.point(trial) * (trial != 3), "step": self.step()}

    def pair(self, trial: int) -> Case:
        """A bend along one axis or one ray would be lost among many others."""
        x, y, style = self.point(trial), self.point(trial), self.random.integers(4)
        if style == 0:
            y = np.where(self.axes[trial % len(self.axes)] > 0, y, x)
        elif style == 1:
            y = np.array(self.random.uniform(-0.5, 1) * x)
        return {"x": x, "y": y}

    def convexity(self, x: Array, y: Array) -> Broken:
        if self.has("prox") and np.inf in (self.value(x), self.value(y)):
            x, y = self.function.prox(x, 1.0), self.function.prox(y, 1.0)
        first, second, middle = self.value(x), self.value(y), self.value(np.array((x + y) / 2))
        if middle == np.inf and self.function.is_set and self._is_inside(np.array((x + y) / 2)):
            return None
        if not middle > (first + second) / 2 + self.tol * (abs(first) + abs(second)) + 1e-12:
            return None
        figures = {"x": x, "y": y, "value(x)": first, "value(y)": second, "value((x + y) / 2)": middle}
        return f"{self.label('value')} is not convex: at a midpoint it lies above the mean of the ends.", figures

    def _is_inside(self, x: Array) -> bool:
        """A set's own test may fail at its edge by rounding, which does solvers no harm."""
        others = [self.function.prox(np.array(noise), 1.0) for noise in self.noise] if self.has("prox") else []
        anchors = [0 * x, *([sum(others) / len(others)] if others else [])]
        return any(self.value(np.array(x + share * (anchor - x))) < np.inf for anchor in anchors for share in (0, 1e-9))

    def _value_at_prox(self, x: Array) -> float:
        return (0.0 if self._is_inside(x) else np.inf) if self.function.is_set else self.value(x)

    def prox_minimises(self, v: Array, step: float) -> Broken:
        near = self.function.prox(v, step)
        if (value := self._value_at_prox(near)) == np.inf:
            verdict = f"{self.label('prox')} returns a point where {self.label('value')} is inf."
            return f"{verdict} If that is by rounding, let value allow for it.", {"prox(v, step)": near}
        reached, size = step * value + inner(near - v, near - v) / 2, step * abs(value) + inner(v, v)
        best, lowest = None, reached - self.tol * (size + inner(near, near)) - 1e-12 * step
        for rival, is_projected in self._rivals(v, step, near):
            cost = step * self.value(rival) + inner(rival - v, rival - v) / 2
            # A set's value may be lenient, so a point that was not projected must gain more.
            if cost < lowest and (is_projected or not self.function.is_set or cost < reached - 1e-3 * (size + 1)):
                best, lowest = rival, cost
        if best is None:
            return None
        verdict = f"{self.label('prox')} is wrong: another point has a lower cost, step * value(x) + |x - v|^2 / 2."
        return verdict, {"prox(v, step)": near, "its cost": reached, "other point": best, "other cost": lowest}

    def _rivals(self, v: Array, step: float, near: Array) -> Iterator[tuple[Array, bool]]:
        scale, prox = float(np.abs(v).max()) or step, self.function.prox
        ends = [prox(v, factor * step) for factor in (0.5, 0.9, 1.1, 2.0)]
        ends += [prox(np.array(v + length * scale * noise), step) for noise in self.noise[:2] for length in (1, -0.1)]
        for end in ends:
            yield from ((np.array(near + share * (end - near)), True) for share in (1, 0.1, 0.01))
        yield from ((np.array(end), False) for end in (v, 0 * v))
        worst = 1.0 * (np.abs(v) == np.abs(v).max())
        moves = [near, v - near, *(scale * d for d in (np.sign(near), worst, np.ones(v.shape), *self.axes))]
        for move in moves:
            yield from ((np.array(near + share * move), False) for share in (0.1, -0.1, 0.02, -0.02, 1e-3, -1e-3))

    def subgradient(self, v: Array, step: float) -> tuple[Array, Array, float] | None:
        """A point, a subgradient there, and its relative accuracy; None at a kink that differences cannot resolve."""
        if self.has("prox"):
            near = self.function.prox(v, step)
            return near, np.array((v - near) / step), 100 * self.tol
        if not np.isfinite(middle := self.value(v)) or not v.any():
            return None
        nudge, entries = 1e-7 * np.abs(v).max(), np.arange(v.size).reshape(v.shape)
        ahead, behind = (
            np.array([self.value(np.array(v + step * (entries == entry))) - middle for entry in range(v.size)])
            for step in (nudge, -nudge)
        )
        if not np.abs(ahead + behind).max() + 1e-15 * abs(middle) <= 1e-5 * np.abs(ahead).max():
            return None
        return v, ((ahead - behind) / (2 * nudge)).reshape(v.shape), max(1e-4, self.tol)

    def norm_scales(self, x: Array, c: float) -> Broken:
        verdict = f"{self.label('dual_norm')} is for norms, but {self.label('value')} is not one:"
        plain, scaled = self.value(x), self.value(np.array(c * x))
        if not abs(scaled - c * plain) <= self.tol * abs(scaled):
            return f"{verdict} it does not scale with x.", {"c * value(x)": c * plain, "value(c * x)": scaled}
        rest = self.function.prox(x, 1e6 * inner(x, x) / plain) if plain > 0 and self.has("prox") else x
        for point in (x, np.ones(x.shape), -np.ones(x.shape), *self.axes, rest):
            is_spurious = point is rest and np.abs(rest).max() <= 1e-4 * np.abs(x).max()
            if not is_spurious and point.any() and self.value(point) <= 1e-12 * abs(plain) * (point is rest):
                return f"{verdict} it is not positive away from zero.", {"x": point, "value(x)": self.value(point)}
        return None

    def _aligned(self, v: Array) -> list[Array]:
        """Directions that have a large product with v."""
        top = np.sign(v) * (np.arange(v.size) == np.abs(v).argmax()).reshape(v.shape)
        return [np.array(direction) for direction in (v, np.sign(v), top, np.maximum(v, 0), np.minimum(v, 0))]

    def dual_norm_bounds(self, v: Array) -> Broken:
        dual = self.function.dual_norm(v)
        for x in self._aligned(v):
            if x.any() and not inner(v, x) <= dual * self.value(x) * (1 + 100 * self.tol):
                figures = {"dual_norm(v)": dual, "x": x, "v @ x": inner(v, x), "value(x)": self.value(x)}
                return f"{self.label('dual_norm')} is too small: v @ x exceeds dual_norm(v) * value(x).", figures
        return None

    def dual_norm_is_reached(self, v: Array, step: float) -> Broken:
        if (found := self.subgradient(v, step)) is None:
            return None
        x, slope, accuracy = found
        dual, is_zero = self.function.dual_norm(slope), np.abs(x).max() <= accuracy * np.abs(v).max()
        if dual <= 1 + accuracy and (is_zero or dual >= 1 - accuracy):
            return None
        verdict = f"{self.label('dual_norm')} is wrong: it must be 1 at a subgradient g of x, or at most 1 if x is 0."
        return verdict, {"x": x, "g": slope, "dual_norm(g)": dual}

    def conjugate_is_reached(self, v: Array, step: float) -> Broken:
        if (found := self.subgradient(v, step)) is None:
            return None
        x, slope, accuracy = found
        value = self._value_at_prox(x)
        expected, given = inner(slope, x) - value, self.function.conjugate(slope)
        # Rounding may have put the subgradient just outside the conjugate's domain.
        for anchor in self._anchors() if given == np.inf else ():
            if (given := self.function.conjugate(np.array(slope + accuracy / 10 * (anchor - slope)))) < np.inf:
                break
        size = abs(value) + inner(np.abs(slope), np.abs(x) + np.abs(v))
        if abs(given - expected) <= accuracy * (size + 1e-3) or not np.isfinite(expected):
            return None
        if given == np.inf and accuracy > 100 * self.tol:  # differences cannot keep to a thin domain
            return None
        verdict = f"{self.label('conjugate')} is wrong: at a subgradient g of x it must be g @ x - value(x)."
        return verdict, {"x": x, "g": slope, "conjugate(g)": given, "g @ x - value(x)": expected}

    def _anchors(self) -> list[Array]:
        slopes = [found[1] for noise in self.noise if (found := self.subgradient(np.array(noise), 1.0))]
        return [np.zeros(self.shape), *([np.mean(slopes, axis=0)] if slopes else [])]

    def conjugate_bounds(self, v: Array) -> Broken:
        if (given := self.function.conjugate(v)) == np.inf:
            return None
        for x in (np.array(length * d) for d in self._aligned(v) for length in (0, 0.1, 1, 10, 100)):
            product, value = inner(v, x), self.value(x)
            if product - value > given + 1e3 * self.tol * (abs(product) + abs(value) + abs(given) + 1e-3):
                verdict = f"{self.label('conjugate')} is too small: it must be at least v @ x - value(x) for every x."
                return verdict, {"conjugate(v)": given, "x": x, "v @ x - value(x)": product - value}
        return None

    def cvxpy_evaluates(self, x: Array) -> Broken:
        import cvxpy as cp

        variable = cp.Variable(x.size)
        form, constraints = self.function.to_cvxpy(variable, self.shape)
        if constraints or not isinstance(form, cp.Expression) or [v.id for v in form.variables()] != [variable.id]:
            return None
        variable.value = x.ravel()
        given, expected = float(np.sum(form.value)), self.value(x)
        if not np.isfinite([given, expected]).all() or abs(given - expected) <= 100 * self.tol * (abs(expected) + 1e-3):
            return None
        return f"{self.label('to_cvxpy')} is not {self.label('value')}.", {"value(x)": expected, "cvxpy's": given}

    def cvxpy_minimises(self, v: Array) -> Broken:
        """This also reaches constraints, and variables that the form adds."""
        import cvxpy as cp

        variable = cp.Variable(v.size)
        form, constraints = self.function.to_cvxpy(variable, self.shape)
        problem = cp.Problem(cp.Minimize(form + cp.sum_squares(variable - v.ravel()) / 2), constraints)
        if solve_quietly(problem) is None:
            return None
        given = problem.value
        if problem.status != cp.OPTIMAL and not (problem.status == cp.INFEASIBLE and self.function.is_set):
            return None
        if self.has("prox"):
            x = self.function.prox(v, 1.0)
        elif variable.value is None or self.value(x := variable.value.reshape(v.shape)) == np.inf:
            # The cone solver's point may lie just outside the domain, so only v itself can be judged.
            x, slack = v, _CONE_ACCURACY * (1 + inner(v, v))
            is_deep = self.function.is_set and given < 1e-12 and self.value(np.array(0.99 * v)) == np.inf
            if given <= self.value(v) + slack and not is_deep:
                return None
        expected = self._value_at_prox(x) + inner(x - v, x - v) / 2
        if abs(given - expected) <= max(_CONE_ACCURACY, self.tol) * (1 + abs(expected) + inner(v, v)) < np.inf:
            return None
        verdict = f"{self.label('to_cvxpy')} is not {self.label('value')}: the least value(x) + |x - v|^2 / 2 differs."
        return verdict, {"x": x, "by value": expected, "by cvxpy": given}
