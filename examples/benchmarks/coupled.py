"""Constraints, trend filters, orders and images, each beside the program that one would write otherwise.

The other programs for images stop at the first of their checks that is within 1e-4 of the optimum, which is also the
gap that sparsedsl proves there. Those checks are not timed.
"""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np
from harness.measure import timed
from scipy.linalg import solveh_banded
from scipy.optimize import isotonic_regression
from scipy.sparse.linalg import LinearOperator
from skimage.data import camera

import sparsedsl as sd

Race = tuple[Callable[[], Any], str, Callable[[], float]]
LAM, IMAGE_TOL = sd.Parameter("lam"), 1e-4


def seconds_of(work: Callable[[], Any]) -> Callable[[], float]:
    return lambda: timed(work, 5, within=5.0)[0]


def noisy_lines(n: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.interp(np.arange(n), np.linspace(0, n, 20), 3 * rng.standard_normal(20)) + rng.standard_normal(n)


def zero_sum_path() -> Race:
    """Lasso path with a zero sum, 152 x 539, 100 points"""
    rng = np.random.default_rng(0)
    X = np.log1p(rng.poisson(np.exp(rng.normal(0, 2, 539) + rng.normal(0, 1.5, (152, 539)))))
    loss = sd.SquaredLoss(X, X[:, :10] @ np.resize([1, -1], 10) + rng.standard_normal(152))
    objective = loss + LAM * sd.L1()
    values = sd.lambda_max(objective, LAM) * np.geomspace(1, 0.01, 100)
    free = seconds_of(lambda: sd.path(objective, LAM, values=values))
    return lambda: sd.path(objective, LAM, [loss.coef.sum() == 0], values=values)[-1], "The free path", free


def clarabel_trend(X: Any, y: np.ndarray, lam: float) -> Callable[[], float]:
    def solve() -> None:
        w = cp.Variable(len(y) if X is None else X.shape[1])
        z = w if X is None else X @ w + cp.Variable()
        cp.Problem(cp.Minimize(cp.sum_squares(z - y) / 2 + lam * cp.norm1(cp.diff(w, 2)))).solve(cp.CLARABEL)

    return seconds_of(solve)


def trend() -> Race:
    """`TrendFilter(1)` on 20,000 points"""
    loss = sd.SquaredLoss(None, y := noisy_lines(20_000), reduction="sum")
    return lambda: sd.solve(loss + 1000 * sd.TrendFilter(1)), "Clarabel", clarabel_trend(None, y, 1000)


def trend_lambda_max() -> Race:
    """Its `lambda_max`, on 2,284 points"""
    y, bands = noisy_lines(2284), np.outer([1.0, -4, 6], np.ones(2282))
    objective = sd.SquaredLoss(None, y) + LAM * sd.TrendFilter(1)
    banded = seconds_of(lambda: solveh_banded(bands, np.diff(y, 2)))
    return lambda: sd.lambda_max(objective, LAM), "One banded solve, with no proof", banded


def wide_trend() -> Race:
    """`TrendFilter(1)` on the coefficients, 100 x 3,000"""
    X = (rng := np.random.default_rng(0)).standard_normal((100, 3000))
    y = X @ np.interp(np.arange(3000), [600, 1000, 1400], [0, 0.2, 0]) + rng.standard_normal(100)
    loss = sd.SquaredLoss(X, y, reduction="sum")
    return lambda: sd.solve(loss + 1e4 * sd.TrendFilter(1)), "Clarabel", clarabel_trend(X, y, 1e4)


def monotone() -> Race:
    """`Monotone` on a million points"""
    y = noisy_lines(10**6)
    return (
        lambda: sd.solve(sd.SquaredLoss(None, y) + sd.Monotone()),
        "SciPy",
        seconds_of(lambda: isotonic_regression(y)),
    )


def order_as_constraints() -> Race:
    """The same as `diff(w) >= 0`"""
    y, w = noisy_lines(10**6), sd.Variable(10**6)
    return (
        lambda: sd.solve(sd.SquaredLoss(w, y), [sd.diff(w) >= 0]),
        "SciPy",
        seconds_of(lambda: isotonic_regression(y)),
    )


def gradient(image: np.ndarray) -> np.ndarray:
    out = np.zeros((2, *image.shape))
    out[0, :-1], out[1, :, :-1] = image[1:] - image[:-1], image[:, 1:] - image[:, :-1]
    return out


def divergence(field: np.ndarray) -> np.ndarray:
    out = field[0] + field[1]
    out[1:] -= field[0, :-1]
    out[:, 1:] -= field[1, :, :-1]
    return out


def lengths(field: np.ndarray) -> np.ndarray:
    return np.sqrt(field[0] ** 2 + field[1] ** 2)


def chambolle_pock(y: np.ndarray, lam: float, spectrum: np.ndarray | None, tau: float) -> Iterator[np.ndarray]:
    """With the loss's exact prox, and without a blur the steps that its strong convexity allows."""
    x, ahead, dual, sigma = y, y, np.zeros((2, *y.shape)), 1 / (8 * tau)
    blurred = None if spectrum is None else spectrum * np.fft.rfft2(y)
    while True:
        dual += sigma * gradient(ahead)
        dual /= np.maximum(1, lengths(dual) / lam)
        before, moved = x, x + tau * divergence(dual)
        if spectrum is None:
            x, theta = (moved + tau * y) / (1 + tau), 1 / np.sqrt(1 + tau)
        else:
            x, theta = np.fft.irfft2((np.fft.rfft2(moved) + tau * blurred) / (1 + tau * spectrum**2)), 1.0
        ahead, tau, sigma = x + theta * (x - before), tau * theta, sigma / theta
        yield x


def restoring(clean: np.ndarray, noise: float, lam: float, spectrum: np.ndarray | None) -> Race:
    def blur(v: np.ndarray) -> np.ndarray:
        return v.ravel() if spectrum is None else np.fft.irfft2(spectrum * np.fft.rfft2(v.reshape(clean.shape))).ravel()

    y, w = blur(clean) + np.random.default_rng(0).normal(0, noise, clean.size), sd.Variable(clean.shape)
    operator = LinearOperator((clean.size,) * 2, blur, blur, dtype=float)

    def ours(tol: float = IMAGE_TOL) -> sd.Fit:
        z, seen = (w, y.reshape(w.shape)) if spectrum is None else (sd.matmul(operator, w.reshape(-1)), y)
        return sd.solve(sd.SquaredLoss(z, seen, reduction="sum") + lam * sd.TotalVariation(w, isotropic=True), tol=tol)

    def seconds_to(goal: float, tau: float) -> float:
        steps, seconds = chambolle_pock(y.reshape(w.shape), lam, spectrum, tau), 0.0
        while seconds < 10:
            started, x = time.perf_counter(), next(islice(steps, 9, None))
            seconds += time.perf_counter() - started
            if np.sum((blur(x) - y) ** 2) / 2 + lam * lengths(gradient(x)).sum() <= goal:
                break
        return seconds

    def theirs() -> float:
        goal = ours(IMAGE_TOL / 10).objective * (1 + IMAGE_TOL)
        return min(seconds_to(goal, tau) for tau in (0.3, 1, 3, 10))

    return ours, "Chambolle-Pock in NumPy, at the best of four steps", theirs


def denoising() -> Race:
    """Isotropic total variation, 512 x 512"""
    return restoring(camera() / 255, 0.1, 0.1, None)


def deblurring() -> Race:
    """Deblurring 256 x 256 through a `LinearOperator`"""
    frequencies = np.add.outer(np.fft.fftfreq(256) ** 2, np.fft.rfftfreq(256) ** 2)
    return restoring(camera()[::2, ::2] / 255, 0.02, 0.003, np.exp(-2 * (1.5 * np.pi) ** 2 * frequencies))


CASES = zero_sum_path, trend, trend_lambda_max, wide_trend, monotone, order_as_constraints, denoising, deblurring


def main() -> None:
    print("| Model | sparsedsl, s | Beside | Its time, s |\n|---|---|---|---|")
    for case in CASES:
        ours, name, theirs = case()
        assert getattr(ours(), "status", "optimal") == "optimal"
        print(f"| {case.__doc__} | {seconds_of(ours)():.3g} | {name} | {theirs():.3g} |", flush=True)


if __name__ == "__main__":
    main()
