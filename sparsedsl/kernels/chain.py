"""The fused lasso's prox on the chain 0-1-2-..., by the taut string.

The flow on edge k is the sum of v - x up to node k. It is at most step * weight in size, and at that bound with the
sign of x[k] - x[k + 1] where x jumps. So a run of equal x has the level (inflow + sum of v - outflow) / length, and
a known flow separates the chain into two independent problems. Weights of length one stand for uniform weights.
"""

from itertools import pairwise

import numpy as np

from ..arrays import EPS, Array
from .jit import helper, kernel
from .threads import in_parallel, thread_count

_SCRATCH_PER_NODE = 4
# Scanning reads a node about this many times in the time that the hulls take over it.
_READS_PER_NODE = 12
_GAP_BLOCK = 512


def chain_prox(v: Array, weights: Array, step: float) -> Array:
    """The minimiser of |x - v|^2 / 2 + step * sum(weights * |diff(x)|), in linear time."""
    size, step = len(v), float(step)
    x = np.empty(size)
    parts = thread_count(3 * size)
    seams = [(0, 0.0)]
    for part in range(1, parts):
        seam = _find_seam(v, weights, step, part * size // parts, size // (8 * parts))
        if seams[-1][0] < seam[0] < size:
            seams.append(seam)
    seams.append((size, 0.0))
    in_parallel(_solve_part, [(v, weights, step, *left, *right, x) for left, right in pairwise(seams)])
    return x


def chain_gap(v: Array, x: Array, weights: Array, step: float) -> tuple[float, float]:
    """The objective at any x, and a duality gap that bounds its distance from the least objective."""
    size = len(v)
    if size < 2:
        objective = float(np.sum((v - x) ** 2)) / 2
        return objective, objective
    parts = thread_count(2 * size)
    bounds = [part * size // parts for part in range(parts + 1)]
    sums = in_parallel(_gap_part, [(v, x, weights, float(step), *span) for span in pairwise(bounds)])
    return sum(objective for objective, _ in sums), sum(gap for _, gap in sums)


@kernel
def _solve_part(
    v: Array, weights: Array, step: float, start: int, inflow: float, stop: int, outflow: float, x: Array
) -> None:
    start, inflow = _scan(v, weights, step, start, inflow, stop, outflow, x)
    if start < stop:
        _follow_hulls(v, weights, step, start, inflow, stop, outflow, x, np.empty(_SCRATCH_PER_NODE * (stop - start)))


@kernel
def _find_seam(v: Array, weights: Array, step: float, start: int, reads: int) -> tuple[int, float]:
    """A node soon after `start` and the optimal flow into it, or node 0 if none turns up in so many reads.

    The solution's flows lie between those that follow from the least and the greatest inflow, and these soon meet.
    """
    stop = min(len(v), start + reads)
    bound = _capacity(weights, step, start - 1)
    behind, ahead = (start, -bound), (start, bound)
    while behind != ahead:
        end, _, flow, last_read = _next_run(v, weights, step, behind[0], behind[1], stop, 0.0)
        reads -= last_read + 1 - behind[0]
        if reads < 0 or last_read == stop - 1:
            return 0, 0.0
        behind, ahead = ((end, flow), ahead) if end < ahead[0] else (ahead, (end, flow))
    return ahead


@helper
def _capacity(weights: Array, step: float, edge: int) -> float:
    # Unsigned indices spare numba's test for negative ones.
    return step * (weights[0] if len(weights) == 1 else weights[np.uint64(edge)])


@helper
def _next_run(
    v: Array, weights: Array, step: float, start: int, inflow: float, stop: int, outflow: float
) -> tuple[int, float, float, int]:
    """The end, level and outflow of the run that begins at `start`, and the last node read to find them.

    Each edge bounds the level from both sides, and the run ends once the bounds cross (Condat 2013).
    """
    origin = v[start]  # levels are relative to it, so that an offset in v costs no digits
    total, length = inflow, 0.0
    low, high = -np.inf, np.inf
    low_at = high_at = node = start
    while node < stop - 1:
        total += v[np.uint64(node)] - origin
        length += 1.0
        bound, share = _capacity(weights, step, node), 1.0 / length
        least, most = (total - bound) * share, (total + bound) * share
        if most < low or least > high:
            break
        low_at = node if least >= low else low_at
        high_at = node if most <= high else high_at
        low, high = max(low, least), min(high, most)
        node += 1
    else:
        most = (total + (v[node] - origin) - outflow) / (length + 1.0)
        if not (most < low or most > high):
            return stop, origin + most, outflow, node
    if most < low:
        return low_at + 1, origin + low, _capacity(weights, step, low_at), node
    return high_at + 1, origin + high, -_capacity(weights, step, high_at), node


@helper
def _fill(x: Array, first: int, start: int, end: int, level: float, inflow: float) -> None:
    """Write a run. If it ties with the one before, as with whole-number data, rounding must not part them."""
    noise = 8 * EPS * (abs(level) + abs(inflow) / (end - start))
    if start > first and inflow != 0 and abs(level - x[start - 1]) <= noise:
        level = x[start - 1]
    for node in range(start, end):
        x[np.uint64(node)] = level


@helper
def _scan(
    v: Array, weights: Array, step: float, start: int, inflow: float, stop: int, outflow: float, x: Array
) -> tuple[int, float]:
    """Write runs until done, or until rereading turns quadratic, as on slow ramps. Return the next node and inflow."""
    first = start
    reads = 2 * (stop - start)
    while start < stop and reads >= 0:
        end, level, flow, last_read = _next_run(v, weights, step, start, inflow, stop, outflow)
        _fill(x, first, start, end, level, inflow)
        reads += _READS_PER_NODE * (end - start) - (last_read - start)
        start, inflow = end, flow
    return start, inflow


@helper
def _follow_hulls(
    v: Array, weights: Array, step: float, start: int, inflow: float, stop: int, outflow: float, x: Array, runs: Array
) -> None:
    """Finish in linear time, by keeping the runs that would follow if x only fell, and those if it only rose.

    Both queues lie in `runs`, as pairs of a run's end and its sum of v - origin.
    """
    first, origin = start, v[start]
    front = back = 0
    other_front = other_back = 2 * (stop - start)
    for node in range(start, stop):
        value = v[node] - origin
        for sign in (1.0, -1.0):
            flow = sign * _capacity(weights, step, node) if node < stop - 1 else outflow
            total = value
            while back > front:  # pool the runs that are out of order
                begin, begin_flow = start, inflow
                if back - 2 > front:
                    begin = int(runs[back - 4])
                    begin_flow = sign * _capacity(weights, step, begin - 1)
                end = int(runs[back - 2])
                end_flow = sign * _capacity(weights, step, end - 1)
                earlier = (begin_flow - end_flow + runs[back - 1]) * (node + 1 - end)
                if sign * earlier > sign * (end_flow - flow + total) * (end - begin):
                    break
                back -= 2
                total += runs[back + 1]
            while back == front and other_front < other_back:  # a run that this one crosses is final
                end = int(runs[other_front])
                if end > node:
                    break
                end_flow = -sign * _capacity(weights, step, end - 1)
                level = (inflow - end_flow + runs[other_front + 1]) / (end - start)
                if sign * (inflow - flow + total) <= sign * level * (node + 1 - start):
                    break
                _fill(x, first, start, end, origin + level, inflow)
                start, inflow = end, end_flow
                total -= runs[other_front + 1]
                other_front += 2
            runs[back], runs[back + 1] = node + 1, total
            front, back, other_front, other_back = other_front, other_back, front, back + 2
    # Both queues now end at the same flow, so what is left is one run.
    total = inflow - outflow
    for node in range(start, stop):
        total += v[node] - origin
    _fill(x, first, start, stop, origin + total / (stop - start), inflow)


@kernel
def _gap_part(v: Array, x: Array, weights: Array, step: float, start: int, stop: int) -> tuple[float, float]:
    """The terms of these nodes and of the edges that leave them. Blocks let all but the running sum vectorise.

    A flow is the running sum of v - x plus the jump in x, clipped. The jump holds it at its bound in spite of rounding.
    """
    total = objective = gap = 0.0
    for node in range(start):
        total += v[node] - x[node]
    flows = np.zeros(_GAP_BLOCK + 1)
    if start > 0:
        bound = _capacity(weights, step, start - 1)
        flows[0] = min(max(total + (x[start - 1] - x[start]), -bound), bound)
    for begin in range(start, min(stop, len(v) - 1), _GAP_BLOCK):
        count = min(_GAP_BLOCK, min(stop, len(v) - 1) - begin)
        v_block, x_block = v[begin:], x[begin:]
        for k in range(count):
            total += v_block[k] - x_block[k]
            flows[k + 1] = total
        for k in range(count):
            bound, jump = _capacity(weights, step, begin + k), x_block[k] - x_block[k + 1]
            flow = flows[k + 1] = min(max(flows[k + 1] + jump, -bound), bound)
            objective += bound * abs(jump)
            gap += (bound - flow if jump > 0 else bound + flow) * abs(jump)
        for k in range(count):
            residual = v_block[k] - x_block[k]
            objective += residual**2 / 2
            gap += (residual + flows[k] - flows[k + 1]) ** 2 / 2
        flows[0] = flows[count]
    if stop == len(v):
        objective += (v[-1] - x[-1]) ** 2 / 2
        gap += (v[-1] - x[-1] + flows[0]) ** 2 / 2
    return objective, gap
