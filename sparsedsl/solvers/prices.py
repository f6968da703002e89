"""Choosing the budgets' next prices from the points found so far.

A point with objective f, which exceeds the limits by e, shows that the dual function is at most f + e @ prices.
Secant steps on the excesses converge fast where the dual is smooth. Where it has a kink, or they fail, the next prices
maximise the least of those planes, and the same linear programme gives the best mixture of the points.
"""

import numpy as np

from ..arrays import EPS, Array

_REACH = 5.0  # the most that one step multiplies or divides a price by
_NEGLIGIBLE = 0.01  # a price that has fallen to this share of its first value may be 0


class Prices:
    """After each `add`, `shares` mixes the points, and no prices near `centre` raise the dual by more than `gain`."""

    def __init__(self, first: Array, limits: Array) -> None:
        self.first, self.limits, count = first, limits, len(first)
        self.tried, self.objectives, self.excesses = np.zeros((0, count)), np.zeros(0), np.zeros((0, count))
        self._took_secant = False

    def planes(self, prices: Array) -> Array:
        """Each point's Lagrangian."""
        return self.objectives + self.excesses @ prices

    def add(self, prices: Array, objective: float, excess: Array) -> None:
        self.tried, self.excesses = np.vstack([self.tried, prices]), np.vstack([self.excesses, excess])
        self.objectives = np.r_[self.objectives, objective]
        duals = (self.objectives + self.tried @ self.excesses.T).min(axis=1)
        self.centre = centre = self.tried[::-1][np.argmax(duals[::-1])]
        least = np.where(self.tried > 0, self.tried, np.inf).min(axis=0)
        self.lower = np.where(centre < _NEGLIGIBLE * self.first, 0.0, centre / _REACH)
        self.upper = np.where(centre > 0, centre * _REACH, least)
        errors = self.planes(centre) - duals.max()
        self.shares, move = _best_mixture(
            errors, self.excesses * self.upper, (centre - self.lower) / self.upper, 1 - centre / self.upper
        )
        self.peak = np.clip(centre + move * self.upper, self.lower, self.upper)
        self.peak[self.peak < 1e-14 * self.upper] = 0.0
        self.gain = max(float(self.planes(self.peak).min() - duals.max()), 0.0)

    def next(self) -> Array:
        guess = self._secant()
        self._took_secant = guess is not None and self.planes(guess).min() > self.planes(self.centre).min()
        return guess if guess is not None and self._took_secant else self.peak

    def _secant(self) -> Array | None:
        """Anderson's form of it, in the logarithms of the prices that are not zero."""
        active = self.centre > 0
        if not active.any() or (self.limits[active] == 0).any() or self.peak[~active].any():
            return None
        alike = ((self.tried > 0) == active).all(axis=1)
        logs = np.log(self.tried[alike][:, active])
        residuals = self.excesses[alike][:, active] / np.abs(self.limits[active])
        sizes = np.linalg.norm(residuals, axis=1)
        if self._took_secant and not sizes[-1] < 0.5 ** (1 / active.sum()) * sizes[:-1].min(initial=np.inf):
            return None
        best, *others = np.argsort(sizes, kind="stable")[: active.sum() + 1]
        changes, images = residuals[others] - residuals[best], logs + residuals
        mix = np.linalg.lstsq(changes.T, -residuals[best], rcond=1e-10)[0]
        guess = np.zeros(len(active))
        guess[active] = np.exp(np.minimum(images[best] + mix @ (images[others] - images[best]), 700))
        return np.where(guess <= self.centre / _REACH, self.lower, np.minimum(guess, self.upper))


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
