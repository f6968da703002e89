"""Parameters, objectives and constraints that take cvxpy's values when they are used, and not when they are made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..compiler.model import Model
from ..language.constraints import Constraint
from ..language.scalars import Multiplier, Parameter
from ..language.terms import Sum, Term


class FollowingParameter(Parameter):
    """`own`, with the present value of cvxpy's `source` as its default. A copy or a pickle is a plain `Parameter`."""

    def __init__(self, own: Parameter, source: Any) -> None:
        self._name, self.key, self._source = own.name, own.key, source

    @property
    def value(self) -> float | None:
        value = self._source.value
        return None if value is None else float(value.item() if self._source.ndim else value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.name,), {"key": self.key, "_value": self.value}


class FollowingObjective(Sum):
    def __init__(self, model: Callable[[], Model]) -> None:
        self._model = model

    @property
    def children(self) -> Sequence[tuple[Multiplier, Term]]:  # type: ignore[override]
        return [(Multiplier(), self._model().objective)]


class FollowingConstraints(Sequence[Constraint]):
    """It adds to lists, as a list does."""

    def __init__(self, model: Callable[[], Model]) -> None:
        self._model = model

    def __iter__(self) -> Iterator[Constraint]:
        return iter(self._model().constraints)

    def __getitem__(self, index: Any) -> Any:
        return self._model().constraints[index]

    def __len__(self) -> int:
        return len(self._model().constraints)

    def __add__(self, others: Iterable[Constraint]) -> list[Constraint]:
        return [*self, *others]

    def __radd__(self, others: Iterable[Constraint]) -> list[Constraint]:
        return [*others, *self]

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
