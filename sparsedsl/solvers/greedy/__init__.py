"""Heuristics for models that bound a count."""

from .cosamp import Cosamp
from .iht import HardThresholding
from .mp import MatchingPursuit
from .omp import OrthogonalPursuit

GREEDY = OrthogonalPursuit(), HardThresholding(), Cosamp(), MatchingPursuit()
