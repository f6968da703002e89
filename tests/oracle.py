"""Seeded random models, each written twice: in sparsedsl, and by hand in cvxpy."""

import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import oracle_losses
import scipy.sparse as sp
from oracle_constraints import CONSTRAINTS, Setting
from oracle_penalties import BY_METHODS, COUPLED, PENALTIES, pick

import sparsedsl as sd


def squared(rng, signal):
    Y = signal + rng.standard_normal(signal.shape)
    if rng.random() < 0.25:
        mask = rng.random(Y.shape) < 0.8
        options = {"mask": mask if Y.shape[1] > 1 else mask[:, 0]}
        return sd.SquaredLoss, np.where(mask, Y, np.nan), options, lambda Z: cp.multiply(mask, cp.square(Z - Y)) / 2
    return sd.SquaredLoss, Y, {}, lambda Z: cp.square(Z - Y) / 2


def two_classes(rng, signal):
    Y = (signal + 2 * rng.logistic(size=signal.shape) > 0).astype(float)
    Y[0], Y[1] = 0, 1
    return Y


def logistic(rng, signal):
    Y = two_classes(rng, signal)
    return sd.LogisticLoss, Y, {}, lambda Z: cp.logistic(Z) - cp.multiply(Y, Z)


def several_classes(rng, signal):
    k = signal.shape[1]
    y = np.argmax(signal + 2 * rng.gumbel(size=signal.shape), axis=1)
    y[:k] = np.arange(k)
    return y, np.eye(k)[y]


def multinomial(rng, signal):
    y, onehot = several_classes(rng, signal)
    return sd.MultinomialLoss, y, {}, lambda Z: cp.log_sum_exp(Z, axis=1) - cp.sum(cp.multiply(onehot, Z), axis=1)


LOSSES = [squared, squared, logistic, multinomial]
OUTPUTS = {multinomial: (3, 4), **oracle_losses.OUTPUTS}


@dataclass
class RandomModel:
    objective: object
    constraints: list
    reference: cp.Problem
    coef: cp.Variable
    intercept: object
    names: list
    scale: np.ndarray  # what penalties multiply each row of the coefficients by
    zeros: np.ndarray  # flags for the entries that the objective can force to zero
    ties: list  # (i, j, sign), where it can force flat scaled entry i to be sign * entry j

    def missed(self, coef, clearly=1e-9):
        """After `optimum`: the forced zeros and ties that are clear in cvxpy's answer, but not exact in `coef`."""
        theirs, ours = ((self.scale[:, None] * W.reshape(self.zeros.shape)).ravel() for W in (self.coef.value, coef))
        rounding = 0 if (self.scale == 1).all() else 1e-14
        zeros = np.flatnonzero(self.zeros.ravel() & (abs(theirs) < clearly) & (ours != 0)).tolist()
        return zeros + [
            (i, j)
            for i, j, sign in self.ties
            if abs(theirs[i] - sign * theirs[j]) < clearly and abs(ours[i] - sign * ours[j]) > rounding * abs(ours[i])
        ]

    def infimum(self):
        """None where cvxpy is unsure, or finds the model infeasible."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for accuracy in (1e-10, 1e-8, 1e-7):
                try:
                    self.reference.solve("CLARABEL", tol_gap_abs=accuracy, tol_gap_rel=accuracy, tol_feas=accuracy)
                except cp.SolverError:
                    continue
                if self.reference.status == "optimal":
                    return self.reference.value
        return None

    def seems_attained(self):
        """After `infimum`. Only a loss with an exponential tail can fall for ever, and cvxpy then drifts far."""
        has_tail = self.names[0] in ("logistic", "multinomial", "poisson", "cox") or any(
            own.__name__ == self.names[0] for own in oracle_losses.FAMILIES
        )
        return not has_tail or (abs(self.reference.value) > 1e-6 and abs(self.coef.value).max() < 15)

    def optimum(self):
        """The infimum, where it is attained and large enough for a relative comparison."""
        value = self.infimum()
        return value if value is not None and value > 1e-6 and self.seems_attained() else None


@dataclass
class Data:
    """A loss's arguments, and `pointwise`, its formula in cvxpy. `weights` and `offset` are also among the options."""

    name: str
    kind: object
    X: np.ndarray
    y: np.ndarray
    options: dict
    pointwise: object
    weights: np.ndarray
    offset: np.ndarray
    is_sparse: bool

    def loss(self):
        return self.kind(sp.csr_array(self.X) if self.is_sparse else self.X, self.y, **self.options)

    def mean_loss(self, Z):
        return cp.sum(self.weights @ self.pointwise(Z)) / self.weights.sum()

    def centred(self):
        X = self.X - self.X[0]  # exact for a column with a huge mean, or a constant one
        return X - np.average(X, 0, self.weights)

    def scale(self):
        """What penalties multiply each row of the coefficients by."""
        deviation = np.sqrt(np.average(self.centred() ** 2, 0, self.weights))
        return np.where((deviation > 0) & self.options["standardize"], deviation, 1)

    def names(self):
        plain = {name: value for name, value in self.options.items() if np.ndim(value) == 0}
        return [self.name, (*self.X.shape, self.offset.shape[1]), plain]


def random_data(rng, losses):
    make_loss = pick(rng, *losses)
    n, p, k = pick(rng, 12, 30, 60), pick(rng, 4, 9, 20), pick(rng, *OUTPUTS.get(make_loss, (1, 1, 3)))
    X = (rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))) * rng.uniform(0.3, 3, p) + pick(rng, 0, 0, 2)
    if is_sparse := rng.random() < 0.3:
        X *= rng.random((n, p)) < rng.uniform(0.2, 0.9, p)
    signal = (X - X.mean(axis=0)) @ (rng.standard_normal((p, k)) * (rng.random((p, 1)) < 0.4)) / 2
    kind, y, options, pointwise = make_loss(rng, signal)
    weights = np.ones(n)
    if rng.random() < 0.4:
        options["sample_weight"] = weights = rng.uniform(0.2, 2, n) * np.r_[np.ones(n - 1), rng.integers(2)]
    offset = rng.standard_normal((n, k)) * (rng.random() < 0.2)
    if offset.any():
        options["offset"] = offset if k > 1 else offset[:, 0]
    options = {"intercept": rng.random() < 0.7, "standardize": rng.random() < 0.3, **options}
    y = y[:, 0] if k == 1 and y.ndim == 2 else y
    return Data(make_loss.__name__, kind, X, y, options, pointwise, weights, offset, is_sparse)


def random_model(seed, losses=LOSSES, penalties=PENALTIES, constraints=(), most_terms=3):
    rng = np.random.default_rng(seed)
    data = random_data(rng, losses)
    (n, p), k, loss, scale = data.X.shape, data.offset.shape[1], data.loss(), data.scale()
    W, b = cp.Variable((p, k)), cp.Variable((1, k)) if data.options["intercept"] else np.zeros((1, k))
    total, sets = data.mean_loss(data.X @ W + np.ones((n, 1)) @ b + data.offset), []
    scaled = cp.multiply(scale[:, None], W) if data.options["standardize"] else W
    loss_value, zeros, ties = total, np.zeros((p, k), bool), []
    objective, names = loss, data.names()
    for _ in range(rng.integers(1, most_terms + 1)):
        make = pick(rng, *penalties)
        twin, level = make(rng, p, k), 10 ** rng.uniform(-2.3, -0.3)
        value, own = twin.by_hand(W if twin.is_set else scaled)
        objective, total, sets = objective + level * twin.on(loss.coef), total + level * value, sets + own
        zeros, ties = zeros | twin.zeros, ties + twin.ties
        names.append(make.__name__)
    written = []
    if constraints and rng.random() < 0.4:
        make = pick(rng, *constraints)
        written, own = make(rng, Setting(loss, W, scaled, loss_value, total, sets))
        sets += own
        names.append(make.__name__)
    return RandomModel(objective, written, cp.Problem(cp.Minimize(total), sets), W, b, names, scale, zeros, ties)


EVERYTHING = {
    "losses": LOSSES + oracle_losses.MORE_LOSSES,
    "penalties": PENALTIES + COUPLED + BY_METHODS,
    "constraints": CONSTRAINTS,
}


@dataclass
class Trial:
    """`kind` is what cvxpy makes of the model, `status` is ours, and `faults` are what must never happen."""

    model: RandomModel
    kind: str
    status: str = "crash"
    fit: object = None
    faults: dict = field(default_factory=dict)


def trial(model, **options):
    """Solve a model both ways, and compare."""
    infimum = model.infimum()
    if infimum is None:
        result = Trial(model, "infeasible" if model.reference.status == "infeasible" else "unsure")
    else:
        result = Trial(model, "minimiser" if model.seems_attained() else "no minimiser")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result.fit = fit = sd.solve(model.objective, model.constraints, **options)
    except Exception as error:
        if isinstance(error, sd.SolveError) and infimum is None:
            result.status = "SolveError"
        else:
            result.faults["crash"] = repr(error)
        return result
    result.status = "fallback" if "cvxpy" in fit.plan.solver else fit.status
    if result.kind == "infeasible" and fit.status == "optimal":
        result.faults["false gap"] = "the model is infeasible"
    if infimum is not None:
        slack, excess = 1e-7 * abs(infimum) + 1e-8, fit.objective - infimum
        is_too_good = result.kind == "minimiser" and fit.status == "optimal" and excess < -100 * slack
        if excess > fit.gap + slack or is_too_good:
            result.faults["false gap"] = f"{fit.objective} with the gap {fit.gap}, against {infimum}"
    if result.kind == "minimiser" and result.status == "optimal" and (missed := model.missed(fit.coef)):
        result.faults["inexact"] = missed
    return result
