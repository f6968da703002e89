"""Bases for users' penalties that add up one small function over entries or groups, which is compiled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Bounds, Composed, GroupNorms
from ..atoms.base import Atom
from ..atoms.separable import Functions, Separable
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.linear_maps import Gather
from ..language.penalty import Penalty, refuse_expression
from ..structure.axis import Domain
from ..structure.weights import EntryValues
from .norms import GroupNorm


class _Sum(Penalty):
    _unit: str

    def __init_subclass__(cls) -> None:
        for method in {"value", "prox", "conjugate", "dual_norm", "to_cvxpy"} & set(vars(cls)):
            remedy = "Set is_norm = True" if method == "dual_norm" else f"Define {cls._unit}_{method} instead"
            raise TypeError(f"{cls.__name__} is a sum of parts, so solvers would ignore its {method}. {remedy}.")

    def _summed(self, domain: Domain, members: Array, sizes: Array, weights: Array) -> Sequence[Atom]:
        """For groups that are runs of the flat positions `members`."""
        atoms: list[Atom] = []
        functions, used = Functions(self, self._unit), (weights > 0) & (weights < np.inf)
        if np.isinf(weights).any():
            fixed = np.zeros(domain.shape, bool)
            fixed.flat[members[np.repeat(np.isinf(weights), sizes)]] = True
            atoms.append(Bounds.zero_where(fixed))
        if used.any():
            atom, members = Separable(functions, sizes[used], weights[used]), members[np.repeat(used, sizes)]
            atom.compile()
            is_whole = np.array_equal(members, np.arange(domain.size))
            atoms.append(atom if is_whole else Composed(atom, Gather(members, domain.size).matrix, members.shape))
        return atoms


class EntryPenalty(_Sum):
    """The sum over entries of weight * f(entry), for a convex f. `weights` is as for `L1`.

    A subclass defines static methods of one number, which numba compiles:

    - `entry_value(x)`, and `entry_prox(v, step)`, the minimiser of `step * f(x) + (x - v)^2 / 2`;
    - for a duality gap, `entry_conjugate(v)` or `is_norm = True`.

    `entry_to_cvxpy(x)` gives f of each entry of a cvxpy vector. A further argument of any of these receives the
    penalty's attribute of that name, a number or an array. `to_program` gets all the entries, and a weight for each.
    """

    _unit = "entry"
    _weights = EntryValues(1, "weights", 1.0)

    def __init__(self, x: Expression | None = None, *, weights: Any = 1) -> None:
        super().__init__(x)
        self._weights = EntryValues(weights, f"{type(self).__name__}'s weights", 1.0)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        weights = np.broadcast_to(self._weights.match(domain), domain.shape).ravel()
        return self._summed(domain, np.arange(domain.size), np.ones(domain.size, np.int64), weights)


class GroupPenalty(_Sum):
    """The sum over groups of weight * f(x[group]), for a convex f. The arguments are as for `GroupNorm`.

    A subclass defines static methods of one group's vector, which numba compiles:

    - `group_value(x)`, and `group_prox(v, step)`, the minimiser of `step * f(x) + |x - v|^2 / 2`;
    - for a duality gap, `group_conjugate(v)` or `is_norm = True`.

    `group_to_cvxpy(x)` gives f of a cvxpy vector. A further argument of any of these receives the penalty's
    attribute of that name, a number or an array. `to_program` gets one group at a time.
    """

    ignores_zeros = False
    """True if f of a group is f of its non-zero entries alone, in any number. Solvers may then pass part of a group."""

    _unit = "group"
    _like: GroupNorm | None = None

    def __init__(
        self,
        groups: Any,
        x: Expression | None = None,
        *,
        weights: Any = None,
        axis: int = 0,
        joint: bool | None = None,
        missing: str = "raise",
    ) -> None:
        refuse_expression(groups, f"{type(self).__name__}(groups, x)")
        super().__init__(x)
        self._like = GroupNorm(groups, weights=weights, axis=axis, joint=joint, missing=missing)

    def groups_on(self, domain: Domain) -> GroupNorms:
        name = type(self).__name__
        if self._like is None:
            raise ModelError(f"{name}.__init__ must call super().__init__(groups, x).")
        return self._like.atom_on(domain, name)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        sets, weights = self.groups_on(domain).flattened(np.arange(domain.size).reshape(domain.shape))
        sets = sets.in_full() if (sets.parent >= 0).any() else sets
        return self._summed(domain, sets.members, np.diff(sets.starts), np.asarray(weights, float))
