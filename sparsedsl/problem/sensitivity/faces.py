"""The subspace that a fit's zeros, ties and constraints leave, and the penalties' curvature along it."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, Shape, offsets
from ...atoms import Bounds, Magnitudes, Squares
from ...atoms.entrywise import flat
from ...atoms.opaque import Opaque
from ...errors import ModelError
from ...size_limits import check_size


class Purpose(NamedTuple):
    """What a face is wanted for, in the words of an error."""

    task: str
    failure: str
    remedy: str

    def refusal(self, reason: str) -> ModelError:
        return ModelError(f"{self.failure}: {reason}. {self.remedy}.")

    def check_free(self, count: int) -> None:
        check_size("factor_rows", count, f"{self.task}, by an eigendecomposition,", self.remedy)


class Face:
    """Rows of `held` stay zero. The penalties' Hessian is the sum of `sign * root.T @ root` over `roots`."""

    def __init__(self, size: int, purpose: Purpose) -> None:
        self.held, self.purpose = [sp.csr_array((0, size))], purpose
        self.roots: list[tuple[float, Any]] = []

    def add(self, atom: Any, weights: Array, shape: Shape, matrix: Any, u: Array, noise: Array) -> Any:
        """`weights` has one for each norm or square. It returns their gradients in u along the face, as rows."""
        if isinstance(atom, Bounds):
            self.held.append(matrix[(u <= flat(atom.lower, shape) + noise) | (u >= flat(atom.upper, shape) - noise)])
            return sp.csr_array((1, len(u)))
        if isinstance(atom, Magnitudes):
            self.held.append(matrix[(weights > 0) & (np.abs(u) <= noise)])
            return _diagonal(np.sign(u) * (np.abs(u) > noise))
        if isinstance(atom, Squares):
            self.roots.append((1.0, _diagonal(np.sqrt(weights)) @ matrix))
            return _diagonal(u)
        sets = atom.flattened(np.arange(len(u)).reshape(shape))[0].in_full()
        used = weights[sets.holder] > 0
        members, group = sets.members[used], sets.holder[used]
        shares = self._add_norms(atom.ord, weights, group, matrix[members], u[members], noise[members])
        live = shares != 0
        return sp.csr_array(
            ((shares * np.sign(u[members]))[live], (group[live], members[live])), (len(weights), len(u))
        )

    def _add_norms(self, ord: float, weights: Array, group: Array, matrix: Any, u: Array, noise: Array) -> Array:
        """Each entry of u lies in one group. It returns the slope of that group's norm in the entry's magnitude."""
        sizes, largest = np.abs(u) * (np.abs(u) > noise), np.zeros(len(weights))
        np.maximum.at(largest, group, sizes)
        live = sizes > 0 if ord < 2 else largest[group] > 0
        self.held.append(matrix[~live])
        matrix, group, sizes, shares = matrix[live], group[live], sizes[live], 1.0 * live
        signed = sp.diags_array(np.sign(u[live])) @ matrix
        if ord == np.inf:
            is_top = sizes >= largest[group] - noise[live]
            top = np.flatnonzero(is_top)
            neighbours = group[top[1:]] == group[top[:-1]]
            self.held.append(signed[top[1:][neighbours]] - signed[top[:-1][neighbours]])
            shares[live] = is_top / np.bincount(group, is_top)[group]
        elif ord > 1:
            norms = (largest * np.bincount(group, (sizes / largest[group]) ** ord, len(weights)) ** (1 / ord))[group]
            root, ratios = np.sqrt(weights[group] * (ord - 1) / norms), sizes / norms
            shares[live] = ratios ** (ord - 1)
            slopes = sp.csr_array((root * shares[live], (group, np.arange(len(group)))), (len(weights), len(group)))
            self.roots += [(1.0, sp.diags_array(root * ratios ** (ord / 2 - 1)) @ matrix), (-1.0, slopes @ signed)]
        return shares

    def add_by_prox(
        self, atom: Opaque, weight: float, shape: Shape, matrix: Any, u: Array, slope: Array, typical: float
    ) -> None:
        """`u + step * slope` has the prox u, with the Jacobian inv(I + step * P) along the face, and 0 across it."""
        size = max(np.abs(u).max(), typical) or 1.0
        step, nudge = size / (np.abs(slope).max() or 1.0), 1e-7 * size
        v = (u + step * slope).reshape(shape)
        centre = atom.prox(v, step * weight)

        def change(direction: Array) -> Array:
            return (atom.prox(v + nudge * direction.reshape(shape), step * weight) - centre).ravel() / nudge

        moves = change(np.random.default_rng(0).standard_normal(len(u))) != 0
        if not np.any(np.abs(u) > 1e-6 * typical) and atom.has("dual_norm"):  # as at lambda_max, on the prox's kink
            moves[:] = False
        self.held.append(matrix[~moves])
        self.purpose.check_free(count := int(moves.sum()))
        columns = [change(1.0 * (np.arange(len(u)) == entry))[moves] for entry in np.flatnonzero(moves)]
        jacobian = np.reshape(columns, (count, count))
        rates, directions = np.linalg.eigh((jacobian + jacobian.T) / 2)
        along, rows = rates > 1e-5, sp.csr_array(directions.T) @ matrix[moves]
        self.held.append(rows[~along])
        curvatures = np.where(rates[along] < 1 - 1e-6, 1 / rates[along] - 1, 0.0) / step
        self.roots.append((1.0, sp.csr_array(rows[along].multiply(np.sqrt(curvatures)[:, None]))))


def _diagonal(values: Array) -> Any:
    """It stores no zero, which an infinite weight would turn to NaN."""
    return sp.csr_array((values[values != 0], np.flatnonzero(values), offsets(values != 0)), (len(values),) * 2)
