"""The structures that the compiler can merge. A penalty declares them by returning them from `Penalty.atoms`."""

from ..structure.edges import Edges
from ..structure.index_sets import IndexSets
from .composed import Composed, Differences
from .cones import Cones
from .counts import Count, GraphCount, GroupCount
from .entrywise import Bounds, Magnitudes, Squares
from .group_norms import GroupNorms
from .latent import LatentNorms
from .program import Program

__all__ = [
    "Bounds",
    "Composed",
    "Cones",
    "Count",
    "Differences",
    "Edges",
    "GraphCount",
    "GroupCount",
    "GroupNorms",
    "IndexSets",
    "LatentNorms",
    "Magnitudes",
    "Program",
    "Squares",
]
