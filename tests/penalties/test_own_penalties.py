"""Each rung that a user's penalty can climb, against the built-in twin or hand-written cvxpy."""

import pickle

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from own_terms import AllButFirst, Berhu, Expectile, Jumps, Lengths, Overshoot, Taxicab, variant

import sparsedsl as sd
from sparsedsl.atoms.opaque import Opaque

X, Y = regression(40, 12)
LOSS, LAM = sd.SquaredLoss(X, Y), sd.Parameter("lam")


def agree(ours, twin, solver=None, **options):
    """The same optimum, and a gap that covers the error."""
    fit, best = sd.solve(ours, tol=1e-9, **options), sd.solve(twin, tol=1e-12)
    assert fit.status == "optimal" and solver in (None, fit.plan.solver)
    assert -1e-11 <= fit.objective - best.objective <= fit.gap + 1e-13
    return fit, best


@pytest.mark.parametrize(
    "other", [sd.L1(), sd.Ridge(), sd.GroupNorm(3), sd.Fused(), sd.NonNegative(), sd.SortedL1(np.linspace(2, 1, 12))]
)
def test_a_prox_sums_with_built_in_terms(other):
    for own in (Taxicab(), Lengths(1)):
        fit, best = agree(LOSS + 0.1 * own + 0.05 * other, LOSS + 0.1 * sd.L1() + 0.05 * other)
        assert fit.plan.solver != "cvxpy" and fit.support == best.support


@pytest.mark.parametrize("other", [sd.L1(), sd.GroupNorm(3), sd.Fused(), sd.Box(-0.3, 2), sd.Simplex()])
@pytest.mark.parametrize("solver", ["proximal", "splitting"])
def test_both_solvers_take_a_prox_beside_another(other, solver):
    for own in (Taxicab(), variant(Overshoot, conjugate=None)()):
        fit = sd.solve(sd.SquaredLoss(X, 3 * Y) + 0.3 * own + 0.05 * other, solver=solver, tol=1e-8)
        assert fit.status == ("optimal" if own.is_norm else "converged") and fit.verify().ok


def test_a_declared_norm_has_the_twins_path_and_cross_validation():
    ours, twin = (sd.cross_validate(LOSS + LAM * penalty, LAM, num=6, cv=3) for penalty in (Taxicab(), sd.L1()))
    assert np.all(ours.values >= twin.values * (1 - 1e-9))
    close(ours.values, twin.values, 1e-8)
    close(ours.losses, twin.losses, 1e-3)


@pytest.mark.parametrize("speck", [0, 1e-16, 1e-10])
def test_the_root_of_a_prox_is_an_upper_bound(speck):
    weights, rng = np.linspace(3, 0.5, 9), np.random.default_rng(0)
    slope = sd.SortedL1(weights)
    members = {
        "value": lambda self, x: slope.value(x),
        "prox": lambda self, v, step: sd.prox(step * slope, v) + speck * v,
    }
    atom = Opaque(variant(Taxicab, **members)())
    for scale in 10.0 ** np.arange(-100, 101, 20):
        v = scale * rng.standard_normal(9)
        exact = np.max(np.cumsum(np.sort(np.abs(v))[::-1]) / np.cumsum(weights))
        assert exact * (1 - 1e-15) <= atom.dual_norm(v) <= exact * (1 + 1e-8)


def test_a_false_norm_never_gives_a_false_gap():
    with pytest.raises(sd.ModelError, match=r"AllButFirst\.is_norm is wrong"):
        sd.solve(LOSS + AllButFirst())
    false = Berhu(0.1)
    false.is_norm = True
    with pytest.warns(sd.ConvergenceWarning):
        fit = sd.solve(LOSS + 0.1 * false, max_iter=200)
    assert fit.objective - fit.gap <= berhu_by_hand(X, Y, 0.1, 0.1)


def test_a_conjugate_gives_lambda_max_where_there_is_one():
    exact = np.abs((X - X.mean(axis=0)).T @ Y).max() / len(Y)
    assert exact <= sd.lambda_max(LOSS + LAM * Berhu(0.3), LAM) <= 1.001 * exact
    with pytest.raises(sd.ModelError, match="values="):
        sd.lambda_max(LOSS + LAM * Overshoot(), LAM)


TREE = nx.DiGraph([("all", "left"), ("left", 0), ("left", 1), ("all", 2), ("all", 3)])


@pytest.mark.parametrize(
    "groups, options, solver",
    [
        (3, {}, "coordinate"),
        (list("cabbcaabcddd"), {"weights": "sqrt_size"}, "coordinate"),
        ({"u": [7, 0, 3], "v": [1, 2], "w": [4, 5], "z": [9, 8]}, {"weights": {"v": 0, "w": np.inf}}, "coordinate"),
        ([[0, 1, 2, 3], [2, 3, 4], list(range(4, 12))], {}, "splitting"),
        (TREE, {}, "splitting"),
    ],
)
def test_groups_in_every_form(groups, options, solver):
    fit, best = agree(*(LOSS + 0.2 * kind(groups, **options) for kind in (Lengths, sd.GroupNorm)), solver)
    assert (fit.support, fit.active_groups) == (best.support, best.active_groups) and fit.verify().ok
    assert list(fit.groups()["weight"]) == list(best.groups()["weight"])


@pytest.mark.parametrize("options", [{"joint": True}, {"joint": False}, {"axis": 1}])
def test_groups_on_a_matrix(options):
    loss = sd.SquaredLoss(*regression(30, 90, outputs=(6,)))
    fit, best = agree(*(loss + 0.5 * kind(3, **options) for kind in (Lengths, sd.GroupNorm)), "coordinate")
    assert np.array_equal(fit.coef == 0, best.coef == 0)


@pytest.mark.parametrize("size", [4, 40])
def test_a_path_on_working_sets_is_the_built_in_ones(size):
    loss, labels = sd.SquaredLoss(*regression(60, 400)), np.random.default_rng(0).permutation(400) // size
    ours, twin = (sd.path(loss + LAM * kind(labels), LAM, num=12) for kind in (Lengths, sd.GroupNorm))
    assert {fit.status for fit in ours} == {"optimal"}
    close(ours.values, twin.values, 1e-8)
    close([fit.objective for fit in ours], [fit.objective for fit in twin], 1e-5)


def test_other_losses_designs_and_solvers():
    logistic = sd.LogisticLoss(sp.csc_array(X * (np.abs(X) > 1)), np.median(Y) < Y, standardize=True)
    agree(logistic + 0.03 * Lengths(3), logistic + 0.03 * sd.GroupNorm(3), "coordinate")
    for solver in ("proximal", "splitting"):
        fit = sd.solve(LOSS + 0.2 * Lengths(3), solver=solver)
        assert fit.status == "optimal" and fit.verify().ok
    close(sd.prox(Lengths(2), [3.0, 4, 0.3, 0.4]), [2.4, 3.2, 0, 0], 1e-12)


def berhu_by_hand(X, y, lam, knee):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    penalty = cp.norm1(w) + cp.sum_squares(cp.pos(cp.abs(w) - knee)) / (2 * knee)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / (2 * len(y)) + lam * penalty))
    return problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)


@pytest.mark.parametrize("knee", [0.05, 0.5])
def test_a_penalty_that_is_no_norm(knee):
    X, y = regression(40, 150, correlation=0.9)
    path = sd.path(sd.SquaredLoss(X, y) + LAM * Berhu(knee), LAM, values=[0.3, 0.1, 0.01], tol=1e-10)
    for lam, fit in zip(path.values, path, strict=True):
        assert (fit.status, fit.plan.solver) == ("optimal", "coordinate") and len(fit.support) < 150
        assert fit.objective == pytest.approx(berhu_by_hand(X, y, lam, knee), rel=1e-8)


def test_an_ill_conditioned_model_is_finished():
    loss = sd.SquaredLoss(*regression(60, 30, correlation=0.9999))
    for penalty in (Lengths(3), Berhu(0.5)):
        fit = sd.solve(loss + 1e-5 * penalty, tol=1e-10)
        assert fit.status == "optimal" and fit.verify().ok


def test_a_penalty_that_is_not_least_at_zero_and_has_no_dual():
    class Distance(sd.EntryPenalty):
        @staticmethod
        def entry_value(x, centre=0.1):
            return abs(x - centre)

        @staticmethod
        def entry_prox(v, step, centre=0.1):
            return min(max(centre, v - step), v + step)

    loss = sd.SquaredLoss(*regression(40, 100))
    fit, best = sd.solve(loss + 0.1 * Distance(), tol=1e-9), sd.solve(loss + 0.1 * sd.L1(loss.coef - 0.1), tol=1e-10)
    assert (fit.status, fit.gap, fit.plan.solver) == ("converged", np.inf, "coordinate")
    assert fit.objective == pytest.approx(best.objective, rel=1e-7) and np.count_nonzero(fit.coef == 0.1) > 50


def test_a_barrier_starts_inside_its_domain():
    barrier = variant(
        sd.Penalty,
        value=lambda self, x: -np.log(x).sum() if x.min() > 0 else np.inf,
        prox=lambda self, v, step: (v + np.sqrt(v * v + 4 * step)) / 2,
        to_cvxpy=lambda self, x: -cp.sum(cp.log(x)),
    )
    fit = sd.solve(sd.LogisticLoss(X, np.arange(40) % 2) + 0.01 * barrier())
    assert fit.status == "converged" and fit.coef.min() > 0 and fit.verify().ok


def test_a_compiled_problem_pickles_and_keeps_its_parameters():
    penalty = Berhu(0.5)
    problem = sd.Problem(LOSS + 0.1 * penalty)
    copy, penalty.knee = pickle.loads(pickle.dumps(problem)), 5.0
    for own in (problem, copy):
        assert own.solve().objective == pytest.approx(berhu_by_hand(X, Y, 0.1, 0.5))


@pytest.mark.parametrize("members", [{"radius": 4}, {"maximum": lambda self, u: np.abs(u).sum()}])
@pytest.mark.parametrize("solver", ["splitting", "smoothing"])
def test_a_maximum_is_certified_by_a_radius_or_a_closed_form(members, solver):
    fit = sd.solve(LOSS + 0.1 * variant(Jumps, **members)(), solver=solver)
    best = sd.solve(LOSS + 0.1 * sd.Fused(), tol=1e-12)
    assert fit.status == "optimal" and -1e-11 <= fit.objective - best.objective <= fit.gap
    assert len(set(fit.coef)) == len(set(best.coef)) < 12


def test_a_maximum_by_its_projection_alone():
    fit = sd.solve(LOSS + 0.1 * Jumps(), tol=1e-8)
    assert (fit.status, fit.gap, fit.plan.solver) == ("converged", np.inf, "splitting") and fit.verify().ok
    x = np.random.default_rng(0).standard_normal(12) * np.geomspace(1e-9, 1, 12)
    exact = np.abs(np.diff(x)).sum()
    assert exact <= variant(Jumps, radius=4)().value(x) <= exact * (1 + 1e-11)
    level, twin = (sd.lambda_max(LOSS + LAM * p, LAM) for p in (variant(Jumps, radius=4)(), sd.Fused()))
    assert level == pytest.approx(twin, rel=1e-3)


def test_a_maximum_over_a_set_without_zero():
    largest = variant(sd.MaxPenalty, radius=1, project=lambda self, a: sd.Simplex().prox(a, 1.0))()
    assert largest.value(np.array([1.0, 3, 3 - 1e-7, -5])) == pytest.approx(3, rel=1e-11)
    fit = sd.solve(sd.SquaredLoss(None, np.array([1.0, 3, 2.5])) + largest)
    assert fit.status == "converged"
    close(fit.coef, [1, 2.25, 2.25])


def test_explain_says_what_each_missing_method_would_unlock():
    def said(objective):
        return "\n".join(sd.explain(objective).unlocks)

    assert not said(sd.HingeLoss(X4, Y4 > 10) + sd.SortedL1([2, 1])) and not said(Expectile(X, Y) + Lengths(3))
    bare = said(LOSS + variant(Overshoot, prox=None, conjugate=None)())
    assert "prox(v, step) would unlock the proximal" in bare and "lambda_max" in bare and "to_cvxpy" not in bare
    assert "coordinate" in said(LOSS + Taxicab()) and "gap" not in said(LOSS + Taxicab())
    assert said(LOSS + Jumps()) == "Jumps: radius or maximum(u) would unlock a duality gap and lambda_max"
    plan = sd.explain(variant(Expectile, curvature=None, conjugate=None)(X, Y))
    assert "Mine: curvature(z, y) would unlock the coordinate solver" in repr(plan) and len(plan.unlocks) == 2


def test_a_plan_from_before_it_had_unlocks_still_prints():
    plan = sd.explain(LOSS + sd.L1())
    del vars(plan)["unlocks"]
    assert "coordinate" in repr(pickle.loads(pickle.dumps(plan)))


@pytest.mark.parametrize(
    "base, method, function, said",
    [
        (Overshoot, "value", lambda self, x: np.abs(x), "shape"),
        (Overshoot, "value", lambda self, x: None, "None"),
        (Overshoot, "prox", lambda self, v, step: v + np.inf, "inf"),
        (Overshoot, "prox", lambda self, v, step: v + 1j, "real"),
        (Overshoot, "prox", lambda self, v, step: np.add(v, 1, out=v), "read-only"),
        (Overshoot, "conjugate", lambda self, v: np.nan, "NaN"),
        (Overshoot, "to_cvxpy", lambda self, x: cp.abs(x), "shape"),
        (Overshoot, "to_cvxpy", lambda self, x: -cp.norm1(x), "convex"),
        (Taxicab, "dual_norm", lambda self, v: v[20], "IndexError"),
        (Jumps, "project", lambda self, a: a[1:], "shape"),
        (Jumps, "project", lambda self, a: np.maximum(a, -1), "bounded"),
        (Jumps, "matrix", lambda self, shape: np.eye(3), "12 columns"),
        (Expectile, "curvature", lambda self, z, y: np.ones(len(z)), "shape"),
        (Expectile, "gradient", lambda self, z, y: z * np.nan, "NaN"),
        (Expectile, "slopes", lambda self, y: 1.0, "pair"),
        (Expectile, "to_cvxpy", lambda self, z, y: cp.sum_squares(z - y), "shape"),
    ],
)
def test_a_broken_method_is_named(base, method, function, said):
    broken = variant(base, **{method: function})
    with pytest.raises(sd.ModelError, match=rf"Mine\.{method} .*{said}"):
        sd.solve(broken(X, Y) + 0.1 * sd.L1() if base is Expectile else LOSS + 0.1 * broken()).verify()


def faulty(v, step, fault):
    if fault == 0:
        raise ValueError("no")
    return v[1:] if fault == 1 else v * np.nan if fault == 2 else v * v[99]


@pytest.mark.parametrize("fault, said", [(0, "raised"), (1, "returned the wrong"), (2, "returned NaN"), (3, "raised")])
def test_a_kernel_that_fails_is_named(fault, said):
    with pytest.raises(sd.ModelError, match=rf"Mine\.group_prox {said}"):
        sd.solve(LOSS + variant(Lengths, group_prox=staticmethod(faulty), fault=fault)(3))


@pytest.mark.parametrize(
    "method, function, said",
    [
        ("group_prox", staticmethod(lambda v, step: sp.csr_array(v)), "could not be compiled"),
        ("group_prox", staticmethod(lambda v, step: step), "could not be compiled"),
        ("group_value", staticmethod(lambda x: x), "could not be compiled"),
        ("group_prox", lambda self, v, step: v, "must be a @staticmethod"),
        ("group_prox", staticmethod(lambda v, step, width: v), "takes width"),
        ("group_prox", staticmethod(lambda v: v), "must take v, step"),
    ],
)
def test_a_kernel_that_cannot_be_compiled_is_named(method, function, said):
    with pytest.raises(sd.ModelError, match=rf"Mine\.{method} {said}"):
        sd.explain(LOSS + variant(Lengths, **{method: function})(3))


def test_a_method_that_solvers_would_ignore_is_refused():
    with pytest.raises(TypeError, match="Define group_prox instead"):
        variant(Lengths, prox=lambda self, v, step: v)
