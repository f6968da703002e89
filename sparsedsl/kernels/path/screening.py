"""The KKT conditions of the rows that are not held, at several points at once.

`gradients` has a row for each row of x, with the outputs of one point after those of another. `levels` has each point's
multiples of the magnitudes and of the groups. A row's score is raised to the squared length of its prox of the negative
gradient, which is 0 where zero is optimal. A point's gauge is raised to the dual norm on these rows.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blocks import block_prox, index
from ..jit import borrowed, kernel
from .grouped import block_gauge
from .penalties import radius, shrunk


class Entries(NamedTuple):
    """Of all the rows, by flat entry; or by row, where the outputs are alike."""

    l1: Array
    lower: Array
    upper: Array


@kernel
def screen_entries(
    entries: Entries, is_held: Array, gradients: Array, levels: Array, scores: Array, gauges: Array
) -> None:
    l1, lower, upper = entries
    points, k, width = len(gauges), gradients.shape[1] // len(gauges), len(l1) // len(scores)
    for row in range(len(scores)):
        if points * k == 1 and abs(gradients[row, 0]) <= levels[0, 0] * l1[row]:
            continue
        for c in range(0 if is_held[row] else k):
            e, violations = index(row * width + c * (width > 1)), 0
            for point in range(points if k == 1 else 0):  # the usual case, in a form that is vectorised
                violations += abs(gradients[row, point]) > levels[0, point] * l1[e]
            for point in range(points if violations or k > 1 else 0):
                v, threshold = -gradients[row, index(point * k + c)], levels[0, point] * l1[e]
                if abs(v) > threshold and (upper[e] if v > 0 else lower[e]) != 0.0:
                    scores[row] = max(scores[row], (abs(v) - threshold) ** 2)
                    gauges[point] = max(gauges[point], abs(v) / threshold)


@kernel
def screen_blocks(
    blocks: Any, entries: Entries, is_held: Array, gradients: Array, levels: Array, scores: Array, gauges: Array
) -> None:
    """A gauge of inf is not looked for."""
    blocks = borrowed(blocks)
    (l1, lower, upper), values, starts, rows = entries, blocks.values, blocks.starts, blocks.rows
    k, width, lengths = gradients.shape[1] // len(gauges), len(l1) // len(scores), np.empty(len(gauges))
    for block in range(len(starts) - 1):
        start, height, is_outside = starts[block], starts[block + 1] - starts[block], False
        for r in range(height):
            is_outside |= not is_held[index(rows[index(start + r)])]
        points, inside = len(gauges) if is_outside else 0, radius(blocks, block)
        for point in range(points):
            lengths[point] = 0.0 if inside else np.inf
        for r in range(height if inside else 0):  # most blocks pass this test, which is vectorised
            row = index(rows[index(start + r)])
            for point in range(points if k == 1 else 0):
                lengths[point] += shrunk(gradients[row, point], levels[0, point] * l1[row]) ** 2
            for point in range(points if k > 1 else 0):
                total = 0.0
                for c in range(k):
                    weight = l1[row * index(width) + index(c)] if width > 1 else l1[row]
                    total += shrunk(gradients[row, index(point * k + c)], levels[0, point] * weight) ** 2
                lengths[point] += total
        for point in range(points):
            if lengths[point] < (1 - 1e-12) * (inside * levels[1, point]) ** 2:
                continue
            for r in range(height):
                row = rows[index(start + r)]
                for c in range(k):
                    e, i = index(row * width + c if width > 1 else row), index(r * k + c)
                    v = -gradients[index(row), index(point * k + c)]
                    values[1, i] = v = v if (upper[e] if v > 0 else lower[e]) != 0.0 else 0.0
                    values[2, i] = levels[0, point] * l1[e]
                    values[0, i] = shrunk(v, values[2, i])
            block_prox(blocks.stage, block, start * k, height * k, values[0], levels[1, point])
            total = 0.0
            for i in range(height * k):
                total += values[0, i] * values[0, i]
            for r in range(height if total > 0 else 0):
                squares, row = 0.0, index(rows[index(start + r)])
                for c in range(k):
                    squares += values[0, index(r * k + c)] ** 2
                scores[row] = max(scores[row], squares)
            if total > 0 and gauges[point] < np.inf:
                multiple = levels[1, point]
                gauges[point] = block_gauge(blocks.stage, block, start * k, height * k, values, multiple, gauges[point])
