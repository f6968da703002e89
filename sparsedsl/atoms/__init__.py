"""The structures that the compiler can merge. A penalty declares them by returning them from `Penalty.atoms`."""

from ..structure.edges import Edges
from ..structure.index_sets import IndexSets
from .composed import Composed, Differences
from .entrywise import Bounds, Magnitudes, Squares
from .group_norms import GroupNorms

__all__ = ["Bounds", "Composed", "Differences", "Edges", "GroupNorms", "IndexSets", "Magnitudes", "Squares"]
