"""The structures that the compiler can merge. A penalty declares them by returning them from `Penalty.atoms`."""

from ..structure.index_sets import IndexSets
from .entrywise import Bounds, Magnitudes, Squares
from .group_norms import GroupNorms

__all__ = ["Bounds", "GroupNorms", "IndexSets", "Magnitudes", "Squares"]
