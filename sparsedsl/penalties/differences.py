"""Penalties on differences between neighbours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array
from ..atoms import Composed, Differences, Edges, GroupNorms, IndexSets, Magnitudes, Squares
from ..atoms.base import Atom
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..options import checked_choice, is_position
from ..storage.labels import order_of, row_index
from ..storage.reading import as_finite
from ..structure.axis import Axis, Domain, axis_of
from ..structure.graphs import read_graph
from ..structure.stencils import Gradient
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

    def differences_on(self, domain: Domain) -> Differences:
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
    """Over all entries, the 1-norm of the forward differences along all axes; with `isotropic`, their 2-norm.

    No differences are taken along `channel_axis`, and with `isotropic` a pixel's 2-norm runs over its channels too.
    """

    _channel_axis: int | None = None

    def __init__(
        self, x: Expression | None = None, *, isotropic: bool = False, channel_axis: int | None = None
    ) -> None:
        super().__init__(x)
        self._isotropic = bool(checked_choice("isotropic", isotropic, (False, True)))
        if channel_axis is not None and not is_position(channel_axis):
            raise ModelError(f"channel_axis is the number of an axis, such as -1, or None, not {channel_axis!r}.")
        self._channel_axis, ord = None if channel_axis is None else int(channel_axis), 2 if isotropic else 1
        self.notation = f"sum_j |grad <x>[j]|_{ord}", rf"\sum_j \left\|\nabla <x>_j\right\|_{ord}"

    def _channels_of(self, domain: Domain) -> int | None:
        axis, count = self._channel_axis, len(domain.shape)
        if axis is not None and not -count <= axis < count:
            raise ModelError(
                f"channel_axis is {axis}, but the argument has shape {domain.shape}. Name one of its axes."
            )
        return None if axis is None else axis % count

    def differences_on(self, domain: Domain) -> Differences:
        return Differences(Edges.grid(domain.shape, self._channels_of(domain)))

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        gradient = Gradient(domain.shape, self._channels_of(domain))
        height = gradient.image_shape[0]
        if not self._isotropic or height < 2:
            return [self.differences_on(domain)] if height else []
        whole = IndexSets.listed(np.array([height]), np.arange(height))
        return [Composed(GroupNorms(whole, np.ones(1), axis=0), gradient, gradient.image_shape)]


class TrendFilter(Penalty):
    """The sum of abs(diff(x, order + 1)) along an axis: order 0 is piecewise constant, and 1 piecewise linear.

    With distinct `positions` t, in any order, the pieces are polynomials in t. The differences are then
    `D_(k+1) = D_1 diag(k / (t[i + k] - t[i])) D_k`, which the positions 0, 1, 2, ... leave as they are.
    """

    _positions: Array | None = None
    _position_labels: Sequence[Any] | None = None

    def __init__(self, order: int, x: Expression | None = None, *, axis: int = 0, positions: Any = None) -> None:
        refuse_expression(order, "TrendFilter(order, x)")
        if not is_position(order) or not 0 <= order <= _HIGHEST_ORDER:
            raise ModelError(
                f"order is the pieces' degree, a whole number from 0 to {_HIGHEST_ORDER}, not {order!r}. "
                "To scale the penalty, multiply it."
            )
        super().__init__(x)
        self._order, self._axis = int(order), checked_axis(axis)
        if positions is not None:
            self._positions, index = _checked_positions(positions), row_index(positions, "positions")
            self._position_labels = None if index is None else list(index)
        along = ", axis=1" * self._axis + ", positions" * (positions is not None)
        self.notation = f"|diff(<x>, {order + 1}{along})|_1", rf"\left\|\Delta^{{{order + 1}}} <x>\right\|_1"

    def _positions_on(self, axis: Axis) -> Array:
        assert self._positions is not None
        order = order_of(self._position_labels, axis.labels, "positions", "the variables")
        if len(positions := self._positions if order is None else self._positions[order]) != axis.size:
            raise ModelError(
                f"There are {len(positions)} positions, but the axis has {axis.size} entries. Give one each."
            )
        return positions

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis, n = axis_of(domain, self._axis, "TrendFilter"), self._order + 1
        size, t = axis.size, None if self._positions is None else self._positions_on(axis)
        if size <= n:
            return []
        order = np.arange(size) if t is None else np.argsort(t)
        if n == 1:
            is_sorted = t is None or (np.diff(t) > 0).all()
            edges = Edges.chain(size) if is_sorted else Edges(size, (order[:-1], order[1:]), np.ones(1))
            return [Differences(edges, self._axis)]
        stencils = _stencils(np.arange(n + 1.0) if t is None else t[order], n)
        columns, values = (
            sliding_window_view(order, n + 1).ravel(),
            np.broadcast_to(stencils, (size - n, n + 1)).flatten(),
        )
        band = sp.csr_array((values, columns.copy(), (n + 1) * np.arange(size - n + 1)), (size - n, size))
        matrix = along_axis(band, domain, self._axis)
        return [Composed(Magnitudes(np.ones(())), matrix, matrix.shape[:1])]


def along_axis(matrix: Any, domain: Domain, axis: int) -> Any:
    """On the flat argument, what applies the matrix to each of its slices along an axis."""
    slices = sp.eye_array(domain.size // matrix.shape[1])
    return (
        matrix
        if domain.size == matrix.shape[1]
        else sp.kron(*((slices, matrix) if axis else (matrix, slices)), format="csr")
    )


def _stencils(t: Array, count: int) -> Array:
    """A row for each difference of this order, with its coefficients on its neighbouring points."""
    rows = np.ones((len(t), 1))
    with np.errstate(all="ignore"):
        for k in range(count):
            rows = rows * (k / (t[k:] - t[:-k]))[:, None] if k else rows
            rows = np.pad(rows[1:], [(0, 0), (1, 0)]) - np.pad(rows[:-1], [(0, 0), (0, 1)])
    if not np.isfinite(rows).all():
        raise ModelError(
            "The positions are so close that their differences overflow. Rescale them, or lower the order."
        )
    return rows


def _checked_positions(positions: Any) -> Array:
    if np.asarray(positions).dtype.kind in "mM":
        raise ModelError(
            "positions are numbers, whose unit sets that of lam. For dates, pass days since the first one."
        )
    values = np.array(as_finite(positions, "positions"))
    if values.ndim != 1:
        raise ModelError(f"positions has one number for each entry along the axis, not shape {values.shape}.")
    for place in np.flatnonzero(np.diff(ordered := np.sort(values)) == 0)[:1]:
        raise ModelError(
            f"positions must be distinct, but {ordered[place]:g} repeats. Average the responses at each position, "
            "and pass their counts as sample_weight."
        )
    return values
