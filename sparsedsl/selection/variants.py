"""Variants of a problem that share its data and its matched structures."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..compiler.compiled import Compiled
from ..compiler.model import Piece
from ..language.data_term import DataTerm, RowSum
from ..language.expressions import Expression, Variable
from ..language.linear_maps import Product
from ..language.loss import Loss, column_scales, sample_weights
from ..language.scalars import Multiplier, Parameter
from ..problem.problem import Problem
from ..storage.design import Design, Ones


def boosted(problem: Problem, pieces: Sequence[Piece], boost: Parameter) -> Problem:
    """With one more parameter, which multiplies these pieces."""
    model, chosen, extra = copy.copy(problem.compiled.model), set(pieces), Multiplier(1.0, boost)
    model.pieces = [replace(p, multiplier=p.multiplier * extra) if p in chosen else p for p in model.pieces]
    model.parameters = [*model.parameters, boost]
    return problem.with_compiled(Compiled(model))


def on_rows(problem: Problem, counts: Sequence[Array]) -> Problem:
    """With each loss's rows, or its entries, taken so many times each, and standardised afresh. X is not copied."""
    model = copy.copy(problem.compiled.model)
    pairs = list(zip(model.losses, counts, strict=True))
    terms = {id(loss): _term_over(loss, own) for loss, own in pairs}
    rescaled = {loss.coef: _rescaled(reweighted(loss, own)) for loss, own in pairs if loss.is_standardized}
    pieces = []
    for piece in model.with_pieces_of(
        [reweighted(*pair) if pair[1].ndim == 1 else pair[0] for pair in pairs], model.pieces
    ):
        function = terms.get(id(piece.source), piece.function)
        pieces.append(replace(piece, function=function, expression=_renamed(piece.expression, rescaled)))
    model.pieces, model.variables = pieces, [rescaled.get(variable, variable) for variable in model.variables]
    model.is_resampled = True
    return problem.with_compiled(Compiled(model))


def total_over(loss: Loss, counts: Array) -> DataTerm:
    """The loss summed over its rows or entries, each taken so many times, with their sample weights."""
    twin = copy.copy(loss)
    twin.takes_mean = False
    return _term_over(twin, counts)


def _term_over(loss: Loss, counts: Array) -> DataTerm:
    if counts.ndim == 1:
        return reweighted(loss, counts).data_term()
    term = loss.data_term()
    assert isinstance(term, RowSum)
    weights = np.broadcast_to(term.weights, term.shape)
    kept = weights * counts
    return RowSum(term.loss, term.targets, kept * (weights.sum() / kept.sum()) if loss.takes_mean else kept)


def reweighted(loss: Loss, counts: Array) -> Loss:
    twin = copy.copy(loss)
    twin.given_weights = counts * sample_weights(loss)
    return twin


def data_matrix(loss: Loss) -> Design | None:
    """X, if the loss's predictions have exactly one."""
    last = [chain[-1] for _, chain in loss.linear_predictor.parts if chain]
    designs = [step.design for step in last if isinstance(step, Product) and not isinstance(step.design, Ones)]
    return designs[0] if len(designs) == 1 and designs[0].shape[0] == len(loss.encoded_y) else None


def _rescaled(loss: Loss) -> Variable:
    """The same variable, by its id, with the scale of the rows that count."""
    coef, design, weights = copy.copy(loss.coef), data_matrix(loss), sample_weights(loss)
    assert design is not None
    coef.column_scale = column_scales(design, weights)
    return coef


def _renamed(expression: Expression, variables: Mapping[Variable, Variable]) -> Expression:
    if not variables:
        return expression
    parts = tuple((variables.get(variable, variable), chain) for variable, chain in expression.parts)
    return Expression(expression.shape, parts, expression.constant, expression.as_formula())
