"""A loss's term of the primal-dual method with its arrays on X's device, so that no step moves a number a row."""

from typing import Any

import numpy as np

from ...form.form import Form
from ...storage.device import DeviceColumns
from ..split import SplitTerm


def on_device(term: SplitTerm, design: DeviceColumns, form: Form) -> SplitTerm | None:
    """None unless the loss is a kink or a parabola in each prediction."""
    loss, xp, sent = form.loss, design.matrix.xp, design.matrix.sent
    if loss.has("kinks"):
        kinks, below, above = (sent(own.reshape(loss.shape)) for own in loss.kinks())

        def prox(v: Any, steps: Any) -> Any:
            return xp.minimum(xp.maximum(kinks, v - steps * above), v - steps * below)

    elif loss.is_quadratic and (curvature := loss.curvature(zero := np.zeros(loss.shape))).is_diagonal:
        slopes, curvatures = sent(loss.gradient(zero)), sent(curvature.diagonal)

        def prox(v: Any, steps: Any) -> Any:
            return (v - steps * slopes) / (1 + steps * curvatures)

    else:
        return None
    offset = 0.0 if form.offset is None else sent(form.offset)
    return SplitTerm(design.times_there, design.transposed_times_there, offset, prox, sent(term.rhos), term.blocks)
