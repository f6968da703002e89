"""Nested groups as a dendrogram of live and pruned branches, beside the values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from ..arrays import Array
from ..structure.forest import Forest
from .drawing import AS_TEXT, COLOURS, GREY, MOST_LABELS, heat_map, name_of, name_points, name_ticks
from .spacing import SpacedTicks
from .structures import Table

_TREE_SHARE = 0.5  # of the axes' width
_PLACES = ((-3, 2), "right", "baseline"), ((-3, -2), "right", "top")


def draw_tree(ax: Any, table: Table, forest: Forest, names: Sequence[Any]) -> None:
    """The tree fills the left of `ax`, and the values an inset on the right, one row a leaf."""
    count = table.rows.size
    parent, group = _with_leaves(forest)
    height, place, live = _layout(parent, table.live)
    x, top = -height, height.max() + 0.5
    above = np.where(parent < 0, np.arange(len(parent)), parent)
    start = np.where(parent < 0, x - 0.5, x[above])
    elbows = np.stack([np.c_[start, place[above]], np.c_[start, place], np.c_[x, place]], axis=1)
    width = 1.5 if count <= MOST_LABELS else 0.6
    ax.add_collection(LineCollection(list(elbows[~live]), colors=[GREY], linewidths=0.7 * width, label="pruned"))
    ax.add_collection(LineCollection(list(elbows[live]), colors=[COLOURS[0]], linewidths=width, label="live"))
    ax.set(xlim=(-top, top * (1 / _TREE_SHARE - 1)), ylim=(count - 0.5, -0.5))
    ax.set_axis_off()
    ax.tick_params(labelleft=False)  # the inset shares its names, which this axes would typeset to measure them
    _name_branches(ax, parent, np.c_[x, place], live, [names[g] for g in group])
    _draw_values(ax.inset_axes((_TREE_SHARE, 0, 1 - _TREE_SHARE, 1), sharey=ax), table, np.argsort(place[:count]))


def _with_leaves(forest: Forest) -> tuple[Array, Array]:
    """The parents of the variables and then of the inner nodes; and each inner node's group.

    A group of one variable is that variable's leaf.
    """
    items = np.bincount(forest.owner + 1, minlength=len(forest) + 1)[1:]
    is_inner = (items > 1) | np.isin(np.arange(len(forest)), forest.parent)
    inner, count = forest.keeping(is_inner), len(forest.owner)
    parent = np.r_[inner.owner, inner.parent]
    return np.where(parent < 0, -1, parent + count), np.flatnonzero(is_inner)


def _layout(parent: Array, nonzero: Array) -> tuple[Array, Array, Array]:
    """Each node's height above its leaves, its place across them, and whether any of them is non-zero."""
    count, total = len(nonzero), len(parent)
    height, first, live = [0] * total, list(range(total)), nonzero.tolist() + [False] * (total - count)
    children: dict[int, list[int]] = {}
    for node, up in enumerate(parent.tolist()):
        children.setdefault(up, []).append(node)
        if up >= 0:
            height[up], first[up] = max(height[up], height[node] + 1), min(first[up], first[node])
            live[up] |= live[node]
    place, stack, placed = [0.0] * total, [-1], 0
    while stack:
        if (node := stack.pop()) in children:
            stack += sorted(children[node], key=first.__getitem__, reverse=True)
        else:
            place[node], placed = placed, placed + 1
    for node in range(count, total):
        below = [place[child] for child in children[node]]
        place[node] = (min(below) + max(below)) / 2
    return np.array(height, float), np.array(place), np.array(live)


def _name_branches(ax: Any, parent: Array, points: Array, live: Array, names: Sequence[Any]) -> None:
    """The inner nodes that have a text for a name and room for it: all of a small tree's, else the large ones."""
    count = len(parent) - len(names)
    leaves = [1] * count + [0] * len(names) + [0]
    for node, up in enumerate(parent.tolist()):
        leaves[up] += leaves[node]
    named = [node for node, name in enumerate(names, count) if isinstance(name, str | tuple)]
    roomy = sorted((node for node in named if leaves[node] * MOST_LABELS >= count), key=lambda node: -leaves[node])
    styles = [{"color": colour, "fontsize": "x-small"} for colour in ("grey", "black")]
    entries = ((names[node - count], points[node], styles[int(live[node])]) for node in roomy[:MOST_LABELS])
    name_points(ax, entries, _PLACES)


def _draw_values(ax: Any, table: Table, order: Array) -> None:
    values, rows = table.values[order], np.arange(len(order))
    ax.yaxis.tick_right()
    if values.shape[1] > 1:
        heat_map(ax, values, table.quantity, bar_below=True)
        ax.xaxis.tick_top()
        columns = table.columns
        name_ticks(ax.xaxis, [name_of(columns, i) for i in range(columns.size)])
    else:
        live = values[:, 0] != 0
        ax.hlines(rows[live], 0, values[live, 0], color=COLOURS[0], linewidth=np.clip(150 / len(rows), 0.8, 8))
        ax.axvline(0, color="black", linewidth=0.5)
        ax.set_xlabel(table.quantity, **AS_TEXT)
        SpacedTicks(ax.xaxis)
    if len(order) > MOST_LABELS:
        ax.set_yticks([])
        ax.yaxis.set_label_position("right")
        ax.set_ylabel(f"{np.count_nonzero(values.any(axis=1)):,} of {len(order):,} leaves are non-zero")
        return
    name_ticks(ax.yaxis, [name_of(table.rows, position) for position in order], np.abs(values).max(axis=1))
    for text, row in zip(ax.get_yticklabels(), ax.get_yticks().astype(int), strict=True):
        text.set_color("black" if values[row : row + 1].any() else "grey")
