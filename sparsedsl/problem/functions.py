"""solve, explain, value and prox."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError
from ..language.concave import opened
from ..language.constraints import Constraint
from ..language.expressions import Expression, Variable
from ..language.loss import Loss
from ..language.terms import Term, leaves
from ..losses.squared import SquaredLoss
from ..options import non_negative
from ..storage.labels import column_labels, row_index
from ..storage.reading import as_finite
from .fit import Fit
from .plan import Plan
from .points import completed, read_point
from .problem import Params, Problem


def solve(
    objective: Term | Expression,
    constraints: Iterable[Constraint] = (),
    *,
    params: Params = None,
    solver: str = "auto",
    tol: float = 1e-6,
    atol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    warm_start: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Fit], Any] | None = None,
    **solver_options: Any,
) -> Fit:
    """Minimise the objective. The status is "optimal" once `gap <= tol * abs(objective) + atol`.

    Args:
        objective: a sum of losses, penalties and scalar affine expressions.
        constraints: comparisons of affine expressions, and bounds on terms such as `L1() <= t`.
        params: values by `Parameter` or by its name.
        solver: a solver's name. "auto" takes the first on the ladder that suits the model.
        tol: the gap to reach, relative to the objective; also the largest violation.
        atol: by default 1e-12 times the loss with only the intercept fitted, and at least the rounding error.
            Where terms cancel, it is at least 1e-12 times the sum of their magnitudes.
        max_iter: counts gradient steps or coordinate passes.
        time_limit: in seconds.
        warm_start: a `Fit`, an array of coefficients, or a mapping from variables to arrays.
        n_threads: the most threads for kernels and BLAS.
        progress: whether to show a progress line; by default only on long work in a terminal or a notebook.
        callback: gets the best `Fit` so far at each check of the whole problem, and stops the solve by returning True.
    """
    return Problem(objective, constraints, solver=solver).solve(
        params=params,
        tol=tol,
        atol=atol,
        max_iter=max_iter,
        time_limit=time_limit,
        warm_start=warm_start,
        n_threads=n_threads,
        progress=progress,
        callback=callback,
        **solver_options,
    )


def explain(objective: Term | Expression, constraints: Iterable[Constraint] = (), *, params: Params = None) -> Plan:
    """The structure found, the rewrites made, and the solver chosen. It solves nothing."""
    return Problem(objective, constraints).plan_at(params)


def value(term: Term, x: Any, *, params: Params = None) -> float:
    """A term at an array, or at a mapping from variables to arrays. A missing intercept is 0."""
    model = Model(term, spare=(spare := None if isinstance(x, Mapping) else _variable_like(x, "x")))
    model = Model(term, spare=spare, given=model.values(params)) if model.data else model
    point, values = completed(model, read_point(model, x, "x")), model.values(params)
    if any(piece.is_set and piece.function.value(piece.argument(point)) for piece in model.pieces):
        return np.inf
    return model.total(point, values)


def prox(penalty: Term, v: Any, step: float = 1.0, *, params: Params = None) -> Array:
    """The minimiser of `step * penalty(x) + |x - v|^2 / 2`, for any sum of convex penalties."""
    if not isinstance(penalty, Term) or any(isinstance(term, Loss) for _, term in leaves(penalty)):
        raise ModelError(f"prox takes a sum of penalties, not {penalty!r}. To minimise a loss, use solve.")
    if any(wrap for _, _, wrap in opened(penalty)):
        raise ModelError("prox takes convex penalties. For a stationary point, use solve with SquaredLoss(None, v).")
    given = {v for _, term in leaves(penalty) if term.x is not None for v in term.x.variables()}  # type: ignore[attr-defined]
    if len(given) > 1:
        raise ModelError("prox takes penalties of one variable. For several, use solve with a SquaredLoss on each.")
    variable, point = given.pop() if given else _variable_like(v, "v"), as_finite(v, "v")
    if point.shape != variable.shape:
        raise ModelError(f"v has shape {point.shape}, but {variable} has shape {variable.shape}.")
    if variable.column_scale is not None:
        raise ModelError("prox takes no standardised coefficients. Write the penalty without an expression.")
    distance = SquaredLoss(variable, v, reduction="sum")
    return solve(distance + non_negative("step", step) * penalty, params=params, tol=1e-12, atol=None).coef


def _variable_like(array: Any, what: str) -> Variable:
    """With the names of a Series or a frame."""
    variable, index = Variable(as_finite(array, what).shape), row_index(array)
    variable.axis_labels = None if index is None else list(index), column_labels(array, what)
    return variable
