"""A cvxpy problem's objective, constraints and variables' attributes, as ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..compiler.layout import plain_design
from ..errors import ModelError
from ..language.loss import Loss
from ..language.terms import Linear, Term, leaves
from ..losses.precision import PrecisionLoss
from ..storage.design import Ones
from .constraints import Constraints
from .nodes import kind
from .reader import Reader
from .terms import terms_of
from .walk import summands_of


class Translation:
    """`constant` is what the objective leaves out, and `duals` read each cvxpy constraint's multiplier off a fit."""

    def __init__(self, reader: Reader, objective: Any, constraints: Sequence[Any], variables: Sequence[Any]) -> None:
        found = Constraints(reader)
        for variable in variables:
            found.add_attributes(variable)
        self.duals = found.add_all(constraints)
        sign = -1.0 if kind(objective) == "maximize" else 1.0
        roots = [(objective.expr, np.full(objective.expr.shape, sign))]
        total, self.constant = terms_of(summands_of(reader, roots))
        while reader.pending:
            pending, reader.pending = reader.pending, []
            found.add_all(pending)
        if total is None and not (found.constraints or found.sets or found.semidefinite):
            raise ModelError("The cvxpy objective is constant, and there is no constraint. Give it something to do.")
        terms = [Linear(0 * next(iter(reader.variables.values())).sum()) if total is None else total, *found.sets]
        definite = [term.linear_predictor for _, term in leaves(terms[0]) if isinstance(term, PrecisionLoss)]
        terms += [own for variable, own in found.semidefinite if not any(variable is other for other in definite)]
        self.objective: Term = sum(terms[1:], terms[0])
        self.constraints = found.constraints
        _name_coefficients([self.objective, *(c.term for c in self.constraints if hasattr(c, "term"))])


def _name_coefficients(sums: list[Term]) -> None:
    """With one loss on `X @ w + b`, w is `fit.coef` and b is `fit.intercept`, as for a loss in short form."""
    losses = [term for total in sums for _, term in leaves(total) if isinstance(term, Loss)]
    if len(losses) != 1 or isinstance(losses[0], PrecisionLoss) or len(losses[0].linear_predictor.parts) != 2:
        return
    designs = [
        (variable, plain_design(chain, *losses[0].encoded_y.shape))
        for variable, chain in losses[0].linear_predictor.parts
    ]
    (coef, design), (intercept, ones) = sorted(designs, key=lambda pair: isinstance(pair[1], Ones))
    if isinstance(ones, Ones) and design is not None and not isinstance(design, Ones):
        losses[0].own_coef, losses[0].intercept = coef, intercept
