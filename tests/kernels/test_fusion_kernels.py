"""The fused lasso's prox kernels, against cvxpy, closed forms and the optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparsedsl.kernels import graph_cuts
from sparsedsl.kernels.chain import chain_gap, chain_prox
from sparsedsl.kernels.graph_flow import FlowGraph
from sparsedsl.kernels.threads import limit_threads

UNIFORM = np.ones(1)


def grid(rows, columns):
    ids = np.arange(rows * columns).reshape(rows, columns)
    return np.r_[ids[:, :-1].ravel(), ids[:-1].ravel()], np.r_[ids[:, 1:].ravel(), ids[1:].ravel()]


def objective(v, x, tails, heads, capacities):
    return np.sum((x - v) ** 2) / 2 + np.sum(capacities * np.abs(x[tails] - x[heads]))


def reference(v, tails, heads, capacities):
    x = cp.Variable(len(v))
    cost = cp.sum_squares(x - v) / 2 + capacities @ cp.abs(x[tails] - x[heads])
    cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return x.value


def assert_optimal(v, x, tails, heads, capacities, flows, atol=1e-8):
    """Ends of an edge must be equal to the last bit unless its flow is at the bound."""
    jumps = x[tails] - x[heads]
    assert np.all(np.abs(flows) <= capacities + atol)
    assert_allclose(flows[jumps != 0], (np.sign(jumps) * capacities)[jumps != 0], rtol=0, atol=atol)
    assert_allclose(v - np.bincount(tails, flows, len(v)) + np.bincount(heads, flows, len(v)), x, rtol=0, atol=atol)


def assert_chain_optimal(v, x, capacities):
    assert_optimal(v, x, *grid(1, len(v)), capacities, np.cumsum(v - x)[:-1], atol=1e-6)


@pytest.mark.parametrize("step", [0.01, 0.5, 5.0])
def test_chain_matches_cvxpy(step):
    rng = np.random.default_rng(0)
    v, weights = rng.normal(size=60), rng.choice([0, 0.5, 1, 3], 59)
    assert_allclose(chain_prox(v, weights, step), reference(v, *grid(1, 60), step * weights), atol=1e-6)


def test_chain_closed_forms():
    v = np.array([3.0, -1.0, 4.0, 2.0])
    assert_array_equal(chain_prox(v, UNIFORM, 0), v)
    assert_array_equal(chain_prox(v, UNIFORM, 1e200), np.full(4, 2.0))
    assert_array_equal(chain_prox(v[:2], UNIFORM, 0.5), [2.5, -0.5])
    assert_array_equal(chain_prox(v[:1], np.ones(0), 1), [3.0])
    assert len(chain_prox(v[:0], UNIFORM, 1)) == 0


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("step", [1e-9, 3.0, 300.0, 1e7])
@pytest.mark.parametrize("shape", ["noise", "ramp", "wave"])
def test_long_chains(shape, step, threads):
    """Ramps and waves make the scan quadratic, so they reach the hulls; threads reach the seams."""
    rng, size = np.random.default_rng(1), 300_000
    times = np.linspace(0, 1, size)
    v = {"noise": rng.normal(size=size), "ramp": times, "wave": np.sin(20 * times)}[shape]
    weights = UNIFORM if shape == "ramp" else rng.uniform(1, 1.001, size - 1)
    with limit_threads(threads):
        x = chain_prox(v, weights, step)
        value, gap = chain_gap(v, x, weights, step)
    assert_chain_optimal(v, x, step * weights)
    assert value == pytest.approx(objective(v, x, *grid(1, size), step * weights))
    assert 0 <= gap <= 1e-10 * value


@pytest.mark.parametrize("error", [1e-6, 1e-2, 10])
def test_chain_gap_bounds_the_excess_of_any_point(error):
    rng = np.random.default_rng(3)
    v, weights, edges = rng.normal(size=1100), rng.random(1099), grid(1, 1100)
    best = reference(v, *edges, weights)
    x = best + error * rng.normal(size=1100)
    value, gap = chain_gap(v, x, weights, 1.0)
    assert value == pytest.approx(objective(v, x, *edges, weights))
    assert value - gap <= objective(v, best, *edges, weights)


GRAPHS = {
    "grid": grid(8, 10),
    "star": (np.zeros(79, int), np.arange(1, 80)),
    "forest": (np.arange(5, 75), np.arange(5, 75) // 3 - 1),
    "scattered": tuple(np.random.default_rng(4).integers(80, size=(2, 60))),
    "loops and repeats": tuple(np.random.default_rng(5).integers(20, size=(2, 200))),
    "complete": np.triu_indices(80, 1),
}


@pytest.mark.parametrize("step", [0.02, 0.4, 5.0])
@pytest.mark.parametrize("name", GRAPHS)
def test_graph_matches_cvxpy_from_any_start(name, step):
    rng, edges = np.random.default_rng(6), GRAPHS[name]
    v, weights, flows = rng.normal(size=80), rng.choice([0, 0.5, 1], len(edges[0])), rng.normal(size=len(edges[0]))
    x = FlowGraph(80, *edges).solve(v, weights, step, flows, 0)[0]
    assert_allclose(x, reference(v, *edges, step * weights), atol=1e-5)
    assert_optimal(v, x, *edges, step * weights, flows, atol=1e-12)


def test_graph_closed_forms():
    v, edges = np.random.default_rng(7).normal(size=12), grid(3, 4)
    graph, none = FlowGraph(12, *edges), np.zeros(0, int)
    assert_array_equal(graph.solve(v, UNIFORM, 0, np.ones(17), 0)[0], v)
    assert_allclose(np.unique(graph.solve(v, UNIFORM, 1e200, np.zeros(17), 0)[0]), [v.mean()])
    assert_array_equal(FlowGraph(12, none, none).solve(v, UNIFORM, 1, np.zeros(0), 0)[0], v)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5, 1e-9])
def test_graph_reports_a_true_gap_within_the_tolerance(tolerance):
    (tails, heads), size = grid(40, 40), 1600
    v, flows = np.random.default_rng(8).normal(size=size) + np.linspace(0, 3, size), np.zeros(len(tails))
    x, value, gap = FlowGraph(size, tails, heads).solve(v, UNIFORM, 1.5, flows, tolerance)
    moved = np.bincount(tails, flows, size) - np.bincount(heads, flows, size)
    assert np.abs(flows).max() <= 1.5
    assert value == pytest.approx(objective(v, x, tails, heads, 1.5))
    assert gap == pytest.approx(value - np.sum(moved * (v - moved / 2)), abs=1e-9)
    assert gap <= tolerance * value


@pytest.mark.parametrize("step", [0.1, 1 / 3, 1.0])
def test_ties_in_whole_numbers_are_exact(step):
    v, (tails, heads) = np.random.default_rng(9).integers(-2, 3, 2500).astype(float), grid(50, 50)
    x = FlowGraph(2500, tails, heads).solve(v, UNIFORM, step, np.zeros(len(tails)), 0)[0]
    for jumps in (x[tails] - x[heads], np.diff(chain_prox(v, UNIFORM, step))):
        assert np.abs(jumps[jumps != 0]).min() > 1e-9


def test_an_offset_costs_no_accuracy():
    v, edges = np.random.default_rng(10).normal(size=2500), grid(50, 50)
    graph = FlowGraph(2500, *edges)
    plain, shifted = (graph.solve(v + offset, UNIFORM, 1.0, np.zeros(4900), 0)[0] for offset in (0, 1e8))
    assert_allclose(shifted - 1e8, plain, rtol=0, atol=1e-6)


@pytest.mark.parametrize("step", [1.0, 1000.0])
@pytest.mark.parametrize("name", ["ladder", "star", "branched path"])
def test_large_thin_graphs_on_threads(name, step, monkeypatch):
    """Flows grow far beyond v here, so rounding in them must not stall the cuts."""
    monkeypatch.setattr(graph_cuts, "_ARCS_PER_CALL", 50_000)  # interrupt maximum flows midway
    rng, size = np.random.default_rng(11), 120_000
    edges = {
        "ladder": grid(size // 2, 2),
        "star": (np.zeros(size - 1, int), np.arange(1, size)),
        "branched path": (np.r_[np.arange(99_999), rng.integers(100_000, size=20_000)], np.arange(1, size)),
    }[name]
    v, flows = np.repeat(rng.normal(size=20), size // 20) + rng.normal(size=size), np.zeros(len(edges[0]))
    weights = rng.uniform(0.5, 1.5, len(flows))
    with limit_threads(3):
        x = FlowGraph(size, *edges).solve(v, weights, step, flows, 0)[0]
    assert_optimal(v, x, *edges, step * weights, flows, atol=1e-7)
