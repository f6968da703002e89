"""The axes, colours, labels and marks that the pictures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from ..arrays import Array
from ..errors import ModelError
from ..structure.axis import Axis
from .spacing import SpacedLabel, SpacedTicks

COLOURS = np.delete(colormaps["tab10"](np.arange(10)), 7, axis=0)  # grey is kept for what is zero or unnamed
GREY = np.array([0.75, 0.75, 0.75, 1.0])
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are never typeset
MOST_LABELS = 40
_LONGEST_LABEL = 32
_MOST_CELLS = 200


def axes(ax: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ModelError(f"ax must be one matplotlib Axes, or None for a new figure, not a {type(ax).__name__}.")
    return ax


def expect(given: Any, kind: str, function: str) -> None:
    if kind not in (own.__name__ for own in type(given).__mro__):
        raise ModelError(f"{function} draws a {kind}, not a {type(given).__name__}. Try its own .plot().")


def label(name: Any) -> str:
    """A taxonomy's node, which is a tuple of ranks, goes by the last."""
    text = " ".join(str(name[-1] if isinstance(name, tuple) and name else name).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def name_of(axis: Axis, position: Any) -> Any:
    return int(position) if axis.labels is None else axis.labels[position]


def name_ticks(ruler: Any, names: Sequence[Any], sizes: Array | None = None) -> None:
    """Name the positions along an x or y axis, by `sizes` if room is short; where they are too many, number some."""
    if len(names) > MOST_LABELS or (len(names) > 12 and list(names) == list(range(len(names)))):
        ruler.set_major_locator(MaxNLocator(integer=True))
        SpacedTicks(ruler)
    else:
        texts, size = [label(name) for name in names], "small" if len(names) <= 20 else "x-small"
        is_crowded = ruler is ruler.axes.xaxis and len(texts) * max(map(len, texts), default=0) > 20
        ruler.set_ticks(range(len(texts)), texts, fontsize=size, rotation=90 * is_crowded, **AS_TEXT)
        SpacedTicks(ruler, sizes)


def log_ticks(ruler: Any, values: Array) -> None:
    """For a logarithmic axis of these values. On a short one, matplotlib's own minor labels overlap."""
    if values.max() < 100 * values.min():
        ruler.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ruler.set_major_formatter("{x:g}")
    ruler.set_minor_formatter("")
    SpacedTicks(ruler)


def name_points(ax: Axes, entries: Iterable[tuple[Any, Array, dict[str, Any]]], places: Sequence[Any]) -> None:
    """Each entry is a name, a point and a style. Where room is short, the earlier ones keep their names."""
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    labels: list[SpacedLabel] = []
    for name, point, style in entries:
        labels.append(SpacedLabel(label(name), point, places, labels, bbox=box, **style, **AS_TEXT))
        ax.add_artist(labels[-1])


def legend(ax: Axes, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Beside the axes. Each entry is a text and the style of its line."""
    handles = [Line2D([], [], **style) for _, style in entries]
    options: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small", "frameon": False}
    for text in ax.legend(handles, [text for text, _ in entries], **options).get_texts():
        text.set(**AS_TEXT)


def colour_by_group(ax: Axes, codes: Array, sizes: Array, names: Sequence[Any], shared: Sequence[Any] = ()) -> Array:
    """One colour an item, and a legend. The groups with the largest items get the colours, and the rest are grey.

    `codes` is each item's position in `names`, or -1. `shared` names the active groups that colour no item.
    """
    largest = np.zeros(len(names) + 1)
    np.maximum.at(largest, codes, sizes)
    ranked = np.argsort(-largest[:-1], kind="stable")[: np.count_nonzero(largest[:-1])]
    shown, palette = np.sort(ranked[: len(COLOURS)]), np.tile(GREY, (len(largest), 1))
    palette[shown] = COLOURS[: len(shown)]
    entries = [(label(names[group]), {"color": palette[group]}) for group in shown]
    entries += [(label(name), {"color": "black", "linestyle": ":"}) for name in shared[: len(COLOURS) - len(shown)]]
    more = len(ranked) + len(shared) - len(entries)
    rest = [f"{more:,} more"] * bool(more) + ["in no group"] * bool(largest[-1])
    if entries := entries + [(", and ".join(rest), {"color": GREY})] * bool(rest):
        legend(ax, entries)
    return palette[codes]


def heat_map(ax: Axes, values: Array, quantity: str, *, bar_below: bool = False, is_image: bool = False) -> None:
    """Cell (i, j) lies at y = i and x = j. Exact zeros are blank, except in an image, which spans its own range."""
    rows, columns = values.shape
    limit = np.nanmax(np.abs(values), initial=0) or 1.0
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "aspect": "auto"}
    style = {"cmap": "viridis"} if is_image else {**style, "interpolation": "nearest"}
    shown = values if is_image else np.ma.masked_equal(_pooled(_pooled(values).T).T, 0)
    image = ax.imshow(shown, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5), origin="upper", **style)
    colour_bar(ax, image, quantity, below=bar_below)


def colour_bar(ax: Axes, colours: Any, quantity: str, *, below: bool) -> None:
    bar = ax.inset_axes((0, -0.05, 1, 0.03) if below else (1.02, 0, 0.03, 1))
    ax.figure.colorbar(colours, cax=bar, orientation="horizontal" if below else "vertical")
    (bar.set_xlabel if below else bar.set_ylabel)(quantity, **AS_TEXT)
    SpacedTicks(bar.xaxis if below else bar.yaxis)


def _pooled(values: Array) -> Array:
    """Runs of rows become their entry of greatest magnitude, since resampling would lose a lone non-zero."""
    if len(values) <= _MOST_CELLS:
        return values
    starts = np.arange(_MOST_CELLS) * len(values) // _MOST_CELLS
    high, low = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
    return np.where(high >= -low, high, low)
