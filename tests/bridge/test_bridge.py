"""Problems written in cvxpy, against cvxpy's own answers."""

import gc
import pickle
import warnings
import weakref

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression

import sparsedsl as sd

sd.register_cvxpy()
pytestmark = pytest.mark.filterwarnings("ignore:::cvxpy", "error:.*cvxpy solves the problem instead")

n, p, k = 24, 6, 3
rng = np.random.default_rng(0)
X, y = regression(n, p)
Y = regression(n, p, outputs=(k,))[1]
sign = np.where(y + rng.standard_normal(n) > 1, 1.0, -1.0)
labels = np.argmax(Y + 2 * rng.gumbel(size=Y.shape), axis=1)
D, image = np.diff(np.eye(p), axis=0), rng.standard_normal((p, k))
DATA = {
    **{name: getattr(cp, name) for name in dir(cp) if not name.startswith("_")},
    **{"total": sum, "np": np, "sp": sp, "n": n, "p": p, "k": k, "X": X, "y": y, "Y": Y, "D": D, "image": image},
    **{"sign": sign, "bits": (sign + 1) / 2, "labels": labels, "onehot": np.eye(k)[labels], "counts": abs(y).round()},
    **{"s": rng.uniform(0.5, 2, n), "d": np.arange(p) / 3, "seen": rng.random((p, k)) < 0.7, "soft": rng.random(n)},
}


def written(objective, constraints="", **attributes):
    """`z` and `Z` are linear predictions, and `fit` and `FIT` their squared errors."""
    w, b, W, B = cp.Variable(p, "w", **attributes), cp.Variable(name="b"), cp.Variable((p, k)), cp.Variable((1, k))
    z, Z = X @ w + b, X @ W + np.ones((n, 1)) @ B
    names = {**DATA, "w": w, "b": b, "W": W, "B": B, "z": z, "Z": Z, "v": cp.Variable(k), "u": cp.Variable(n)}
    names |= {"fit": cp.sum_squares(z - y), "FIT": cp.sum_squares(Z - Y)}
    goal = eval(objective, names)
    return cp.Problem(goal if isinstance(goal, cp.Maximize) else cp.Minimize(goal), eval(f"[{constraints}]", names))


def assert_same_answer(problem, side=10):
    """cvxpy itself evaluates the objective and the constraints at our point."""
    optimum = problem.solve(solver="CLARABEL")
    assert problem.solve(method="sparsedsl") == pytest.approx(optimum, rel=3e-6, abs=1e-7)
    assert problem.status == "optimal" and problem.value == problem.objective.value
    assert all(np.max(constraint.violation()) < 1e-6 * side for constraint in problem.constraints)
    return problem.solution.attr["fit"]


# Each reaches the coordinate solver on X itself.
SMOOTH = [
    "fit / 48 + 0.1 * norm1(w) + 7",
    "sum(square(y - X @ w - b)) + sum(abs(w)) * 3",
    "norm(z - y) ** 2 + norm(multiply(d, w), 1) + norm2(w) ** 2",
    "quad_over_lin(w @ X.T - y, 4) + d @ abs(w) + quad_form(w, np.diag(d))",
    "s @ power(2 * (z - y), 2) + norm(w, 'inf') + norm(w)",
    "mean(square(multiply(s, X @ w - b - y))) + norm1(w[1:]) + norm(hstack([w[4], w[0]]))",
    "Maximize(-fit - 2 * total(norm(w[i : i + 2]) for i in (0, 2, 4)))",
    "fit + np.array([1.0, 9]) @ hstack([norm(w[:2]), norm(w[[2, 5]])]) + sum(maximum(w, -w))",
    "sum(logistic(-multiply(sign, z))) + norm1(w)",
    "sum(logistic(-(sign[:, None] * X) @ w)) + norm1(w)",
    "mean(logistic(X @ w + b)) - bits @ (X @ w + b) / n + 0.05 * norm1(w)",
    "Maximize(s @ (multiply(bits, z) - logistic(z)) - norm1(w))",
    "bits @ logistic(-2 * z - y) + (1 - bits) @ logistic(2 * z + y) + sum_squares(w)",
    "sum(exp(z + np.log(s))) - counts @ z + norm1(w)",
    "sum(huber(y - z, 0.4)) + sum(huber(0 * w)) + norm1(w)",
    "sum(huber((z - y) / 3, 0.1)) + 0.1 * norm1(w)",
    "sum_squares(pos(1 - multiply(sign, z))) + norm1(w)",
    "sum(square(neg(multiply(sign, z) - 2))) + norm1(w)",
    "sum(log_sum_exp(Z, axis=1)) - sum(multiply(onehot, Z)) + mixed_norm(W, 2, 1)",
    "sum(log_sum_exp(Z, axis=1) - Z[np.arange(n), labels]) + sum(abs(W))",
    "sum(log_sum_exp((X @ W).T, axis=0)) - trace(onehot.T @ (X @ W)) + norm1(W)",
    "sum(log_sum_exp(X @ W, axis=1)) - sum((X @ W)[np.arange(n), labels % 2]) + sum_squares(W)",
    "norm(Z - Y, 'fro') ** 2 + 9 * d @ norm(W, 2, axis=1)",
    "sum_squares(vec(Z, order='F') - Y.ravel('F')) + 9 * mixed_norm(W, 'inf', 1)",
    "sum_squares(Y.T - W.T @ X.T) + np.array([1.0, 9, 30]) @ norm(W, 2, axis=0)",
    "sum(square(norm(X @ W - np.ones((n, 1)) @ B - Y, 2, axis=1))) + 5 * norm(vec(W, order='F')[2:9], 1)",
    "total(square(X[i] @ w + b - y[i]) for i in range(n)) + total(abs(w[j]) for j in range(p))",
    "total(logistic(-sign[i] * z[i]) for i in range(n)) + norm1(w)",
    "total(log_sum_exp(Z[i]) - Z[i, labels[i]] for i in range(n)) + norm1(W)",
]


@pytest.mark.parametrize("objective", SMOOTH)
def test_a_smooth_loss_keeps_its_design(objective):
    plan = assert_same_answer(written(objective)).plan
    assert plan.solver == "coordinate" and " on a dense 24 x " in plan.structure[0]


@pytest.mark.parametrize(
    "objective",
    [
        "sum(pos(1 - multiply(sign, X @ w - b))) / n + 0.1 * norm1(w)",
        "sum(maximum(0, 3 - multiply(2 * sign, z))) + sum_squares(w)",
        "norm1(z - y) + norm1(w)",
        "sum(maximum(0.3 * (y - z), -0.7 * (y - z))) + norm1(w)",
        "sum(0.5 * abs(y - z) + 0.4 * (y - z)) + norm1(w)",
        "sum(scalene(z - y, 1, 3)) + norm1(w)",
        "s @ pos(z - y) - sum(minimum(z - y, 0)) + norm1(w)",
        "sum(pos(abs(z - y) - 0.3)) + sum_squares(w)",
        "sum(logistic(z)) - soft @ z + norm1(w)",
        "sum(exp(-multiply(sign, z))) + norm1(w)",
        "sum(huber(multiply(s, z - y))) + norm1(w - d)",
        "norm(z - y) + norm1(w)",
        "norm(Z[:, :1] - Y[:, :1]) ** 2 + total(norm(W[:, :1], o) for o in (1, 2, 'inf')) + norm(W[:1], 1) ** 1",
        "fit + norm(reshape(w, (p, 1), order='F'), 1) ** 2",
        "fit + 9 * tv(w) + norm1(diff(w, 2))",
        "fit + total(j * abs(w[i] - w[j]) for i in range(p) for j in range(i))",
        "fit + 5 * norm(w[:4]) + 5 * norm(w[2:], 3) + max(abs(w))",
        "fit + sum_squares(D @ w) + norm1(w) ** 2",
        "fit + quad_form(w, sp.csr_array(D.T @ D + np.diag(d))) + dotsort(abs(w), d[:4]) + sum_largest(abs(w), 2)",
        "quad_form(w, X.T @ X) - 2 * (y @ X) @ w + y @ y + norm1(w)",
        "quad_form(w, psd_wrap(X[:3].T @ X[:3])) + 1e-3 * sum_squares(w) + d @ w + norm1(w)",
        "sum_squares(sp.csr_array(X) @ w[::-1] + w[0] - y) + norm1(cumsum(w))",
        "sum_squares(convolve(np.array([1.0, 2, -1]), w) - y[:8]) + norm1(w)",
        "sum_squares(z + u - y) + norm1(u) + norm1(w)",
        "sum_squares(X @ w - u) + sum_squares(u - y) + sum(pos(w))",
        "sum_squares(W - image) + tv(W)",
        "sum_squares(multiply(seen, W - image)) + normNuc(W)",
        "sum(multiply(image**2, square(W - image))) + norm1(diff(W, axis=1)) + norm1(W @ np.array([1.0, 2, 3]))",
        "sum_squares(reshape(w, (2, 3), order='F') - image[:2]) + sum(norm(reshape(w, (3, 2), order='C'), 2, axis=0))",
        "FIT + sum(square(norm1(W, axis=1))) + norm1(sum(W, axis=0)) + norm1(diag(W[:3]))",
        "sum_squares(diag(v) - image[:3]) + norm1(vstack([v, 2 * v - 1])) + sum_squares(kron(np.eye(2), W[:1]) - 1)",
    ],
)
def test_other_spellings(objective):
    assert assert_same_answer(written(objective)).plan.solver != "cvxpy"


@pytest.mark.parametrize(
    ("objective", "constraints", "attributes"),
    [
        ("fit + 3 * sum(w)", "", {"nonneg": True}),
        ("fit + d @ w", "w >= 0", {}),
        ("fit", "", {"nonpos": True}),
        ("fit", "", {"bounds": [-0.2, np.arange(p) / 9]}),
        ("fit", "w >= 0, sum(w) == 1", {}),
        ("fit", "D @ w >= 0, b <= 0.5, w <= np.where(d > 1, np.inf, d), w[0] == w[2]", {}),
        ("fit", "NonNeg(w + 0.1), Zero(b - 1)", {}),
        ("fit", "norm1(w) <= 1", {}),
        ("fit", "norm_inf(w) <= 0.3, abs(b - 3) <= 1", {}),
        ("FIT", "norm(W[:, :1], 'inf') <= 0.3, norm(W[:, 1:2], 1) <= 1, max(abs(W), axis=1) <= d", {}),
        ("fit", "2 >= 1 + norm(w) + tv(w)", {}),
        ("FIT", "norm(W, 2, axis=0) <= np.array([0.5, 1, 9])", {}),
        ("norm1(w)", "norm(z - y) <= 4", {}),
        ("norm1(w)", "X[:3] @ w == y[:3]", {}),
        ("norm1(w)", "sum(exp(z)) - counts @ z <= 12", {}),
        ("sum_squares(w) + sum(u)", "multiply(sign, z) >= 1 - u, u >= 0", {}),
    ],
)
def test_constraints(objective, constraints, attributes):
    assert_same_answer(written(objective, constraints, **attributes))


def test_the_dantzig_selector():
    """Its rows' right sides are 5 +- X'y."""
    assert_same_answer(written("norm1(w)", "norm_inf(X.T @ (y - X @ w)) <= 5"), side=5 + np.abs(X.T @ y).max())


@pytest.mark.parametrize(
    ("objective", "constraints", "part"),
    [
        ("fit - geo_mean(w)", "", r"sum\(log\(x\)\)"),
        ("fit + sum(power(w, 4))", "", "powers"),
        ("FIT + norm(W, 2)", "", "sigma_max.*bmat"),
        ("fit", "ExpCone(w, w + 1, w + 9)", "constraints that are known"),
    ],
)
def test_what_is_not_known_is_named_and_goes_back_to_cvxpy(objective, constraints, part):
    problem = written(objective, constraints)
    with pytest.raises(sd.ModelError, match=part):
        sd.from_cvxpy(problem)
    optimum = problem.solve(solver="CLARABEL")
    with pytest.warns(UserWarning, match=part):
        assert problem.solve(method="sparsedsl", solver="CLARABEL", tol=1e-7) == pytest.approx(optimum)


@pytest.mark.parametrize(
    ("objective", "constraints", "attributes", "message"),
    [
        ("fit - norm1(w)", "", {}, "not convex"),
        ("Maximize(norm(w) - fit)", "", {}, "not convex"),
        ("fit + quad_form(w, np.ones((p, p)) - np.eye(p))", "", {}, "not convex"),
        ("fit + b * norm1(w)", "", {}, "by a variable"),
        ("fit", "norm(w) >= 1", {}, "not convex"),
        ("fit", "norm(w) == 1", {}, "equality"),
        ("fit", "", {"integer": True}, "integer"),
        ("sum_squares(z - np.r_[y[1:], np.nan])", "", {}, "NaN"),
        ("sum_squares(z - 1j * y)", "", {}, "complex"),
    ],
)
def test_mistakes(objective, constraints, attributes, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.from_cvxpy(written(objective, constraints, **attributes))


def lasso(level, targets=Y4):
    """On the orthogonal design, where the answer is a soft threshold."""
    w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
    return w, cp.Problem(cp.Minimize(cp.sum_squares(X4 @ w + b - targets) / 8 + level * cp.norm1(w)))


def test_a_recognised_problem_is_a_problem_like_any_other():
    w, problem = lasso(1.5)
    ours = sd.from_cvxpy(problem)
    fit = ours.solve()
    assert isinstance(ours, sd.Problem) and w.value is None and "|w|_1" in repr(ours)
    assert fit.support == [0] and fit.objective == pytest.approx(3.875) and fit.verify().ok
    close([*fit["w"], *fit.coef, fit.intercept, *fit.predict([[1, 1]])], [1.5, 0, 1.5, 0, 10, 11.5])
    close(fit.refit().coef, [3, 0])
    close(pickle.loads(pickle.dumps(ours)).solve().coef, [1.5, 0])
    assert sd.certify(ours.objective, ([1.5, 0], 10), ours.constraints).status == "optimal"
    with pytest.raises(sd.ModelError, match=r"cvxpy\.Problem"):
        sd.from_cvxpy(problem.objective)


def test_scalar_parameters_stay_parameters():
    lam, share = cp.Parameter(nonneg=True, name="lam"), cp.Parameter(nonneg=True, value=0.5)
    w, problem = lasso(2 * lam * (1 - share))
    ours = sd.from_cvxpy(problem)
    compiled = ours.compiled
    assert ours.plan.solver == "coordinate"
    with pytest.raises(sd.ModelError, match="'lam' has no value"):
        ours.solve()
    for level in (0.5, 2.0):
        lam.value = level
        problem.solve(method="sparsedsl")
        close([w.value, ours.solve().coef], [[3 - level, max(1 - level, 0)]] * 2)
    close([ours.solve(params={key: 1}).coef for key in (lam, "lam")], [[2, 0]] * 2)
    assert ours.compiled is compiled
    close(sd.path(ours.objective, "lam", values=[2, 0.5]).coefs, [[1, 0], [2.5, 0.5]])
    assert sd.cross_validate(ours.objective, "lam", values=[9, 8], cv=2).losses.shape == (2, 2)


def test_a_parameter_bounds_a_norm():
    w, radius = cp.Variable(2), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X4 @ w - Y4)), [cp.norm1(w) <= radius])
    for radius.value, expected in ((1.0, [1, 0]), (3.0, [2.5, 0.5])):
        problem.solve(method="sparsedsl", tol=1e-10)
        close(w.value, expected, 1e-4)


def test_array_parameters_are_read_at_each_solve():
    targets = cp.Parameter(4, name="targets")
    w, problem = lasso(0.5, targets)
    with pytest.raises(sd.ModelError, match="targets has no value"):
        sd.from_cvxpy(problem)
    targets.value = Y4.copy()
    ours = sd.from_cvxpy(problem)
    first = ours.solve()
    problem.solve(method="sparsedsl")
    targets.value *= 2
    problem.solve(method="sparsedsl")
    close([first.coef, ours.solve().coef, w.value], [[2.5, 0.5], [5.5, 1.5], [5.5, 1.5]])
    assert first.verify().ok
    with pytest.raises(sd.ModelError, match=r"Set its \.value"):
        ours.solve(params={targets: Y4})


def test_thousands_of_slices_are_one_family_of_groups():
    v, w = np.random.default_rng(0).standard_normal((1200, 2)), cp.Variable(2400)
    with warnings.catch_warnings(action="ignore"):  # cvxpy's advice to vectorise
        norms = [cp.norm(w[i : i + 2]) for i in range(0, 2400, 2)]
        problem = cp.Problem(
            cp.Minimize(cp.sum_squares(w - v.ravel()) / 2 + cp.sum(cp.hstack(norms[:900])) + sum(norms[900:]))
        )
    problem.solve(method="sparsedsl")
    close(w.value, (v * np.maximum(1 - 1 / np.linalg.norm(v, axis=1, keepdims=True), 0)).ravel(), 1e-12)
    assert problem.solution.attr["fit"].plan.solver == "direct"


def test_statuses_and_options():
    problem = written("fit + norm1(w)", "w >= 1, sum(w) <= 1")
    assert problem.solve(method="sparsedsl") == np.inf and problem.status == "infeasible"
    problem = written("fit + tv(w)", "w >= 0")
    problem.solve(solver="CLARABEL")
    with pytest.warns(sd.ConvergenceWarning):
        problem.solve(method="sparsedsl", solver="splitting", max_iter=1)
    assert problem.status == "user_limit" and problem.constraints[0].dual_value is None
    assert problem.solution.attr["fit"].plan.solver == "splitting"
    with pytest.raises(sd.ModelError, match="Unknown option"):
        problem.solve(method="sparsedsl", tolerance=1e-3)


def test_a_solved_problem_can_be_freed():
    problem = lasso(0.5)[1]
    problem.solve(method="sparsedsl")
    alive = weakref.ref(problem)
    del problem
    gc.collect()
    assert alive() is None


def test_a_parameter_that_is_no_multiplier():
    w, quantile, tilt = cp.Variable(), cp.Parameter(nonneg=True), cp.Parameter()
    residuals = np.arange(5.0) - w
    pinball = cp.Problem(cp.Minimize(cp.sum(cp.abs(residuals) / 2 - residuals / 2 + quantile * residuals)))
    tilted = cp.Problem(cp.Minimize(cp.square(w) / 2 + tilt * w), [w >= 0])
    for quantile.value, tilt.value, expected in ((0.3, -1.0, 1), (0.7, -3.0, 3), (0.1, 2.0, 0)):
        for problem in (pinball, tilted):
            problem.solve(method="sparsedsl")
            close(w.value, expected, 1e-4)


def test_the_design_is_cvxpys_own_array():
    data, W, b = cp.Constant(X), cp.Variable((p, k)), cp.Variable((1, k))
    problem = cp.Problem(cp.Minimize(cp.norm(Y - (data @ W + b) / 2, "fro") ** 2 + cp.mixed_norm(W, 2, 1)))
    design = sd.from_cvxpy(problem).compiled.model.losses[0].linear_predictor.parts[0][1][0].design
    assert design.shape == X.shape and np.shares_memory(design.array, data.value)


def random_affine(rng, variables, depth):
    x = variables[rng.integers(len(variables))]
    for _ in range(depth):
        rows, noise = x.shape[0] if x.ndim else 1, rng.standard_normal(x.shape)
        moves = [
            lambda x: -x,
            lambda x: x / 3 + noise,  # noqa: B023
            lambda x: cp.multiply(noise.round(), x),  # noqa: B023
            lambda x: x - variables[-1],
            lambda x: cp.vec(x, order="F"),
            lambda x: cp.hstack([cp.vec(x, order="C"), cp.vec(random_affine(rng, variables, 1), order="F")]),
        ]
        if x.ndim:
            moves += [
                lambda x: rng.standard_normal((4, x.shape[0])) @ x,
                lambda x: x @ sp.csr_array(rng.standard_normal((x.shape[-1], 2))),
                lambda x: x[rng.integers(x.shape[0], size=3)],
                lambda x: x[::-1] + 2 * x,
                lambda x: cp.sum(x, axis=0),
                lambda x: cp.vstack([x, 1 - x]).T,
                lambda x: cp.reshape(x, (x.size // rows, rows), order="F"),  # noqa: B023
            ]
        x = moves[rng.integers(len(moves))](x)
    return x


@pytest.mark.parametrize("seed", range(40))
def test_random_objectives_differ_from_cvxpys_by_a_constant(seed):
    rng = np.random.default_rng(seed)
    variables = [cp.Variable(3), cp.Variable((3, 2)), cp.Variable()]
    functions = [cp.abs, cp.square, cp.pos, cp.neg, cp.logistic, cp.huber, cp.norm_inf, cp.sum_squares, cp.norm1]
    functions += [lambda x: cp.exp(x / 9), lambda x: cp.square(cp.pos(x)), lambda x: cp.maximum(x, -2 * x)]
    functions += [lambda x: cp.norm(x, 2, axis=x.ndim - 1 if x.ndim > 1 else None), lambda x: cp.logistic(x) - x / 4]
    total = sum(map(cp.sum_squares, variables))
    for _ in range(3):
        values = functions[rng.integers(len(functions))](random_affine(rng, variables, rng.integers(5)))
        total += cp.sum(cp.multiply(rng.integers(3, size=values.shape), values))
    ours, differences = sd.from_cvxpy(cp.Problem(cp.Minimize(total))), []
    for _ in range(3):
        for variable in variables:
            variable.value = rng.standard_normal(variable.shape)
        differences.append(total.value - sd.value(ours.objective, {v.name(): v.value for v in variables}))
    close(differences, differences[0], 1e-9 * total.value)
