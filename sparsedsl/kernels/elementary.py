"""exp and log1p as polynomials with no loop, so that loops over them are vectorised. Both keep about 15 digits."""

import math

import numpy as np

from .jit import helper

_LOG_2, _LOG_2_REST = math.log(2), 2.3190468138462996e-17


@helper
def exp(x: float) -> float:
    """It is level beyond -700 and 700."""
    x = min(max(x, -700.0), 700.0)
    power = np.floor(x * (1 / _LOG_2) + 0.5)
    r = x - power * _LOG_2 - power * _LOG_2_REST
    s = r * r
    even = 1 + s * (1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600))))))
    odd = 1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800 + s * (1 / 6227020800)))))
    return (even + r * (1 + s * odd)) * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)


@helper
def log1p(x: float) -> float:
    """For x from 0 to 1, as twice the inverse hyperbolic tangent of a ratio below 0.18."""
    is_large = x > math.sqrt(2) - 1
    r = (x - 1 if is_large else x) / (x + (3 if is_large else 2))
    s = r * r
    tail = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19 + s * (1 / 21)))))
    return 2 * r * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * tail))))) + _LOG_2 * is_large
