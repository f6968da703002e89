"""Seeded designs, responses and signals."""

from typing import Any

import numpy as np
from scipy.signal import lfilter


class Simulation:
    def __init__(self, seed: int, scale: float) -> None:
        self.rng, self.scale = np.random.default_rng(seed), scale

    def size(self, full: int, multiple: int = 1) -> int:
        return multiple * max(2, round(full * self.scale / multiple))

    def design(self, rows: int, columns: int, neighbours: float = 0.5, *, multiple: int = 1) -> np.ndarray:
        """Scaled, in column order. The columns are a stationary autoregression with this correlation."""
        shocks = self.rng.standard_normal((self.size(rows), self.size(columns, multiple)))
        shocks[:, 1:] *= np.sqrt(1 - neighbours**2)
        return np.asfortranarray(lfilter([1], [1, -neighbours], shocks))

    def effects(self, features: int, count: int, *outputs: int, run: int = 1) -> np.ndarray:
        """Gaussian in `count` (scaled) aligned runs of features, and zero elsewhere."""
        return self.effects_on(np.repeat(self.rng.permutation(features // run) < self.size(count), run), *outputs)

    def effects_on(self, is_used: np.ndarray, *outputs: int) -> np.ndarray:
        return (self.rng.standard_normal((*outputs, len(is_used))) * is_used).T

    def observed(self, signal: np.ndarray, signal_to_noise: float = 3.0) -> np.ndarray:
        return self.rng.normal(signal, np.sqrt(signal.var() / signal_to_noise))

    def labels(self, log_odds: np.ndarray) -> np.ndarray:
        return (log_odds > self.rng.logistic(size=len(log_odds))).astype(float)

    def discs(self, points: np.ndarray, count: int) -> np.ndarray:
        """At points of the unit square, a sum of flat discs of random heights."""
        centres, radii = self.rng.random((count, 2)), self.rng.uniform(0.08, 0.2, count)
        is_inside = [np.hypot(*(points - centre).T) < radius for centre, radius in zip(centres, radii, strict=True)]
        return self.rng.standard_normal(count) @ np.array(is_inside)

    def traits(self, rows: int, markers: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Centred genotypes and traits. Each ten traits share five markers, and one more with the next ten."""
        latent = self.design(rows, markers)
        X = (latent > -0.5) * 1.0 + (latent > 0.8)
        X -= X.mean(axis=0)
        families = self.size(outputs, 10) // 10
        causes, is_cause = self.rng.integers(X.shape[1], size=(6, families)), np.zeros((X.shape[1], families), bool)
        is_cause[causes, np.arange(families)] = True
        is_cause[causes[0, :-1], np.arange(1, families)] = True
        Y = self.rng.normal(X @ np.repeat(0.8 * is_cause, 10, axis=1))
        return X, Y - Y.mean(axis=0)


def levels(X: Any, y: np.ndarray, share: float, points: int = 1, *, block: int | None = None) -> np.ndarray:
    """A share of the level that zeroes a lasso, or a group lasso on blocks of features; or a path down to it."""
    gradient = X.T @ (y - y.mean(axis=0)) / len(y)
    sizes = np.abs(gradient) if block is None else np.linalg.norm(gradient.reshape(len(gradient) // block, -1), axis=1)
    return sizes.max() * np.geomspace(share, 1, points)[::-1]
