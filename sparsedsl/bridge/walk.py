"""The walk down a cvxpy expression. It carries a weight for each entry, so any way to write a sum gives the same."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array, Shape, offsets
from ..language.scalars import Scalar
from .atoms import ATOMS
from .nodes import LINEAR, REARRANGING, kind, sources, spread, unknown
from .reader import Reader
from .summands import Summands

Weighted = tuple[Any, Array, Scalar | None]  # `symbol * sum(weights * node)`


def summands_of(reader: Reader, roots: list[tuple[Any, Array]]) -> list[Summands]:
    """Of the sum of `weights * node` over the roots. The walk keeps its own stack, so no sum is too long."""
    found: dict[Hashable, Summands] = {}

    def under(symbol: Scalar | None) -> Summands:
        key = None if symbol is None else symbol.key
        return found[key] if key in found else found.setdefault(key, Summands(symbol))

    stack: list[Weighted] = [(node, weights, None) for node, weights in reversed(roots)]
    while stack:
        node, weights, symbol = stack.pop()
        name = kind(node)
        if not weights.any():
            continue
        if node.is_constant():
            _add_constant(reader, node, weights, symbol, under)
        elif name in ("add", "negate", "multiply", "divide", "sum", "trace") or (
            name in LINEAR and not reader.is_affine(node)
        ):
            stack += reversed(list(_below(reader, node, weights, symbol)))
        elif reader.is_affine(node):
            under(symbol).add_linear(reader.affine(node), weights.ravel())
        elif name in ATOMS:
            stack += [(*rest, symbol) for rest in ATOMS[name](reader, under(symbol), node, weights) or ()]
        else:
            raise unknown(node)
    return list(found.values())


def _add_constant(
    reader: Reader, node: Any, weights: Array, symbol: Scalar | None, under: Callable[[Scalar | None], Summands]
) -> None:
    if isinstance(own := reader.scalar(node), Scalar):
        under(own if symbol is None else symbol * own).constant += float(weights.sum())
    else:
        under(symbol).constant += float(np.sum(weights * reader.array(node)))


def _below(reader: Reader, node: Any, weights: Array, symbol: Scalar | None) -> Iterator[Weighted]:
    """The weights that a linear atom puts on its arguments."""
    name = kind(node)
    if name == "add":
        yield from ((argument, _summed_to(weights, argument.shape), symbol) for argument in node.args)
        return
    if name in REARRANGING:
        starts = offsets([argument.size for argument in node.args]) + 1
        totals = np.bincount(sources(node).ravel() + 1, weights.ravel(), starts[-1])
        yield from ((a, totals[starts[i] : starts[i + 1]].reshape(a.shape), symbol) for i, a in enumerate(node.args))
        return
    if (place := reader.varying(node)) is None:
        raise unknown(node, "It multiplies or divides by a variable")
    argument = node.args[place]
    if name == "negate":
        weights = -weights
    elif name == "sum":
        weights = spread(node, weights)
    elif name in ("multiply", "divide"):
        other = node.args[1 - place]
        # A parameter may be negative where it multiplies a linear term, and a multiplier may not.
        has_sign = other.is_nonneg() or other.is_nonpos() or not reader.is_affine(argument)
        if has_sign and isinstance(own := reader.scalar(other), Scalar):
            own, weights = (-own, -weights) if other.is_nonpos() else (own, weights)
            own = 1 / own if name == "divide" else own
            symbol = own if symbol is None else symbol * own
        else:
            weights = weights * reader.factor(node, place)
        weights = _summed_to(weights, argument.shape)
    elif name == "matmul" and all(own.ndim in (1, 2) for own in node.args):
        matrix = reader.matrix(node.args[1 - place])
        rows = (matrix if place else matrix.T).reshape(-1, argument.shape[0 if place else -1])
        adjoint = rows.T @ (weights if place else weights.T).reshape(rows.shape[0], -1)
        weights = (adjoint if place else adjoint.T).reshape(argument.shape)
    else:
        weights = (reader.jacobian(node, place).T @ weights.ravel()).reshape(argument.shape)
    yield argument, np.asarray(weights), symbol


def _summed_to(weights: Array, shape: Shape) -> Array:
    """The adjoint of broadcasting."""
    if weights.shape == shape:
        return weights
    padded = (1,) * (weights.ndim - len(shape)) + shape
    return np.reshape(weights.sum(tuple(i for i, size in enumerate(padded) if size == 1)), shape)
