"""Degrees of freedom: the trace of the Jacobian of the predictions in the data.

Near a fit, the zeros, ties and active constraints hold the variables to a subspace. On it the penalties are smooth,
with a Hessian P beside the loss's H, and the trace is that of pinv(H + P) @ H. A budget that binds counts as a penalty
at its price, and holds the variables to its tangent plane.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms import Bounds, Differences, GroupNorms, Magnitudes, Squares
from ..atoms.entrywise import Slopes
from ..atoms.opaque import Opaque
from ..compiler.compiled import Compiled
from ..compiler.latent import lowered
from ..compiler.layout import constant_of
from ..compiler.model import Piece, unwrapped
from ..errors import ConvergenceWarning, warn
from ..form.form import Form
from ..language.curvature import Curvature
from ..language.data_term import DataTerm, RowSum
from ..language.linear_maps import Gather
from ..language.scalars import Parameter
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..solvers.start import null_fit
from .faces import Face, unknown
from .notices import UNFINISHED


class Freedom:
    """For the fits of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.compiled = problem, problem._compiled
        form, model = self.compiled.form(None), self.compiled.model
        model.require_convex("Counting degrees of freedom", "Use cross_validate.")
        if any(isinstance(piece.function, DataTerm) and piece.price is not None for piece in model.pieces):
            raise unknown("the model bounds a loss")
        if self.compiled.budgets.keys() != model.budgets.keys():
            raise unknown("the model has a budget beside a linear term")
        if not (model.losses and (form.loss.has("curvature") or _is_polygonal(form.loss))):
            raise unknown(f"{form.loss.name} has no curvature" if model.losses else "the model has no loss")
        self.terms = list(_terms(self.compiled))
        for piece, atom, *_ in self.terms:
            if isinstance(atom, Opaque) and not (atom.has("prox") and _has_opaque_apart(form)):
                name = type(piece.source).__name__
                raise unknown(f"{name} counts only through a prox, with a smooth loss and its entries to itself")

    def of(self, fit: Fit) -> float:
        compiled, values = self.compiled, fit._solved("select").values
        form = compiled.form(values, [1.0] * len(compiled.budgets))
        is_plain = not (form.couplings or form.penalty.opaque or compiled.budgets) and form.loss.has("curvature")
        is_exact = is_plain and self.problem._solver in ("auto", "coordinate", "proximal", "direct")
        if not is_exact:  # the zeros of a linear map show only as small numbers, and slopes are read off the fit
            fit = self._sharpened(fit)
        prices = self._prices(fit)
        form = compiled.form(values, list(prices.values())) if prices else form
        x, face = compiled.pack(fit._solved("select").point), Face(math.prod(form.shape))
        z, typical = form.predictions(x), 0.0 if is_exact else _typical_size(form, x)
        normals = {price: np.zeros(x.size) for price, level in prices.items() if level}
        for piece, atom, shape, matrix, offset in self.terms:
            weight = piece.multiplier.evaluate(values) * (1.0 if piece.price is None else prices[piece.price])
            if not (weight or piece.is_set):
                continue
            u = matrix @ x.ravel() + offset
            if isinstance(atom, Opaque):
                slope = matrix @ _pull(form, x, z).ravel()
                face.add_by_prox(atom, weight or 1.0, shape, matrix, u, slope, typical)
            else:
                noise = abs(matrix) @ (1e-13 * np.abs(x.ravel()) + 1e-6 * typical) + 1e-13 * np.abs(offset)
                slope = face.add(atom, weight, shape, matrix, u, noise)
            if piece.price is not None:
                normals[piece.price] += matrix.T @ slope
        face.held += [sp.csr_array(normal[None] / (np.abs(normal).max() or 1.0)) for normal in normals.values()]
        if form.loss.has("curvature"):
            return face.trace(form, form.loss.curvature(z))
        face.roots = []  # a kink is infinitely stiffer than any penalty
        return face.trace(form, Curvature(1.0 * _at_kinks(form.loss, z)))

    def _sharpened(self, fit: Fit) -> Fit:
        origin, steps = fit._solved("select"), max(2000, 4 * fit.iterations)
        fit = self.problem.solve(
            params=origin.values, tol=1e-12, max_iter=steps, warm_start=origin.point, progress=False
        )
        if fit.status in UNFINISHED and fit.gap > 1e-8 * abs(fit.objective):
            warn(
                "Some degrees of freedom are rough: their fits were too inexact to show every zero.", ConvergenceWarning
            )
        return fit

    def _prices(self, fit: Fit) -> dict[Parameter, float]:
        """Each budget's Lagrange multiplier, which is 0 where it does not bind."""
        model, origin = self.compiled.model, fit._solved("select")
        if not model.budgets:
            return {}
        if (levels := getattr(fit, "_prices", None)) is None or not np.isfinite(levels).all():
            raise unknown("the solver gave no price for a budget")
        prices = dict(zip(model.budgets, levels.tolist(), strict=True))
        for price, budget in model.budgets.items():
            if model.total(origin.point, origin.values, price) < 0.9999 * budget.bound.evaluate(origin.values):
                prices[price] = 0.0
        return prices


def _is_polygonal(loss: DataTerm) -> bool:
    """Linear between kinks, in each prediction by itself."""
    return isinstance(loss, RowSum) and loss.loss.is_piecewise and not loss.loss.couples_outputs


def _at_kinks(term: Any, z: Array) -> Array:
    loss, y = term.loss, term.targets
    reach = 1e-6 * np.abs(z - y).mean() + 1e-9 * np.abs(z).max()
    lower, upper = loss.slopes(y)
    bend = loss.value(z + reach, y) + loss.value(z - reach, y) - 2 * loss.value(z, y)
    return (bend >= 1e-3 * reach * (upper - lower)) & (term.weights > 0)


def _has_opaque_apart(form: Form) -> bool:
    """Whether each penalty that is known only by its methods faces nothing but the loss and a ridge."""
    entries = np.flatnonzero(form.penalty.opaque_entries)
    return form.loss.has("gradient") and not any(c.penalty.opaque or c.transposed[entries].nnz for c in form.couplings)


def _pull(form: Form, x: Array, z: Array) -> Array:
    """Minus the gradient of the smooth terms: at the optimum, a subgradient of the others."""
    pull = -form.design.transposed_times(form.loss.gradient(z))
    return pull if form.penalty.ridge is None else pull - form.penalty.ridge * x


def _terms(compiled: Compiled) -> Iterator[tuple[Piece, Any, tuple[int, ...], Any, Array]]:
    """Each penalty and set as an atom of `matrix @ x + offset`."""
    layout = compiled.layout
    plain, on_parts = lowered(compiled.solved.pieces, layout.hidden)
    for piece, parts in on_parts:
        positions = layout.placement_of_parts(parts).positions
        matrix = Gather(positions.ravel(), math.prod(layout.shape)).matrix
        yield piece, piece.function, positions.shape, matrix, np.zeros(positions.size)
    for piece in plain:
        atom, expression = piece.function, piece.expression
        if isinstance(atom, Differences):
            atom, expression = unwrapped(atom.composed(expression.shape), expression)
        if isinstance(atom, Magnitudes | Squares | Bounds | GroupNorms | Opaque):
            yield piece, atom, expression.shape, layout.matrix(expression, piece.sees_scale), constant_of(expression)
        elif not isinstance(atom, DataTerm | Slopes):
            raise unknown(f"{type(piece.source).__name__} does not say where it is smooth")


def _typical_size(form: Any, x: Array) -> float:
    """Of a coefficient: the largest in x, or in one step of steepest descent, since x may be all noise."""
    z = form.predictions(null_fit(form)[0])
    if form.loss.has("curvature"):
        slope = form.design.transposed_times(form.loss.gradient(z))
        change = form.design.times(slope)
        bend = inner(change, form.loss.curvature(z).times(change))
        step = np.abs(slope).max() * inner(slope, slope) / bend if bend > 0 else 0.0
    else:  # the size at which the coefficients would move the predictions by a mean loss
        change = form.design.times(np.random.default_rng(0).standard_normal(x.shape))
        step = form.loss.value(z) / np.broadcast_to(form.loss.weights, z.shape).sum() / (np.abs(change).mean() or 1.0)
    return max(step, np.abs(x if form.ones is None else np.delete(x, form.ones, 0)).max(initial=0))
