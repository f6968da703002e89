"""A cone program in units of its own, since a cone solver's tolerances and its test of infeasibility are absolute.

The scales bring the logarithms of all the entries closest to 0 (Curtis and Reid 1972), so data in any units give the
same program. The program is to minimise `x @ P @ x / 2 + c @ x` where `b - A @ x` lies in the cones.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, offsets
from ...language.linear_maps import Gather


class Rescaled:
    """`data` is cvxpy's for Clarabel, before and after."""

    def __init__(self, data: dict[str, Any]) -> None:
        A, b, c = sp.csr_array(data["A"]), data["b"], data["c"]
        P = sp.coo_array(data.get("P", (len(c), len(c))))
        turn, sharing = _cone_freedoms(data["dims"], A)
        table = sp.coo_array(turn @ sp.hstack([A, np.where(np.isfinite(b), b, 0.0)[:, None]]))
        table.eliminate_zeros()
        rows, self.columns, self.cost = _scales(table, sharing, c, P)
        back = turn.T @ sp.diags_array(rows / turn.power(2).sum(axis=1))
        columns = sp.diags_array(self.columns)
        self._maps = turn, back
        self.data = data | {
            "A": sp.csc_array(back @ (turn @ A) @ columns),
            "b": back @ (turn @ b),
            "c": self.cost * self.columns * c,
            "P": sp.csc_array(self.cost * (columns @ P @ columns)),
        }

    def restored(self, solution: Any) -> Any:
        """Clarabel's answer, in the units of the data."""
        turn, back = self._maps
        duals = turn.T @ (back.T @ np.array(solution.z)) / self.cost
        return _Changed(solution, x=self.columns * solution.x, z=duals, obj_val=solution.obj_val / self.cost)


class _Changed:
    """An object whose own attributes are read-only, with other values for some."""

    def __init__(self, original: Any, **changes: Any) -> None:
        vars(self).update(changes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _cone_freedoms(dims: Any, A: Any) -> tuple[Any, Any]:
    """A change of rows, and a matrix from free numbers to those rows' log scales, under which each cone stays itself.

    The rows of a cone share a scale. A bound t on squares is the cone `|(1 - t, 2 x)| <= 1 + t`, in which the sum and
    the difference of the first two rows may also take opposite scales.
    """
    count, linear = A.shape[0], dims.zero + dims.nonneg
    sizes = [*dims.soc, *(side * (side + 1) // 2 for side in dims.psd), *[3] * (dims.exp + len(dims.p3d))]
    sizes = [1] * linear + sizes + [len(powers) + 1 for powers in dims.pnd]
    first = (linear + offsets(dims.soc)[:-1])[np.array(dims.soc) > 2]
    first = first[(abs(A[first] + A[first + 1]).sum(axis=1) == 0) | (abs(A[first] - A[first + 1]).sum(axis=1) == 0)]
    pairs, signs = np.r_[first, first + 1], np.repeat([1.0, -1.0], len(first))
    diagonal = np.ones(count)
    diagonal[pairs] = signs
    turn = sp.diags_array(diagonal) + sp.coo_array((np.abs(signs), (pairs, np.roll(pairs, len(first)))), (count, count))
    shared = _picks(np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    opposed = sp.coo_array((signs, (pairs, np.tile(np.arange(len(first)), 2))), (count, len(first)))
    return sp.csr_array(turn), sp.hstack([shared, opposed], format="csr")


def _scales(table: Any, sharing: Any, c: Array, P: Any) -> tuple[Array, Array, float]:
    """Of the rows, the columns and the objective. `table` is A beside b, whose column keeps its scale."""
    from scipy.sparse.linalg import lsmr

    count, costed, is_bent = len(c), np.flatnonzero(c), P.data != 0
    in_cost = sp.vstack([_picks(costed, count), _picks(P.row[is_bent], count) + _picks(P.col[is_bent], count)])
    in_rows = [sharing[table.row], _picks(table.col, count + 1)[:, :count], None]
    system = sp.block_array([in_rows, [None, in_cost, sp.csr_array(np.ones((in_cost.shape[0], 1)))]], format="csr")
    logs = np.log2(np.abs(np.r_[table.data, c[costed], P.data[is_bent]]))
    lengths = np.sqrt(system.power(2).sum(axis=0)).clip(min=1)
    found = lsmr(system @ sp.diags_array(1 / lengths), -logs, atol=1e-8, btol=1e-8, maxiter=300)[0] / lengths
    rows, columns, cost = np.split(np.round(found), [sharing.shape[1], -1])  # powers of 2 change no digit
    return np.exp2(sharing @ rows), np.exp2(columns), float(np.exp2(cost[0]))


def _picks(columns: Array, width: int) -> Any:
    return Gather(columns, width).matrix
