"""From the dual point of a form back to the multipliers of the constraints that were written."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, offsets
from ..atoms import Bounds, Magnitudes, Squares
from ..atoms.entrywise import Slopes, flat
from ..language.constraints import AffineConstraint, Budget
from ..language.data_term import DataTerm
from ..language.expressions import Point, Variable
from ..language.scalars import Parameter, Values
from .compiled import Compiled
from .model import Piece
from .picks import entry_per_row

_NOISE = 1e-9  # of the largest entry


class DualPoint(NamedTuple):
    """For the form at these `prices` of its budgets. Without `loss`, the loss's gradient serves."""

    couplings: list[Array]
    loss: Array | None
    prices: Array


class _Direct(NamedTuple):
    """What the other terms leave to the direct penalty, by entry of x: its magnitudes' part, its bounds', the rest."""

    magnitudes: Array
    bounds: Array
    rest: Array


class Multipliers:
    def __init__(self, compiled: Compiled, values: Values, x: Array, dual: DualPoint) -> None:
        self.compiled, self.values, self.x, self.dual = compiled, values, x, dual
        self._form = form = compiled.form(values, dual.prices.tolist())
        self._theta = form.loss.gradient(form.predictions(x)) if dual.loss is None else dual.loss
        self._known: dict[Piece, Array] = {}
        self._is_claimed = np.zeros(x.size, bool)  # where two bounds meet, the first takes the multiplier

    def of_constraints(self) -> dict[Any, Array]:
        """With cvxpy's signs: that of `left - right` in the Lagrangian for ==, and otherwise not negative.

        A cone has its whole dual.
        """
        model, found = self.compiled.model, dict[Any, Array]()
        for piece in model.pieces:
            if isinstance(source := piece.source, AffineConstraint):
                own = self.of(piece).reshape(piece.expression.shape)
                sign = -1.0 if source.relation == ">=" or (source.relation == "==" and source.is_flipped) else 1.0
                found[source] = sign * own + 0.0 if source.relation == "==" else np.maximum(sign * own, 0.0)
            elif hasattr(source, "lagrange_multiplier"):
                found[source] = self.of(piece).reshape(piece.expression.shape)
        found |= {own: np.array(np.inf) for own in model.constraints if isinstance(own, Budget)}  # squares bounded by 0
        return found | {budget: np.array(max(self.price(price), 0.0)) for price, budget in model.budgets.items()}

    def price(self, price: Parameter) -> float:
        if recipe := self.compiled.rewriting.recipes.get(price):
            return recipe(self)
        return self._prices[price] * self.compiled.rewriting.price_factor(price, self.values)

    @cached_property
    def _prices(self) -> dict[Parameter, float]:
        return dict(zip(self.compiled.budgets, self.dual.prices.tolist(), strict=True))

    def weight(self, piece: Piece) -> float:
        price = 1.0 if piece.price is None else self._prices.get(piece.price)
        return piece.multiplier.evaluate(self.values) * (self.price(piece.price) if price is None else price)  # type: ignore[arg-type]

    def of(self, piece: Piece) -> Array:
        """Its subgradient in its flat argument, times its weight."""
        if piece not in self._known:
            self._known[piece] = np.ravel(self._find(piece))
        return self._known[piece]

    def _find(self, piece: Piece) -> Array:
        if isinstance(piece.function, Slopes):
            return self.weight(piece) * flat(piece.function.weights, piece.expression.shape)
        return recipe(self) if (recipe := self.compiled.rewriting.recipes.get(piece)) else self._of_solved(piece)

    def _of_solved(self, piece: Piece) -> Array:
        compiled, function = self.compiled, piece.function
        if isinstance(function, DataTerm):
            return self._of_loss(piece)
        if isinstance(function, Squares):
            return self.weight(piece) * function.weights * piece.argument(self._point)
        if piece not in compiled.places:
            return self._of_direct(piece)
        total = np.zeros(piece.expression.size)
        for place in compiled.places[piece]:
            total += 0.0 if (dual := self._of_couplings.get(id(place.owner))) is None else place.read(dual[:, 0])
        return total

    @cached_property
    def _point(self) -> Point:
        return self.compiled.own_point(self.x)

    @cached_property
    def _of_couplings(self) -> dict[int, Array]:
        return dict(zip(map(id, self.compiled.owners(self.values)), self.dual.couplings, strict=True))

    def _of_loss(self, piece: Piece) -> Array:
        losses = self.compiled.losses
        number = next(number for number, uses in enumerate(losses) if piece in uses)
        start, total = (
            offsets([uses[0].expression.size for uses in losses])[number],
            sum(map(self.weight, losses[number])),
        )
        return self._theta.ravel()[start : start + piece.expression.size] * (self.weight(piece) / (total or 1.0))

    @cached_property
    def _direct(self) -> _Direct:
        form, x = self._form, self.x
        penalty, folded = form.penalty, self.compiled.folded_slopes(self.values, self.dual.prices.tolist())
        rest = -form.add_adjoints(form.design.transposed_times(self._theta), self.dual.couplings) - folded
        rest -= (0.0 if penalty.tilt is None else penalty.tilt) + (0.0 if penalty.ridge is None else penalty.ridge * x)
        self._l1 = l1 = np.broadcast_to((0.0 if penalty.l1 is None else penalty.l1) - np.abs(folded), x.shape)
        magnitudes = np.where(np.abs(x) > _NOISE * np.abs(x).max(), l1 * np.sign(x), np.clip(rest, -l1, l1))
        rest -= magnitudes
        lower, upper = penalty.bounds or (-np.inf, np.inf)
        side = np.where(rest > 0, upper, lower)
        bounds = rest * np.where(penalty.joint, x == side, np.isfinite(side))
        return _Direct(magnitudes.ravel(), bounds.ravel(), (rest - bounds).ravel())

    def _of_direct(self, piece: Piece) -> Array:
        """An entry that the piece holds twice, as of a symmetric matrix, has equal shares."""
        atom, shape, out = piece.function, piece.expression.shape, np.zeros(piece.expression.size)
        for pick in entry_per_row(piece.expression) or ():
            positions, scales = self._positions(pick.variable, pick.entries)
            factors = pick.factors if piece.sees_scale else pick.factors / scales
            if isinstance(atom, Magnitudes):
                own = self._direct.magnitudes[positions] / np.where(l1 := self._l1.ravel()[positions], l1, np.inf)
                out[pick.places] = own * np.sign(factors) * self.weight(piece) * flat(atom.weights, shape)[pick.places]
                continue
            pulls = (self._direct.bounds if isinstance(atom, Bounds) else self._direct.rest)[positions]
            takes = (
                self._binds(piece, pick.places, positions, factors, pulls) if isinstance(atom, Bounds) else pulls != 0
            )
            out[pick.places] = takes * pulls / factors / np.maximum(np.bincount(positions, takes)[positions], 1)
        return out

    def _binds(self, piece: Piece, places: Array, positions: Array, factors: Array, pulls: Array) -> Array:
        """Flags for the rows whose bound is the one that holds their entry."""
        atom, x = piece.function, piece.expression
        lower, upper = (np.broadcast_to(side, self.x.shape).ravel()[positions] for side in self._form.penalty.bounds)  # type: ignore[union-attr]
        own = np.where(pulls * factors > 0, flat(atom.upper, x.shape)[places], flat(atom.lower, x.shape)[places])
        own = (own - (0.0 if x.constant is None else x.constant[places])) / factors
        flags = (
            np.isclose(own, np.where(pulls > 0, upper, lower), 1e-12, 0) & (pulls != 0) & ~self._is_claimed[positions]
        )
        self._is_claimed[positions[flags]] = True
        return flags

    def _positions(self, variable: Variable, entries: Array) -> tuple[Array, Array | float]:
        """In the flat x, with the factors by which they are standardised. Of hidden parts, any one serves."""
        layout = self.compiled.layout
        if variable in layout.hidden:
            sources, places = layout.hidden[variable].sources.ravel(), np.zeros(variable.size, np.int64)
            places[sources] = np.arange(len(sources))
            entries = places[entries]
        positions = entries + layout.rows[variable].start * layout.shape[1]
        return positions, 1.0 if layout.scale is None else layout.scale[positions // layout.shape[1], 0]


class OfBlocks(Multipliers):
    """For a model whose independent blocks were solved apart."""

    def __init__(self, compiled: Compiled, values: Values, blocks: Sequence[Callable[[], Multipliers]]) -> None:
        self.compiled, self.values, self._known = compiled, values, {}
        found = [block() for block in blocks]
        self._block_of = {piece: own for own in found for piece in own.compiled.solved.pieces}
        self._prices = {price: level for own in found for price, level in own._prices.items()}

    def _of_solved(self, piece: Piece) -> Array:
        return self._block_of[piece].of(piece)
