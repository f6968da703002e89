"""Penalties and losses as a user would write them, correct unless they say otherwise."""

import cvxpy as cp
import numpy as np

import sparsedsl as sd


class Overshoot(sd.Penalty):
    """The part of each magnitude above 1."""

    def value(self, x):
        return np.maximum(np.abs(x) - 1, 0).sum()

    def prox(self, v, step):
        return v - np.sign(v) * np.clip(np.abs(v) - 1, 0, step)

    def conjugate(self, v):
        return np.abs(v).sum() if np.abs(v).max() <= 1 else np.inf

    def to_cvxpy(self, x):
        return cp.sum(cp.pos(cp.abs(x) - 1))


class Taxicab(sd.Penalty):
    is_norm = True

    def value(self, x):
        return np.abs(x).sum()

    def prox(self, v, step):
        return np.sign(v) * np.maximum(np.abs(v) - step, 0)

    def to_cvxpy(self, x):
        return cp.sum(cp.abs(x))


class AllButFirst(Taxicab):
    """Convex, with a right prox; but only a seminorm."""

    def value(self, x):
        return super().value(x[1:])

    def prox(self, v, step):
        return np.r_[v[0], super().prox(v[1:], step)]


class Ball(sd.Penalty):
    is_set = True

    def value(self, x):
        return 0.0 if np.linalg.norm(x) <= 1 else np.inf

    def prox(self, v, step):
        return v / max(1, np.linalg.norm(v))

    def conjugate(self, v):
        return np.linalg.norm(v)

    def to_cvxpy(self, x):
        return [cp.sum_squares(x) <= 1]


def length(x):
    return np.sqrt(np.sum(x * x))


class Lengths(sd.GroupPenalty):
    """The group lasso."""

    is_norm = True

    @staticmethod
    def group_value(x):
        return length(x)

    @staticmethod
    def group_prox(v, step):
        return v * (1 - step / max(length(v), step))

    @staticmethod
    def group_to_cvxpy(x):
        return cp.norm(x)


class Berhu(sd.EntryPenalty):
    def __init__(self, knee, x=None, **options):
        super().__init__(x, **options)
        self.knee = knee

    @staticmethod
    def entry_value(x, knee):
        return abs(x) if abs(x) <= knee else (x * x + knee * knee) / (2 * knee)

    @staticmethod
    def entry_prox(v, step, knee):
        return v - min(max(v, -step), step) if abs(v) <= knee + step else v / (1 + step / knee)

    @staticmethod
    def entry_conjugate(v, knee):
        return knee * max(v * v - 1, 0.0) / 2

    @staticmethod
    def entry_to_cvxpy(x, knee):
        return cp.abs(x) + cp.square(cp.pos(cp.abs(x) - knee)) / (2 * knee)


class Jumps(sd.MaxPenalty):
    """The fused lasso, as a maximum over a cube."""

    def matrix(self, shape):
        return np.diff(np.eye(shape[0]), axis=0)

    def project(self, a):
        return np.clip(a, -1, 1)

    def maximum_to_cvxpy(self, u):
        return cp.norm1(u)


class Expectile(sd.Loss):
    is_nonnegative = True

    def curvature(self, z, y):
        return np.where(z < y, 4.0, 1.0)

    def value(self, z, y):
        return np.where(z < y, 2.0, 0.5) * (z - y) ** 2

    def gradient(self, z, y):
        return np.where(z < y, 4.0, 1.0) * (z - y)

    def prox(self, v, step, y):
        return y + (v - y) / (1 + step * np.where(v < y, 4.0, 1.0))

    def conjugate(self, u, y):
        return u * y + u**2 / np.where(u < 0, 8.0, 2.0)

    def to_cvxpy(self, z, y):
        return 2 * cp.pos(y - z) ** 2 + cp.pos(z - y) ** 2 / 2


def variant(base, **members):
    """A subclass named Mine. A member of None takes a method away."""
    return type("Mine", (base,), members)
