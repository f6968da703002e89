"""The points at which a lasso's path bends."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Magnitudes, Squares
from ..atoms.base import Atom
from ..compiler.compiled import Compiled
from ..errors import ModelError, counted
from ..language.expressions import Variable
from ..language.scalars import Values
from ..size_limits import check_size

# Some consecutive knots: their levels, the rows of x that are not zero throughout, and those rows' values at each.
Stretch = tuple[Array, Array, Array]


class Knots:
    """`values` are multipliers of the L1 term, from the largest down to the model's own. Between them all is linear.

    `coefs[i]` and `intercepts[i]` belong to `values[i]`, and `knots[w]` gives the same for any variable.
    """

    def __init__(self, stretches: Sequence[Stretch], places: dict[int, Any], main: Any, intercept: Any) -> None:
        self.stored = {"stretches": stretches, "places": places, "main": main, "intercept": intercept}
        self.values: Array = np.concatenate([levels for levels, _, _ in stretches])

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def coefs(self) -> Array:
        if self.stored["main"] is None:
            raise ModelError("knots.coefs is ambiguous, since the model has several variables. Use knots[w].")
        return self._of(self.stored["main"])

    @cached_property
    def intercepts(self) -> Array:
        return np.zeros(len(self)) if self.stored["intercept"] is None else self._of(self.stored["intercept"])

    def __getitem__(self, variable: Variable) -> Array:
        if not isinstance(variable, Variable) or variable.uid not in self.stored["places"]:
            raise ModelError(f"{variable!r} is not a variable of the model that was solved. Use values and coefs.")
        return self._of(variable.uid)

    def _of(self, identity: int) -> Array:
        start, stop, shape = self.stored["places"][identity]
        what = f"A table of {stop - start:,} coefficients at {len(self):,} knots"
        check_size("memory", 8 * len(self) * (stop - start), what, "Pass the knots that you need to path as values=")
        out, top = np.zeros((len(self), stop - start)), 0
        for levels, rows, points in self.stored["stretches"]:
            own = (start <= rows) & (rows < stop)
            out[top : top + len(levels), rows[own] - start] = points[:, own]
            top += len(levels)
        return out.reshape(len(self), *shape)

    def __repr__(self) -> str:
        return f"Knots({counted(len(self), 'value')}, from {self.values[0]:.6g} down to {self.values[-1]:.6g})"


def knots_of(compiled: Compiled, values: Values, stretches: Sequence[Stretch], *variables: Any) -> Knots | None:
    """On the original scale. `variables` are the ids of the main one and of the intercept."""
    layout, unit = compiled.layout, _unit(compiled, values)
    if layout.hidden or unit is None:
        return None
    scale = np.ones(layout.shape[0]) if layout.scale is None else layout.scale[:, 0]
    scaled = [(unit * levels, rows, points / scale[rows]) for levels, rows, points in stretches]
    return Knots(scaled, {v.uid: (rows.start, rows.stop, v.shape) for v, rows in layout.rows.items()}, *variables)


def _unit(compiled: Compiled, values: Values) -> float | None:
    """The multiplier at the level 1. One of 0 hides its weights from the solver, which then takes equal ones."""
    atoms = [piece for piece in compiled.model.pieces if isinstance(piece.function, Atom) and not piece.is_set]
    norms = [piece for piece in atoms if not isinstance(piece.function, Squares)]
    if unit := next(filter(None, (piece.multiplier.evaluate(values) for piece in norms)), None):
        return unit
    penalised = compiled.layout.shape[0] - (compiled.layout.ones is not None)
    is_plain = (
        isinstance(piece.function, Magnitudes)
        and np.all(piece.function.weights == 1)
        and piece.expression.size == penalised
        for piece in norms
    )
    return 1.0 if all(is_plain) else None
