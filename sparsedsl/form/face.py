"""The face of a point: the rows that it holds at zero. Those of one entry, or of two that they compare, make pieces.

Newton steps, the projection onto a face, the test for separation and a fit's derivatives all start from these.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..structure.ties import tied_pieces


def pairs_of(matrix: Any) -> tuple[Array, Array, Array, Array]:
    """The rows that hold two entries of one magnitude, their two columns, and the sign with which they compare."""
    rows = np.flatnonzero(np.diff(matrix.indptr) == 2)
    first = matrix.indptr[rows]
    alike = (np.abs(matrix.data[first]) == np.abs(matrix.data[first + 1])) & (matrix.data[first] != 0)
    rows, first = rows[alike], first[alike]
    tails, heads = (matrix.indices[place].astype(np.int64) for place in (first, first + 1))
    return rows, tails, heads, -np.sign(matrix.data[first]) * np.sign(matrix.data[first + 1])


def tied_basis(held: Any) -> tuple[Any, Array]:
    """For `held @ x = 0`: sparse columns that span what its rows x[i] = 0 and x[i] = +-x[j] leave; and its other rows.

    The matrix loses its stored zeros.
    """
    held.eliminate_zeros()
    size, counts = held.shape[1], np.diff(held.indptr)
    short = np.flatnonzero((counts == 1) | (counts == 2))
    first, last = held.indptr[short], held.indptr[short + 1] - 1
    is_tie = np.abs(held.data[first]) == np.abs(held.data[last])
    first, last = first[is_tie], last[is_tie]
    tails, heads = (held.indices[place].astype(np.int64) for place in (first, last))
    labels, signs = tied_pieces(size, [(tails, heads, held.data[first] == held.data[last])])
    free = np.flatnonzero(signs)
    pieces, piece = np.unique(labels[free], return_inverse=True)
    others = counts > 0
    others[short[is_tie]] = False
    return sp.csr_array((signs[free], (free, piece)), (size, len(pieces))), np.flatnonzero(others)
