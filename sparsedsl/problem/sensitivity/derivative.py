"""The derivative of a fit's coefficients in a parameter."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...compiler.compiled import Compiled
from ...language.scalars import Parameter
from ...size_limits import check_size
from ..fit import Fit
from .faces import Purpose
from .linearised import Linearised, Local
from .shifts import Shift, shifts_of

_PURPOSE = Purpose("Finding a derivative", "The derivative is not known", "Compare fits at nearby values instead")


def coef_change(compiled: Compiled, x: Array) -> Callable[[Array], Array]:
    """From a move of the flat x to that of the flat `coef`."""
    main = compiled.model.default("This is about fit.coef, which is ambiguous")
    layout, centre = compiled.layout, x if compiled.solved is not compiled.model else np.zeros(x.shape)

    def coef_at(x: Array) -> Array:
        """`Compiled.point` would clip to the bounds."""
        x = layout.uncentred(x) / (1.0 if layout.scale is None else layout.scale)
        return compiled.rewriting.completed(layout.split(x))[main]

    base, size = coef_at(centre), 1e-6 * np.abs(centre).max()  # a removed variable may bend further away

    def change(move: Array) -> Array:
        length = size / (np.abs(move).max() or 1.0) or 1.0
        return np.ravel(coef_at(centre + length * move.reshape(x.shape)) - base) / length

    return change


def derivative(fit: Fit, parameter: Parameter) -> Array:
    origin, shape = fit.origin_for("derivative()"), (*fit.coef.shape, *parameter.shape)
    compiled, linearised = origin.problem.compiled, Linearised(origin.problem, _PURPOSE)
    check_size("memory", 40 * int(np.prod(shape)), f"A derivative of shape {shape}", "Use a smaller parameter")
    shifts = list(shifts_of(compiled, origin.values, [parameter]))
    with np.errstate(all="ignore"):
        local = linearised.at(linearised.sharpened(fit), shifts)
        if not local.form.loss.has("curvature") and not _has_same_kinks(local, shifts):
            raise _PURPOSE.refusal(f"{parameter} moves the kinks of {local.form.loss.name}")
        moves, system = local.moves(linearised.smooth_pulls(local.x, origin.values, shifts))
        if system.undetermined(change := coef_change(compiled, local.x)).any():
            raise _PURPOSE._replace(remedy="Add a small Ridge()").refusal("the fit is not unique on its zeros and ties")
    return np.column_stack([change(move) for move in moves.T]).reshape(shape) + 0.0


def _has_same_kinks(local: Local, shifts: list[Shift]) -> bool:
    forms = (own.compiled.form(own.values) for own in shifts)
    places = [own.loss.kinks()[0] - own.predictions(local.x).ravel() for own in (local.form, *forms)]
    return all(np.array_equal(own, places[0]) for own in places)
