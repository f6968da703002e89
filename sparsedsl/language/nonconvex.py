"""What a loss that is not convex offers in its own place."""

from abc import abstractmethod

from ..arrays import Array
from .data_term import DataTerm


class NonConvex(DataTerm):
    """No solver and no certificate sees it, but only the convex terms that it makes."""

    is_convex = False

    @property
    @abstractmethod
    def is_own_majoriser(self) -> bool:
        """Whether its data make it convex after all, so that a majoriser's bound holds for it too."""

    @abstractmethod
    def first_guess(self) -> DataTerm:
        """A convex loss whose solution is a good start."""

    @abstractmethod
    def majoriser(self, z: Array) -> DataTerm:
        """A convex loss that is nowhere below this one, and equal to it at z."""
