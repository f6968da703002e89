"""A model while it is rewritten, with the way back to the variables and the multipliers of the one that was written."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ...arrays import Array
from ...atoms.entrywise import Slopes, flat
from ...language.data_term import DataTerm
from ...language.expressions import Expression, Point, Variable, constant_expression
from ...language.linear_maps import through
from ...language.scalars import Multiplier, Parameter, Values
from ..model import Model, Piece


class Multipliers(Protocol):
    def of(self, piece: Piece) -> Array:
        """Its subgradient in its flat argument, times its weight."""

    def weight(self, piece: Piece) -> float: ...

    def price(self, price: Parameter) -> float: ...


Recipe = Callable[[Multipliers], Any]


class Rewriting:
    """`recipes` give the multiplier of each piece, and the price of each budget, that is gone."""

    def __init__(self, model: Model) -> None:
        self.written, self.budgets = model, dict(model.budgets)
        self.variables, self._pieces = dict.fromkeys(model.variables), dict.fromkeys(model.pieces)
        self.notes: dict[str, list[str]] = {}
        self.recipes: dict[Piece | Parameter, Recipe] = {}
        self.starts: dict[Variable, Callable[[Point], Array | None]] = {}  # of new variables, from the written ones
        self._removed: list[tuple[Variable, Callable[[Point], Array]]] = []
        self._squared: dict[Parameter, Multiplier] = {}
        self._slopes: dict[Any, Piece] = {}
        self._uses: dict[Variable, dict[Piece, None]] | None = None

    @property
    def pieces(self) -> list[Piece]:
        return list(self._pieces)

    @property
    def has_loss(self) -> bool:
        return any(isinstance(piece.function, DataTerm) for piece in self._pieces)

    def uses(self, variable: Variable) -> list[Piece]:
        if self._uses is None:
            self._uses = {}
            self.swap((), self.pieces)
        return list(self._uses.get(variable, ()))

    def swap(self, old: Sequence[Piece], new: Sequence[Piece]) -> None:
        for piece in old:
            del self._pieces[piece]
        self._pieces |= dict.fromkeys(new)
        if self._uses is not None:
            for piece in old:
                for variable in piece.expression.variables():
                    del self._uses[variable][piece]
            for piece in new:
                for variable in piece.expression.variables():
                    self._uses.setdefault(variable, {})[piece] = None

    def restate(self, old: Sequence[Piece], new: Sequence[Piece]) -> None:
        """Swap pieces, one for one, for others that have the same multipliers."""
        self.swap(old, new)
        for before, after in zip(old, new, strict=True):
            self.recipes[before] = lambda known, after=after: known.of(after)  # type: ignore[misc]

    def remove(self, variable: Variable, value_at: Callable[[Point], Array]) -> None:
        del self.variables[variable]
        self._removed.append((variable, value_at))

    @property
    def is_tilted(self) -> bool:
        return any(isinstance(piece.function, Slopes) and piece.expression.parts for piece in self.pieces)

    def note(self, rule: str, outcome: str) -> None:
        self.notes.setdefault(rule, []).append(outcome)

    def square_bound(self, price: Parameter) -> None:
        """It becomes half its square, with its sign."""
        self.budgets[price] = budget = copy.copy(self.budgets[price])
        self._squared[price], symbol = budget.bound, budget.bound.symbol
        budget.bound = Multiplier(budget.bound.factor**2 / 2, symbol and symbol * (symbol * symbol) ** 0.5)

    def price_factor(self, price: Parameter, values: Values) -> float:
        """The written budget's price over the solved one's."""
        return self._squared[price].evaluate(values) if price in self._squared else 1.0

    def collect_slopes(self, pieces: Sequence[Piece] | None = None) -> None:
        """Linear terms become one for each variable, multiplier and budget, on the bare variable; and constants."""
        for piece in self.pieces if pieces is None else pieces:
            if not isinstance(piece.function, Slopes) or piece not in self._pieces:
                continue
            x, weights = (
                piece.expression,
                piece.multiplier.factor * flat(piece.function.weights, piece.expression.shape),
            )
            unit = replace(piece, multiplier=Multiplier(1.0, piece.multiplier.symbol))
            self.swap([piece], [])
            if x.constant is not None and (level := float(weights @ x.constant)):
                self.swap([], [replace(unit, function=Slopes(level), expression=constant_expression(np.ones(()), ()))])
            for variable, chain in x.parts:
                slopes = through(chain[::-1], "adjoint", weights).reshape(variable.shape)
                key = variable, unit.price, unit.multiplier.key
                alike = [self._slopes[key]] if self._slopes.get(key) in self._pieces else []
                slopes = sum((own.function.weights for own in alike), slopes)
                new = self._slopes[key] = replace(unit, function=Slopes(slopes), expression=variable)
                self.swap(alike, [new] * bool(slopes.any()))

    def model(self) -> Model:
        if self.pieces == self.written.pieces:
            return self.written
        model = copy.copy(self.written)
        model.variables, model.pieces, model.budgets = list(self.variables), self.pieces, self.budgets
        return model

    def describe(self) -> list[str]:
        return [
            f"{rule}: {outcomes[0]}" + f", and so for {len(outcomes) - 1:,} more" * (len(outcomes) > 1)
            for rule, outcomes in self.notes.items()
        ]

    def completed(self, point: dict[Variable, Array]) -> dict[Variable, Array]:
        """With the variables that were removed."""
        for variable, value_at in reversed(self._removed):
            point[variable] = np.array(value_at(point)).reshape(variable.shape) + 0.0
        return point

    def reduced(self, point: Point) -> Point:
        if not (self._removed or self.starts):
            return point
        new = {variable: value for variable, start in self.starts.items() if (value := start(point)) is not None}
        return {variable: value for variable, value in {**new, **point}.items() if variable in self.variables}


def is_bare(expression: Expression) -> bool:
    """Whether it is all of one variable, in order."""
    return len(expression.parts) == 1 and not expression.parts[0][1] and expression.constant is None
