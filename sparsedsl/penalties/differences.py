"""Penalties on differences between neighbours."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..atoms import Composed, Differences, Edges, GroupNorms, IndexSets, Magnitudes, Squares
from ..atoms.base import Atom
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..options import checked_choice, is_position
from ..structure.axis import Domain, axis_of
from ..structure.graphs import read_graph
from .options import checked_axis

# Past this order the differences' coefficients are not exact in floating point.
_HIGHEST_ORDER = 50


class _OnGraph(Penalty):
    def __init__(self, graph: Any, x: Expression | None, edge_attr: str | None, axis: int) -> None:
        name = type(self).__name__
        refuse_expression(graph, f"{name}(graph, x), or for a chain {name}(x=x)")
        super().__init__(x)
        self._graph, self._axis = None if graph is None else read_graph(graph, edge_attr), checked_axis(axis)

    def _match(self, domain: Domain) -> tuple[Edges, Array | None]:
        """The edges, and any negative self-loops' magnitudes. Such a loop compares x_u with -x_u."""
        axis = axis_of(domain, self._axis, type(self).__name__)
        return (Edges.chain(axis.size), None) if self._graph is None else self._graph.match(axis)

    def _spread(self, values: Array, domain: Domain) -> Array:
        return values[:, None] if self._axis < len(domain.shape) - 1 else values

    def _wording(self) -> tuple[str, str, str, str]:
        """The sum with its weight, then the difference, each as text and as LaTeX."""
        at = ":," * self._axis
        if self._graph is None:
            return "sum_j", r"\sum_j", f"<x>[{at}j+1] - <x>[{at}j]", f"<x>_{{{at}j+1}} - <x>_{{{at}j}}"
        return (
            "sum_uv |r_uv|",
            r"\sum_{(u,v)} |r_{uv}|",
            f"<x>[{at}u] - sign(r_uv) <x>[{at}v]",
            rf"<x>_{{{at}u}} - \mathrm{{sign}}(r_{{uv}}) \, <x>_{{{at}v}}",
        )


class Fused(_OnGraph):
    """The sum over edges (u, v) of abs(r) * abs(x[u] - sign(r) * x[v]), where r is the edge's weight.

    `graph` is a networkx graph, an (m, 2) array or list of edges, or a symmetric sparse matrix; None is a chain. On a
    matrix, `axis` is the one that the nodes index, and `joint=True` takes each edge's 2-norm across the other axis.
    """

    def __init__(
        self,
        graph: Any = None,
        x: Expression | None = None,
        *,
        edge_attr: str | None = "weight",
        axis: int = 0,
        joint: bool = False,
    ) -> None:
        super().__init__(graph, x, edge_attr, axis)
        self._joint = bool(checked_choice("joint", joint, (False, True)))
        total, latex_total, text, latex = self._wording()
        ord = 2 if joint else 1
        self.notation = f"{total} |{text}|_{ord}", rf"{latex_total} \left\|{latex}\right\|_{ord}"

    def _differences(self, domain: Domain) -> Differences:
        return Differences(self._match(domain)[0], self._axis, self._joint)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        edges, loops = self._match(domain)
        joint = self._joint and domain.size > edges.size
        atoms: list[Atom] = [Differences(edges, self._axis, joint)] if len(edges) else []
        if loops is not None and joint:
            nodes = np.flatnonzero(loops)
            singles = IndexSets.listed(np.ones(len(nodes), int), nodes)
            atoms.append(GroupNorms(singles, 2 * loops[nodes], axis=self._axis, joint=True))
        elif loops is not None:
            atoms.append(Magnitudes(2 * self._spread(loops, domain)))
        return atoms


class Laplacian(_OnGraph):
    """The sum over edges (u, v) of abs(r) * (x[u] - sign(r) * x[v])^2 / 2. It takes a graph as `Fused` does."""

    def __init__(
        self, graph: Any = None, x: Expression | None = None, *, edge_attr: str | None = "weight", axis: int = 0
    ) -> None:
        super().__init__(graph, x, edge_attr, axis)
        total, latex_total, text, latex = self._wording()
        self.notation = f"{total} |{text}|^2 / 2", rf"\tfrac12 {latex_total} \left\|{latex}\right\|^2"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        edges, loops = self._match(domain)
        atoms: list[Atom] = [] if loops is None else [Squares(4 * self._spread(loops, domain))]
        if len(edges):
            differences = Differences(edges, self._axis).composed(domain.shape)
            atoms.append(replace(differences, atom=Squares(edges.magnitudes[:, None])))
        return atoms


class TotalVariation(Penalty):
    """Over all entries, the 1-norm of the forward differences along all axes; with `isotropic`, their 2-norm."""

    def __init__(self, x: Expression | None = None, *, isotropic: bool = False) -> None:
        super().__init__(x)
        self._isotropic = bool(checked_choice("isotropic", isotropic, (False, True)))
        ord = 2 if isotropic else 1
        self.notation = f"sum_j |grad <x>[j]|_{ord}", rf"\sum_j \left\|\nabla <x>_j\right\|_{ord}"

    def _differences(self, domain: Domain) -> Differences:
        return Differences(Edges.grid(domain.shape))

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        edges = Edges.grid(domain.shape)
        if not self._isotropic or edges.listed is None:
            return [Differences(edges)] if len(edges) else []
        tails = edges.ends[0]
        counts = np.bincount(tails)
        gradients = IndexSets.listed(counts[counts > 0], np.arange(len(edges)))
        matrix = edges.matrix()[np.argsort(tails, kind="stable")]
        return [Composed(GroupNorms(gradients, np.ones(len(gradients))), matrix, (len(edges),))]


class TrendFilter(Penalty):
    """The sum of abs(diff(x, order + 1)) along an axis: order 0 is piecewise constant, and 1 piecewise linear."""

    def __init__(self, order: int, x: Expression | None = None, *, axis: int = 0) -> None:
        refuse_expression(order, "TrendFilter(order, x)")
        if not is_position(order) or not 0 <= order <= _HIGHEST_ORDER:
            raise ModelError(
                f"order is the pieces' degree, a whole number from 0 to {_HIGHEST_ORDER}, not {order!r}. "
                "To scale the penalty, multiply it."
            )
        super().__init__(x)
        self._order, self._axis = int(order), checked_axis(axis)
        along = ", axis=1" * self._axis
        self.notation = f"|diff(<x>, {order + 1}{along})|_1", rf"\left\|\Delta^{{{order + 1}}} <x>\right\|_1"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        size, n = axis_of(domain, self._axis, "TrendFilter").size, self._order + 1
        if size <= n:
            return []
        if n == 1:
            return [Differences(Edges.chain(size), self._axis)]
        stencil = [float((-1) ** (n - i) * math.comb(n, i)) for i in range(n + 1)]
        band = sp.diags_array(stencil, offsets=range(n + 1), shape=(size - n, size))
        slices = sp.eye_array(domain.size // size)
        matrix = sp.kron(*((slices, band) if self._axis else (band, slices)), format="csr")
        return [Composed(Magnitudes(np.ones(())), matrix, matrix.shape[:1])]
