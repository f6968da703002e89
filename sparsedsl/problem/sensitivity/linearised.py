"""A model's optimality conditions near a fit.

There the zeros, ties and active constraints hold the variables to a subspace, the *face*, on which the penalties are
smooth. A budget that binds counts as a penalty at its price, and holds the variables to its tangent plane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...atoms import Bounds, GroupNorms, Magnitudes, Squares
from ...atoms.entrywise import flat
from ...atoms.latent import LatentNorms
from ...atoms.opaque import Opaque
from ...atoms.sums import Norms, is_nuclear
from ...errors import ConvergenceWarning, warn
from ...form.form import Form
from ...language.curvature import Curvature
from ...language.data_term import DataTerm, RowSum
from ...language.linear_maps import Product
from ...language.scalars import Parameter, Values
from ...solvers.start import null_fit
from ...storage.design import Identity
from ..fit import Fit, Solvable
from .faces import Face, Purpose
from .parts import Part, parts_of
from .shifts import Shift, smooth_gradient
from .system import System


@dataclass
class Local:
    """The conditions at one fit. After the entries of x, the face has a column for each shift of a parameter.

    `pulls` is the penalties' gradient's change with each of those, and `tangents` are the budgets' planes.
    """

    form: Form
    x: Array
    z: Array
    face: Face
    tangents: list[Any]
    pulls: Array

    def system(self) -> System:
        """Rows of a loss that lie on its kinks stay there."""
        form, held, size = self.form, [*self.face.held, *self.tangents], self.x.size
        held = sp.vstack(held, format="csr")[:, :size] if self.pulls.size else sp.vstack(held, format="csr")
        roots = [(sign, root[:, :size] if self.pulls.size else root) for sign, root in self.face.roots]
        if form.loss.has("curvature"):
            return System(form, form.loss.curvature(self.z), held, roots, self.face.purpose)
        matrix = sp.csr_array(Product(form.design, form.shape[1]).after(sp.eye_array(size, format="csr")))
        held = sp.vstack([held, matrix[_at_kinks(form.loss, self.z).ravel()]], format="csr")
        return System(form, Curvature(np.zeros((len(self.z), 1))), held, roots, self.face.purpose)

    def freedom(self) -> float:
        """The trace of the Jacobian of the predictions in the data. A kink is infinitely stiffer than any penalty."""
        form, held = self.form, sp.vstack([*self.face.held, *self.tangents], format="csr")
        if form.loss.has("curvature"):
            system = self.system()
        else:
            system = System(form, Curvature(1.0 * _at_kinks(form.loss, self.z)), held, [], self.face.purpose)
        curvature = system.curvature
        if (
            isinstance(form.design, Identity)
            and curvature.is_diagonal
            and not system.roots
            and not system.rest.shape[0]
        ):
            return float(np.count_nonzero(abs(system.basis).T @ flat(curvature.diagonal, form.loss.shape)))
        return system.trace

    def moves(self, smooth: Array | float = 0.0) -> tuple[Array, System]:
        """The change of the flat x for each shift, given that of the smooth terms' gradient."""
        from scipy.sparse.linalg import lsmr

        form, size, system = self.form, self.x.size, self.system()
        held, forced = sp.vstack([*self.face.held, *self.tangents], format="csr"), np.zeros(self.pulls.shape)
        pulls = self.pulls + smooth
        for shift in np.unique(held[:, size:].indices[held[:, size:].data != 0]):  # it moves the face itself
            rows = held[:, :size] if form.loss.has("curvature") else system.held
            right = np.pad(-held[:, [size + shift]].toarray()[:, 0], (0, rows.shape[0] - held.shape[0]))
            forced[:, shift] = own = lsmr(rows, right, atol=1e-14, btol=1e-14, conlim=1e14, maxiter=20 * size)[0]
            if np.abs(rows @ own - right).max() > 1e-6 * np.abs(right).max():
                raise self.face.purpose.refusal("the fit's zeros and active constraints cannot all hold as it moves")
            change = system.curvature.times(form.design.times(own.reshape(form.shape)))
            pulls[:, shift] += form.design.transposed_times(change).ravel()
        for sign, root in self.face.roots:
            pulls += sign * root[:, :size].T @ (root[:, :size] @ forced + root[:, size:].toarray())
        return forced - system.solve(pulls), system


class Linearised:
    """For the fits of one problem."""

    def __init__(self, problem: Solvable, purpose: Purpose) -> None:
        self.problem, self.compiled, self.purpose = problem, problem.compiled, purpose
        form, model, unknown = self.compiled.form(None), self.compiled.model, purpose.refusal
        self.compiled.unwrapped.model.require_convex(purpose.task, f"{purpose.remedy}.")
        if any(isinstance(piece.function, DataTerm) and piece.price is not None for piece in model.pieces):
            raise unknown("the model bounds a loss")
        if self.compiled.budgets.keys() != model.budgets.keys():
            raise unknown("the model has a budget beside a linear term")
        if not (model.losses and (form.loss.has("curvature") or _is_polygonal(form.loss))):
            raise unknown(f"{form.loss.name} has no curvature" if model.losses else "the model has no loss")
        if any(isinstance(piece.function, LatentNorms) or is_nuclear(piece.function) for piece in model.concave):
            raise unknown(f"{model.concave_name} wraps latent groups or singular values")
        self.parts = parts_of(self.compiled)
        for part in self.parts:
            atom, name = part.piece.function, type(part.piece.source).__name__
            if not isinstance(atom, Magnitudes | Squares | Bounds | GroupNorms | Opaque):
                raise unknown(f"{name} does not say where it is smooth")
            if isinstance(atom, Opaque) and not (atom.has("prox") and _has_opaque_apart(form)):
                raise unknown(f"{name} counts only through a prox, with a smooth loss and its entries to itself")

    def at(self, fit: Fit, shifts: Sequence[Shift] = ()) -> Local:
        compiled, values = self.compiled, fit.origin_for(self.purpose.task).values
        form = compiled.form(values, [1.0] * len(compiled.budgets))
        is_plain = not (form.couplings or form.penalty.opaque or compiled.budgets) and form.loss.has("curvature")
        is_exact = is_plain and self.problem.solver_name in ("auto", "coordinate", "proximal", "direct")
        if not is_exact:  # the zeros of a linear map show only as small numbers, and slopes are read off the fit
            fit = self.sharpened(fit)
        prices = self._prices(fit)
        form = compiled.form(values, list(prices.values())) if prices else form
        x = compiled.pack(fit.origin_for(self.purpose.task).point)
        z, width = form.predictions(x), x.size + len(shifts)
        local = Local(form, x, z, Face(width, self.purpose), [], np.zeros((x.size, len(shifts))))
        typical = 0.0 if is_exact else _typical_size(form, x)
        normals = {price: np.zeros(width) for price, level in prices.items() if level}
        for number, part in enumerate(self.parts):
            price = 1.0 if part.piece.price is None else prices[part.piece.price]
            if (price and part.piece.multiplier.evaluate(values)) or part.piece.is_set or (price and shifts):
                others = [(shift.parts[number], shift.values, shift.length) for shift in shifts]
                normal = _add(local, part, values, price, typical, others)
                if part.piece.price in normals:
                    normals[part.piece.price] += normal
        for key, normal in normals.items():
            bound = compiled.budgets[key].bound
            normal[x.size :] -= [(bound.evaluate(own.values) - bound.evaluate(values)) / own.length for own in shifts]
            local.tangents.append(sp.csr_array(normal[None] / (np.abs(normal[: x.size]).max() or 1.0)))
        return local

    def smooth_pulls(self, x: Array, values: Values, shifts: Sequence[Shift]) -> Array:
        """The change of the losses' and the linear terms' gradient, with one column a shift."""
        gradient = smooth_gradient(self.compiled, values, x)
        return np.column_stack(
            [(smooth_gradient(own.compiled, own.values, x) - gradient) / own.length for own in shifts]
        )

    def sharpened(self, fit: Fit) -> Fit:
        origin, steps = fit.origin_for(self.purpose.task), max(2000, 4 * fit.iterations)
        fit = self.problem.solve(
            params=origin.values, tol=1e-12, max_iter=steps, warm_start=origin.point, progress=False
        )
        if fit.status not in ("optimal", "converged", "stationary") and fit.gap > 1e-8 * abs(fit.objective):
            warn(f"{self.purpose.task} is rough: a fit was too inexact to show every zero.", ConvergenceWarning)
        return fit

    def _prices(self, fit: Fit) -> dict[Parameter, float]:
        """Each budget's Lagrange multiplier, which is 0 where it does not bind."""
        model, origin = self.compiled.model, fit.origin_for(self.purpose.task)
        if not model.budgets:
            return {}
        if (levels := fit.prices) is None or not np.isfinite(levels).all():
            raise self.purpose.refusal("the solver gave no price for a budget")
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
    curvature = loss.value(z + reach, y) + loss.value(z - reach, y) - 2 * loss.value(z, y)
    return (curvature >= 1e-3 * reach * (upper - lower)) & (term.weights > 0)


def _has_opaque_apart(form: Form) -> bool:
    """Whether each penalty that is known only by its methods faces nothing but the loss and a ridge."""
    entries = np.flatnonzero(form.penalty.opaque_entries)
    return form.loss.has("gradient") and not any(c.penalty.opaque or c.transposed[entries].nnz for c in form.couplings)


def _pull(form: Form, x: Array, z: Array) -> Array:
    """Minus the gradient of the smooth terms: at the optimum, a subgradient of the others."""
    pull = -form.design.transposed_times(form.loss.gradient(z))
    return pull if form.penalty.ridge is None else pull - form.penalty.ridge * x


def _add(
    local: Local,
    part: Part,
    values: Values,
    price: float,
    typical: float,
    shifted: Sequence[tuple[Part, Values, float]],
) -> Array:
    """Put a part on the face. Return the gradient of its value, before its price, in x and then in the shifts."""
    atom, face, x, matrix = part.piece.function, local.face, local.x.ravel(), part.matrix
    u = matrix @ x + part.offset
    noise = abs(matrix) @ (1e-13 * np.abs(x) + 1e-6 * typical) + 1e-13 * np.abs(part.offset)
    sizes = Norms(atom, part.shape).sizes((u * (np.abs(u) > noise)).reshape(part.shape)) if part.piece.wrap else None
    weights = part.weights(values, sizes)
    if shifted:
        moves = [(_origin(own, u) - _origin(part, u)) / length for own, _, length in shifted]
        matrix = sp.hstack([matrix, sp.csr_array(np.nan_to_num(np.column_stack(moves)))], format="csr")
    if isinstance(atom, Opaque):
        slope = part.matrix @ _pull(local.form, local.x, local.z).ravel()
        weight = price * float(weights[0]) or 1.0
        face.add_by_prox(atom, weight, part.shape, matrix, u, slope, typical)
        gradients = sp.csr_array(slope[None] * (not atom.is_set) / weight)
    else:
        gradients = face.add(atom, price * weights, part.shape, matrix, u, noise)
    if part.piece.wrap and sizes is not None:
        curvatures = part.piece.wrap.curvatures(sizes, part.own_weights, values)
        face.roots.append((-1.0, sp.diags_array(np.sqrt(curvatures)) @ gradients @ matrix))
    normal = matrix.T @ (gradients.T @ weights) if part.piece.price else np.zeros(matrix.shape[1])
    if shifted:
        changes = np.column_stack([(own.weights(at, sizes) - weights) / length for own, at, length in shifted])
        changes = np.where(np.isfinite(changes), changes, 0.0)
        local.pulls += price * (part.matrix.T @ (gradients.T @ changes))
        if part.piece.price:
            is_plain = not isinstance(atom, Opaque | Squares)
            sizes = (
                np.array([atom.value(u.reshape(part.shape))])
                if isinstance(atom, Opaque)
                else gradients @ u / (2 - is_plain)
            )
            normal[len(x) :] += sizes @ changes
    return normal


def _origin(part: Part, u: Array) -> Array:
    """The argument's constant, less the nearer bound if it has bounds."""
    if not isinstance(atom := part.piece.function, Bounds):
        return part.offset
    lower, upper = flat(atom.lower, part.shape), flat(atom.upper, part.shape)
    return part.offset - np.where(np.abs(u - lower) <= np.abs(u - upper), lower, upper)


def _typical_size(form: Any, x: Array) -> float:
    """Of a coefficient: the largest in x, or in one step of steepest descent, since x may be all noise."""
    z = form.predictions(null_fit(form)[0])
    if form.loss.has("curvature"):
        slope = form.design.transposed_times(form.loss.gradient(z))
        change = form.design.times(slope)
        curvature = inner(change, form.loss.curvature(z).times(change))
        step = np.abs(slope).max() * inner(slope, slope) / curvature if curvature > 0 else 0.0
    else:  # the size at which the coefficients would move the predictions by a mean loss
        change = form.design.times(np.random.default_rng(0).standard_normal(x.shape))
        step = form.loss.value(z) / np.broadcast_to(form.loss.weights, z.shape).sum() / (np.abs(change).mean() or 1.0)
    return max(step, np.abs(x if form.ones is None else np.delete(x, form.ones, 0)).max(initial=0))
