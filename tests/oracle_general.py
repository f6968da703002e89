"""Seeded random models with linear terms, slacks, cones and logarithms, each written in sparsedsl and in cvxpy."""

import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
from oracle_penalties import pick

import sparsedsl as sd


@dataclass
class General:
    """`pairs` holds each constraint twice. `inside` is a point that meets those on w, and is positive."""

    rng: np.random.Generator
    w: sd.Variable
    v: cp.Variable
    inside: np.ndarray
    ours: list = field(default_factory=list)
    theirs: list = field(default_factory=list)
    pairs: list = field(default_factory=list)
    sets: list = field(default_factory=list)
    names: list = field(default_factory=list)

    def add(self, ours, theirs, level=1.0):
        self.ours.append(level * ours)
        self.theirs.append(level * theirs)

    def require(self, write, *more):
        """`write` takes w and any further variables, which come in pairs."""
        self.pairs.append((write(self.w, *(own[0] for own in more)), write(self.v, *(own[1] for own in more))))

    def matrix(self, rows):
        A = self.rng.standard_normal((rows, self.w.size))
        return A * (self.rng.random(A.shape) < 0.4) + np.eye(*A.shape) if self.rng.random() < 0.3 else A

    def residual(self, rows):
        A = self.matrix(rows)
        return A, A @ self.inside + self.rng.standard_normal(rows)

    def level(self):
        return 10 ** self.rng.uniform(-1, 0.5)

    @property
    def objective(self):
        return sum(self.ours[1:], self.ours[0])

    @property
    def constraints(self):
        return [ours for ours, _ in self.pairs]

    def reference(self):
        return cp.Problem(cp.Minimize(sum(self.theirs)), [theirs for _, theirs in self.pairs] + self.sets)


def both(shape):
    return sd.Variable(shape), cp.Variable(shape)


def linear(m):
    c = m.rng.standard_normal(m.w.size) * (m.rng.random(m.w.size) < pick(m.rng, 0.3, 1))
    m.add(c @ m.w + 0.5, c @ m.v + 0.5, m.level())


def squares(m):
    A, y = m.residual(pick(m.rng, 3, 25))
    ours = pick(m.rng, sd.Ridge(y - A @ m.w), sd.SquaredLoss(A @ m.w, y, reduction="sum"))
    m.add(ours, cp.sum_squares(A @ m.v - y) / 2, m.level())


def logistic(m):
    A, y = m.matrix(30), np.arange(30) % 2
    m.add(sd.LogisticLoss(A @ m.w, y), cp.sum(cp.logistic(A @ m.v) - cp.multiply(y, A @ m.v)) / 30, 10 * m.level())


def length(m):
    A, y = m.residual(pick(m.rng, 3, 25))
    m.add(sd.Norm(2, y - A @ m.w), cp.norm(y - A @ m.v), m.level())


def deviations(m):
    A, y = m.residual(25)
    m.add(sd.L1(A @ m.w - y), cp.norm1(A @ m.v - y), m.level())


def lasso(m):
    m.add(sd.L1(m.w), cp.norm1(m.v), m.level())


def ridge(m):
    m.add(sd.Ridge(m.w), cp.sum_squares(m.v) / 2, m.level())


def groups(m):
    m.add(sd.GroupNorm(2, m.w), sum(cp.norm(m.v[i : i + 2]) for i in range(0, m.w.size, 2)), m.level())


def fused(m):
    m.add(sd.Fused(x=m.w), cp.tv(m.v), m.level())


def differences_of_rows(m):
    W, V = m.w.reshape(-1, 2), cp.reshape(m.v, (m.w.size // 2, 2), order="C")
    m.add(sd.L21(W[1:] - W[:-1]), cp.sum(cp.norm(V[1:] - V[:-1], axis=1)), m.level())


def entropy(m):
    q = m.rng.uniform(0.5, 2, m.w.size)
    m.add(sd.RelativeEntropy(m.w, reference=q), cp.sum(cp.rel_entr(m.v, q)), m.level())


def counts(m):
    A = m.rng.uniform(0, 1, (20, m.w.size)) ** 2
    y = m.rng.poisson(A @ m.inside)
    z, seen = A @ m.v + 0.1, y > 0
    total = cp.sum(z) - y @ cp.log(z) + y[seen] @ (np.log(y[seen]) - 1)
    m.add(sd.PoissonLoss(A @ m.w + 0.1, y, link="identity", reduction="sum"), total, m.level())


def hinge_slack(m):
    A, signs, s = m.matrix(20), m.rng.choice([-1, 1], 20), both(20)
    m.require(lambda w, s: (signs[:, None] * A) @ w >= 1 - s, s)
    if is_squared := m.rng.random() < 0.3:
        m.add(sd.Ridge(s[0]), cp.sum_squares(s[1]) / 2, m.level())
    else:
        m.add(s[0].sum(), cp.sum(s[1]), m.level())
    if not is_squared:
        m.require(lambda w, s: s >= 0, s)


def absolute_slack(m):
    (A, y), s = m.residual(pick(m.rng, 4, 20)), None
    s, slope = both(pick(m.rng, len(y), ())), pick(m.rng, 1, 1, 0.3)
    m.require(lambda w, s: A @ w - y <= s, s)
    m.require(lambda w, s: -s <= slope * (A @ w - y), s)
    m.add(s[0].sum(), cp.sum(s[1]), m.level())


def norm_slack(m):
    (A, y), t = m.residual(15), both(())
    ours, theirs = pick(m.rng, (sd.L1, cp.norm1), (lambda x: sd.Norm(2, x), cp.norm), (sd.Ridge, half_squares))
    m.pairs.append((ours(A @ m.w - y) <= 2 * t[0] + 1, theirs(A @ m.v - y) <= 2 * t[1] + 1))
    m.add(*t, m.level())


def half_squares(x):
    return cp.sum_squares(x) / 2


def defined(m):
    (A, y), r = m.residual(pick(m.rng, 5, 20)), None
    r = both(len(y))
    m.require(lambda w, r: 2 * r == y - A @ w, r)
    ours, theirs = pick(m.rng, (sd.L1, cp.norm1), (lambda x: sd.Norm(2, x), cp.norm), (sd.Ridge, half_squares))
    m.add(ours(r[0]), theirs(r[1]), m.level())
    if m.rng.random() < 0.3:
        m.require(lambda w, r: r <= 0.8 + np.abs(y - A @ m.inside).max() / 2, r)


def equalities(m):
    A = m.matrix(pick(m.rng, 1, 3))
    m.require(lambda w: A @ w == A @ m.inside)


def inequalities(m):
    A = m.matrix(pick(m.rng, 2, 30))
    m.require(lambda w: A @ w <= A @ m.inside + 0.3)


def bounds(m):
    m.require(pick(m.rng, lambda w: w >= 0, lambda w: -2 * w <= 0.4))
    if m.rng.random() < 0.5:
        m.require(lambda w: w[::2] <= m.inside[::2] + 0.1)


def order(m):
    ranks = np.argsort(m.inside)
    m.require(lambda w: w[ranks[1:]] >= w[ranks[:-1]])


def ball(m):
    ours, theirs = pick(
        m.rng,
        (sd.L1, cp.norm1),
        (lambda x: sd.Norm(2, x), cp.norm),
        (lambda x: sd.Norm(np.inf, x), cp.norm_inf),
        (sd.Ridge, half_squares),
        (lambda x: sd.L1(x) + 2 * sd.Fused(x=x), lambda x: cp.norm1(x) + 2 * cp.tv(x)),
    )
    c = m.rng.standard_normal(m.w.size) * pick(m.rng, 0, 0, 0.2)
    limit = 1.1 * theirs(m.inside).value - c @ m.inside
    sides = (c @ m.w + limit, c @ m.v + limit) if c.any() else (limit, limit)
    m.pairs.append((ours(m.w) <= sides[0], theirs(m.v) <= sides[1]))


def cones(m):
    ord, count = pick(m.rng, 1, 2, np.inf), m.w.size // 2
    A, inside = m.matrix(count) / 3, m.inside.reshape(-1, 2)
    shift, V = np.linalg.norm(inside, ord, axis=1) + 0.2 - A @ m.inside, cp.reshape(m.v, (count, 2), order="C")
    m.ours.append(cone := sd.NormCone(m.w.reshape(-1, 2), A @ m.w + shift, ord=ord))
    m.sets.append(cp.norm(V, ord, axis=1) <= A @ m.v + shift)
    m.cone = cone


def semidefinite(m):
    table = np.array([[0, 1], [1, 2]])
    shift = 2 * m.inside[1] * np.eye(2)
    m.ours.append(sd.Semidefinite(m.w[table] + shift))
    m.sets.append(cp.reshape(m.v[table.ravel()], (2, 2), order="C") + shift >> 0)


TERMS = [
    squares,
    squares,
    logistic,
    length,
    deviations,
    entropy,
    counts,
    hinge_slack,
    absolute_slack,
    norm_slack,
    defined,
]
PENALTIES = [lasso, lasso, ridge, groups, fused, differences_of_rows]
CONSTRAINTS = [equalities, inequalities, bounds, bounds, order, ball, ball, cones, semidefinite]


def general_model(seed):
    rng = np.random.default_rng(seed)
    size = pick(rng, 4, 8, 16)
    model = General(rng, sd.Variable(size), cp.Variable(size), rng.uniform(0.1, 1, size))
    chosen = [linear] * (rng.random() < 0.7)
    for kinds, most in ((TERMS, 2), (PENALTIES, 2), (CONSTRAINTS, 3)):
        chosen += dict.fromkeys(pick(rng, *kinds) for _ in range(rng.integers(most + 1)))
    for make in chosen if set(chosen) - set(CONSTRAINTS) else [linear, *chosen]:
        make(model)
        model.names.append(make.__name__)
    return model


def solved(problem):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for accuracy in (1e-10, 1e-8):
            try:
                problem.solve("CLARABEL", tol_gap_abs=accuracy, tol_gap_rel=accuracy, tol_feas=accuracy)
            except cp.SolverError:
                continue
            if "inaccurate" not in problem.status:
                return problem.status
    return "unsure"


def shortfall(model, duals, optimum):
    """Of the Lagrangian's least value near cvxpy's answer. It is 0 just for multipliers that are optimal."""
    problem, total = model.reference(), sum(model.theirs)
    for (_, constraint), dual in zip(model.pairs, duals, strict=True):
        assert np.shape(dual) == constraint.shape
        total += cp.sum(cp.multiply(dual, constraint.args[0] - constraint.args[1]))
    near = [cp.abs(variable - variable.value) <= 1 for variable in problem.variables()]
    relaxed = cp.Problem(cp.Minimize(total), model.sets + near)
    return optimum - relaxed.value if solved(relaxed) == "optimal" else 0.0


def faults(model, by_bridge=False):
    """What is wrong with our answer to the model, by cvxpy's."""
    status = solved(reference := model.reference())
    optimum, at_optimum = reference.value, {own: own.value for own in reference.variables()}
    if status == "unsure" or (status == "optimal" and max(np.abs(own).max() for own in at_optimum.values()) > 1e3):
        return []
    try:
        if by_bridge:
            value, fit = reference.solve(method="sparsedsl"), reference.solution.attr.get("fit")
            if fit is None:
                raise sd.SolveError(reference.status)
            duals = [theirs.dual_value for _, theirs in model.pairs]
        else:
            fit = sd.solve(model.objective, model.constraints)
            value, duals = fit.objective, [fit.dual(ours) for ours in model.constraints]
    except sd.SolveError as error:
        return [] if status in str(error) else [f"{error}, but cvxpy says {status}"]
    if status != "optimal" or fit.status != "optimal" or fit.plan.solver == "cvxpy":
        return [f"{fit.status} by {fit.plan.solver}, and cvxpy says {status}"]
    found, size = [], abs(optimum) + 1e-2
    if not -1e-5 * size <= value - optimum <= fit.gap + 1e-7 * size:
        found.append(f"false gap: {value} with {fit.gap} against {optimum}")
    for variable, own in at_optimum.items():
        variable.value = own
    if (short := shortfall(model, duals, optimum)) > 1e-4 * max(size, 1):
        found.append(f"the multipliers fall short by {short}")
    return found
