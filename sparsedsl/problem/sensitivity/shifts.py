"""The model at nudged values of its parameters. Most parts are linear in them, so differences are exact."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...compiler.compiled import Compiled
from ...compiler.model import Model
from ...errors import ModelError
from ...form.form import Form
from ...language.scalars import Parameter, Values
from .parts import Part, parts_of

_NUDGE = 1e-7


class Shift:
    """One entry of a parameter has grown by `length`, which gives these values."""

    def __init__(self, base: Compiled, parts: list[Part], values: Values, length: float, is_data: bool) -> None:
        self.base, self.parts, self.values, self.length, self.is_data = base, parts, values, length, is_data
        if is_data and base.solved is base.model and not base.layout.hidden:  # the same layout serves
            self.parts = parts_of(base, Model(*base.model.written, given=values).pieces)
        elif is_data:
            self.parts = parts_of(self.compiled)

    @cached_property
    def compiled(self) -> Compiled:
        return self.base.given(self.values) if self.is_data else self.base


def shifts_of(compiled: Compiled, values: Values, parameters: Sequence[Parameter]) -> Iterator[Shift]:
    parts = parts_of(compiled)
    for parameter in parameters:
        sizes = np.nan_to_num(np.abs(np.asarray(values[parameter], float)), posinf=0.0)
        for place, size in enumerate(sizes.flat):
            nudge = np.zeros(sizes.shape)
            nudge.flat[place] = length = _NUDGE * (max(size, 1e-3 * sizes.max()) or 1.0)
            nudged = {**values, parameter: values[parameter] + (nudge if nudge.ndim else length)}
            shift = Shift(compiled, parts, nudged, length, parameter in compiled.model.data)
            if [(p.layout.shape, p.shape) for p in shift.parts] != [(p.layout.shape, p.shape) for p in parts]:
                raise ModelError(f"The model's structure changes with {parameter} here, so it has no derivative.")
            yield shift


def smooth_gradient(compiled: Compiled, values: Values, x: Array) -> Array:
    """Of the losses and the linear terms."""
    form = compiled.form(values)
    gradient = np.zeros(x.shape) + compiled.folded_slopes(values)
    if form.loss.shape[0]:
        z = form.predictions(x)
        # Between its kinks, a loss that has no gradient has its slopes' limits.
        gradient += form.design.transposed_times(
            form.loss.gradient(z) if form.loss.has("gradient") else _slopes(form, z)
        )
    return (gradient if form.penalty.tilt is None else gradient + form.penalty.tilt).ravel()


def _slopes(form: Form, z: Array) -> Array:
    kinks, below, above = form.loss.kinks().reshape(3, *z.shape)
    return np.where(z < kinks, below, above)
