"""Norms over all entries, over rows, and over groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..atoms import Composed, GroupNorms, IndexSets
from ..atoms.base import Atom
from ..errors import ModelError
from ..language import formula
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..options import as_number, checked_choice
from ..structure.axis import Domain, axis_of
from ..structure.groups import Groups, matched, read_groups
from ..structure.weights import EntryValues, GroupWeights
from ..structure.whitening import Whitening
from .options import checked_axis


def _checked_ord(ord: Any) -> float:
    number = as_number(ord)
    if number is None or not number >= 1:
        raise ModelError(f"ord must be a number from 1 to numpy.inf, not {ord!r}; below 1 it is not convex.")
    return number


class Norm(Penalty):
    """The norm over all entries, for 1 <= ord <= inf."""

    def __init__(self, ord: float, x: Expression | None = None) -> None:
        refuse_expression(ord, "Norm(2, x)")
        super().__init__(x)
        self._ord = _checked_ord(ord)

    @property
    def notation(self) -> tuple[str, str]:  # type: ignore[override]
        order = formula.number(self._ord)
        return f"|<x>|_{order.text}", rf"\left\|<x>\right\|_{{{order.latex}}}"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        whole = IndexSets(np.array([0, domain.size]), np.arange(domain.size), np.array([-1]))
        return [GroupNorms(whole, np.ones(1), ord=self._ord)]


class L21(Penalty):
    """The sum of weights * the rows' 2-norms: the multi-task lasso."""

    notation = "sum_j d_j |<x>[j]|_2", r"\sum_j d_j \left\|<x>_{j,:}\right\|_2"

    def __init__(self, x: Expression | None = None, *, weights: Any = 1) -> None:
        super().__init__(x)
        self._weights = EntryValues(weights, "L21's weights", 1.0)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        rows = axis_of(domain, 0, "L21").size
        weights = np.broadcast_to(self._weights.match(Domain((rows,), domain.names)), rows)
        return [GroupNorms(IndexSets.listed(np.ones(rows, int), np.arange(rows)), weights, axis=0, joint=True)]


class GroupNorm(Penalty):
    """The sum over groups of weight * norm(x[group], ord). Its zeros are a union of groups, which may overlap.

    Args:
        groups: a block size, one label a variable, lists or a mapping of members, or a networkx DiGraph in which
            each node is the group of its own and its descendants' variables.
        weights: a scalar, "sqrt_size", a mapping by group name, or an array. By default the tree's own, or 1.
        axis: the axis of a matrix that the groups index: 0 for features, 1 for outputs.
        joint: True takes one norm across the other axis, and False one for each slice.
        missing: "drop" skips unknown names with a warning, where "raise" refuses them.
        orthonormalize: True penalises the root mean square of each group's centred contribution to the predictions,
            which does not depend on how its columns are coded. The default weights are then the roots of the ranks.
    """

    _orthonormalize = False

    def __init__(
        self,
        groups: Any,
        x: Expression | None = None,
        *,
        weights: Any = None,
        ord: float = 2,
        axis: int = 0,
        joint: bool | None = None,
        missing: str = "raise",
        orthonormalize: bool = False,
    ) -> None:
        refuse_expression(groups, "GroupNorm(groups, x)")
        super().__init__(x)
        self._groups, self._weights = read_groups(groups), GroupWeights(weights)
        self._ord, self._axis = _checked_ord(ord), checked_axis(axis)
        self._joint = checked_choice("joint", joint, (None, False, True))
        self._drop = checked_choice("missing", missing, ("raise", "drop")) == "drop"
        order, other = formula.number(self._ord), ":" if joint else "j"
        index = f"{other},g" if axis else "g" if joint is None else f"g,{other}"
        over = "g,j" if "j" in index else "g"
        self.notation = (
            f"sum_{over} d_g |<x>[{index}]|_{order.text}",
            rf"\sum_{{{over}}} d_g \left\|<x>_{{{index}}}\right\|_{{{order.latex}}}",
        )

        if checked_choice("orthonormalize", orthonormalize, (False, True)):
            if self._ord != 2 or self._axis:
                raise ModelError("orthonormalize=True is for 2-norms of groups of features. Leave out ord and axis.")
            self._orthonormalize = True
            self.notation = (
                f"sum_{over} d_g std(X[:,g] @ <x>[{index}])",
                rf"\sum_{{{over}}} d_g \, \mathrm{{std}}\left(X_g <x>_{{{index}}}\right)",
            )

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        groups = self._groups_on(domain, "GroupNorm")
        return self._orthonormal(groups, domain) if self._orthonormalize and len(groups.sets) else [self._norms(groups)]

    def atom_on(self, domain: Domain, name: str) -> GroupNorms:
        return self._norms(self._groups_on(domain, name))

    def _groups_on(self, domain: Domain, name: str) -> Groups:
        axis = axis_of(domain, self._axis, name)
        if self._joint is None and self._axis == 0 and domain.size > axis.size:
            raise ModelError(
                f"{name} on the features of a matrix needs joint=True (a group is selected for all outputs at "
                "once) or joint=False (for each output by itself). For groups of outputs, pass axis=1."
            )
        return matched(self._groups, axis, self._drop)

    def _norms(self, groups: Groups) -> GroupNorms:
        weights, joint = self._weights.match(groups), bool(self._joint)
        options: dict[str, Any] = {"names": groups.names, "order": groups.source}
        return GroupNorms(groups.sets, weights, ord=self._ord, axis=self._axis, joint=joint, **options)

    def _orthonormal(self, groups: Groups, domain: Domain) -> Sequence[Atom]:
        if (data := domain.data()) is None:
            raise ModelError(
                "orthonormalize=True needs the columns that the coefficients multiply. Add it to one loss with a data "
                "matrix, and apply it to that loss's coefficients."
            )
        norms, *fixed = self._norms(groups).finite_and_fixed(domain.shape)
        assert isinstance(norms, GroupNorms)
        is_fixed = np.broadcast_to(norms.fixed, len(groups.sets))
        whitening = Whitening(*data, groups.sets.in_full(), is_fixed, domain.shape)
        if groups.weights is None:
            roots = np.ones(len(groups.names))
            roots[groups.source] = np.sqrt(np.maximum(whitening.ranks, 1))
            groups = replace(groups, weights=roots.tolist())
        norms = replace(norms, sets=whitening.sets, weights=np.where(is_fixed, 0.0, self._weights.match(groups)))
        return [Composed(norms, whitening, whitening.image_shape), *fixed]
