"""Steps of SGD, SAGA and RDA on the rows in a given order, with a prox of the whole of x after each batch."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import block_prox, first, index, row_at, width
from .columns import entry, length
from .jit import helper, kernel
from .row_gradients import RowGradient, row_gradient

SGD, SAGA, RDA = range(3)


class Rows(NamedTuple):
    """A row's weighted gradient, times its gain, estimates the whole loss's. `weights` has one column or all."""

    matrix: Any  # the design's rows, as the columns of its transpose
    offset: Array  # empty if there is none
    targets: Array
    weights: Array
    gains: Array


class State(NamedTuple):
    """`total` is the sum of the gradients in `table` for SAGA, and of all those seen for RDA."""

    x: Array
    total: Array
    table: Array


class Rule(NamedTuple):
    """With h = lipschitz * metric, a step of SGD or SAGA has the length 1 / (h + ridge) in each row of x.

    After t rows, RDA is held to `centre` by h * sqrt(t + delay). `ridge` is each block's largest, and `rest` is
    what each entry's own adds to that; it joins the gradient.
    """

    method: int
    lipschitz: float
    seen: int
    delay: int
    metric: Array
    ridge: Array
    rest: Array
    centre: Array


@helper
def weighted_change(rows: Rows, loss: RowGradient, method: int, table: Array, i: Any, k: int, z: Array) -> None:
    """Replace a row's predictions by its weighted gradient, less the one that SAGA remembers."""
    for c in range(k if len(rows.offset) else 0):
        z[c] += rows.offset[i, c]
    row_gradient(loss, z, rows.targets, i, k)
    for c in range(k):
        weight = rows.weights[i, min(c, rows.weights.shape[1] - 1)]
        z[c] = weight * z[c] if weight > 0 else 0.0
        if method == SAGA:
            z[c], table[i, c] = z[c] - table[i, c], z[c]


@kernel
def step_in_batches(
    rows: Rows,
    loss: RowGradient,
    order: Array,
    batch: int,
    rule: Rule,
    penalty: Any,
    blocks: Any,
    state: State,
    v: Array,
) -> None:
    x, total, table = state
    k, method = width(blocks), rule.method
    changes, gradient = np.empty((batch, k)), np.zeros(x.shape)
    for start in range(0, len(order), batch):
        count = min(batch, len(order) - start)
        for b in range(count):
            i = index(order[start + b])
            _predict(rows.matrix, i, x, k, changes[b])
            weighted_change(rows, loss, method, table, i, k, changes[b])
        for b in range(count):
            i = index(order[start + b])
            if method != SGD:
                _add_row(rows.matrix, i, rows.gains[i] if method == RDA else 1.0, changes[b], k, total)
            if method != RDA:
                _add_row(rows.matrix, i, rows.gains[i] / count - (method == SAGA), changes[b], k, gradient)
        seen = rule.seen + start + count
        lipschitz = rule.lipschitz * (np.sqrt(seen + rule.delay) if method == RDA else 1.0)
        for block in range(blocks.blocks):
            top = first(blocks, block)
            height, leader = first(blocks, block + 1) - top, row_at(blocks, top)
            proximal, times = lipschitz * rule.metric[leader], seen if method == RDA else 1
            step = 1 / (proximal + times * rule.ridge[leader])
            for r in range(height):
                row = row_at(blocks, top + r)
                for c in range(k):
                    if method == RDA:
                        total[row, c] += count * rule.rest[row, c] * x[row, c]
                        v[index(r * k + c)] = step * (proximal * rule.centre[row, c] - total[row, c])
                    else:
                        slope = total[row, c] + gradient[row, c] + (rule.ridge[leader] + rule.rest[row, c]) * x[row, c]
                        v[index(r * k + c)], gradient[row, c] = x[row, c] - step * slope, 0.0
            block_prox(penalty, block, top * k, height * k, v, times * step)
            for r in range(height):
                row = row_at(blocks, top + r)
                for c in range(k):
                    x[row, c] = v[index(r * k + c)]


@helper
def _predict(matrix: Any, i: Any, x: Array, k: int, z: Array) -> None:
    for c in range(k):
        own = 0.0
        for place in range(length(matrix, i)):
            j, value = entry(matrix, i, place)
            own += value * x[j, c]
        z[c] = own


@helper
def _add_row(matrix: Any, i: Any, factor: float, change: Array, k: int, out: Array) -> None:
    for place in range(length(matrix, i)):
        j, value = entry(matrix, i, place)
        for c in range(k):
            out[j, c] += factor * value * change[c]
