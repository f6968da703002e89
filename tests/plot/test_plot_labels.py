"""Pictures name the groups that are active, keep their labels apart, and colour a graph by value."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from common import close
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

import sparsedsl as sd
from sparsedsl.plot import plot_fit

LAM = sd.Parameter("lam")
NAMES = [f"a rather long name, {i}" for i in range(36)]
SIGNAL = pd.Series(np.r_[np.zeros(33), 5, 0, -4], NAMES)


def drawn(result, size=(4, 2.5)):
    canvas = FigureCanvasAgg(Figure(size, layout="constrained"))
    ax = result.plot(canvas.figure.subplots())
    canvas.draw()
    return ax


def denoising(v, penalty):
    return sd.SquaredLoss(None, v, reduction="sum") + penalty


def named(penalty):
    return sd.solve(sd.SquaredLoss(np.eye(36), SIGNAL.to_numpy(), feature_names=NAMES, intercept=False) + penalty / 99)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def labels(ax):
    """Those that are drawn, the insets' too."""
    found = list(ax.texts)
    for ruler, side in ((ax.xaxis, 0), (ax.yaxis, 1)) if ax.axison else ():
        low, high = sorted(ruler.get_view_interval())
        found += [text for text in ruler.get_ticklabels(which="both") if low <= text.get_position()[side] <= high]
    found += [text for inset in ax.child_axes for text in labels(inset)]
    return [text for text in found if text.get_visible() and text.get_text()]


@pytest.mark.parametrize(
    "groups, weights, v, active",
    [
        ({"left": [0, 1], "middle": [1, 2], "right": [2, 3]}, [1, 1, 1], [0, 4, 4, 0], ["middle"]),
        ({"part": [0, 1], "whole": [0, 1, 2, 3]}, [1, 2], [4, 4, 0, 0], ["part"]),
        ({"part": [0, 1], "whole": [0, 1, 2, 3]}, [1, 1.1], [4, 4, 4, 4], ["whole"]),
        ({"dear": [0, 1], "cheap": [0, 1], "rest": [2, 3]}, [2, 1, 1], [4, 4, 0, 0], ["cheap"]),
        ({"paid": [0, 1, 2], "free": [2, 3]}, [9, 0], [1, 0, 4, 4], ["free"]),
    ],
    ids=["overlapping", "part", "whole", "twins", "free"],
)
def test_only_the_active_latent_groups_are_named(groups, weights, v, active):
    path = sd.path(denoising(np.array(v, float), LAM * sd.LatentGroupNorm(groups, weights=weights)), LAM, values=[9, 1])
    assert legend(drawn(path)) == legend(drawn(path[-1])) == active


def test_an_active_latent_group_is_named_though_it_has_no_largest_part():
    groups = {"left": [0, 1], "bridge": [1, 2], "right": [2, 3]}
    dual = np.array([1.0, 1, 1, 1])  # each group's norm of it is its weight
    x = dual * [4, 4.5, 4.5, 4]  # with the multipliers 4, 0.5 and 4
    fit = sd.solve(denoising(x + dual, sd.LatentGroupNorm(groups, weights="sqrt_size")), tol=1e-10)
    assert legend(drawn(fit)) == ["left", "right", "bridge"]


def crowded():
    tree = nx.DiGraph({f"the branch number {i}": [NAMES[i], f"the branch number {i + 1}"] for i in range(34)})
    tree.add_edges_from(("the branch number 34", name) for name in NAMES[34:])
    small = sd.SquaredLoss(np.eye(4), [1e-4, 2e-4, 0, 0]) + LAM * sd.L1()
    for values in ([1.1e-5, 9e-4], [1.01e-5, 1.02e-5], [0, 1e-12, 1]):
        yield sd.path(small, LAM, values=values)
    for penalty in (sd.L1(), sd.GroupNorm(tree) / 30, sd.Fused(nx.star_graph(NAMES))):
        yield named(penalty)
    yield sd.solve(denoising(pd.DataFrame(np.eye(36), NAMES, NAMES), 0.1 * sd.L1()))
    yield sd.cross_check(denoising([1.0, 2], 0.1 * sd.L1()), solvers=["proximal"])


def test_no_labels_overlap_in_a_small_figure():
    for result in crowded():
        texts = labels(drawn(result, (4.5, 3)))
        pairs = itertools.combinations(texts, 2)
        assert len(texts) > 1 and not [
            (a, b) for a, b in pairs if a.get_window_extent().overlaps(b.get_window_extent())
        ]


def test_the_largest_keep_their_names_and_all_return_with_more_room():
    ax = drawn(named(sd.L1()), (3, 4))
    shown = {text.get_text() for text in labels(ax)}
    assert {NAMES[33], NAMES[35]} < shown and not set(NAMES) < shown
    ax.figure.set_size_inches(9, 4)
    ax.figure.canvas.draw()
    assert set(NAMES) < {text.get_text() for text in labels(ax)}


@pytest.mark.parametrize(
    "levels, palette, ends", [(np.arange(1.0, 13), "viridis", (1, 12)), (np.r_[-2.0, 1:12], "RdBu_r", (-11, 11))]
)
def test_a_graph_has_the_colours_of_its_bar(levels, palette, ends):
    v = np.repeat(np.random.default_rng(0).permutation(levels), 2)
    ax = drawn(sd.solve(denoising(v, 1e-6 * sd.Fused(nx.cycle_graph(24)))))
    (nodes,) = (marks for marks in ax.collections if isinstance(marks, PathCollection))
    close(ax.child_axes[0].get_xlim(), ends, 1e-4)
    close(nodes.get_facecolors(), colormaps[palette]((v - ends[0]) / np.ptp(ends)), 0.02)


def test_positions_are_matched_by_name():
    places = {"c": (2, 7), "a": (0, 0), "b": (5, 1)}
    fit = sd.solve(
        sd.SquaredLoss(np.eye(3), [1, 2, 3], feature_names=list("abc")) + 0.1 * sd.Fused(nx.path_graph("abc"))
    )
    for positions in places, pd.DataFrame(places).T:
        ax = plot_fit(fit, Figure().subplots(), positions=positions)
        close(np.asarray(ax.collections[-1].get_offsets()), [(0, 0), (5, 1), (2, 7)])
