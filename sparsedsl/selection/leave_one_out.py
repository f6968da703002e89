"""Leaving each row out, by one Newton step on the fit's face (Rad and Maleki 2020)."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..language.curvature import Curvature
from ..language.data_term import RowSum
from ..language.loss import sample_weights
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..problem.sensitivity.faces import Purpose
from ..problem.sensitivity.linearised import Linearised
from .variants import total_over

_PURPOSE = Purpose("Leaving one row out", "The leave-one-out loss is not known", "Choose the level with cross_validate")
_ALONE = 1e-9  # a leverage this near 1 is that of a row that alone sets some coefficient


def leave_one_out(problem: Problem, fits: Iterable[Fit]) -> Array:
    losses, linearised = problem._compiled.model.losses, Linearised(problem, _PURPOSE)
    if len(losses) != 1:
        raise _PURPOSE.refusal("the model has several losses")
    weights = sample_weights(losses[0])
    if not (isinstance(total := total_over(losses[0], np.ones(len(weights))), RowSum) and total.has("curvature")):
        raise _PURPOSE.refusal(f"{total.name} is not a smooth sum over the rows")

    def mean_loss(fit: Fit) -> float:
        local = linearised.at(fit)
        system, z, shape = local.system(), local.z, total.shape
        images, slopes = system.images().reshape(*shape, -1), local.form.loss.gradient(z).reshape(shape)
        curvature = system.curvature
        if z.shape != shape:  # the solvers see the outputs one after another
            curvature = Curvature(np.broadcast_to(curvature.diagonal, z.shape).reshape(shape))
        if z.shape != shape and losses[0].couples_outputs:
            raise _PURPOSE.refusal("the classes' predictions are not one matrix product")
        if (pulls := deleted_pulls(images, curvature, slopes)) is None:
            return np.inf
        moves = np.einsum("ikr,ir->ik", images, np.einsum("ikr,ik->ir", images, pulls))
        return total.value(z.reshape(shape) + moves) / weights.sum()

    return np.array([mean_loss(fit) for fit in fits])


def deleted_pulls(images: Array, curvature: Curvature, slopes: Array) -> Array | None:
    """Each row's slopes as they would be without it; None if some row alone sets a coefficient.

    `images` are the predictions' changes by row, output and coordinate, where the whole Hessian is the identity.
    """
    count, outputs, _ = images.shape
    leverages = images @ images.mT
    bent = np.stack([curvature.times(leverages[:, :, j]) for j in range(outputs)], axis=2)
    rest = np.eye(outputs) - bent
    if outputs == 1:
        return None if rest.min() < _ALONE else slopes / rest.reshape(count, 1)
    return None if np.linalg.eigvals(rest).real.min() < _ALONE else np.linalg.solve(rest, slopes[:, :, None])[:, :, 0]
