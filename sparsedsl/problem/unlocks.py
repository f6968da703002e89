"""What each method that a user's term lacks would unlock."""

from collections.abc import Iterator
from typing import Any

from ..atoms.opaque import Opaque
from ..atoms.separable import Separable
from ..atoms.support import Support
from ..compiler.model import Model
from ..language.data_term import RowSum

_VERIFY = "verify() and the cvxpy fallback"


def unlocks(model: Model) -> tuple[str, ...]:
    lines = []
    for piece in model.pieces:
        function, kind = piece.function, type(piece.source)
        if isinstance(function, Opaque | RowSum) and not kind.__module__.startswith("sparsedsl."):
            lines += [f"{kind.__name__}: {method} would unlock {gain}" for method, gain in _lacking(function)]
    return tuple(dict.fromkeys(lines))


def _lacking(function: Any) -> Iterator[tuple[str, str]]:
    if isinstance(function, RowSum):
        return _of_loss(function)
    if isinstance(function, Separable):
        return _of_separable(function)
    return _of_support(function) if isinstance(function, Support) else _of_penalty(function)


def _of_penalty(atom: Opaque) -> Iterator[tuple[str, str]]:
    if not atom.has("prox"):
        gap = ", and with is_norm a duality gap" * (atom.penalty.is_norm and not atom.has("dual_norm"))
        yield "prox(v, step)", f"the proximal and splitting solvers{gap}"
    if not (atom.has("dual_norm") or atom.has("conjugate")):
        if atom.is_set:
            yield "conjugate(v)", "a duality gap"
        else:
            yield "conjugate(v), or for a norm dual_norm(v) or is_norm = True,", "a duality gap and lambda_max"
    if not atom.has("to_cvxpy"):
        yield "to_cvxpy(x)", _VERIFY
    yield "if it is separable, entry_prox in an EntryPenalty or group_prox in a GroupPenalty", "the coordinate solver"


def _of_separable(atom: Separable) -> Iterator[tuple[str, str]]:
    unit = atom.functions.unit
    if not (atom.has("dual_norm") or atom.has("conjugate")):
        yield f"{unit}_conjugate(v), or for a norm is_norm = True,", "a duality gap and lambda_max"
    if not atom.has("to_cvxpy"):
        yield f"{unit}_to_cvxpy(x)", _VERIFY


def _of_support(atom: Support) -> Iterator[tuple[str, str]]:
    if not atom.has("dual_norm"):
        yield (
            "radius or maximum(u)" if atom.surrounds_zero else "a set with zero inside it",
            "a duality gap and lambda_max",
        )
    if not atom.has("to_cvxpy"):
        yield "maximum_to_cvxpy(u)", _VERIFY


def _of_loss(term: RowSum) -> Iterator[tuple[str, str]]:
    if not term.has("gradient"):
        yield "gradient(z, y)", "the proximal and smoothing solvers"
    if not term.has("curvature"):
        yield "curvature(z, y)" + ", with a gradient," * (not term.has("gradient")), "the coordinate solver"
    if not term.has("prox"):
        yield "prox(v, step, y), or a gradient and a curvature,", "the splitting solver"
    if not term.has("conjugate"):
        yield "conjugate(u, y)", "a duality gap"
    if not term.has("to_cvxpy"):
        yield "to_cvxpy(z, y)", _VERIFY
