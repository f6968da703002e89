"""Leaving each row out, by one Newton step on the fit's face (Rad and Maleki 2020)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Magnitudes
from ..kernels.threads import serial_blas
from ..language.curvature import Curvature
from ..language.data_term import RowSum
from ..language.loss import sample_weights
from ..problem.fit import Fit, Solvable
from ..problem.proven import Proven
from ..problem.sensitivity.faces import Purpose
from ..problem.sensitivity.linearised import Linearised
from ..storage.columns import dense
from .variants import total_over

_PURPOSE = Purpose("Leaving one row out", "The leave-one-out loss is not known", "Choose the level with cross_validate")
_DEPENDENT = 1e-10  # the squared sine of a column's angle to the span of others
_ALONE = 1e-9  # a leverage this near 1 is that of a row that alone sets some coefficient


def leave_one_out(problem: Solvable, points: Sequence[tuple[Any, int]]) -> Array:
    """For a path's points: each is a part, and a number within it."""
    losses, linearised = problem.compiled.model.losses, Linearised(problem, _PURPOSE)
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

    is_lasso = all(type(own.piece.function) is Magnitudes and not own.piece.wrap for own in linearised.parts)
    batches = {id(part): part for part, _ in points if is_lasso and isinstance(part, Proven)}
    known = {key: _of_a_lasso(part, total) / weights.sum() for key, part in batches.items()}
    found = [known[id(part)][number] if id(part) in known else np.nan for part, number in points]
    return np.array(
        [
            mean_loss(part.fit(number)) if np.isnan(own) else own
            for own, (part, number) in zip(found, points, strict=True)
        ]
    )


def _of_a_lasso(part: Proven, total: RowSum) -> Array:
    """Its face is its support, so a batch shares its columns. NaN where that does not serve."""
    compiled, answers, out = part.problem.compiled, part.answers, np.full(len(part), np.nan)
    form, rows = compiled.form(part.sweep[answers.first]), answers.rows
    if (
        form.couplings
        or compiled.budgets
        or total.shape != (form.design.shape[0], 1)
        or not form.design.can_hold(len(rows))
    ):
        return out
    if np.count_nonzero(is_free := form.penalty.free[rows, 0]) < np.count_nonzero(form.penalty.free):
        return out
    columns = np.asfortranarray(dense(form.design.columns(rows)))
    predictions = columns @ answers.x[:, :, 0].T + (0.0 if form.offset is None else form.offset)
    if form.intercept is not None:
        columns = columns - columns.mean(axis=0) * (rows != form.intercept)
    supports, span = (answers.x[:, :, 0] != 0) | is_free, None
    with serial_blas():
        for number, (support, z) in enumerate(zip(supports, predictions.T[:, :, None], strict=True)):
            if span is None or not total.is_quadratic:
                curvature = total.curvature(z).diagonal
                own = np.arange(len(rows)) if total.is_quadratic else np.flatnonzero(support)
                span = _Span(columns[:, own], curvature)
            span.move(support[own])
            rest, leverages = 1 - curvature * span.leverages, span.leverages
            out[number] = np.inf if rest.min() < _ALONE else total.value(z + leverages * total.gradient(z) / rest)
    return out


class _Span:
    """Each row's `x @ pinv(Hessian) @ x` on some of these columns. Changing a few of them costs a pass for each."""

    def __init__(self, columns: Array, curvature: Array) -> None:
        scaled = columns * np.sqrt(curvature)
        gram = scaled.T @ scaled
        units = 1 / np.sqrt(gram.diagonal() + 1e-300)
        self.columns, self.gram = columns * units, gram * units * units[:, None]
        self.basis, self.leverages = np.zeros(len(gram), bool), np.zeros((len(columns), 1))

    def move(self, flags: Array) -> None:
        from scipy.linalg.lapack import dposv, dpstrf, dtrtri

        kept = (self.basis & flags).nonzero()[0]
        for sign, changed in (-1, (self.basis > flags).nonzero()[0]), (1, (flags > self.basis).nonzero()[0]):
            if not len(changed):
                continue
            recipes = np.zeros((len(flags), len(changed)))  # of the changed columns' parts beyond the kept ones
            recipes[changed, np.arange(len(changed))] = 1.0
            if len(kept):
                rows = self.gram.take(kept, 0)
                recipes[kept] = -dposv(rows.take(kept, 1).T, rows.take(changed, 1), overwrite_a=True)[1]
            rest = self.gram[changed] @ recipes
            factor, order, rank, _ = dpstrf(rest, tol=_DEPENDENT if sign > 0 else 0.0)
            if rank and (sign < 0 or rest.diagonal().max() > _DEPENDENT):
                parts = self.columns @ (recipes[:, order[:rank] - 1] @ dtrtri(np.triu(factor[:rank, :rank]))[0])
                self.leverages = self.leverages + sign * np.einsum("ij,ij->i", parts, parts)[:, None]
                self.basis[changed[order[:rank] - 1]] = True
        self.basis &= flags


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
