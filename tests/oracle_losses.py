"""More losses for `oracle.random_model`, each with its formula written by hand in cvxpy."""

from functools import partial

import cvxpy as cp
import numpy as np

import sparsedsl as sd


def _signs(rng, signal):
    Y = np.where(signal + 2 * rng.logistic(size=signal.shape) > 0, 1.0, -1.0)
    Y[0], Y[1] = -1, 1
    return Y


def _classes(rng, signal):
    y = np.argmax(signal + 2 * rng.gumbel(size=signal.shape), axis=1)
    y[: signal.shape[1]] = np.arange(signal.shape[1])
    return y


def _over_wrong_classes(function, y, Z):
    onehot = np.eye(Z.shape[1])[y]
    true = cp.sum(cp.multiply(onehot, Z), axis=1, keepdims=True) @ np.ones((1, Z.shape[1]))
    return cp.sum(cp.multiply(1 - onehot, function(1 - true + Z)), axis=1)


def _squared_pos(x):
    return cp.square(cp.pos(x))


def hinge(rng, signal):
    Y = _signs(rng, signal)
    return sd.HingeLoss, Y, {}, lambda Z: cp.pos(1 - cp.multiply(Y, Z))


def squared_hinge(rng, signal):
    Y = _signs(rng, signal)
    return sd.SquaredHingeLoss, Y, {}, lambda Z: _squared_pos(1 - cp.multiply(Y, Z))


def multiclass_hinge(rng, signal):
    y = _classes(rng, signal)
    return sd.HingeLoss, y, {}, partial(_over_wrong_classes, cp.pos, y)


def multiclass_squared_hinge(rng, signal):
    y = _classes(rng, signal)
    return sd.SquaredHingeLoss, y, {}, partial(_over_wrong_classes, _squared_pos, y)


def huber(rng, signal):
    Y, delta = signal + rng.standard_t(3, signal.shape), rng.choice([0.05, 1.0, 3.0])
    return sd.HuberLoss, Y, {"delta": delta}, lambda Z: cp.huber(Y - Z, delta) / 2


def quantile(rng, signal):
    Y, q = signal + rng.standard_t(3, signal.shape), rng.choice([0.1, 0.5, 0.75])
    return sd.QuantileLoss, Y, {"quantile": q}, lambda Z: cp.maximum(q * (Y - Z), (q - 1) * (Y - Z))


def poisson(rng, signal):
    Y = rng.poisson(np.exp(np.clip(signal / 2, -2, 3))).astype(float)
    Y[0] += 1
    return sd.PoissonLoss, Y, {}, lambda Z: cp.exp(Z) - cp.multiply(Y, Z) - (Y - Y * np.log(np.maximum(Y, 1)))


def survival(rng, signal):
    """Times with ties, and events."""
    time = np.round(4 * rng.exponential(np.exp(-np.clip(signal[:, 0] / 2, -2, 2))), rng.integers(3))
    event = rng.random(len(time)) < 0.7
    event[0] = True
    return time, event


def cox_by_hand(time, event, weights, z, strata=0, entry=-np.inf, ties="breslow"):
    """The weighted sum over the events. Under Efron's rule, the m tied events count their mean weight m times."""
    strata, total, dead = np.broadcast_to(strata, time.shape), 0, event & (weights > 0)
    for moment, stratum in sorted(set(zip(time[dead], strata[dead], strict=True))):
        at_risk = np.flatnonzero((time >= moment) & (entry < moment) & (strata == stratum) & (weights > 0))
        tied = (dead & (time == moment))[at_risk]
        count, own = tied.sum() if ties == "efron" else 1, weights[at_risk]
        for gone in range(count):
            total += own[tied].sum() / count * cp.log_sum_exp(z[at_risk] + np.log(own * (1 - tied * gone / count)))
    return total - (weights * event) @ z


def _of_all_rows(kind, arguments, by_hand, n):
    """For a loss that couples its rows: the weights are drawn later, and an intercept would change nothing."""
    weights = np.ones(n)

    def build(X, y, intercept, **options):
        weights[:] = options.get("sample_weight", 1)
        return kind(X, y, **arguments, **options)

    return build, lambda Z: by_hand(weights, Z[:, 0]) * np.ones(n) / weights.sum()


def cox(rng, signal):
    time, event = survival(rng, signal)
    build, pointwise = _of_all_rows(sd.CoxLoss, {"event": event}, partial(cox_by_hand, time, event), len(time))
    return build, time, {}, pointwise


def full_cox(rng, signal):
    (time, event), n = survival(rng, signal), len(signal)
    time, options = (
        np.ceil(time) if rng.random() < 0.5 else time,
        {"ties": "efron" if rng.random() < 0.7 else "breslow"},
    )
    if rng.random() < 0.6:
        options["strata"] = rng.integers(3 if n > 20 else 2, size=n)
    if rng.random() < 0.6:
        options["entry"] = time - rng.integers(1, 8, n)
    build, pointwise = _of_all_rows(
        sd.CoxLoss, {"event": event, **options}, partial(cox_by_hand, time, event, **options), n
    )
    return build, time, {}, pointwise


def ordinal_by_hand(y, weights, z):
    """With cutpoints as further variables."""
    codes = np.unique(y[weights > 0], return_inverse=True)[1]
    cuts, z, weights = cp.Variable(codes.max()), z[weights > 0], weights[weights > 0]
    total = 0
    for k in range(codes.max() + 1):
        own, w = z[codes == k], weights[codes == k]
        total += w @ cp.logistic(own - cuts[k]) if k < codes.max() else 0
        total += w @ cp.logistic(cuts[k - 1] - own) if k else 0
        total -= w.sum() * cp.log(1 - cp.exp(cuts[k - 1] - cuts[k])) if 0 < k < codes.max() else 0
    return total


def ordinal(rng, signal):
    y = np.digitize(signal[:, 0] + 2 * rng.logistic(size=len(signal)), np.sort(rng.normal(0, 2, rng.integers(1, 5))))
    y[:2] = 0, y.max() + (y.max() == 0)
    build, pointwise = _of_all_rows(sd.OrdinalLoss, {}, partial(ordinal_by_hand, y), len(y))
    return build, y, {}, pointwise


def _means(signal):
    return np.exp(np.clip(signal / 2, -2, 3))


def gamma(rng, signal):
    Y = rng.gamma(2, _means(signal)) * rng.choice([1, 10])
    return sd.GammaLoss, Y, {}, lambda Z: cp.exp(np.log(Y) - Z) + Z - np.log(Y) - 1


def tweedie(rng, signal):
    Y, p = rng.gamma(rng.poisson(_means(signal)), 2.0), rng.choice([1.05, 1.5, 1.9])
    Y[0] += 1
    level = Y ** (2 - p) / ((1 - p) * (2 - p))

    def pointwise(Z):
        return (
            level + cp.multiply(Y / (p - 1), cp.exp(cp.multiply((1 - p) * (Y > 0), Z))) + cp.exp((2 - p) * Z) / (2 - p)
        )

    return sd.TweedieLoss, Y, {"power": p}, pointwise


def negative_binomial(rng, signal):
    theta = rng.choice([0.3, 2.0, 50.0])
    Y = rng.negative_binomial(theta, theta / (theta + _means(signal))).astype(float)
    Y[0] += 1
    level = Y * np.log(np.maximum(Y, 1)) - (Y + theta) * np.log1p(Y / theta)

    def pointwise(Z):
        return level - cp.multiply(Y, Z) + cp.multiply(Y + theta, cp.logistic(Z - np.log(theta)))

    return sd.NegativeBinomialLoss, Y, {"theta": theta}, pointwise


def proportions(rng, signal):
    Y = rng.binomial(4, 1 / (1 + np.exp(-signal / 2))) / 4
    Y[0] = 0.5
    return sd.LogisticLoss, Y, {}, lambda Z: cp.logistic(Z) - cp.multiply(Y, Z)


NON_SMOOTH = [hinge, multiclass_hinge, quantile]
MORE_LOSSES = [*NON_SMOOTH, squared_hinge, multiclass_squared_hinge, huber, poisson, cox]
FAMILIES = [gamma, tweedie, negative_binomial, proportions, full_cox, ordinal]
OUTPUTS = {full_cox: (1,), ordinal: (1,), multiclass_hinge: (3, 4), multiclass_squared_hinge: (3, 4), cox: (1,)}
