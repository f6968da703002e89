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


def cox_by_hand(time, event, weights, z):
    """The weighted sum over the events."""
    at_risk = [np.flatnonzero((time >= own) & (weights > 0)) for own in time]
    return sum(
        weights[i] * (cp.log_sum_exp(z[at_risk[i]] + np.log(weights[at_risk[i]])) - z[i])
        for i in np.flatnonzero(event & (weights > 0))
    )


def cox(rng, signal):
    time, event = survival(rng, signal)
    weights = np.ones(len(time))

    def build(X, y, intercept, **options):
        """The weights are drawn later, and enter the risk sets. An intercept would change nothing."""
        weights[:] = options.get("sample_weight", 1)
        return sd.CoxLoss(X, y, event, **options)

    return build, time, {}, lambda Z: cox_by_hand(time, event, weights, Z[:, 0]) * np.ones(len(time)) / weights.sum()


NON_SMOOTH = [hinge, multiclass_hinge, quantile]
MORE_LOSSES = [*NON_SMOOTH, squared_hinge, multiclass_squared_hinge, huber, poisson, cox]
OUTPUTS = {multiclass_hinge: (3, 4), multiclass_squared_hinge: (3, 4), cox: (1,)}
