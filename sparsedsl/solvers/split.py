"""A form as a smooth part plus terms that are each reached by a prox, with a natural penalty parameter for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array, inner
from ..certificate.gap import Duals
from ..form.form import Coupling, Form
from ..form.regulariser import Regulariser, block_means
from ..form.stacked import Stacked
from ..language.data_term import DataTerm, RowSum
from ..storage.design import column_squares

# An equality's dual never meets a limit, so it can take long steps.
_EQUALITY_RHO = 100.0
_UNEVEN = 10.0  # the ratio of curvatures below which they are left as they are


@dataclass(eq=False)
class SplitTerm:
    """A function of `linear(x) + offset`. `blocks` labels the flat entries that its prox treats together.

    `rhos` are penalty parameters, one a row and equal within a block. They turn the argument's units into its dual's.
    """

    linear: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    offset: Array | float
    prox: Callable[[Array, Array], Array]
    rhos: Array
    blocks: Array
    ridge: Array | None = None
    coupling: Coupling | None = None

    def argument(self, x: Array) -> Array:
        return self.linear(x) + self.offset

    def spread(self, x: Array) -> Array:
        """The size of the numbers that add up to the argument, and so of its rounding error."""
        if self.coupling is None:
            return np.abs(self.linear(x)) + np.abs(self.offset)
        return self.coupling.magnitudes @ np.abs(x).reshape(-1, 1) + np.abs(self.offset)

    def multiplier(self, argument: Array, dual: Array, rho: float) -> tuple[Array, Array]:
        """The augmented Lagrangian's next dual, and the prox at which that is a subgradient."""
        steps = 1 / (rho * self.rhos)
        ahead = argument + steps * dual
        near = self.prox(ahead, steps)
        return (ahead - near) / steps, near

    @cached_property
    def largest_block(self) -> int:
        return int(np.bincount(self.blocks).max())


class Split:
    """The terms are the direct penalty, each coupling, and last the loss, unless it stays in the smooth part."""

    def __init__(self, form: Form, x: Array) -> None:
        self.form, k = form, form.shape[1]
        typical = _typical_curvature(form, x)
        squares = column_squares(form.design, typical) if len(typical) else np.zeros(len(x))
        squares += 0.0 if form.penalty.ridge is None else form.penalty.ridge.mean(axis=1)
        usual = float(np.exp(np.log(squares[squares > 0]).mean())) if squares.any() else _without_curvature(form)
        self.squares = np.where(squares > 1e-24 * usual, squares, usual)[:, None]
        self.evened, penalty = _evened(form, self.squares[:, 0], typical), form.penalty
        rhos = block_means(self.evened, penalty.block_of)[:, None]
        rhos[penalty.free.all(axis=1)] *= 1e-6
        self.direct = SplitTerm(_same, _same, 0.0, penalty.prox, rhos, _blocks(penalty), penalty.ridge)
        self.coupled = [self._coupled(coupling, np.repeat(1 / self.evened, k)) for coupling in form.couplings]
        offset, level = 0.0 if form.offset is None else form.offset, typical.mean() if typical.any() else 1.0
        design, loss, rhos = form.design, form.loss, np.full((len(typical), 1), level)
        rhos = rhos if loss.usual_curvature() is None else typical[:, None]
        self.loss = SplitTerm(design.times, design.transposed_times, offset, loss.prox, rhos, _loss_blocks(loss))

    def _coupled(self, coupling: Coupling, softness: Array) -> SplitTerm:
        penalty, shape = coupling.penalty, self.form.shape
        rhos = 1 / penalty.block_scales(coupling.row_squares(softness))[:, None]
        if penalty.bounds is not None:
            rhos[(penalty.bounds[0] == penalty.bounds[1]) & ~penalty.joint] *= _EQUALITY_RHO
        return SplitTerm(
            coupling.times,
            lambda dual: coupling.adjoint(dual).reshape(shape),
            coupling.offset[:, None],
            penalty.prox,
            rhos,
            _blocks(penalty),
            penalty.ridge,
            coupling,
        )

    def terms(self, with_loss: bool) -> list[SplitTerm]:
        return [self.direct, *self.coupled] + [self.loss] * with_loss

    def duals_at(self, x: Array, given: Duals, with_loss: bool) -> list[Array]:
        """One dual for each term's prox part. The direct one takes what the others leave."""
        form, z = self.form, self.form.predictions(x)
        theta = form.loss.gradient(z) if given.loss is None else given.loss
        rest = -form.design.transposed_times(theta) - (0.0 if self.direct.ridge is None else self.direct.ridge * x)
        duals = []
        for term, dual in zip(self.coupled, given.couplings, strict=True):
            rest -= term.adjoint(dual)
            duals.append(dual if term.ridge is None else dual - term.ridge * term.argument(x))
        return [self.direct.multiplier(x, rest, 1e3)[0], *duals] + [theta] * with_loss

    def offered(self, x: Array, duals: Sequence[Array]) -> Duals:
        """The inverse of `duals_at`."""
        pairs = zip(self.coupled, duals[1:], strict=False)
        couplings = [dual if term.ridge is None else dual + term.ridge * term.argument(x) for term, dual in pairs]
        has_own = len(duals) > len(self.coupled) + 1 and not self.form.loss.has("gradient")
        return Duals(couplings, self.form.loss.admitted(duals[-1]) if has_own else None)


def subgradient(loss: DataTerm, z: Array) -> Array:
    if loss.has("gradient"):
        return loss.gradient(z)
    steps = np.full((len(z), 1), 1e-7 * (1 + np.abs(z).max()) * len(z))
    return loss.admitted((z - loss.prox(z, steps)) / steps)


def _typical_curvature(form: Form, x: Array) -> Array:
    """For each row. Without a fixed one, it is the size of a slope over that of a residual, at the null fit."""
    loss = form.loss
    if loss.is_quadratic:
        return loss.curvature(np.zeros(loss.shape)).diagonal.mean(axis=1)
    if (usual := loss.usual_curvature()) is not None:
        return usual
    z = form.predictions(np.zeros(x.shape))
    if form.ones is not None:  # unless a set has moved it far out on a tail, the start's intercept is the null fit's
        z = min(z + x[form.ones], z, key=loss.value)
    z = z if loss.value(z) < np.inf else z + loss.best_shift(z)
    slopes, value = np.abs(subgradient(loss, z)), abs(loss.value(z))
    level = slopes.mean() * slopes.sum() / value if 0 < value < np.inf else 0.0
    if loss.has("curvature"):
        level = np.sqrt(level * loss.curvature(z).diagonal.mean()) or level
    return np.full(len(z), level or 1 / len(z))


def _evened(form: Form, squares: Array, typical: Array) -> Array:
    """A column too short to outpull its penalties gets the rho that they need, up to that of the long ones.

    Its dual must reach their slope while its entry hardly moves. The result does not depend on the columns' units.
    """
    if not len(typical) or squares.max() < _UNEVEN * squares.min():
        return squares
    coupled = (coupling.slopes().reshape(form.shape).max(axis=1) for coupling in form.couplings)
    slopes = np.square(sum(coupled, form.penalty.slopes()))
    if not (is_held := (slopes > 0) & (slopes < np.inf)).any():
        return squares
    theta = subgradient(form.loss, form.predictions(np.zeros(form.shape)))
    noise = theta.var(axis=0).mean() / typical.mean()  # a column's squared pull, over its curvature
    level = np.fmin(1 / (noise or 1e-300), np.quantile(squares[is_held] / slopes[is_held], 0.95))
    return np.where(is_held, np.maximum(squares, level * slopes), squares)


def _without_curvature(form: Form) -> float:
    """The penalties' value over the squared length of x, at the size that the constraints and offsets ask for."""
    sizes = [np.zeros(0)]
    for coupling in form.couplings:
        offset = coupling.offset[:, None]
        away = coupling.penalty.excess(offset) if coupling.has_sets else np.abs(offset)
        if away.any():
            lengths = np.sqrt(coupling.matrix.power(2).sum(axis=1))
            sizes.append(away[:, 0] / np.where(lengths > 0, lengths, np.inf))
    if not (asked := np.concatenate(sizes)).any():
        return 1.0
    x = np.median(asked[asked > 0]) * np.random.default_rng(0).standard_normal(form.shape)
    level = form.penalty_size(x) / inner(x, x)
    return level if 0 < level < np.inf else 1.0


def _same(x: Array) -> Array:
    return x


def _blocks(penalty: Regulariser) -> Array:
    if penalty.layers or penalty.opaque:
        return np.repeat(penalty.block_of, penalty.shape[1])
    return np.arange(penalty.shape[0] * penalty.shape[1])


def _loss_blocks(loss: DataTerm) -> Array:
    """One block a sample, or an entry where the outputs are independent."""
    widths = []
    for term in loss.terms if isinstance(loss, Stacked) else [loss]:
        (n, k), is_entrywise = term.shape, isinstance(term, RowSum) and not term.loss.couples_outputs
        widths.append(np.full(*((n * k, 1) if is_entrywise else (1, n * k) if term.is_one_block else (n, k))))
    sizes = np.concatenate([np.zeros(0, np.int64), *widths])
    return np.repeat(np.arange(len(sizes)), sizes)
