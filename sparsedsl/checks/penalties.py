"""check_penalty.

It tries seeded points of sizes from about 0.003 to 100, and checks:

- convexity, at midpoints;
- a prox, against the cost of nearby points and of its own results at other steps;
- `is_norm`, by scaling and by a positive value away from zero;
- a dual norm or a conjugate, by equality at subgradients and the inequality elsewhere;
- a cvxpy form, against the value and the optimum of a small prox problem;
- `project`, `maximum` and `radius`, by the angles of a projection and the best point that it finds.

Compiled functions are checked as compiled, on one entry or one group. Declared atoms are checked through `prox`, on a
tenth as many points.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner
from ..atoms.base import Conic
from ..atoms.opaque import Opaque
from ..atoms.separable import Separable
from ..atoms.support import Support
from ..compiler.model import Model
from ..errors import ModelError
from ..language.expressions import Variable
from ..language.loss import Loss
from ..language.terms import Term, leaves
from ..problem.as_cvxpy import as_cvxpy
from ..problem.functions import prox
from ..problem.problem import Params
from .laws import Broken, Effort, Laws

_MOST_SIZES = 4  # of groups, each tried by itself


def check_penalty(
    penalty: Term, shape: Any = None, *, params: Params = None, seed: int = 0, trials: int = 40, tol: float = 1e-8
) -> None:
    """Raise an `AssertionError` with a small counter-example if a penalty is not convex, or its methods disagree.

    It tries random points, so passing is evidence and not proof.

    Args:
        penalty: one penalty, or a sum of them.
        shape: of the argument. It can be left out if the penalty names a variable.
        trials: about how many points each law is tried on.
        tol: the relative error that is put down to rounding. Raise it for a prox that iterates.
    """
    effort = Effort(seed, trials, tol)
    if not isinstance(penalty, Term) or any(isinstance(term, Loss) for _, term in leaves(penalty)):
        hint = f"Call it: {penalty.__name__}(...)." if isinstance(penalty, type) else "For a loss, use check_loss."
        raise ModelError(f"check_penalty takes a penalty, not {penalty!r}. {hint}")
    if shape is None and all(getattr(term, "x", None) is None for _, term in leaves(penalty)):
        raise ModelError("check_penalty needs the argument's shape, as in check_penalty(penalty, shape=(8,)).")
    spare = None if shape is None else Variable(shape)
    model = Model(penalty, spare=spare)
    if model.concave:
        raise ModelError(f"check_penalty tests convex penalties, and {model.concave_name} is not. Pass what it wraps.")
    if spare is not None and len(model.variables) == 1 and model.variables[0].shape != spare.shape:
        raise ModelError(f"The penalty's variable has shape {model.variables[0].shape}, not {spare.shape}.")
    opaque = [piece for piece in model.pieces if isinstance(piece.function, Opaque)]
    for piece in opaque:
        for laws in _laws_of(piece.function, piece.expression.shape, effort):
            laws.check()
    if len(opaque) < len(model.pieces):
        if len(model.variables) > 1 or model.variables[0].column_scale is not None:
            raise ModelError("check_penalty takes declared atoms on one unstandardised variable. Leave x out.")
        # Each prox is a solve, which is slower and no more exact than its gap.
        fewer = replace(effort, trials=max(1, trials // 10), tol=max(tol, 1e-7))
        Laws(_Whole(model, params), model.variables[0].shape, fewer).check()


def _laws_of(atom: Opaque, shape: Shape, effort: Effort) -> Iterator[Laws]:
    if isinstance(atom, Separable):  # one entry or one group gives the smallest counter-example
        sizes = np.unique(atom.sizes)
        for size in sizes[np.unique(np.linspace(0, len(sizes) - 1, _MOST_SIZES).astype(int))]:
            more = effort if atom.has_groups else replace(effort, trials=3 * effort.trials)
            yield Laws(replace(atom, sizes=np.array([size]), weights=np.ones(1)), (int(size),), more)
    else:
        yield (_SetLaws if isinstance(atom, Support) else Laws)(atom, shape, effort)


class _SetLaws(Laws):
    """The value and the prox both come from the projection, so that is tried first."""

    def check(self) -> None:
        self.uphold(self.projection_is_nearest, 4, lambda trial: {"a": self.point(trial), "b": self.point(trial)})
        if self.function.is_exact:
            self.uphold(self.maximum_is_reached, 1, lambda trial: {"u": self.point(trial)})
        super().check()

    def projection_is_nearest(self, a: Array, b: Array) -> Broken:
        project = self.function.project
        near = project(a)
        for other in (project(b), project(near), project(near + 0.01 * b), project(2 * a - near)):
            if inner(a - near, other - near) > self.tol * (inner(a, a) + inner(near, near) + inner(other, other)):
                verdict = (
                    f"{self.label('prox')} is not the projection onto a convex set: "
                    "some point between two that it returned is nearer to a."
                )
                return verdict, {"project(a)": near, "also returned": other}
        again = project(near)
        if inner(again - near, again - near) > self.tol * inner(near, near):
            verdict = f"{self.label('prox')} is not a projection: it moves a point that it returned."
            return verdict, {"project(a)": near, "project(project(a))": again}
        return None

    def maximum_is_reached(self, u: Array) -> Broken:
        a, given = self.function.maximiser(u), self.value(u)
        if abs(given - inner(a, u)) <= 100 * self.tol * inner(np.abs(a), np.abs(u)) + 1e-10 * np.abs(u).max():
            return None
        verdict = f"{self.label('value')} is not the maximum of a @ u over the set that {self.label('prox')} gives."
        return verdict, {"maximum(u)": given, "best a": a, "a @ u": inner(a, u)}


class _Whole:
    """Declared atoms, through the compiler and the solvers."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params, self.values = model, params, model.values(params)
        self.is_set = all(piece.is_set for piece in model.pieces)
        self.opaque = [piece.function for piece in model.pieces if isinstance(piece.function, Opaque)]

    def has(self, method: str) -> bool:
        return method in ("prox", "to_cvxpy") and all(atom.has(method) for atom in self.opaque)

    def label(self, method: str) -> str:
        names = dict.fromkeys(type(piece.source).__name__ for piece in self.model.pieces)
        return f"{' + '.join(names)}.{method}"

    def value(self, x: Array) -> float:
        point = {self.model.variables[0]: x}
        return np.inf if self.model.violation(point, self.values) > 1e-10 else self.model.total(point, self.values)

    def prox(self, v: Array, step: float) -> Array:
        return np.asarray(prox(self.model.objective, v, step, params=self.params))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        problem, variables = as_cvxpy(self.model, self.values)
        (own,) = variables.values()
        return problem.objective.expr, [*problem.constraints, cp.vec(own, order="C") == x]
