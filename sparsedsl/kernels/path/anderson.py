"""Anderson acceleration of the sweeps (Bertrand and Massias 2021), after each one."""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blas import solve_positive
from ..blocks import index
from ..jit import routine
from .space import DIAGONAL, MEMORY, TRIAL

# A row of `memory` has a sweep's result, its step and its explicit image. Their products follow the system in `small`.
_PRODUCTS = MEMORY * (MEMORY + 1)


@routine
def remember_start(table: Array, memory: Array, state: Any, number: int) -> None:
    size = state.known * state.outputs
    for e in range(size):
        memory[index(number % MEMORY), index(size + e)] = table[TRIAL, e]


@routine
def extrapolate(
    table: Array, image: Array, implicit: Array, memory: Array, images: Array, small: Array, state: Any, number: int
) -> None:
    """Remember the sweep with this number, and move to the mixture of the last ones whose steps most nearly cancel."""
    size, slot, used = state.known * state.outputs, index(number % MEMORY), min(number + 1, MEMORY)
    for e in range(size):
        memory[slot, e] = x = table[TRIAL, e]
        memory[slot, index(size + e)] = (x - memory[slot, index(size + e)]) * np.sqrt(table[DIAGONAL, e])
    for i in range(state.explicit_size):
        memory[slot, index(2 * size + i)] = image[i]
    for i in range(state.implicit_size):
        images[slot, i] = implicit[i]
    for other in range(used):
        total = 0.0
        for e in range(size):
            total += memory[slot, index(size + e)] * memory[other, index(size + e)]
        small[_PRODUCTS + other * MEMORY + number % MEMORY] = small[_PRODUCTS + number % MEMORY * MEMORY + other] = (
            total
        )
    for one in range(used):
        for other in range(used):
            small[one * used + other] = small[_PRODUCTS + one * MEMORY + other] * (1 + 1e-9 * (one == other))
        small[used * used + one] = 1.0
    if used < 2 or not solve_positive(small, used, small, used * used, 1):
        return
    total = 0.0
    for one in range(used):
        total += small[used * used + one]
    for one in range(used):
        weight = small[used * used + one] / total
        for e in range(size):
            table[TRIAL, e] += weight * (memory[one, e] - memory[slot, e])
        for i in range(state.explicit_size):
            image[i] += weight * (memory[one, index(2 * size + i)] - memory[slot, index(2 * size + i)])
        for i in range(state.implicit_size if one != slot else 0):
            implicit[i] += np.float32(weight) * (images[one, i] - images[slot, i])


@routine
def recall(table: Array, image: Array, implicit: Array, memory: Array, images: Array, state: Any, number: int) -> None:
    """Go back to the result of the sweep with this number."""
    size, slot = state.known * state.outputs, index(number % MEMORY)
    for e in range(size):
        table[TRIAL, e] = memory[slot, e]
    for i in range(state.explicit_size):
        image[i] = memory[slot, index(2 * size + i)]
    for i in range(state.implicit_size):
        implicit[i] = images[slot, i]
