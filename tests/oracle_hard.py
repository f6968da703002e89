"""The random models of `oracle`, on ill-conditioned data and at any penalty level.

cvxpy solves each in several systems of units. Its status is not trusted: its points are evaluated afresh, and any
that lies below `objective - gap` shows a false gap.
"""

import contextlib
import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import oracle
from oracle_constraints import Setting
from oracle_penalties import pick

import sparsedsl as sd

CLASSIFIERS = ("logistic", "hinge", "squared_hinge", "multinomial", "multiclass_hinge", "multiclass_squared_hinge")


def some_columns(rng, p):
    return rng.permutation(p)[: pick(rng, 1, 2, p // 2, p)]


def separable(rng, data):
    """One column for each output or class has its sign."""
    k, y = data.offset.shape[1], data.y
    signs = 2 * (np.eye(k)[y] if k > 1 and y.ndim == 1 else y.reshape(len(y), k) > 0) - 1
    data.X[:, rng.permutation(data.X.shape[1])[:k]] = signs * rng.uniform(0.1, 2, signs.shape)


def duplicates(rng, data):
    """Copies, multiples, near copies and sums of other columns; constant columns; and repeated rows."""
    X, (n, p) = data.X, data.X.shape
    for _ in range(pick(rng, 1, 2, p // 2)):
        target, first, second = rng.permutation(p)[:3]
        copy, near = X[:, first], X[:, first] + 10 ** rng.uniform(-7, -3) * rng.standard_normal(n)
        X[:, target] = pick(rng, copy, copy, -2 * copy, near, copy + X[:, second], pick(rng, 0, 1))
    if rng.random() < 0.2:
        X[n // 2 :] = X[: n // 2]


def huge_means(rng, data):
    columns = some_columns(rng, data.X.shape[1])
    data.X[:, columns] += rng.choice([-1, 1, 1], len(columns)) * 10 ** rng.uniform(3, 8, pick(rng, 1, len(columns)))


def scaled_columns(rng, data):
    columns = some_columns(rng, data.X.shape[1])
    data.X[:, columns] *= 10.0 ** rng.integers(-6, 7, pick(rng, 1, len(columns), len(columns)))


HARDSHIPS = {separable: 0.35, duplicates: 0.35, huge_means: 0.3, scaled_columns: 0.5}


def some_level(rng, top):
    """From 0 to a million times `top`."""
    return pick(
        rng, 0.0, *10 ** rng.uniform(-2.3, -0.3, 3), *top * 10 ** rng.uniform([-6, -3, -1, 0, 2], [-3, -1, 0, 2, 6])
    )


class ByHand:
    """The coefficients are `units @ V`, so that cvxpy can be given a well-scaled V."""

    def __init__(self, data):
        (n, p), k = data.X.shape, data.offset.shape[1]
        self.data, self.scale = data, data.scale()
        self.columns = data.centred() if data.options["intercept"] or data.name == "cox" else data.X
        self.units, self.design, self.offset = cp.Parameter((p, p)), cp.Parameter((n, p)), cp.Parameter((n, k))
        self.V, self.b = cp.Variable((p, k)), cp.Variable((1, k))
        self.W = self.units @ self.V
        self.scaled = cp.multiply(self.scale[:, None], self.W)
        Z = self.design @ self.V + np.full((n, 1), float(data.options["intercept"])) @ self.b + self.offset
        self.total = self.loss = data.mean_loss(Z)
        self.sets = []

    def use_units(self, steepness, whitens):
        """Those in which the loss, plus a ridge with these roots, has a unit Hessian, or only a unit diagonal."""
        root = np.vstack([self.columns / np.sqrt(len(self.columns)), np.diag(steepness)])
        lengths = np.linalg.norm(root, axis=0)
        units = np.linalg.inv(np.linalg.qr(root / lengths, "r")) if whitens else np.eye(len(lengths))
        self.units.value, self.offset.value = units / lengths[:, None], self.data.offset
        self.design.value = (self.columns.astype(np.longdouble) @ self.units.value).astype(float)

    def value_at(self, W, Z):
        """Z is without the offset. The units must be chosen again afterwards."""
        self.units.value, self.design.value = np.eye(len(W)), np.zeros(self.design.shape)
        self.V.value, self.b.value, self.offset.value = W, np.zeros(self.b.shape), (Z + self.data.offset).astype(float)
        return float(self.total.value)

    def dependent_part(self, W):
        """The size of the terms that cancel between columns which are dependent but for the rounding of X.

        A point can fit that rounding with coefficients of 1e18. The certificate takes such a dependence for exact.
        """
        X = self.data.X
        sizes = np.sqrt(np.mean(X**2, axis=0)) + ~X.any(axis=0)
        _, values, axes = np.linalg.svd(self.columns / sizes / np.sqrt(len(X)), full_matrices=False)
        return float(np.abs(axes[values < 1e-14] @ (sizes[:, None] * W)).sum())

    def pinned(self):
        """Flags for the entries that an infinite weight holds at 0. The units must be chosen again afterwards."""
        flags, zeros = np.zeros(self.V.size, bool), np.zeros(self.V.shape)
        self.value_at(zeros, np.zeros(self.data.offset.shape))
        for own in self.sets:
            is_pin = (
                isinstance(own, cp.constraints.Equality) and len(own.variables()) == 1 and not np.any(own.expr.value)
            )
            if is_pin and (slopes := own.expr.grad.get(self.V)) is not None:
                used = slopes.toarray() != 0
                flags |= used[:, used.sum(axis=0) == 1].any(axis=1)
        return flags.reshape(self.V.shape, order="F")

    def witness(self, steepness, whitens):
        """The objective at cvxpy's point, with ten times what its violations can have saved; and its largest |z|."""
        self.use_units(steepness, whitens)
        problem = cp.Problem(cp.Minimize(self.total + 0 * cp.sum(self.b)), self.sets)
        with contextlib.suppress(cp.SolverError):
            problem.solve(
                "CLARABEL", ignore_dpp=True, tol_gap_abs=1e-12, tol_gap_rel=1e-10, tol_feas=1e-11, accept_unknown=True
            )
        if self.V.value is None or problem.status is None:
            return np.inf, 0.0
        W = self.W.value
        for own in self.sets:  # beside a column of 1e13, an entry 1e-14 beyond its bound would be a real gain
            if isinstance(own, cp.constraints.Inequality) and any(side is self.W for side in own.args):
                W = np.maximum(W, own.args[0].value) if own.args[1] is self.W else np.minimum(W, own.args[1].value)
        shift, W = self.data.options["intercept"] * self.b.value, W * ~self.pinned()
        Z = self.columns.astype(np.longdouble) @ W + shift
        value = self.value_at(W, Z)
        if any(np.max(own.violation()) > 1e-8 for own in self.sets):
            return np.inf, 0.0
        value += 10 * sum(float(np.sum(np.abs(own.dual_value) * own.violation())) for own in self.sets)
        value += np.finfo(float).eps * self.dependent_part(W)
        return (value, float(np.abs(Z).max())) if np.isfinite(value) else (np.inf, 0.0)


@dataclass
class Reference:
    """The least objective that cvxpy reached, and the largest |z| there."""

    value: float
    reach: float
    is_infeasible: bool


@dataclass
class HardModel:
    objective: object
    constraints: list
    by_hand: ByHand
    levels: list
    names: list

    def reference(self, claimed=np.inf):
        """It tries other units until two values agree, of which the `claimed` optimum may be one."""
        hand, found = self.by_hand, []
        flat = 1e-8 * np.linalg.norm(hand.columns, axis=0) + ~hand.columns.any(axis=0)
        steep = np.maximum(max(self.levels) * hand.scale, flat)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for units in [(flat, True), (steep, False), (hand.scale, False), (steep, True), (flat, False)]:
                found = sorted([*found, hand.witness(*units)])
                least, second = found[0][0], found[1][0] if len(found) > 1 else np.inf
                if second - least < 1e-8 * least + 1e-11 or abs(claimed - least) < 1e-7 * least:
                    break
            return Reference(*found[0], found[0][0] == np.inf and self._is_infeasible())

    def _is_infeasible(self):
        hand = self.by_hand
        hand.use_units(np.ones(len(hand.scale)), False)
        hand.units.value = np.eye(len(hand.scale))
        problem = cp.Problem(cp.Minimize(0), [own for own in hand.sets if hand.design not in set(own.parameters())])
        with contextlib.suppress(cp.SolverError):
            problem.solve("CLARABEL", ignore_dpp=True)
        return problem.status == "infeasible"

    def value_of(self, fit):
        """By hand, with z in extended precision. None where latent parts would have to be found."""
        hand = self.by_hand
        if any("latent_groups" in name for name in self.names[3:]):
            return None
        W = fit.coef.reshape(hand.V.shape)
        return hand.value_at(W, hand.data.X.astype(np.longdouble) @ W + fit.intercept)


def hard_model(seed):
    rng, names = np.random.default_rng([1, seed]), []
    data = oracle.random_data(rng, oracle.EVERYTHING["losses"])
    for harden, chance in HARDSHIPS.items():
        if rng.random() < chance and (harden is not separable or data.name in CLASSIFIERS):
            harden(rng, data)
            names.append(harden.__name__)
    objective = loss = data.loss()
    hand, levels = ByHand(data), []
    # No slope is much above 1 / n a row, so this is about the lasso's lambda_max.
    top = float(np.sqrt(np.mean((hand.columns / hand.scale) ** 2, axis=0)).max())
    for _ in range(rng.integers(1, 4)):
        make, level = pick(rng, *oracle.EVERYTHING["penalties"]), float(some_level(rng, top))
        twin = make(rng, *hand.V.shape)
        value, own = twin.by_hand(hand.W if twin.is_set else hand.scaled)
        objective, hand.total = objective + level * twin.on(loss.coef), hand.total + level * value
        hand.sets += own
        levels.append(0.0 if twin.is_set else level)
        names.append(f"{level:.1e} {make.__name__}")
    written = []
    if rng.random() < 0.4:
        make = pick(rng, *oracle.EVERYTHING["constraints"])
        hand.use_units(hand.scale, True)
        written, own = make(rng, Setting(loss, hand.W, hand.scaled, hand.loss, hand.total, hand.sets))
        hand.sets += own
        names += [make.__name__] * bool(written)
    return HardModel(objective, written, hand, levels, data.names() + ["sparse"] * data.is_sparse + names)


@dataclass
class Trial:
    """`kind` is what is known of the model, `status` is ours, and `faults` are what must never happen.

    `is_matched` says that cvxpy came within 1e-5 of the objective, so that the comparison had force.
    """

    kind: str
    status: str = "crash"
    fit: object = None
    is_matched: bool = False
    faults: dict = field(default_factory=dict)


def trial(model, **options):
    """A model has no minimiser only if sparsedsl says so, and cvxpy has drifted far too."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = sd.solve(model.objective, model.constraints, **options)
    except Exception as error:
        if isinstance(error, sd.SolveError) and model.reference().is_infeasible:
            return Trial("infeasible", "SolveError")
        return Trial("minimiser", faults={"crash": repr(error)})
    reference = model.reference(fit.objective)
    result = Trial("infeasible" if reference.is_infeasible else "minimiser", fit=fit)
    result.status = "fallback" if "cvxpy" in fit.plan.solver else fit.status
    if reference.reach > 10 and any("no minimiser" in str(warning.message) for warning in caught):
        result.kind = "no minimiser"
    with np.errstate(all="ignore"):
        value = model.value_of(fit)
    slack = 1e-9 * abs(reference.value) + 1e-13 * (1 + reference.reach)
    if reference.is_infeasible and fit.status == "optimal":
        result.faults["false gap"] = "the model is infeasible"
    elif max(fit.objective, value or 0.0) - fit.gap > reference.value + slack:
        result.faults["false gap"] = f"{fit.objective} ({value} by hand), gap {fit.gap}, against {reference.value}"
    elif value is not None and abs(value - fit.objective) > fit.gap + 1e-6 * abs(value) + 1e-12:
        result.faults["false objective"] = f"{fit.objective}, and {value} by hand"
    result.is_matched = reference.value <= fit.objective * (1 + 1e-5) + 1e-9
    return result
