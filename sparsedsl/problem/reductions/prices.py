"""Choosing the budgets' next prices from the points found so far.

A point with objective f, which exceeds the limits by e, shows that the dual function is at most f + e @ prices.
Secant steps on the excesses converge fast where the dual is smooth. Where it has a kink, or they fail, the next prices
maximise the least of those planes, and the same linear programme gives the best mixture of the points.
"""

import numpy as np

from ...arrays import EPS, Array
from ...linalg.factors import boxed_newton

_REACH = 5.0  # the most that one step multiplies or divides a price by
_NEGLIGIBLE = 0.01  # a price that has fallen to this share of its first value may be 0


class Prices:
    """After each `add`, `shares` mixes the points, and no prices near `centre` raise the dual by more than `gain`."""

    def __init__(self, first: Array, limits: Array, may_vanish: Array) -> None:
        self.first, self.limits, count = first, limits, len(first)
        self._negligible = _NEGLIGIBLE * first * may_vanish
        self.tried, self.objectives, self.excesses = np.zeros((0, count)), np.zeros(0), np.zeros((0, count))
        self._pairs: list[tuple[Array, Array]] = []  # each move from the centre, and the excesses' fall along it
        self._edges = 0  # full rises in a row, which lengthen the next
        self._took_secant, self._failures, self._least_miss = False, 0, np.inf

    def planes(self, prices: Array) -> Array:
        """Each point's Lagrangian."""
        return self.objectives + self.excesses @ prices

    def add(self, prices: Array, objective: float, excess: Array) -> None:
        if len(self.tried):
            self._pairs.append((prices - self.centre, self._slope - excess))
        miss = np.linalg.norm(np.where(prices > 0, excess, np.maximum(excess, 0)) / (np.abs(self.limits) + 1e-300))
        self._failures = 0 if miss < 0.5 * self._least_miss else self._failures + 1
        self._least_miss = self._least_miss if self._failures else float(miss)
        self.tried, self.excesses = np.vstack([self.tried, prices]), np.vstack([self.excesses, excess])
        self.objectives = np.r_[self.objectives, objective]
        duals = (self.objectives + self.tried @ self.excesses.T).min(axis=1)
        best = len(duals) - 1 - int(np.argmax(duals[::-1]))
        centre = self.tried[best]
        self.centre: Array = centre
        self._slope: Array = self.excesses[best]
        least = np.where(self.tried > 0, self.tried, np.inf).min(axis=0)
        is_at_edge = best > 0 and best == len(duals) - 1 and (centre >= 0.999 * self.upper).any()
        self._edges = self._edges + 1 if is_at_edge else 0
        self.lower = np.where(centre < self._negligible, 0.0, centre / _REACH)
        self.upper: Array = np.where(centre > 0, centre * _REACH ** min(max(self._edges, 1), 3), least)
        errors = self.planes(centre) - duals.max()
        self.shares, move = _best_mixture(
            errors, self.excesses * self.upper, (centre - self.lower) / self.upper, 1 - centre / self.upper
        )
        self.peak = np.clip(centre + move * self.upper, self.lower, self.upper)
        self.peak[self.peak < 1e-14 * self.upper] = 0.0
        self.gain = max(float(self.planes(self.peak).min() - duals.max()), 0.0)

    def next(self) -> Array:
        """Once secant steps have long failed to halve the excesses, they take turns with the planes' peak."""
        is_turn = self._failures < 2 * len(self.first) - 1 or not self._took_secant
        guess = self._secant() if is_turn and self.limits.all() else None
        self._took_secant = guess is not None and self.planes(guess).min() > self.planes(self.centre).min()
        return guess if guess is not None and self._took_secant else self.peak

    def _secant(self) -> Array | None:
        """A Newton step within the box, on the curvature that BFGS updates find in the last moves."""
        pairs = [(move, fall) for move, fall in self._pairs[-3 * len(self.first) :] if move @ fall > 0]
        if self._pairs and not self._pairs[-1][1].any():
            return None
        diagonal = np.abs(self.limits) / np.where(self.centre > 0, self.centre, self.upper)
        hessian = np.diag(diagonal * (pairs[-1][0] @ pairs[-1][1] / (diagonal @ pairs[-1][0] ** 2) if pairs else 1.0))
        for move, fall in pairs:
            pushed = hessian @ move
            hessian += np.outer(fall, fall) / (move @ fall) - np.outer(pushed, pushed) / (move @ pushed)
        down, up = self.lower - self.centre, self.upper - self.centre
        stays = (self.centre == 0) & (self._slope <= 0)
        move = boxed_newton(hessian * np.outer(~stays, ~stays), -self._slope * ~stays, down, up)
        return np.clip(self.centre + move, self.lower, self.upper) if np.isfinite(move).all() else None


def _best_mixture(costs: Array, excesses: Array, down: Array, up: Array) -> tuple[Array, Array]:
    """The shares of the points, and the move between -down and up that maximises min(costs + excesses @ move).

    It is the simplex method on the mixture. A library's tolerances are far coarser than the gaps that are asked for.
    """
    (points, count), unit = excesses.shape, np.abs(excesses).max(axis=0) + 1e-300
    columns = np.block(
        [[np.ones((1, points)), np.zeros((1, 2 * count))], [(excesses / unit).T, np.eye(count), -np.eye(count)]]
    )
    costs, start = np.r_[costs, down * unit, up * unit], int(np.argmin(costs))
    basis = np.r_[start, points + np.arange(count) + count * (excesses[start] > 0)]
    for _ in range(20 * len(costs)):
        inverse = np.linalg.inv(columns[:, basis])
        amounts, duals = np.maximum(inverse[:, 0], 0.0), costs[basis] @ inverse
        shares = np.bincount(basis, amounts, len(costs))[:points]
        reduced = costs - duals @ columns + 64 * EPS * (np.abs(costs) + np.abs(duals) @ np.abs(columns))
        reduced[basis] = 0.0
        entering = int(np.argmin(reduced))
        direction = inverse @ columns[:, entering]
        blocking = direction > 1e-11 * (np.abs(inverse) @ np.abs(columns[:, entering]))
        if reduced[entering] >= 0 or not blocking.any():
            break
        lengths = np.where(blocking, amounts / np.where(blocking, direction, 1.0), np.inf)
        basis[np.argmin(lengths)] = entering
        if not np.linalg.slogdet(columns[:, basis]).sign:  # the points differ by rounding alone
            break
    return shares / shares.sum(), -duals[1:] / unit
