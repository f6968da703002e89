"""What it is worth to open groups, where a variable may be non-zero only once all of its groups are open."""

from ..arrays import Array
from .jit import kernel


@kernel
def add_profits(parent: Array, values: Array) -> None:
    """Make each value the greatest sum over a subtree that has its node as the root. Children come first."""
    for node in range(len(parent)):
        if parent[node] >= 0 and values[node] > 0:
            values[parent[node]] += values[node]


@kernel
def add_unlocked(
    starts: Array, groups: Array, firsts: Array, members: Array, is_open: Array, scores: Array, gains: Array
) -> None:
    """Add each item's score to the gain of every item whose groups, once opened, unlock it.

    Item i is in `groups[starts[i]:starts[i + 1]]`, which ascend, and group g holds `members[firsts[g]:firsts[g + 1]]`.
    """
    for item in range(len(scores)):
        rarest, fewest = -1, len(scores) + 1
        for group in groups[starts[item] : starts[item + 1]]:
            if not is_open[group] and firsts[group + 1] - firsts[group] < fewest:
                rarest, fewest = group, firsts[group + 1] - firsts[group]
        if rarest < 0 or scores[item] == 0:
            continue
        for other in members[firsts[rarest] : firsts[rarest + 1]]:
            place, end, unlocks = starts[other], starts[other + 1], True
            for group in groups[starts[item] : starts[item + 1]]:
                while place < end and groups[place] < group:
                    place += 1
                if not (is_open[group] or (place < end and groups[place] == group)):
                    unlocks = False
                    break
            if unlocks:
                gains[other] += scores[item]
