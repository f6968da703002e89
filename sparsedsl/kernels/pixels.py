"""The prox of isotropic total variation with L1 and bounds, by over-relaxed steps of Chambolle and Pock (2011).

A plane is a channel's flat pixels between two margins as long as the longest stride. A dual is 0 at the last pixel
along its axis and in its margin, so no loop tests for an edge. Arrays are all in single precision or all in double.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import borrowed, helper, kernel

# The planes of `Pixels.images`: the prox's argument, the iterate and its extrapolation.
ARGUMENT, ITERATE, AHEAD = range(3)
# The entries of `Pixels.numbers`.
RADIUS, L1, LOWER, UPPER, TAU, SIGMA, RELAXATION, SHRINK, ONE = range(9)
CHUNK = 1024  # pixels, whose work stays in the first cache


class Pixels(NamedTuple):
    images: Array  # by plane, channel and pixel
    duals: Array  # by channel, axis and pixel
    has_next: Array  # 1 or 0, by axis and pixel
    strides: tuple[Any, ...]  # unsigned. As a tuple's, their loops are unrolled
    numbers: Array
    factors: Array  # scratch, for a chunk


@helper
def _recovered(self: Pixels, c: Any, at: Any) -> Any:
    """The point that the duals give: the argument less their adjoint."""
    total = self.images[ARGUMENT, c, at]
    for axis in range(len(self.strides)):
        total += self.duals[c, axis, at] - self.duals[c, axis, at - self.strides[axis]]
    return total


@helper
def _rise(self: Pixels, plane: int, c: Any, axis: int, at: Any) -> Any:
    return self.has_next[axis, at] * (self.images[plane, c, at + self.strides[axis]] - self.images[plane, c, at])


@helper
def _trial_squares(self: Pixels, c: Any, at: Any, sigma: Any, total: Any) -> Any:
    for axis in range(len(self.strides)):
        trial = self.duals[c, axis, at] + sigma * _rise(self, AHEAD, c, axis, at)
        total += trial * trial
    return total


@helper
def _relax(self: Pixels, c: Any, at: Any, sigma: Any, kept: Any, factor: Any) -> None:
    for axis in range(len(self.strides)):
        own = self.duals[c, axis, at]
        self.duals[c, axis, at] = kept * own + factor * (own + sigma * _rise(self, AHEAD, c, axis, at))


@helper
def _dual_step(self: Pixels, start: Any, count: int) -> None:
    """The first channel's loop also finishes the norms, so that a grey image needs no other."""
    numbers, factors, first = self.numbers, self.factors, index(0)
    radius, sigma, share, kept = (
        numbers[RADIUS],
        numbers[SIGMA],
        numbers[RELAXATION],
        numbers[ONE] - numbers[RELAXATION],
    )
    for i in range(count):
        factors[i] = 0
    for c in range(1, len(self.duals)):
        for i in range(count):
            factors[i] = _trial_squares(self, index(c), start + index(i), sigma, factors[i])
    for i in range(count):
        length = np.sqrt(_trial_squares(self, first, start + index(i), sigma, factors[i]))
        factors[i] = factor = share * radius / (length if length > radius else radius)
        _relax(self, first, start + index(i), sigma, kept, factor)
    for c in range(1, len(self.duals)):
        for i in range(count):
            _relax(self, index(c), start + index(i), sigma, kept, factors[i])


@helper
def _shrunk(v: Any, threshold: Any, lower: Any, upper: Any) -> Any:
    return min(max(v - min(max(v, -threshold), threshold), lower), upper)


@kernel
def step_pixels(self: Pixels, taus: Array, relaxation: float) -> None:
    """A step for each of `taus`. The last is not relaxed, so it leaves the iterate and the duals in their sets.

    The dual step follows the primal one at the distance of a stride, so that a large image is read once.
    """
    self = borrowed(self)
    images, numbers, margin = self.images, self.numbers, np.int64(self.strides[0])
    end = images.shape[2] - margin
    for number in range(len(taus)):
        numbers[TAU], numbers[SIGMA] = taus[number], 1 / (4 * len(self.strides) * taus[number])
        numbers[SHRINK], numbers[RELAXATION] = 1 / (1 + taus[number]), relaxation if number + 1 < len(taus) else 1.0
        tau, shrink, lower, upper = numbers[TAU], numbers[SHRINK], numbers[LOWER], numbers[UPPER]
        threshold, beyond, done = numbers[L1] * tau * shrink, numbers[RELAXATION] - numbers[ONE], margin
        for start in range(margin, end, CHUNK):
            stop = min(start + CHUNK, end)
            for c in range(images.shape[1]):
                for i in range(stop - start):
                    at = index(start) + index(i)
                    old = images[ITERATE, c, at]
                    new = _shrunk((old + tau * _recovered(self, c, at)) * shrink, threshold, lower, upper)
                    images[AHEAD, c, at], images[ITERATE, c, at] = new + (new - old), new + beyond * (new - old)
            while done < end and (done + CHUNK + margin <= stop or stop == end):
                _dual_step(self, index(done), min(CHUNK, end - done))
                done += CHUNK


@kernel
def pixels_gap(self: Pixels) -> tuple[float, float]:
    """The objective at the iterate, and its gap to the bound of the duals, as a sum of Fenchel-Young residuals."""
    self = borrowed(self)
    images, numbers, factors, margin = self.images, self.numbers, self.factors, np.int64(self.strides[0])
    l1, lower, upper, zero, objective, gap = (
        numbers[L1],
        numbers[LOWER],
        numbers[UPPER],
        numbers[ONE] - numbers[ONE],
        0.0,
        0.0,
    )
    for start in range(margin, images.shape[2] - margin, CHUNK):
        count, squares, magnitudes, misses, lengths = (
            min(CHUNK, images.shape[2] - margin - start),
            zero,
            zero,
            zero,
            zero,
        )
        for i in range(count):
            factors[i] = 0
        for c in range(images.shape[1]):
            for i in range(count):
                at = index(start) + index(i)
                x, v, total = images[ITERATE, c, at], _recovered(self, c, at), factors[i]
                best, residual = _shrunk(v, l1, lower, upper), x - images[ARGUMENT, c, at]
                squares, magnitudes = squares + residual * residual, magnitudes + abs(x)
                paired = l1 * (abs(x) - abs(best))
                for axis in range(len(self.strides)):
                    rise = _rise(self, ITERATE, c, axis, at)
                    total, paired = total + rise * rise, paired - self.duals[c, axis, at] * rise
                factors[i], misses = total, misses + (x - best) * ((x - v) + (best - v)) + (paired + paired)
        for i in range(count):
            lengths += np.sqrt(factors[i])
        objective += squares / 2 + l1 * magnitudes + numbers[RADIUS] * lengths
        gap += misses / 2 + numbers[RADIUS] * lengths
    return objective, gap
