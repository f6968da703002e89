"""A graph whose nodes are coloured by their fitted values."""

from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from scipy.sparse.csgraph import connected_components, shortest_path

from ..arrays import Array, offsets
from ..atoms import Edges
from ..errors import counted
from ..structure.ties import are_tied
from .drawing import GREY, MOST_LABELS, colour_bar, legend, name_of, name_points
from .structures import Table

_PIVOTS = 30
_MOST_REFINED = 300  # nodes, past which a layout by springs is slow
_MOST_PIECES = 9  # in the legend
_PLACES = (
    ((0, 8), "center", "baseline"),
    ((0, -8), "center", "top"),
    ((0, 8), "left", "baseline"),
    ((0, 8), "right", "baseline"),
    ((8, 0), "left", "center"),
    ((-8, 0), "right", "center"),
)


def draw_graph(ax: Any, table: Table, edges: Edges, points: Array | None = None) -> None:
    """Zeros are hollow. An edge inside a fused piece has its colour, and one between pieces is grey."""
    values, (tails, heads), count = table.values, edges.ends, edges.size
    tied, live = are_tied(values[tails], edges.signs[:, None] * values[heads]).all(axis=1), table.live
    piece = connected_components(_adjacency(count, tails[tied], heads[tied]), directed=False)[1]
    sizes, first = np.bincount(piece, live), np.unique(piece, return_index=True)[1]
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    levels = values[:, 0] if values.shape[1] == 1 else np.linalg.norm(values, axis=1)
    scale = _scale(levels[live])
    colours = np.where(live[:, None], scale.to_rgba(levels), 1.0)
    points = _layout(_adjacency(count, tails, heads)) if points is None else points
    is_small = count <= MOST_LABELS
    lines, inside = np.stack([points[tails], points[heads]], axis=1), tied & live[tails]
    width, area = (1.0, 140.0) if is_small else (0.3, float(np.clip(20_000 / count, 3, 60)))
    ax.add_collection(LineCollection(list(lines[~inside]), colors=[GREY], linewidths=width, zorder=1))
    ax.add_collection(LineCollection(list(lines[inside]), colors=colours[tails[inside]], linewidths=2 * width))
    rims = np.where(live[:, None], 0.6 * colours + [0, 0, 0, 0.4], GREY)  # so that a pale value is no zero
    ax.scatter(*points.T, s=area, c=colours, edgecolors=rims, linewidths=width, zorder=3)
    named = np.argsort(-np.abs(levels), kind="stable")[: count if is_small else 0]
    text = {"fontsize": "small", "in_layout": False}  # the legend and the colour bar lie just outside
    name_points(ax, ((name_of(table.rows, node), points[node], text) for node in named), _PLACES)
    dot, entries = {"marker": "o", "linestyle": "none"}, []
    for number in ranked if len(ranked) <= _MOST_PIECES else []:
        level, node = _level(values[piece == number], values[first[number]]), first[number]
        style = {"color": rims[node], "markerfacecolor": colours[node], **dot}
        entries.append((f"{counted(int(sizes[number]), 'node')} at {level}", style))
    if len(ranked) > 1 or np.ptp(np.sign(levels)) > 1:
        colour_bar(ax, scale, "norm of the " * (values.shape[1] > 1) + table.quantity, below=True)
    if zeros := count - np.count_nonzero(live):
        entries.append((f"{counted(zeros, 'node')} at 0", {"color": GREY, "markerfacecolor": "white", **dot}))
    if entries:
        legend(ax, entries)
    ax.margins(*((0.08, 0.16) if is_small else (0.03, 0.03)))
    ax.set_axis_off()


def _scale(levels: Array) -> ScalarMappable:
    """Values of both signs diverge from zero, as in a heat map. Others span their own range."""
    low, high = (levels.min(), levels.max()) if len(levels) else (0.0, 1.0)
    if low < 0 < high:
        return ScalarMappable(Normalize(-max(-low, high), max(-low, high)), "RdBu_r")
    margin = 0.0 if high - low > 1e-9 * abs(high) else abs(high) / 10
    return ScalarMappable(Normalize(low - margin, high + margin), "viridis")


def _level(members: Array, value: Array) -> str:
    """Negative edges put both signs in one piece."""
    if len(value) > 1:
        return f"norm {np.linalg.norm(value):.3g}"
    return f"{value[0]:.3g}" if (members * np.sign(value) > 0).all() else f"\N{PLUS-MINUS SIGN}{abs(value[0]):.3g}"


def _adjacency(count: int, tails: Array, heads: Array) -> Any:
    ends = np.r_[tails, heads].astype(np.int32), np.r_[heads, tails].astype(np.int32)
    return sp.csr_array((np.ones(2 * len(tails)), ends), shape=(count, count))


def _layout(adjacency: Any) -> Array:
    """Each component gets a square in proportion to its nodes, and the squares fill rows from the largest down."""
    component = connected_components(adjacency, directed=False)[1]
    sizes, order = np.bincount(component), np.argsort(component, kind="stable")
    starts, points = offsets(sizes), np.zeros((len(component), 2))
    x = y = drop = 0.0
    for number in np.argsort(-sizes, kind="stable"):
        nodes, side = order[starts[number] : starts[number + 1]], np.sqrt(sizes[number])
        if x and x + side > 1.2 * np.sqrt(len(component)):
            x, y, drop = 0.0, y - drop, 0.0
        own = np.zeros((1, 2)) if len(nodes) == 1 else _spread(adjacency[nodes][:, nodes], len(component))
        own = (own - (own.max(axis=0) + own.min(axis=0)) / 2) / (np.ptp(own, axis=0).max() or 1)
        points[nodes] = 0.8 * side * own + (x + side / 2, y - side / 2)
        x, drop = x + side, max(drop, side)
    return points


def _spread(adjacency: Any, total: int) -> Array:
    """Multidimensional scaling of the distances to a few far-apart nodes, which takes time linear in the edges."""
    count, distances = adjacency.shape[0], [shortest_path(adjacency, unweighted=True, indices=0)]
    while len(distances) < min(count, _PIVOTS):
        distances.append(shortest_path(adjacency, unweighted=True, indices=np.min(distances, axis=0).argmax()))
    squares = np.square(distances).T
    squares -= squares.mean(axis=0)
    vectors, spreads, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    points = vectors[:, :2] * np.sqrt(spreads[:2])
    points = points / np.abs(points).max() + np.random.default_rng(0).normal(0, 0.1 / np.sqrt(count), (count, 2))
    if total > _MOST_REFINED:
        return points
    refined = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(adjacency), pos=dict(enumerate(points)), weight=None)
    return np.array([refined[node] for node in range(count)])
