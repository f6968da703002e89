"""Choosing among a formula's coefficients that give the same predictions, since its factors keep all their levels."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..language.loss import Loss, column_scales, sample_weights
from ..problem.sensitivity.system import System
from ..structure.builders import factors_of
from .variants import data_matrix

_ROUNDING = 1e-7


def identification(loss: Loss, system: System, change: Callable[[Array], Array]) -> Callable[[Array], Array] | None:
    """A linear map of the flat coefficients, to the equivalent ones of least standardised norm: first in the highest
    interactions, and last in the main effects.

    None without a formula, or if a direction in which the system is flat changes the prediction of any row.
    """
    if loss.table_encoding is None or (design := data_matrix(loss)) is None:
        return None
    form, flat, outputs = system.form, system.flat_directions(), loss.coef.size // design.shape[1]
    rng = np.random.default_rng(0)
    mixed = (flat @ rng.standard_normal(flat.shape[1])).reshape(form.shape)
    moved = form.design.times(mixed).reshape(len(loss.encoded_y), -1)
    moved = moved - moved.mean(axis=1, keepdims=True) * loss.couples_outputs
    moved = moved - moved[0] * form.loss.ignores_shifts
    if np.abs(moved).max() > _ROUNDING * np.abs(form.design.times(mixed * rng.standard_normal(form.shape))).max():
        return None
    scales = np.repeat(column_scales(design, np.ones(len(sample_weights(loss)))), outputs)[:, None]
    left, sizes, _ = np.linalg.svd(scales * np.column_stack([change(own) for own in flat.T]), full_matrices=False)
    free, steps = left[:, sizes > _ROUNDING * sizes[0]], []
    orders = np.repeat([len(factors_of(term)) for term, names in loss.terms.items() for _ in names], outputs)
    for order in np.unique(orders)[::-1]:
        own = free * (orders == order)[:, None]
        squares, directions = np.linalg.eigh(own.T @ own)
        seen = squares > _ROUNDING
        steps.append((free @ directions[:, seen] / squares[seen], (own @ directions[:, seen]).T))
        free = free @ directions[:, ~seen]

    def identified(coef: Array) -> Array:
        scaled = scales * coef.reshape(len(scales), -1)
        for moves, reads in steps:
            scaled = scaled - moves @ (reads @ scaled)
        return (scaled / scales).reshape(coef.shape)

    return identified
