"""Paths, cross-validation curves, selection frequencies and intervals."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from ..arrays import Array
from ..errors import ModelError
from .drawing import (
    AS_TEXT,
    COLOURS,
    GREY,
    axes,
    colour_by_group,
    expect,
    label,
    legend,
    log_ticks,
    name_of,
    name_ticks,
)
from .results import CrossValidation, Inference, Path, Stability, Tuning
from .spacing import SpacedTicks
from .structures import Groups, Table, has_groups, structured_pieces, table_of

_MOST_BARS = 30


def plot_path(path: Path, ax: Any = None) -> Any:
    """Each coefficient that ever leaves zero against the parameter, coloured by its group.

    The largest value of the parameter is on the left. Colours follow the groups, a tree's branches at its first fork,
    or else the features. The nine with the largest coefficients are named, and the rest are grey.
    """
    expect(path, "Path", "plot_path")
    if not len(path.values):
        raise ModelError("The path is empty, so there is nothing to draw.")
    table, order = table_of(path[0]), np.argsort(-path.values, kind="stable")
    moves = np.zeros(table.values.shape, bool)
    for fit in path:  # one at a time, since `coefs` is dense
        moves |= table_of(fit).values != 0
    curves = np.array([table_of(path[i]).values[moves] for i in order.tolist()]).T
    ax, levels, sizes = axes(ax), path.values[order], np.abs(curves).max(axis=1)
    codes, names, shared = _colour_groups(path, table)
    colours, by_size = colour_by_group(ax, codes[moves], sizes, names, shared), np.argsort(sizes)
    _parameter_axis(ax, path.parameter, levels)
    ax.plot(levels, np.zeros(len(levels)), color="black", linewidth=0.5)
    if np.ptp(levels):
        lines = np.stack(np.broadcast_arrays(levels, curves[by_size]), axis=-1)
        ax.add_collection(
            LineCollection(list(lines), colors=colours[by_size], linewidths=1.5 if len(lines) < 50 else 0.7)
        )
    else:
        ax.scatter(np.full(len(curves), levels[0]), curves[:, 0], c=colours)
    ax.autoscale_view()
    ax.set_ylabel(table.quantity)
    return ax


def _colour_groups(path: Path, table: Table) -> tuple[Array, list[Any], list[Any]]:
    """As `Groups.for_colouring`, for each coefficient. Where the model has no groups, each row is one."""
    for piece in filter(has_groups, structured_pieces(path[0])):
        if getattr(piece.expression, "uid", 0) == path[0].main_id:
            groups = Groups.of(piece)
            codes, names, shared = groups.for_colouring(path)
            return np.broadcast_to(codes if groups.axis else codes[:, None], table.values.shape), names, shared
    rows = np.arange(table.rows.size)
    return np.broadcast_to(rows[:, None], table.values.shape), [name_of(table.rows, row) for row in rows], []


def _parameter_axis(ax: Any, name: str, values: Array) -> None:
    """Logarithmic, with the greatest value on the left, and linear near zero if the values reach it."""
    if (values > 0).all():
        ax.set_xscale("log")
        if not np.ptp(values):
            ax.set_xlim(values[0] / 2, values[0] * 2)
        log_ticks(ax.xaxis, values)
    elif values.any():
        ax.set_xscale("symlog", linthresh=np.abs(values[values != 0]).min())
        SpacedTicks(ax.xaxis)
    ax.xaxis.set_inverted(True)
    ax.set_xlabel(label(name), **AS_TEXT)


def plot_cross_validation(result: CrossValidation, ax: Any = None) -> Any:
    """The mean held-out loss with one standard error either way, and both chosen values.

    With a `grid`, the error bars are for its best setting, and each other one is a thin line.
    """
    expect(result, "CrossValidation", "plot_cross_validation")
    ax, order, best = axes(ax), np.argsort(result.all_values), result.best_setting
    values, means, errors = (
        np.take_along_axis(a, order, -1) for a in (result.all_values, result.mean, result.std_error)
    )
    means = np.where(np.isfinite(means), means, np.nan)
    others = [setting for setting in np.ndindex(values.shape[:-1]) if setting != best]

    def text(setting: tuple[int, ...]) -> str:
        pairs = zip(result.grid_axes, setting, strict=True)
        return ", ".join(f"{label(name)} = {levels[i]:.3g}" for (name, levels, _), i in pairs)

    _parameter_axis(ax, result.parameter, np.unique(values))
    marked = {"color": COLOURS[0], "marker": "o", "markersize": 3}
    ax.errorbar(values[best], means[best], errors[best], elinewidth=0.6, zorder=3, **marked)
    entries = [(text(best) or "mean \N{PLUS-MINUS SIGN} one s.e.", marked)]
    are_few = len(others) < len(COLOURS)
    for number, setting in enumerate(others, 1):
        style = {"color": COLOURS[number] if are_few else GREY, "linewidth": 0.8, "marker": ".", "markersize": 2}
        ax.plot(values[setting], means[setting], **style)
        if are_few or number == 1:
            entries.append((text(setting) if are_few else f"{len(others):,} other settings", style))
    for name, value, dashes in (("best", result.best_value, "--"), ("one s.e.", result.one_se_value, ":")):
        style = {"color": "black", "linewidth": 1, "linestyle": dashes}
        ax.axvline(value, **style)
        entries.append((f"{name}: {value:.3g}", style))
    legend(ax, entries)
    ax.set_ylabel("held-out loss")
    return ax


def plot_stability(result: Stability, ax: Any = None, *, groups: bool = False) -> Any:
    """How often each feature, or with `groups` each group, was selected. Of many, the 30 most frequent are shown."""
    expect(result, "Stability", "plot_stability")
    if groups and not result.groups:
        raise ModelError("The model has no groups. Draw its features, with groups=False.")
    names = list(result.groups) if groups else result.feature_names
    shares = np.array(list(result.groups.values())) if groups else result.features
    ax, top = axes(ax), np.argsort(-shares, kind="stable")[:_MOST_BARS]
    ax.barh(np.arange(len(top)), shares[top], color=COLOURS[0])
    name_ticks(ax.yaxis, [names[i] for i in top])
    ax.set(xlim=(0, 1), ylim=(len(top) - 0.5, -0.5), xlabel=f"share of {result.resamples:,} resamples that selected it")
    noun = "groups" if groups else "features"
    ax.set_ylabel(noun if len(top) == len(names) else f"the top {len(top)} of {len(names):,} {noun}")
    return ax


def plot_tuning(result: Tuning, ax: Any = None) -> Any:
    """The held-out loss of each trial, and the least so far."""
    expect(result, "Tuning", "plot_tuning")
    ax, trials = axes(ax), np.arange(1, len(result.losses) + 1)
    dots, line = {"color": GREY, "marker": "o", "markersize": 3, "linestyle": ""}, {"color": COLOURS[0]}
    ax.plot(trials, result.losses, **dots)
    ax.plot(trials, np.minimum.accumulate(result.losses), drawstyle="steps-post", **line)
    legend(ax, [("trial", dots), ("best so far", line)])
    ax.set(xlabel="trials", ylabel="held-out loss")
    return ax


def plot_inference(result: Inference, ax: Any = None) -> Any:
    """Each selected coefficient's estimate and interval. A long vector is drawn as a band along its positions."""
    expect(result, "Inference", "plot_inference")
    ax, places = axes(ax), np.flatnonzero(~np.isnan(result.estimate))
    what = f"estimate, with its {100 * result.level:g}% interval"
    if len(places) > _MOST_BARS and result.estimate.ndim == 1:
        ax.fill_between(np.arange(len(result.lower)), result.lower, result.upper, step="mid", color=GREY, linewidth=0)
        ax.plot(result.estimate, drawstyle="steps-mid", color=COLOURS[0], marker=".", markersize=2)
        ax.set(xlabel="position", ylabel=what)
        return ax
    top = np.sort(places[np.argsort(result.p_value.flat[places], kind="stable")[:_MOST_BARS]])
    estimate, lower, upper = (own.flat[top] for own in (result.estimate, result.lower, result.upper))
    ax.errorbar(estimate, np.arange(len(top)), xerr=[estimate - lower, upper - estimate], fmt="o", color=COLOURS[0])
    ax.axvline(0, color="black", linewidth=0.5)
    name_ticks(ax.yaxis, [", ".join(map(str, result.name_of(place))) for place in top])
    ax.set(xlabel=what, ylim=(max(len(top), 1) - 0.5, -0.5))
    ax.set_ylabel("" if len(top) == len(places) else f"the {len(top)} clearest of {len(places):,}")
    return ax
