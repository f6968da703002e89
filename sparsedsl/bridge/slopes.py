"""The linear terms of an objective, held until a loss claims them as its labels."""

from collections.abc import Hashable

import numpy as np

from ..arrays import Array
from ..language.expressions import Variable
from ..language.linear_maps import Chain, Gather, Mix, Product, through
from .affine import Affine, chain_key

ROUNDING = 1e-11  # what is left of terms that cancel, beside their size


class Slopes:
    """The weights on each product's value, and on each variable itself.

    `y @ (X @ w)` is kept as y on `X @ w`. X.T @ y would no longer tell the labels.
    """

    def __init__(self) -> None:
        self._weights: dict[Hashable, Array] = {}
        self._sizes: dict[Hashable, float] = {}
        self._places: dict[Hashable, tuple[Variable, Chain]] = {}

    def add(self, x: Affine, weights: Array) -> None:
        """`weights @ x`, without x's constant."""
        for part in x.parts:
            chain, own = part.chain, weights * part.factor
            size = float(np.abs(own).max())
            kept = next((i + 1 for i, step in enumerate(chain) if isinstance(step, Product)), 0)
            self._add_at(part.variable, chain[:kept], through(chain[kept:][::-1], "adjoint", own), size)

    def _add_at(self, variable: Variable, chain: Chain, weights: Array, size: float = 0.0) -> None:
        key = variable.uid, chain_key(chain)
        self._places[key] = variable, chain
        self._sizes[key] = max(self._sizes.get(key, 0.0), size, float(np.abs(weights).max()))
        self._weights[key] = self._weights.get(key, 0.0) + weights

    def _at(self, variable: Variable, chain: Chain) -> Array | None:
        key = variable.uid, chain_key(chain)
        if key not in self._weights:
            return None
        weights = self._weights[key] * (np.abs(self._weights[key]) > ROUNDING * self._sizes[key])
        return weights if weights.any() else None

    def claim(self, z: Affine, allowed: Array) -> Array:
        """Remove and return the weights on z that those on its lead imply, at the entries that are allowed."""
        chain, last = z.lead.split()
        found = self._at(z.lead.variable, chain)
        if found is None or isinstance(last, Mix):
            return np.zeros(z.size)
        if isinstance(last, Gather):
            found = found[last.positions] / np.bincount(last.positions)[last.positions]
        weights = np.where(allowed & (z.lead.factor != 0), found / np.where(z.lead.factor, z.lead.factor, 1.0), 0.0)
        self.add(z, -weights)
        return weights

    def on_variables(self) -> dict[Variable, Array]:
        """The gradient of what is left, where it is not zero. The products are multiplied out for good."""
        for key, (variable, chain) in list(self._places.items()):
            if chain:
                if (weights := self._at(variable, chain)) is not None:
                    self._add_at(variable, (), through(chain[::-1], "adjoint", weights))
                del self._places[key], self._weights[key]
        gradients = ((variable, self._at(variable, ())) for variable, _ in self._places.values())
        return {variable: gradient for variable, gradient in gradients if gradient is not None}
