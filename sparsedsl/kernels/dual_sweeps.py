"""Block coordinate ascent on the dual of a prox. Each sweep keeps y = v - step * M' duals, and the duals feasible."""

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import kernel


@kernel
def sweep_graph(
    tails: Array, heads: Array, signs: Array, weights: Array, flows: Array, y: Array, steps: Array, plan: Array
) -> None:
    """`y` has one row a node and `flows` one an edge, with one column a lane, along which the loops vectorise.

    `plan` holds whether the flows are still to be taken from y, the sweeps, the over-relaxation, and whether an
    edge's lanes share one 2-norm.
    """
    lanes, fresh, sweeps, relaxation, joint = y.shape[1], plan[0], int(plan[1]), plan[2], plan[3]
    rates, wanted = np.empty(lanes), np.empty(lanes)
    for lane in range(lanes):
        rates[lane] = relaxation / (2 * steps[lane])
    for edge in range(len(tails) if fresh else 0):
        tail, head, sign = tails[edge], heads[edge], signs[edge]
        for lane in range(lanes):
            y[tail, lane] -= steps[lane] * flows[edge, lane]
            y[head, lane] += steps[lane] * flows[edge, lane] * sign
    if lanes == 1:
        values, flow, step, rate = y.reshape(-1), flows.reshape(-1), steps[0], rates[0]
        for _ in range(sweeps):
            for edge in range(index(len(tails))):
                tail, head, sign, old = tails[edge], heads[edge], signs[edge], flow[edge]
                at_tail, at_head = values[tail], values[head]
                new = flow[edge] = min(max(old + rate * (at_tail - sign * at_head), -weights[edge]), weights[edge])
                values[tail], values[head] = at_tail - step * (new - old), at_head + sign * step * (new - old)
        return
    for _ in range(sweeps):
        for edge in range(len(tails)):
            tail, head, sign, weight = tails[edge], heads[edge], signs[edge], weights[edge]
            if joint:
                total = 0.0
                for lane in range(lanes):
                    wanted[lane] = flows[edge, lane] + rates[lane] * (y[tail, lane] - sign * y[head, lane])
                    total += wanted[lane] ** 2
                factor = weight / np.sqrt(total) if total > weight**2 else 1.0
                for lane in range(lanes):
                    wanted[lane] *= factor
            else:
                for lane in range(lanes):
                    free = flows[edge, lane] + rates[lane] * (y[tail, lane] - sign * y[head, lane])
                    wanted[lane] = min(max(free, -weight), weight)
            for lane in range(lanes):  # apart, since the compiler cannot tell that the tail is not the head
                new = wanted[lane]
                wanted[lane] = steps[lane] * (new - flows[edge, lane])
                flows[edge, lane] = new
            for lane in range(lanes):
                y[tail, lane] -= wanted[lane]
            for lane in range(lanes):
                y[head, lane] += sign * wanted[lane]


@kernel
def sweep_groups(
    starts: Array, members: Array, weights: Array, duals: Array, y: Array, step: float, plan: Array
) -> None:
    """For 2-norms of overlapping groups. `plan` is as for `sweep_graph`, but its last entry says that y is all of v.

    A group that can take all that is left of its entries is then zero (Yuan, Liu and Ye 2011), and needs no sweeps.
    """
    fresh, sweeps, relaxation, screens = plan[0], int(plan[1]), plan[2], plan[3]
    live, count, rate = np.arange(len(weights)), len(weights), 1 / step
    while screens:
        before, count = count, 0
        for g in live[:before]:
            total = 0.0
            for q in range(starts[g], starts[g + 1]):
                total += y[members[q]] ** 2
            if total > (step * weights[g]) ** 2:
                live[count] = g
                count += 1
                continue
            for q in range(starts[g], starts[g + 1]):
                duals[q], y[members[q]] = rate * y[members[q]], 0.0
        if 10 * count >= 9 * before:
            break
    # The live groups' live entries are packed together.
    ends, places, end = np.zeros(count + 1, np.uint64), np.empty(len(members) + 1, np.uint32), 0
    for g in range(count):
        for q in range(starts[live[g]], starts[live[g] + 1]):
            is_live = y[members[q]] != 0.0 or not screens
            places[end], duals[q] = q, duals[q] * is_live
            end += is_live
        ends[g + 1] = end
    entries, own, wanted = np.empty(end, np.uint32), np.empty(end), np.empty(end)
    for q in range(end):
        entries[q], own[q] = members[places[q]], step * duals[places[q]]
        y[entries[q]] -= own[q] * fresh
    for _ in range(sweeps):
        for g in range(count):
            total, radius = 0.0, step * weights[live[g]]
            for q in range(ends[g], ends[g + 1]):
                wanted[q] = own[q] + relaxation * y[entries[q]]
                total += wanted[q] ** 2
            factor = radius / np.sqrt(total) if total > radius**2 else 1.0
            for q in range(ends[g], ends[g + 1]):
                y[entries[q]] -= factor * wanted[q] - own[q]
                own[q] = factor * wanted[q]
    for q in range(end):
        duals[places[q]] = rate * own[q]
