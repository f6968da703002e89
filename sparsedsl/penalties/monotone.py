"""Order constraints."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp

from ..atoms import Bounds, Composed, Edges
from ..atoms.base import Atom
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..structure.axis import Domain, axis_of
from ..structure.graphs import read_graph
from ..structure.stencils import Rises
from .differences import along_axis
from .options import checked_axis


class Monotone(Penalty):
    """The set on which x[u] <= x[v] for each edge (u, v), or with no `graph` on which x does not fall along `axis`.

    `graph` is a networkx DiGraph, or an (m, 2) array or list of edges. Weights are ignored, and a cycle ties its nodes.
    For a falling x, write `Monotone(x=-w)`.
    """

    is_set = True

    def __init__(self, graph: Any = None, x: Expression | None = None, *, axis: int = 0) -> None:
        refuse_expression(graph, "Monotone(graph, x), or for a chain Monotone(x=x)")
        is_undirected = isinstance(graph, nx.Graph) and not graph.is_directed()
        if (
            is_undirected
            or isinstance(graph, nx.reportviews.EdgeView | nx.reportviews.EdgeDataView)
            or sp.issparse(graph)
        ):
            raise ModelError(
                "An order needs edges with a direction. Pass a networkx DiGraph, or a list of (lesser, greater)."
            )
        super().__init__(x)
        self._graph, self._axis = None if graph is None else read_graph(graph, None), checked_axis(axis)
        lesser, greater = (":," * self._axis + own for own in (("j", "j+1") if graph is None else "uv"))
        self.notation = f"[<x>[{lesser}] <= <x>[{greater}]]", rf"\left[<x>_{{{lesser}}} \le <x>_{{{greater}}}\right]"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis = axis_of(domain, self._axis, "Monotone")
        if self._graph is None:
            rises = Rises(domain.shape, self._axis)
            return [Composed(Bounds(0.0, np.inf), rises, rises.image_shape)] if axis.size > 1 else []
        lesser, greater, _ = self._graph.ends_on(axis)
        pairs = np.unique((lesser * axis.size + greater)[lesser != greater])
        if not len(pairs):
            return []
        matrix = along_axis(Edges(axis.size, divmod(pairs, axis.size), np.ones(1)).matrix(), domain, self._axis)
        return [Composed(Bounds(-np.inf, 0.0), matrix, matrix.shape[:1])]
