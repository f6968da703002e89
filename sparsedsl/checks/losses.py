"""check_loss."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner
from ..atoms.base import Conic
from ..errors import ModelError
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from .laws import Broken, Effort, Laws

_SINGLE_ROWS, _ROWS = 4, 6
_SCALES = 1.0, 3.0, 0.3, 0.03


def check_loss(loss: Loss, *, seed: int = 0, trials: int = 40, tol: float = 1e-8) -> None:
    """Raise an `AssertionError` with a small counter-example if a loss is not convex, or its methods disagree.

    It tries random predictions against some rows of the loss's own y. The options are as for `check_penalty`.

    The predictions have sizes from about 0.03 to 3. A gradient and a curvature are compared with differences, and the
    class attributes and `slopes` with the value and the gradient.
    """
    effort = Effort(seed, trials, tol)
    if not isinstance(loss, Loss):
        is_class = isinstance(loss, type) and issubclass(loss, Loss)
        hint = f"Give it data: {loss.__name__}(X, y)." if is_class else "For a penalty, use check_penalty."
        raise ModelError(f"check_loss takes one loss, not {loss!r}. {hint}")
    whole = loss.data_term()
    for number, term in enumerate(_samples(whole, np.random.default_rng(seed))):
        targets = getattr(term, "targets", None)
        context = {"y": targets} if targets is not None and len(targets) <= _ROWS else {}
        centre = 0.0 if targets is None else _centre(term, targets)
        own = replace(effort, seed=seed + number, trials=trials if term.shape[0] > 1 else max(1, trials // 2))
        _LossLaws(_AsAtom(term), term.shape, own, context, centre, _SCALES).check()


def _centre(term: DataTerm, targets: Array) -> Array | float:
    """The targets, unless they are in other units than the predictions, as counts are."""
    with np.errstate(all="ignore"), contextlib.suppress(ModelError):
        if term.value(targets) <= term.value(np.ones(term.shape)):
            return targets
    return 0.0


def _samples(term: DataTerm, random: np.random.Generator) -> list[DataTerm]:
    """Single rows give the smallest counter-examples, and a few together show what a method does across rows."""
    if not isinstance(term, RowSum):
        return [term]
    targets = np.unique(term.targets, axis=0)
    picks = [[row] for row in np.unique(np.linspace(0, len(targets) - 1, _SINGLE_ROWS).astype(int))]
    tables = [targets[rows] for rows in picks] + [term.targets[random.integers(len(term.targets), size=_ROWS)]]
    samples: list[DataTerm] = [RowSum(term.loss, table, np.ones((len(table), 1))) for table in tables]
    try:
        with np.errstate(all="ignore"):
            for sample in samples:
                sample.value(np.ones(sample.shape))
    except ModelError:  # it holds an array of its own with one entry a row
        return [RowSum(term.loss, term.targets, np.ones((len(term.targets), 1)))]
    return samples


class _AsAtom:
    is_set = False

    def __init__(self, term: DataTerm) -> None:
        self.term, self.value, self.conjugate = term, term.value, term.conjugate
        self.loss = getattr(term, "loss", None)

    def has(self, method: str) -> bool:
        if method == "prox" and self.loss is not None:  # Newton's method may stand in for it
            return getattr(self.loss, method, None) is not None
        return method != "dual_norm" and self.term.has(method)

    def label(self, method: str) -> str:
        return f"{self.term.name}.{method}"

    def prox(self, v: Array, step: float) -> Array:
        return self.term.prox(v, np.full((len(v), 1), step))

    def to_cvxpy(self, z: Any, shape: Shape) -> Conic:
        return self.term.to_cvxpy(z)


class _LossLaws(Laws):
    def check_slopes(self) -> None:
        def draw(trial: int) -> dict[str, Array]:
            return {"z": self.point(trial), "d": self.random.standard_normal(self.shape)}

        if self.has("gradient"):
            self.uphold(self.gradient_is_the_slope, 2, draw)
            if self.has("curvature"):
                self.uphold(self.curvature_is_the_derivative, 2, draw)
        if self.function.loss is not None:
            self.uphold(self.declarations_hold, 1, lambda trial: {"z": self.point(trial)})

    def gradient_is_the_slope(self, z: Array, d: Array) -> Broken:
        """By convexity it lies between the backward and the forward difference, even at a kink."""
        width = 1e-6 * max(1, np.abs(z).max())
        behind, middle, ahead = (self.value(z + side * width * d) for side in (-1, 0, 1))
        if not np.isfinite([behind, middle, ahead]).all():
            return None
        gradient = self.function.term.gradient(z)
        slack = 100 * self.tol * (inner(np.abs(gradient), np.abs(d)) + abs(middle) + 1e-2)
        if (middle - behind) / width - slack <= inner(gradient, d) <= (ahead - middle) / width + slack:
            return None
        verdict = f"{self.label('gradient')} is wrong: along d, it is not the slope of {self.label('value')}."
        figures = {"gradient(z)": gradient, "gradient @ d": inner(gradient, d)}
        return verdict, figures | {"slope of value": float(f"{(ahead - behind) / (2 * width):.6g}")}

    def curvature_is_the_derivative(self, z: Array, d: Array) -> Broken:
        term, width = self.function.term, 1e-6 * max(1, np.abs(z).max())
        if not z.any() or not np.isfinite([self.value(z + side * width * d) for side in (-1, 1)]).all():
            return None  # at zero, solvers ask a piecewise loss for its typical curvature
        behind, middle, ahead = (term.gradient(z + side * width * d) for side in (-1, 0, 1))
        found, given = (ahead - behind) / (2 * width), term.curvature(z).times(d)
        slack = 1e4 * self.tol * np.abs(found).max() + 1e-8 * (np.abs(middle).max() + 1)
        is_kink = np.abs(ahead + behind - 2 * middle).max() > width * slack
        if is_kink or np.abs(given - found).max() <= slack:
            return None
        verdict = f"{self.label('curvature')} is wrong: along d, it is not the rate of {self.label('gradient')}."
        return verdict, {"curvature times d": given, "rate of gradient": found}

    def declarations_hold(self, z: Array) -> Broken:
        term, loss, value = self.function.term, self.function.loss, self.value(z)
        if value == np.inf:
            return None
        if loss.is_nonnegative and value < -self.tol:
            return f"{self.label('is_nonnegative')} is wrong: the value is negative.", {"value(z)": value}
        if loss.couples_outputs and abs((shifted := self.value(z + 1)) - value) > self.tol * (1 + abs(value)):
            verdict = f"{self.label('couples_outputs')} is wrong: shifting a row of z changes the value."
            return verdict, {"value(z)": value, "value(z + 1)": shifted}
        if loss.is_quadratic:
            third = self.value(2 * z) - 3 * value + 3 * self.value(0 * z) - self.value(-z)
            if not abs(third) <= self.tol * (1 + abs(self.value(2 * z)) + abs(self.value(-z))):
                verdict = f"{self.label('is_quadratic')} is wrong: the value's third difference is not zero."
                return verdict, {"value(2 z) - 3 value(z) + 3 value(0) - value(-z)": third}
        if self.has("slopes") and self.has("gradient"):
            (lower, upper), slope = term.dual_limits, term.gradient(z)
            if np.abs(np.clip(slope, lower, upper) - slope).max() > self.tol * np.abs(slope).max():
                verdict = f"{self.label('slopes')} is wrong: the gradient lies outside them."
                return verdict, {"slopes(y)[0]": lower, "slopes(y)[1]": upper, "gradient(z)": slope}
        return None

    def subgradient(self, v: Array, step: float) -> tuple[Array, Array, float] | None:
        if not self.has("gradient"):
            return super().subgradient(v, step)
        return (v, self.function.term.gradient(v), 100 * self.tol) if self.value(v) < np.inf else None
