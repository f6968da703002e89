"""The multipliers of a fit's constraints."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate
from ..compiler.compiled import Compiled
from ..compiler.multipliers import DualPoint, Multipliers
from ..language.scalars import Values
from ..solvers.monitor import Monitor

Found = dict[int, Array]  # by the constraints' ids

_LOOSEST = 10.0  # the gap of a dual point that still serves, over the tolerance


def multipliers_of(compiled: Compiled, values: Values, monitor: Monitor) -> Callable[[], Multipliers] | None:
    """None if the solver kept no dual point that proves its answer."""
    prices, best = monitor.priced or (np.zeros(0), monitor.best)
    has_couplings, x = bool(compiled.links or compiled.graphs or compiled.stencils), monitor.best.x
    proof, offered, allowed = best.proof, best.duals, _LOOSEST * monitor.target(monitor.best)
    if abs(monitor.best.objective) <= allowed and not compiled.merged.tilt:
        form = compiled.form(values)
        if Certificate(form).floor == 0:  # nothing is left to gain, so no constraint has a price
            zeros = [np.zeros((len(coupling.offset), 1)) for coupling in form.couplings]
            nothing = DualPoint(zeros, np.zeros(form.loss.shape), np.zeros(len(compiled.budgets)))
            return partial(Multipliers, compiled, values, x, nothing)
    if len(prices) < len(compiled.budgets):
        return None
    is_smooth = all(uses[0].function.has("gradient") for uses in compiled.losses)
    if proof is None and not is_smooth and monitor.priced is None:
        proof = monitor.proof
    if proof is not None and best.objective - proof.bound <= allowed:
        couplings, theta, factor = proof.couplings, proof.loss, proof.shrink
    elif not is_smooth:
        return None
    elif not has_couplings or (proof is None and offered is not None and offered.couplings):
        couplings, theta, factor = offered.couplings if offered else (), None, 1.0
    else:
        return None

    def multipliers() -> Multipliers:
        dual = DualPoint([factor * own for own in couplings], None if theta is None else factor * theta, prices)
        return Multipliers(compiled, values, x, dual)

    return multipliers


def by_id(multipliers: Any) -> Found:
    with np.errstate(all="ignore"):
        return {key_of(constraint): own for constraint, own in multipliers.of_constraints().items()}


def key_of(constraint: Any) -> int:
    return getattr(constraint, "uid", None) or id(constraint)
