"""Each picture shows the numbers that it stands for, and draws with any names."""

import pickle
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from common import X4, Y4, close, regression
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text

import sparsedsl as sd
from sparsedsl.plot import plot_fit, plot_path, plot_stability

ROOT = Path(__file__).parents[2]
LAM = sd.Parameter("lam")
TREE = nx.DiGraph({"all": ["left", "right"], "left": [0, 1], "right": [2, 3]})


def drawn(result, plot=None, **options):
    ax = Figure().subplots()
    assert (plot or type(result).plot)(result, ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def denoised(v, penalty):
    return sd.solve(sd.SquaredLoss(None, v) + penalty, tol=1e-12)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def branches(ax):
    return {lines.get_label(): len(lines.get_segments()) for lines in ax.collections}


def test_a_shared_variable_takes_the_colour_of_the_latent_group_that_was_selected():
    fit = denoised(np.array([0.0, 4, 4]), sd.LatentGroupNorm({"idle": [0, 1], "selected": [1, 2]}))
    assert legend(drawn(fit)) == ["selected"]


def test_a_path_draws_the_soft_threshold_from_the_largest_value():
    X = pd.DataFrame(X4, columns=["a", "b"])
    ax = drawn(sd.path(sd.SquaredLoss(X, Y4) + LAM * sd.L1(), LAM, values=[0.5, 4, 2]))
    close(ax.collections[0].get_segments(), [[[4, 0], [2, 0], [0.5, 0.5]], [[4, 0], [2, 1], [0.5, 2.5]]])
    assert legend(ax) == ["a", "b"]
    assert ax.get_xscale() == "log" and ax.xaxis_inverted()


@pytest.mark.parametrize("groups", [TREE, {"left": [0, 1], "right": [2, 3]}])
def test_a_path_is_coloured_by_group(groups):
    ax = drawn(sd.path(sd.SquaredLoss(None, [4.0, 3, 2, 1]) + LAM * sd.GroupNorm(groups), LAM, values=[9, 0.1]))
    colours = [tuple(colour) for colour in ax.collections[0].get_colors()]
    assert colours[0] == colours[1] != colours[2] == colours[3]
    assert legend(ax) == ["left", "right"]


@pytest.mark.parametrize("values", [[0.5], [0.0], [0, 2], [9, 8], [0.51, 0.52]])
def test_any_grid_is_in_view(values):
    objective = sd.SquaredLoss(*regression(12, 2)) + LAM * sd.L1()
    for result in sd.path(objective, LAM, values=values), sd.cross_validate(objective, LAM, values=values, cv=2):
        high, low = drawn(result).get_xlim()
        assert low <= min(values) <= max(values) <= high


def test_cross_validation_draws_means_errors_and_both_choices():
    ridge = sd.Parameter("ridge")
    objective = sd.SquaredLoss(*regression(30, 6)) + LAM * sd.L1() + ridge * sd.Ridge()
    result = sd.cross_validate(objective, LAM, cv=3, values=[0.01, 0.1, 1], grid={ridge: [50, 0]})
    ax, losses = drawn(result), result.losses[:, 1]
    curve, _, (bars,) = ax.containers[0]
    close(curve.get_ydata().astype(float), losses.mean(axis=0))
    close([np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()], losses.std(axis=0, ddof=1) / np.sqrt(3))
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [result.best_value, result.one_se_value]
    assert legend(ax)[:2] == ["ridge = 0", "ridge = 50"]


def test_stability_draws_the_shares_from_the_largest():
    loss = sd.SquaredLoss(X4[:, ::-1], Y4, feature_names=["weak", "strong"])
    result = sd.stability(loss + 2 * sd.GroupNorm({"w": [0], "s": [1]}), resamples=2, fraction=1)
    for ax, names in (drawn(result), ["strong", "weak"]), (drawn(result, plot_stability, groups=True), ["s", "w"]):
        assert [bar.get_width() for bar in ax.patches] == [1, 0]
        assert [text.get_text() for text in ax.get_yticklabels()] == names


def test_a_tree_has_live_and_pruned_branches():
    ax = drawn(denoised([9.0, 0, 0.5, 0.5], sd.GroupNorm(TREE)))
    assert branches(ax) == {"live": 3, "pruned": 4}
    assert {text.get_text(): text.get_color() for text in ax.texts} == {
        "all": "black",
        "left": "black",
        "right": "grey",
    }
    close(ax.child_axes[0].collections[0].get_segments(), [[[0, 0], [6, 0]]])  # three norms each take off 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_heat_map_follows_its_dendrogram(axis):
    v, tree = np.array([[9.0, 0], [0, 0], [0, -9], [0, 0]]), nx.DiGraph({"even": [0, 2], "odd": [1, 3]})
    ax = drawn(denoised(v.T if axis else v, sd.GroupNorm(tree, axis=axis, joint=False))).child_axes[0]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["0", "2", "1", "3"]
    cells = ax.images[0].get_array()
    close(cells.filled(0), [[7, 0], [0, -7], [0, 0], [0, 0]])
    assert cells.count() == 2


def test_a_graph_is_coloured_by_fused_piece():
    ax = drawn(denoised([5.1, 5, 4.9, -2.1, -2, -1.9, 0], 0.3 * sd.Fused(nx.barbell_graph(3, 0))))
    (nodes,) = (marks for marks in ax.collections if isinstance(marks, PathCollection))
    colours = [tuple(colour) for colour in nodes.get_facecolors()]
    assert [colours.index(colour) for colour in colours] == [0, 0, 0, 3, 3, 3, 6]
    assert legend(ax) == ["3 nodes at 4.9", "3 nodes at -1.9", "1 node at 0"]


def test_ties_that_hold_only_to_rounding_are_one_piece():
    X, y = regression(30, 12)
    fit = sd.solve(sd.SquaredLoss(X * np.arange(1, 13), y, standardize=True) + 50 * sd.Fused(nx.cycle_graph(12)))
    total = (X / X.std(axis=0)).sum(axis=1)
    assert legend(drawn(fit)) == [f"12 nodes at {np.polyfit(total, y, 1)[0]:.3g}"]


def test_a_chain_is_drawn_over_its_data():
    fit, data = drawn(denoised([0.0, 0, 4, 4], sd.Fused())).lines
    close(fit.get_ydata(), [0.5, 0.5, 3.5, 3.5])
    close(data.get_ydata(), [0, 0, 4, 4])


def test_a_long_chain_with_a_few_outputs_is_drawn_as_signals():
    ax = drawn(denoised(np.repeat([[0.0, 0], [3, 4]], 50, axis=0), 25 * sd.Fused(joint=True)))
    close([line.get_ydata()[[0, -1]] for line in ax.lines], [[0.3, 2.7], [0.4, 3.6]])


def test_a_graph_is_drawn_at_given_positions():
    fit, places = denoised([1.0, 2, 3], 0.1 * sd.Fused()), [[0, 0], [5, 1], [2, 7]]
    (nodes,) = (m for m in drawn(fit, plot_fit, positions=places).collections if isinstance(m, PathCollection))
    close(np.asarray(nodes.get_offsets()), places)
    with pytest.raises(sd.ModelError, match="3 x 2 finite numbers"):
        plot_fit(fit, positions=places[:2])
    with pytest.raises(sd.ModelError, match="not drawn on a graph"):
        plot_fit(denoised([1.0, 2, 3], sd.L1()), positions=places)


def test_one_non_zero_among_thousands_stays_visible():
    v = np.zeros((5000, 2))
    v[1234, 1] = -3
    cells = drawn(denoised(v, sd.L1())).images[0].get_array()
    assert len(cells) <= 200
    close(cells.compressed(), [-2])
    tree = nx.DiGraph(
        {"all": [f"g{i}" for i in range(500)]} | {f"g{i}": range(10 * i, 10 * i + 10) for i in range(500)}
    )
    assert branches(drawn(denoised(10 * v[:, 1], sd.GroupNorm(tree)))) == {"live": 3, "pruned": 5498}


def test_standardised_coefficients_are_drawn_as_the_penalty_sees_them():
    fit = sd.solve(sd.SquaredLoss(X4 * [10, 1], Y4, standardize=True) + 0.5 * sd.L1())
    stored = pickle.loads(pickle.dumps(fit))
    for ax, quantity, first in (drawn(fit), "standardised coefficient", 2.5), (drawn(stored), "coefficient", 0.25):
        close(ax.collections[-1].get_offsets(), [[0, first], [1, 0.5]])
        assert ax.get_ylabel() == quantity


def test_names_stay_text():
    names, lam = [r"$\no$", "_$a_{b$", "<b>&", "50% $"], sd.Parameter(r"$\lam{$")
    X, y = regression(20, 4)
    loss, tree = sd.SquaredLoss(X, y, feature_names=names), nx.DiGraph({r"$\left$": names[:2], "b": names[2:]})
    outputs = sd.SquaredLoss(pd.DataFrame(X, columns=names), pd.DataFrame(X[:, :2], columns=[r"$\y$", "z"]))
    results = [
        sd.path(loss + lam * sd.L1(), lam, num=3),
        sd.cross_validate(loss + LAM * sd.L1() + lam * sd.Ridge(), LAM, num=2, cv=2, grid={lam: [0, 1]}),
        sd.stability(loss + 0.1 * sd.L1(), resamples=2, seed=0),
        *(sd.solve(loss + 0.01 * p) for p in (sd.L1(), sd.GroupNorm(tree), sd.Fused(nx.star_graph(names)))),
        *(sd.solve(outputs + 0.01 * p) for p in (sd.L21(), sd.GroupNorm(tree, joint=True))),
    ]
    for result in results:
        ax = drawn(result)  # matplotlib would fail to parse these names as formulas
        texts = [text.get_text() for text in ax.figure.findobj(Text)]
        assert names[1] in texts or f"{lam.name} = 0" in texts


def test_without_an_axes_a_figure_is_made():
    pyplot.switch_backend("agg")
    ax = denoised([2.0, 0], sd.L1()).plot()
    assert ax.figure.number in pyplot.get_fignums()
    pyplot.close(ax.figure)


def test_mistakes():
    path = sd.path(sd.SquaredLoss(X4, Y4) + LAM * sd.L1(), LAM, num=2)
    for call, message in [
        (lambda: path.plot(Figure()), "one matplotlib Axes"),
        (lambda: plot_fit(path), "draws a Fit, not a Path"),
        (lambda: plot_path(path[:0]), "empty"),
    ]:
        with pytest.raises(sd.ModelError, match=message):
            call()


def test_the_example_saves_its_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(ROOT / "examples" / "wine_cross_validation.py"))["fit"].status == "optimal"
    assert pyplot.imread("wine_cross_validation.png").std() > 0
