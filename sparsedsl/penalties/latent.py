"""The latent group norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..atoms.base import Atom
from ..atoms.latent import LatentNorms
from ..errors import ModelError, some
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..options import checked_choice
from ..structure.axis import Domain, axis_of
from ..structure.groups import matched, read_groups
from ..structure.weights import GroupWeights
from .options import checked_axis


class LatentGroupNorm(Penalty):
    """The least sum over groups of weight * norm(v_g), where each v_g is zero outside its group and they add up to x.

    It keeps a union of groups, where `GroupNorm` zeroes one. `groups` is as for `GroupNorm`, and must cover every
    variable. On a matrix, `axis` is the one that the groups index, and each slice has its own parts.
    """

    notation = (
        "min(sum_g d_g |v_g|_2 : sum_g v_g = <x>)",
        r"\min_{\sum_g v_g = <x>} \sum_g d_g \left\|v_g\right\|_2",
    )

    def __init__(
        self, groups: Any, x: Expression | None = None, *, weights: Any = None, axis: int = 0, missing: str = "raise"
    ) -> None:
        refuse_expression(groups, "LatentGroupNorm(groups, x)")
        super().__init__(x)
        self._groups, self._weights, self._axis = read_groups(groups), GroupWeights(weights), checked_axis(axis)
        self._drop = checked_choice("missing", missing, ("raise", "drop")) == "drop"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis = axis_of(domain, self._axis, "LatentGroupNorm")
        groups = matched(self._groups, axis, self._drop)
        uses = np.bincount(groups.sets.members, minlength=axis.size) + (0 if axis.spared is None else axis.spared)
        if len(outside := np.flatnonzero(uses == 0)):
            raise ModelError(
                f"LatentGroupNorm needs every variable in a group, and these are in none: "
                f"{some(map(axis.name, outside))}. Give them groups of their own; a weight of 0 leaves one unpenalised."
            )
        weights = self._weights.match(groups)
        return [LatentNorms(groups.sets.in_full(), weights, axis=self._axis, names=groups.names, order=groups.source)]
