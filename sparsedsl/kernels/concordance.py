"""Counting the pairs that a score puts in the right order."""

from ..arrays import Array
from .jit import kernel


@kernel
def concordant_weight(rows: Array, changes: Array, asks: Array, ranks: Array, tree: Array) -> float:
    """Each step changes a row's weight in a pool, or asks with a weight how much of the pool ranks below the row.

    Ties count half. `tree` is Fenwick's, of zeros, with one more entry than there are ranks.
    """
    total = 0.0
    for step in range(len(rows)):
        rank = ranks[rows[step]]
        if asks[step]:
            for place in (rank, rank + 1):
                while place > 0:
                    total += asks[step] * tree[place] / 2
                    place &= place - 1
        else:
            place = rank + 1
            while place < len(tree):
                tree[place] += changes[step]
                place += place & -place
    return total
