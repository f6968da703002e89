"""How fast each solver of a cross-check closes in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import EPS
from ..errors import ModelError
from .drawing import COLOURS, axes, legend, log_ticks
from .results import Fit

_QUANTITIES = {"error": "distance from the best objective", "gap": "proven gap"}


def plot_cross_check(result: Mapping[str, Fit], ax: Any, x: str, y: str) -> Any:
    """One curve a solver, with a dot at each check, and a larger one where it ended."""
    if x not in ("seconds", "iterations") or y not in tuple(_QUANTITIES):
        raise ModelError(f"x is 'seconds' or 'iterations', and y is 'error' or 'gap', not {x!r} and {y!r}.")
    if not result:
        raise ModelError("No solver gave a point, so there is nothing to draw. See the cross-check's failures.")
    ax, entries = axes(ax), []
    best = min(result.values(), key=lambda fit: (max(fit.violation, 1e-9), fit.objective)).objective
    for number, (name, fit) in enumerate(result.items()):
        records = [*fit.history, vars(fit)]
        along, objectives, gaps = (np.array([r[key] for r in records], float) for key in (x, "objective", "gap"))
        heights = np.maximum(gaps if y == "gap" else np.abs(objectives - best), EPS * (abs(best) or 1.0))
        style = {"color": COLOURS[number % len(COLOURS)], "linestyle": "-" if number < len(COLOURS) else "--"}
        along = np.maximum(along, 1) if x == "iterations" else along
        heights = np.where(np.isfinite(heights), heights, np.nan)
        ax.plot(along, heights, marker=".", markersize=4, linewidth=1, label=name, **style)
        ax.scatter(along[-1], heights[-1], 25, color=style["color"])
        entries.append((name, style))
    ax.set(xscale="log", xlabel=x, ylabel=_QUANTITIES[y])
    log_ticks(ax.xaxis, np.array(ax.get_xlim()))
    if y == "error" or any(np.isfinite(fit.gap) for fit in result.values()):
        ax.set_yscale("log")
    legend(ax, entries)
    return ax
