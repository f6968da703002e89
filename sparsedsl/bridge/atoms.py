"""One rule for each of cvxpy's nonlinear atoms that is known.

A rule adds `sum(weights * node)` to the summands, or returns the weighted nodes that it is equal to.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array
from ..language.linear_maps import Product
from ..language.terms import Term
from ..losses.labels import negative_entropy
from ..penalties.entropy import RelativeEntropy
from ..penalties.exclusive import ExclusiveLasso
from ..penalties.norms import GroupNorm, Norm
from ..penalties.nuclear import NuclearNorm
from ..penalties.sorted_l1 import SortedL1
from ..size_limits import why_too_large
from .affine import Affine, added, compact
from .nodes import dense, kind, reduced_axes, spread, unknown
from .reader import Reader
from .summands import Summands

Rest = list[tuple[Any, Array]] | None
_CANCELLED = "Its variables cancel. Write its value as a number"


def _argument(reader: Reader, node: Any, argument: Any = None, place: int = 0) -> Affine:
    """One that is not affine gives way to a variable that bounds it, if the atom is monotone in the right direction."""
    argument = node.args[place] if argument is None else argument
    if reader.is_affine(argument):
        return reader.affine(argument)
    if argument is node.args[place] and node.is_dcp():
        above = argument.is_convex()
        return reader.affine(reader.bounding(argument.shape, lambda t: [argument <= t if above else t <= argument]))
    raise unknown(
        node,
        f"It is known of affine expressions, and this one holds a {_first_curved(reader, argument)}. Bound that by a "
        "variable, in a constraint",
    )


def _first_curved(reader: Reader, node: Any) -> str:
    while inner := [argument for argument in node.args if not reader.is_affine(argument)]:
        node = inner[0]
    return kind(node) or type(node).__name__


def _unsigned(node: Any) -> Any:
    """For a function that ignores signs."""
    while kind(node) in ("abs", "negate"):
        node = node.args[0]
    return node


def under_magnitudes(node: Any) -> Any:
    """x, if the node holds the magnitude of each of its entries, as the row sums in a column's inf-norm do."""
    return node.args[0] if kind(node) in ("abs", "norm1") and node.size == node.args[0].size else None


def is_euclidean(node: Any) -> bool:
    """cvxpy takes the 2-norm of a column as a matrix norm."""
    return (kind(node) == "pnorm" and node.p == 2) or (kind(node) == "sigma_max" and 1 in node.args[0].shape)


def _magnitudes(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    weights, argument = spread(node, weights) if kind(node) == "norm1" else weights, node.args[0]
    if not reader.is_affine(argument) and argument.is_nonneg():
        return [(argument, weights)]
    x = _argument(reader, node)
    total.add_positive_part(x.scaled(2.0), weights.ravel(), node, x.scaled(-1.0))
    return None


def _extreme(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    sign = 1.0 if kind(node) == "maximum" else -1.0
    for argument, other in (node.args, node.args[::-1]) if len(node.args) == 2 else ():
        if sign > 0 and other.is_constant() and (band := _beyond_band(reader, argument, other)):
            for side in band:
                total.add_positive_part(side.broadcast(node.shape), weights.ravel(), node)
            return None
    if len(node.args) != 2 or not all(map(reader.is_affine, node.args)):
        return _by_a_bound(reader, total, node, weights)
    a, b = (_argument(reader, node, argument).broadcast(node.shape).scaled(sign) for argument in node.args)
    total.add_maximum(a, b, sign * weights.ravel(), node)
    return None


def _by_a_bound(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    """For the greatest or the least of several things."""
    import cvxpy as cp

    sign = 1.0 if kind(node) in ("max", "maximum") else -1.0
    refuse_negative(node, sign * weights)

    def constraints(t: Any) -> list[Any]:
        if kind(node) in ("max", "min") and t.size > 1:
            t = cp.vec(t, order="C")[spread(node, np.arange(t.size)).ravel()].reshape(node.args[0].shape, order="C")
        return [argument <= t if sign > 0 else t <= argument for argument in node.args]

    return [(reader.bounding(node.shape, constraints), weights)]


def _beyond_band(reader: Reader, node: Any, floor: Any) -> list[Affine]:
    """`pos(abs(r) - e)`, the loss of support vector regression, is `pos(r - e) + pos(-r - e)`."""
    varying = [argument for argument in node.args if not argument.is_constant()] if kind(node) == "add" else []
    if len(varying) != 1 or kind(varying[0]) != "abs" or reader.array(floor).any():
        return []
    shift = np.broadcast_to(sum(reader.array(a) for a in node.args if a is not varying[0]), node.shape).ravel()
    x = _argument(reader, varying[0]).broadcast(node.shape)
    return [x.scaled(sign).shifted(shift) for sign in (1.0, -1.0)] if (shift <= 0).all() else []


def _power(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    exponent = reader.exponent(node)
    if exponent not in (1, 2):
        raise unknown(
            node, "The powers that are known are 1 and 2. For a sum of others, write the norm, as in pnorm(x, p)"
        )
    return [(node.args[0], weights)] if exponent == 1 else _squares(reader, total, node, weights)


def _quad_over_lin(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    if not node.args[1].is_constant() and node.size == 1 and all(map(reader.is_affine, node.args)):
        import cvxpy as cp

        refuse_negative(node, weights)
        x, y = (cp.vec(argument, order="C") for argument in node.args)
        return [(reader.bounding(node.shape, lambda t: [cp.norm(cp.hstack([2 * x, y - t])) <= y + t]), weights)]
    if not node.args[1].is_constant() or not (divisor := reader.array(node.args[1]).item()) > 0:
        raise unknown(node, "It is known of affine expressions, with a positive divisor")
    return _squares(reader, total, node, spread(node, weights / divisor))


def _squares(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    """Of the entries of the node's argument."""
    inner = _unsigned(node.args[0])
    while is_euclidean(inner):
        inner, weights = _unsigned(inner.args[0]), spread(inner, weights)
    if kind(inner) == "max" and inner.args[0].size == inner.size:
        inner, weights = inner.args[0], spread(inner, weights)
    name = kind(inner)
    zeros = [argument for argument in inner.args if argument.is_constant() and not reader.array(argument).any()]
    if name in ("maximum", "minimum") and len(zeros) == 1 and len(inner.args) == 2:
        x = _argument(reader, node, inner.args[inner.args[0] is zeros[0]]).broadcast(inner.shape)
        total.add_squared_positive_part(x.scaled(1.0 if name == "maximum" else -1.0), weights.ravel(), node)
    elif name == "norm1":
        rows = rows_of(inner, _argument(reader, node, _unsigned(inner.args[0])))
        refuse_negative(node, weights)
        rows = rows.scaled(np.repeat(np.sqrt(weights.ravel() / weights.max()), rows.shape[1]))
        _add_term(total, node, 2 * weights.max(), rows, lambda x: ExclusiveLasso(rows.shape[1], x, axis=1))
    else:
        total.add_square(_argument(reader, node, inner), weights.ravel(), node)
    return None


def _quad_form(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    if not node.args[1].is_constant():
        raise unknown(node, "It is known with a constant matrix")
    x, matrix = _argument(reader, node), reader.matrix(node.args[1]) * weights.item()
    x, diagonal = x.reshaped((x.size,)), matrix.diagonal()
    if not np.isfinite(matrix.sum()):
        raise unknown(node, "Its matrix holds NaN or inf")
    if (matrix != 0).sum() == np.count_nonzero(diagonal):
        total.add_square(x, diagonal, node)
        return None
    root, heights = _by_edges(matrix) or _by_factor(node, matrix)
    total.add_square(x.mapped(Product(reader.design(root), 1), root.shape[:1]), heights, node)
    return None


def _by_edges(matrix: Any) -> tuple[Any, Array] | None:
    """A sparse matrix whose diagonal dominates, such as a Laplacian, is a sum of squares of pairs and entries."""
    if not sp.issparse(matrix):
        return None
    matrix = (matrix + matrix.T) / 2
    (tails, heads, values), size, diagonal = sp.find(sp.triu(matrix, 1)), matrix.shape[0], matrix.diagonal()
    rest = diagonal - np.bincount(np.r_[tails, heads], np.tile(np.abs(values), 2), size)
    rest[np.abs(rest) <= 64 * EPS * diagonal] = 0.0
    if (rest < 0).any():
        return None
    entries = sp.eye_array(size, format="csr")
    pairs = entries[tails] + sp.diags_array(np.sign(values)) @ entries[heads]
    return sp.vstack([pairs, entries[np.flatnonzero(rest)]]), np.r_[np.abs(values), rest[rest > 0]]


def _by_factor(node: Any, matrix: Any) -> tuple[Any, Array]:
    remedy = "Write sum_squares(R @ x) with a factor R"
    if reason := why_too_large("factor_rows", matrix.shape[0], "Its matrix's eigendecomposition", remedy):
        raise unknown(node, reason)
    scale = np.sqrt(np.abs(matrix.diagonal()))  # or a direction in small units would pass for rounding error
    scale[scale == 0] = 1.0
    scaled = dense(matrix + matrix.T) / 2 / np.outer(scale, scale)
    with suppress(np.linalg.LinAlgError):
        if (lower := np.linalg.cholesky(scaled)).diagonal().min() > 1e-4:  # else its rank is in doubt
            return lower.T * scale, np.ones(len(scale))
    values, vectors = np.linalg.eigh(scaled)
    if values[0] < -1e-10 * abs(values[-1]):
        raise unknown(node, "Its matrix is not positive semidefinite, so it is not convex")
    kept = values > len(values) * EPS * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * scale, np.ones(np.count_nonzero(kept))


def _logistic(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    total.add_logistic(_argument(reader, node), weights.ravel(), node)


def _exp(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    total.add_exp(_argument(reader, node), weights.ravel(), node)


def _log(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    refuse_negative(node, -weights)
    total.add_log(_varying(node, _argument(reader, node).shifted(kind(node) == "log1p")), -weights.ravel(), node)


def _varying(node: Any, x: Affine) -> Affine:
    if not x.parts:
        raise unknown(node, _CANCELLED)
    return x


def _entropy(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    """entr(x) is -rel_entr(x, 1), and kl_div(x, y) is rel_entr(x, y) - x + y."""
    name, (first, *others) = kind(node), node.args
    weights = (-weights if name == "entr" else weights).ravel()
    refuse_negative(node, weights)
    if others and not (first.is_constant() or others[0].is_constant()):
        raise unknown(node, "It is known where one of its arguments is constant")
    x, *rest = (_argument(reader, node, place=place).broadcast(node.shape) for place in range(len(node.args)))
    y = rest[0] if rest else Affine(node.shape, (), np.ones(()))
    if name == "kl_div":
        total.add_linear(added([y, x.scaled(-1.0)], node.shape), weights)
    if ((data := np.full(node.size, (y if x.parts else x).constant)) < 0).any() or (x.parts and not data.all()):
        raise unknown(node, "Its constant must be positive. Leave the other entries out, and constrain them to 0")
    if x.parts:
        used = np.flatnonzero(weights)
        x = x.reshaped((x.size,)) if len(used) == x.size else x.gathered(used)
        total.terms.append(RelativeEntropy(x.expression(), reference=data[used], weights=weights[used]))
    else:
        total.add_log(_varying(node, y), weights * data, node)
        total.constant += float(weights @ negative_entropy(data))
    return None


def _log_det(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    refuse_negative(node, -weights)
    total.log_dets.append((_varying(node, _argument(reader, node)), -weights.item()))


def _huber(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    x = _argument(reader, node, _unsigned(node.args[0]))
    if width := reader.array(node.M).item():
        total.add_huber(x, width, weights.ravel(), node)


def _log_sum_exp(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    total.add_log_sum_exp(_varying(node, rows_of(node, _argument(reader, node))), weights.ravel(), node)


def rows_of(node: Any, x: Affine) -> Affine:
    """One row for each entry of an atom that reduces x along axes."""
    axes = reduced_axes(node)
    return x.gathered(np.moveaxis(x.positions, axes, range(-len(axes), 0)).reshape(node.size, -1))


def _norm(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    name, argument = kind(node), node.args[0]
    if name == "max" and argument.size == node.size:  # as in cvxpy's 1-norm of a column
        return [(argument, spread(node, weights))]
    order = float(node.p) if name == "pnorm" else 2.0 if name == "sigma_max" else np.inf
    inner = under_magnitudes(argument) if name == "max" else argument
    if inner is None:
        return _by_a_bound(reader, total, node, weights)
    if order < 1 or (name == "sigma_max" and not is_euclidean(node)):
        raise unknown(node)
    x = _argument(reader, node, _unsigned(inner)).reshaped(argument.shape)
    if node.size == 1:
        if x.parts and not (lead := x.lead.factor).ndim:  # so that y - X @ w shows X itself
            x, weights = x.scaled(1 / lead), weights * abs(lead)
        _add_term(total, node, weights, x, lambda own: Norm(order, own))
        return None
    refuse_negative(node, weights)
    axis = int(len(x.shape) == 2 and reduced_axes(node) == (0,))
    options: dict[str, Any] = {"weights": weights.ravel() / weights.max(), "ord": order, "axis": axis, "joint": True}
    _add_term(total, node, weights.max(), x if axis else rows_of(node, x), lambda own: GroupNorm(1, own, **options))
    return None


def _nuclear(reader: Reader, total: Summands, node: Any, weights: Array) -> None:
    x = _argument(reader, node)
    _add_term(total, node, weights, x if len(x.shape) == 2 else x.reshaped((x.size, 1)), NuclearNorm)


def _sorted(reader: Reader, total: Summands, node: Any, weights: Array) -> Rest:
    if kind(node.args[0]) != "abs" and kind(node) == "sum_largest" and node.size == 1:
        import cvxpy as cp

        refuse_negative(node, weights)
        level = reader.bounding((), lambda t: [])
        return [
            (min(float(node.k), node.args[0].size) * level + cp.sum(cp.pos(node.args[0] - level)), weights.reshape(()))
        ]
    if kind(node.args[0]) != "abs" or node.size > 1:
        raise unknown(node, "It is known of abs(x), over all entries. Write it as a sum of sum_largest")
    x = _argument(reader, node, node.args[0].args[0])
    if kind(node) == "sum_largest":
        levels = np.clip(float(node.k) - np.arange(x.size), 0, 1)
    else:
        given = reader.array(node.args[1]).ravel()
        levels = -np.sort(-np.r_[given, np.zeros(x.size - len(given))])
    refuse_negative(node, levels)
    _add_term(total, node, weights, x, lambda own: SortedL1(levels, own))
    return None


def refuse_negative(node: Any, weights: Any) -> None:
    if np.min(weights) < 0:
        raise unknown(node, "It is subtracted, or has a negative weight, which is not convex")


def _add_term(total: Summands, node: Any, weight: Any, x: Affine, penalty: Callable[[Any], Term]) -> None:
    refuse_negative(node, weight)
    if x.parts:
        total.terms.append(float(compact(weight)) * penalty(x.expression()))
    elif x.constant.any():
        raise unknown(node, _CANCELLED)


ATOMS: dict[str, Callable[[Reader, Summands, Any, Array], Rest]] = {
    "abs": _magnitudes,
    "norm1": _magnitudes,
    "maximum": _extreme,
    "minimum": _extreme,
    "power": _power,
    "quad_over_lin": _quad_over_lin,
    "quadform": _quad_form,
    "logistic": _logistic,
    "exp": _exp,
    "log": _log,
    "log1p": _log,
    "entr": _entropy,
    "rel_entr": _entropy,
    "kl_div": _entropy,
    "log_det": _log_det,
    "min": _by_a_bound,
    "huber": _huber,
    "log_sum_exp": _log_sum_exp,
    "pnorm": _norm,
    "norm_inf": _norm,
    "max": _norm,
    "sigma_max": _norm,
    "normnuc": _nuclear,
    "dotsort": _sorted,
    "sum_largest": _sorted,
}
