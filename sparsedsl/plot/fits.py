"""A fit, drawn on the structure of its penalty."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Piece
from ..errors import ModelError
from ..language.loss import Loss
from ..penalties.differences import TotalVariation, TrendFilter
from ..storage.labels import order_of, row_index
from ..storage.reading import as_array
from .drawing import (
    AS_TEXT,
    COLOURS,
    GREY,
    MOST_LABELS,
    axes,
    colour_by_group,
    expect,
    heat_map,
    label,
    legend,
    name_of,
    name_ticks,
)
from .graphs import draw_graph
from .results import Fit
from .structures import Groups, Table, has_groups, structured_pieces, table_of
from .terms import draw_term
from .trees import draw_tree


def plot_fit(fit: Fit, ax: Any = None, *, positions: Any = None, term: str | None = None) -> Any:
    """The fit on the first tree, groups or graph of its model; with none, its coefficients in order.

    `positions` places a graph's nodes: an x and a y for each variable, in their order, or by name in a frame
    or a mapping. `term` draws one term of a formula, or all those of one column: a curve, or a factor's levels.
    """
    expect(fit, "Fit", "plot_fit")
    if term is not None:
        return draw_term(fit, term, ax)
    piece = next(iter(structured_pieces(fit)), None)
    table = table_of(fit, piece)
    if positions is not None:
        points = _checked_positions(positions, table, piece)
        assert piece is not None
        draw_graph(ax := axes(ax), table, piece.function.edges, points)
        return ax
    ax = axes(ax)
    if piece is not None and has_groups(piece):
        _draw_groups(ax, fit, table, Groups.of(piece))
    elif piece is not None:
        _draw_fused(ax, fit, table, piece)
    elif table.columns.size > 1:
        _draw_matrix(ax, table, is_image=fit.coef.ndim == 2 and _has(fit, TotalVariation))
    elif _has(fit, TrendFilter):
        _draw_signal(ax, table, _observed(fit, table), "default")
    else:
        _draw_stems(ax, table, np.tile(COLOURS[0], (table.rows.size, 1)))
    return ax


def _checked_positions(positions: Any, table: Table, piece: Piece | None) -> Array:
    if piece is None or has_groups(piece) or piece.function.edges.size != table.rows.size:
        raise ModelError("positions places a graph's nodes, but this fit is not drawn on a graph. Leave it out.")
    is_mapping, names = isinstance(positions, Mapping), [name_of(table.rows, i) for i in range(table.rows.size)]
    points = as_array(list(positions.values()) if is_mapping else positions, "positions")
    own = list(positions) if is_mapping else row_index(positions)
    if (order := order_of(own, names, "positions", "the variables")) is not None:
        points = points[order]
    if points.shape != (table.rows.size, 2) or points.dtype.kind not in "iuf" or not np.isfinite(points).all():
        raise ModelError(f"positions must be {table.rows.size} x 2 finite numbers: an x and a y for each variable.")
    return points.astype(float)


def _draw_groups(ax: Any, fit: Fit, table: Table, groups: Groups) -> None:
    forest = groups.forest
    if forest is not None and (forest.parent.max() >= 0 or table.columns.size > 1):
        draw_tree(ax, table, forest, groups.names)
    elif table.columns.size > 1:
        _draw_matrix(ax, table)
    else:
        codes, names, shared = groups.for_colouring([fit])
        _draw_stems(ax, table, colour_by_group(ax, codes, np.abs(table.values[:, 0]), names, shared))


def _draw_fused(ax: Any, fit: Fit, table: Table, piece: Piece) -> None:
    atom, is_vector = piece.function, table.columns.size == 1
    tails, heads = atom.edges.ends
    if atom.axis is None and not is_vector:
        _draw_matrix(ax, table, is_image=piece.expression.ndim == 2 and table.rows.size > 1)
    elif is_vector and (np.abs(tails - heads) == 1).all():
        _draw_signal(ax, table, _observed(fit, table) if hasattr(piece.expression, "uid") else None, "steps-mid")
    elif (np.abs(tails - heads) == 1).all() and table.columns.size <= len(COLOURS) and table.rows.size > MOST_LABELS:
        _draw_signals(ax, table)
    elif (is_vector or atom.joint) and atom.edges.listed is not None:
        draw_graph(ax, table, atom.edges)
    else:
        _draw_matrix(ax, table)


def _has(fit: Fit, penalty: type) -> bool:
    pieces = [] if fit.origin is None else fit.origin.model.pieces
    return any(isinstance(piece.source, penalty) for piece in pieces)


def _observed(fit: Fit, table: Table) -> Array | None:
    """The data, where the model is one variable that stands for it; NaN where it has no weight."""
    model = fit.origin_for("plot").model
    loss = model.losses[0] if len(model.losses) == len(model.variables) == 1 else None
    if loss is None or loss.linear_predictor is not model.main or loss.encoded_y.shape != table.values.shape:
        return None
    if loss.classes is not None or type(loss).predict is not Loss.predict:
        return None
    weights = getattr(loss.data_term(), "weights", 0)
    return np.where(weights > 0, loss.encoded_y, np.nan)[:, 0]


def _draw_signal(ax: Any, table: Table, observed: Array | None, joins: str) -> None:
    line = {"color": COLOURS[0], "linewidth": 1.5}
    ax.plot(table.values[:, 0], drawstyle=joins, zorder=3, **line)
    _name_positions(ax, table)
    if observed is not None:
        dots = {"color": GREY, "marker": ".", "linestyle": "none"}
        ax.plot(observed, markersize=8 if len(observed) < 200 else 2, **dots)
        legend(ax, [("fit", line), ("data", dots)])
        ax.set_ylabel("")


def _draw_signals(ax: Any, table: Table) -> None:
    lines = [{"color": colour, "linewidth": 1.2} for colour in COLOURS[: table.columns.size]]
    for values, line in zip(table.values.T, lines, strict=True):
        ax.plot(values, drawstyle="steps-mid", **line)
    _name_positions(ax, table)
    legend(ax, [(label(name_of(table.columns, i)), line) for i, line in enumerate(lines)])


def _draw_stems(ax: Any, table: Table, colours: Array) -> None:
    values = table.values[:, 0]
    live = np.flatnonzero(values)
    ax.plot([-0.5, len(values) - 0.5], [0, 0], color="black", linewidth=0.5)
    ax.vlines(live, 0, values[live], colors=colours[live], linewidth=1)
    ax.scatter(live, values[live], s=25 if len(values) <= MOST_LABELS else 6, c=colours[live], zorder=3)
    _name_positions(ax, table)


def _name_positions(ax: Any, table: Table) -> None:
    rows = table.rows
    name_ticks(ax.xaxis, [name_of(rows, i) for i in range(rows.size)], np.abs(table.values).max(axis=1))
    ax.set_ylabel(table.quantity, **AS_TEXT)


def _draw_matrix(ax: Any, table: Table, is_image: bool = False) -> None:
    heat_map(ax, table.values, table.quantity, is_image=is_image)
    for ruler, axis, across in ((ax.yaxis, table.rows, 1), (ax.xaxis, table.columns, 0)):
        name_ticks(ruler, [name_of(axis, i) for i in range(axis.size)], np.abs(table.values).max(axis=across))
