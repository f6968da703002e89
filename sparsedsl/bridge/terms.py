"""A flat sum as our terms: linear terms find the loss that they belong to, and small pieces are joined."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..language.expressions import Expression, Variable
from ..language.linear_maps import Product, through
from ..language.scalars import Scalar
from ..language.terms import Linear, Term
from ..linalg.least_squares.choice import least_preimage
from ..losses.precision import PrecisionLoss
from ..storage.columns import cheapest
from .affine import FEW, Affine, joined
from .losses import labelling_slopes, pieces_of, quantile_of
from .slopes import ROUNDING
from .summands import Entrywise, Summands

_SMALL = 32  # entries of a piece that a loop wrote
_MOST_SOLVED = 25_000_000  # entries of a matrix through which a square is completed


def terms_of(sums: list[Summands]) -> tuple[Term | None, Scalar | float]:
    """The sum of the terms, and the constant that they leave out."""
    for total in sums:
        _place_linear_terms(total)
    items = [(total, item) for total in sums for item in _batched(total.entrywise)]
    losses = _losses_among([item for _, item in items])
    found: list[tuple[Summands, Term]] = []
    for total, item in items:
        for piece in pieces_of(item, item in losses):
            if isinstance(piece, Term):
                found.append((total, piece))
            else:
                total.constant += piece
    found += [(total, term) for total in sums for term in total.terms]
    terms = [term if total.symbol is None else total.symbol * term for total, term in found]
    constants = [t.constant if t.symbol is None else t.constant * t.symbol for t in sums if t.constant]
    return sum(terms[1:], terms[0]) if terms else None, sum(constants[1:], constants[0]) if constants else 0.0


def _place_linear_terms(total: Summands) -> None:
    """As a loss's labels or a shift of some squares, if they can be."""
    for x, weight in total.log_dets:
        covariance = total.slopes.claim(x, np.ones(x.size, bool))
        total.constant -= float(np.sum(covariance * x.constant))
        total.terms.append(weight * PrecisionLoss.from_covariance(covariance.reshape(x.shape) / weight, _as_written(x)))
    if total.has_slopes:
        _claim_all(total)
    for item in total.entrywise:
        if (change := labelling_slopes(item) - item.slopes).any():
            total.slopes.add(item.z, -change * (np.abs(change) > ROUNDING * item.heights))
            _tilt(total, item, change)
    for variable, gradient in total.slopes.on_variables().items():
        total.terms.append(Linear(gradient @ variable.reshape(-1)))


def _as_written(x: Affine) -> Expression:
    """A variable by itself stays that very object."""
    (part, *others), is_plain = x.parts, not x.constant.any() and x.shape == x.lead.variable.shape
    return part.variable if is_plain and not (others or part.chain) and (part.factor == 1).all() else x.expression()


def _claim_all(total: Summands) -> None:
    items = total.entrywise
    labelled = [i for i in items if i.function in ("logistic", "exp", "log", "log_sum_exp") or _is_kink_in_data(i)]
    squares = [item for item in items if item.function == "square"]
    for item in labelled + squares:
        if item.z.lead.has_product:
            _claim(total, item)
    total.slopes.on_variables()
    for item in labelled + sorted(squares, key=lambda own: not own.z.lead.has_product):
        if not item.z.lead.has_product:
            _claim(total, item)
        elif item.function == "square" and (weights := _solved_for(item, total.slopes.on_variables())) is not None:
            total.slopes.add(item.z, -weights)
            _tilt(total, item, weights)


def _is_kink_in_data(item: Entrywise) -> bool:
    return item.function == "pos" and bool(item.centre.any())


def _claim(total: Summands, item: Entrywise) -> None:
    """Weights that make no labels stay, since some squares may still take them."""
    weights = total.slopes.claim(item.z, (item.heights > 0) | (item.function == "log"))
    slopes, slack = item.slopes + weights, ROUNDING * item.heights
    is_too_steep = item.function != "exp" and (slopes < -item.heights - slack).any()
    is_wrong = (slopes < 0).any() if item.function == "log" else is_too_steep or (slopes > slack).any()
    if item.function != "square" and is_wrong:
        total.slopes.add(item.z, weights)
    else:
        _tilt(total, item, weights)


def _tilt(total: Summands, item: Entrywise, weights: Array) -> None:
    item.slopes = item.slopes + weights
    total.constant += inner(weights, item.centre)


def _solved_for(item: Entrywise, gradients: Mapping[Variable, Array]) -> Array | None:
    """Weights on z that give these gradients for its variables, if there are any."""
    z, used = item.z, np.flatnonzero(item.heights > 0)
    variables = list(dict.fromkeys(part.variable for part in z.parts))
    width = sum(variable.size for variable in variables)
    is_likely = len(used) >= width or not item.centre.any()  # a quadratic form's factor may be short, and still serve
    if not (is_likely and any(v in gradients for v in variables)) or z.size * width > _MOST_SOLVED:
        return None
    blocks: dict[Variable, Any] = dict.fromkeys(variables, 0)
    for part in z.parts:
        blocks[part.variable] += through(part.folded(z.size), "after", sp.eye_array(part.variable.size, format="csr"))
    matrix = cheapest(sp.hstack(list(blocks.values()), format="csr")[used].tocsc())
    wanted = np.concatenate([gradients.get(v, np.zeros(v.size)) for v in variables])
    found, weights = least_preimage(matrix, wanted), np.zeros(z.size)
    if found is None or not np.abs(matrix.T @ found - wanted).max() <= ROUNDING * np.abs(wanted).max():
        return None
    weights[used] = found
    return weights


def _batched(items: list[Entrywise]) -> list[Entrywise]:
    """Many small pieces of one kind, as from a loop over samples or edges, become one."""
    kinds: dict[Hashable, list[Entrywise]] = {}
    for item in items:
        quantile = quantile_of(item) if item.function == "pos" else None
        variables = tuple(part.variable.uid for part in item.z.parts)
        is_small = item.z.size <= _SMALL or (item.function == "log_sum_exp" and item.z.shape[0] == 1)
        key = item.function, item.option, variables, item.z.lead.has_product, quantile and round(quantile, 13)
        kinds.setdefault(key if is_small else item, []).append(item)
    return [item for alike in kinds.values() for item in (_as_one(alike) if len(alike) > FEW else alike)]


def _as_one(items: list[Entrywise]) -> list[Entrywise]:
    first, z = items[0], joined([item.z for item in items])
    arrays: Any = {name: np.concatenate([getattr(i, name) for i in items]) for name in ("centre", "heights", "slopes")}
    if first.function == "log_sum_exp":
        z = z.reshaped((z.size // int(first.option), int(first.option)))
    return [replace(first, z=z, **arrays)]


def _losses_among(items: list[Entrywise]) -> set[Entrywise]:
    """Squares about data are a loss. Magnitudes about data, or else squares of a dense product, are if nothing is."""
    squares = [item for item in items if item.function == "square"]
    magnitudes = [item for item in items if item.function == "pos" and quantile_of(item) == 0.5]
    losses = set(items) - {*magnitudes, *(i for i in squares if not (i.centre.any() or i.slopes.any()))}
    dense = [i for i in squares if any(isinstance(s, Product) and not s.design.is_sparse for s in i.z.lead.chain)]
    return losses or {item for item in magnitudes if item.centre.any()} or set(dense[:1])
