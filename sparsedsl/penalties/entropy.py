"""The relative entropy."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..atoms.base import Atom
from ..atoms.opaque import Opaque
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty
from ..structure.axis import Domain
from ..structure.weights import EntryValues

_TOLERANCE = 1e-9  # of the largest entry: how far below 0 a linear map of the variables may be left


class RelativeEntropy(Penalty):
    """The sum of weights * x * log(x / reference), over x >= 0. With the default reference it is minus the entropy.

    `reference` and `weights` are positive, and take any form of `L1`'s weights.
    """

    notation = "sum_j d_j <x>_j log(<x>_j / q_j)", r"\sum_j d_j <x>_j \log\left(<x>_j / q_j\right)"
    is_entrywise = True
    _matched: tuple[Array, Array] | None = None

    def __init__(self, x: Expression | None = None, *, reference: Any = 1, weights: Any = 1) -> None:
        super().__init__(x)
        self._reference = EntryValues(reference, "RelativeEntropy's reference values", 1.0)
        self._weights = EntryValues(weights, "RelativeEntropy's weights", 1.0)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        twin = copy.copy(self)
        twin._matched = self._match(domain)
        return [Opaque(twin)]

    def _match(self, domain: Domain) -> tuple[Array, Array]:
        weights, reference = self._weights.match(domain), self._reference.match(domain)
        if not all(own.min() > 0 and own.max() < np.inf for own in (weights, reference)):
            raise ModelError(
                "RelativeEntropy's weights and reference values must be positive and finite. Apply it to the other "
                "entries alone, as in RelativeEntropy(x[kept])."
            )
        return weights, reference

    def _data(self, shape: Shape) -> tuple[Array, Array]:
        return self._matched or self._match(Domain(shape))

    def value(self, x: Array) -> float:
        from scipy.special import rel_entr

        weights, reference = self._data(np.shape(x))
        is_inside = np.min(x) >= -_TOLERANCE * np.max(x)
        return float(np.sum(weights * rel_entr(np.maximum(x, 0.0), reference))) if is_inside else np.inf

    def prox(self, v: Array, step: float) -> Array:
        from scipy.special import wrightomega

        weights, reference = self._data(v.shape)
        steps = np.maximum(step * weights, 1e-150 * np.abs(v) + 1e-300)
        return steps * wrightomega(v / steps - 1 + np.log(reference) - np.log(steps))

    def conjugate(self, v: Array) -> float:
        weights, reference = self._data(v.shape)
        with np.errstate(over="ignore"):
            return float(np.sum(weights * reference * np.exp(v / weights - 1)))

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        weights, reference = (np.broadcast_to(own, shape).ravel() for own in self._data(shape))
        program.add_logarithms(x, weight * weights * (1 - np.log(reference)), 0.0, weight * weights)

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        weights, reference = (np.broadcast_to(own, x.shape) for own in self._data(x.shape))
        return cp.sum(cp.multiply(weights, cp.rel_entr(x, reference)))
