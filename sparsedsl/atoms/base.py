"""What every atom can do."""

from abc import ABC, abstractmethod
from typing import Any

from ..arrays import Array, Shape

# A cvxpy expression, and the constraints under which it stands for the atom.
Conic = tuple[Any, list[Any]]


class Atom(ABC):
    """A convex function of one array, with every name and position already resolved."""

    is_set = False

    @abstractmethod
    def value(self, x: Array) -> float:
        """For a set, 0 inside and inf outside."""

    @abstractmethod
    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        """`x` is the argument flattened in C order."""

    def finite_and_fixed(self, shape: Shape) -> list["Atom"]:
        """Atoms with the same sum, in which bounds stand for infinite weights."""
        return [self]
