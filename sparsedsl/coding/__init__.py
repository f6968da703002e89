"""Sparse codes, and the dictionaries and topics that they use. They need the `sklearn` extra."""

from ..errors import needing

with needing("sklearn"):
    from sklearn.utils.validation import validate_data  # noqa: F401

from .dictionary import DictionaryLearning
from .encode import sparse_encode
from .events import EventDetector
from .hierarchical import HierarchicalCoding
from .images import denoise, inpaint
from .locality import LocalityCoding, locality_encode
from .pooling import pyramid_pool
from .topics import SparseTopicalCoding

__all__ = [
    "DictionaryLearning",
    "EventDetector",
    "HierarchicalCoding",
    "LocalityCoding",
    "SparseTopicalCoding",
    "denoise",
    "inpaint",
    "locality_encode",
    "pyramid_pool",
    "sparse_encode",
]
