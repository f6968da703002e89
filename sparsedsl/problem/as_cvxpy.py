"""A model in cvxpy, term by term. No rewrite comes between, so it is a check on the compiler too."""

from typing import Any

import numpy as np

from ..compiler.layout import constant_of
from ..compiler.model import Model, Piece, standardised
from ..language.data_term import DataTerm
from ..language.expressions import Variable
from ..language.linear_maps import through
from ..language.scalars import Values


def as_cvxpy(model: Model, values: Values) -> tuple[Any, dict[Variable, Any]]:
    """The problem, and the cvxpy variable for each of ours: in the same shape, or flat past two axes."""
    import cvxpy as cp

    model.require_convex("cvxpy", "Solve it with solver='auto'.")
    variables = {
        v: cp.Variable(v.shape if v.ndim <= 2 else v.size, name=v.name, symmetric=v.is_symmetric)
        for v in model.variables
    }
    flat = {variable: cp.vec(own, order="C") for variable, own in variables.items()}
    totals: dict[Any, list[Any]] = {price: [cp.Constant(0.0)] for price in (None, *model.budgets)}
    constraints = []
    for piece in model.pieces:
        if (weight := piece.multiplier.evaluate(values)) or piece.is_set:
            function, argument = piece.function, _argument(piece, flat)
            shape = () if isinstance(function, DataTerm) else (piece.expression.shape,)
            value, own = function.to_cvxpy(argument, *shape)
            totals[piece.price].append(weight * value)
            constraints += own
    constraints += [cp.sum(totals[price]) <= budget.bound.evaluate(values) for price, budget in model.budgets.items()]
    return cp.Problem(cp.Minimize(cp.sum(totals[None])), constraints), variables


def _argument(piece: Piece, flat: dict[Variable, Any]) -> Any:
    import cvxpy as cp

    parts = []
    for variable, chain in piece.expression.parts:
        own = flat[variable]
        if piece.sees_scale and variable.column_scale is not None:
            own = cp.multiply(standardised(variable, np.ones(variable.shape)).ravel(), own)
        parts.append(through(chain, "to_cvxpy", own))
    return sum(parts, cp.Constant(constant_of(piece.expression)))
