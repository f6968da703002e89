"""Any number of losses as one, over their flattened predictions."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from ..atoms.base import Conic
from ..atoms.program import Program, Rows
from ..language.curvature import Curvature, ImplicitCurvature
from ..language.data_term import DataTerm
from ..storage.columns import Columns, dense, pick_columns, weighted_gram

_PANEL = 1 << 20  # entries that are made dense at a time


class Stacked(DataTerm):
    def __init__(self, terms: Sequence[DataTerm], outputs: int = 1) -> None:
        """Only one with no terms has several outputs."""
        self.terms, self.starts = terms, offsets([term.shape[0] * term.shape[1] for term in terms])
        self.shape = (int(self.starts[-1]), outputs)
        self.name = " + ".join(dict.fromkeys(term.name for term in terms))
        self.is_quadratic, self.floor = all(term.is_quadratic for term in terms), sum(term.floor for term in terms)
        self.has_asymptotes = any(term.has_asymptotes for term in terms)

    def pieces(self, z: Array) -> Iterator[tuple[DataTerm, Array]]:
        return ((t, z[self.starts[i] : self.starts[i + 1]].reshape(t.shape)) for i, t in enumerate(self.terms))

    @cached_property
    def rows_in_use(self) -> Array | None:
        used = np.ones(self.shape, bool)
        for term, own in self.pieces(used):
            if term.rows_in_use is not None:
                own[~term.rows_in_use] = False
        return None if used.all() else used[:, 0]

    def has(self, method: str) -> bool:
        return all(term.has(method) for term in self.terms)

    def kinks(self) -> Array:
        return np.hstack([term.kinks() for term in self.terms])

    def scaled(self, factor: float) -> "Stacked":
        return Stacked([term.scaled(factor) for term in self.terms])

    def value(self, z: Array) -> float:
        return sum((term.value(piece) for term, piece in self.pieces(z)), 0.0)

    def gradient(self, z: Array) -> Array:
        return _column([term.gradient(piece) for term, piece in self.pieces(z)]).reshape(self.shape)

    def curvature(self, z: Array) -> Curvature:
        return self._joined([term.curvature(piece) for term, piece in self.pieces(z)])

    def metric(self, z: Array, theta: Array) -> Curvature:
        pairs = zip(self.pieces(z), self.pieces(theta), strict=True)
        return self._joined([term.metric(piece, dual) for (term, piece), (_, dual) in pairs])

    def _joined(self, parts: Sequence[Curvature]) -> Curvature:
        diagonal = _column([np.broadcast_to(p.diagonal, t.shape) for p, t in zip(parts, self.terms, strict=True)])
        if all(part.is_diagonal for part in parts):
            return Curvature(diagonal)
        return _StackedCurvature(diagonal, parts, self)

    def conjugate(self, theta: Array) -> float:
        return sum((term.conjugate(piece) for term, piece in self.pieces(theta)), 0.0)

    def conjugate_near(self, theta: Array, shrink: float, z: Array) -> float:
        pairs = zip(self.pieces(theta), self.pieces(z), strict=True)
        return sum((term.conjugate_near(dual, shrink, piece) for (term, dual), (_, piece) in pairs), 0.0)

    def admitted(self, theta: Array) -> Array:
        return _column([term.admitted(piece) for term, piece in self.pieces(theta)]).reshape(self.shape)

    def usual_curvature(self) -> Array | None:
        found: list[Any] = [term.usual_curvature() for term in self.terms]
        known = [own.mean() for own in found if own is not None]
        sizes = zip(found, np.diff(self.starts), strict=True)
        return np.concatenate([np.full(n, min(known)) if own is None else own for own, n in sizes]) if known else None

    def slope_limits(self) -> tuple[Array, Array]:
        limits = [term.slope_limits() for term in self.terms]
        return _column([lower for lower, _ in limits]), _column([upper for _, upper in limits])

    def steepness(self, theta: Array) -> float:
        return sum((term.steepness(piece) for term, piece in self.pieces(theta)), 0.0)

    def gauge(self, theta: Array) -> float:
        return max((term.gauge(piece) for term, piece in self.pieces(theta)), default=1.0)

    def prox(self, v: Array, steps: Array) -> Array:
        pairs = zip(self.pieces(v), self.pieces(np.broadcast_to(steps, v.shape)), strict=True)
        return _column([term.prox(piece, own) for (term, piece), (_, own) in pairs])

    def evened(self, steps: Array) -> Array:
        return _column([term.evened(own) for term, own in self.pieces(np.broadcast_to(steps, self.shape))])

    def margins(self, z: Array) -> tuple[Any, Any]:
        rising, level = zip(*(term.margins(piece) for term, piece in self.pieces(z)), strict=True)
        return sp.block_diag(rising, format="csr"), sp.block_diag(level, format="csr")

    def write(self, program: Program, z: Rows) -> None:
        for i, term in enumerate(self.terms):
            term.write(program, z[self.starts[i] : self.starts[i + 1]])

    def to_cvxpy(self, z: Any) -> Conic:
        forms = [term.to_cvxpy(z[self.starts[i] : self.starts[i + 1]]) for i, term in enumerate(self.terms)]
        return sum(value for value, _ in forms), [c for _, constraints in forms for c in constraints]


def _column(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])[:, None]


class _StackedCurvature(ImplicitCurvature):
    def __init__(self, diagonal: Array, parts: Sequence[Curvature], loss: Stacked) -> None:
        super().__init__(diagonal)
        self.parts, self.loss = parts, loss

    def times(self, change: Array) -> Array:
        return _column(
            [part.times(piece) for part, (_, piece) in zip(self.parts, self.loss.pieces(change), strict=True)]
        )

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        block = pick_columns(columns, rows)
        hessian = np.zeros((len(rows), len(rows)))
        for i, (part, term) in enumerate(zip(self.parts, self.loss.terms, strict=True)):
            own = slice(self.loss.starts[i], self.loss.starts[i + 1])
            if part.is_diagonal:
                hessian += weighted_gram(block[own], self.diagonal[own, 0])
                continue
            mine, width = block[own], max(1, _PANEL // (own.stop - own.start))
            for first in range(0, len(rows), width):
                panel = dense(mine[:, first : first + width]).T
                pushed = np.array([part.times(column.reshape(term.shape)).ravel() for column in panel])
                hessian[first : first + width] += pushed @ mine
        return hessian
