"""Sparse codes, and the dictionaries and topics that they use. They need the `sklearn` extra."""

from .dictionary import DictionaryLearning
from .encode import sparse_encode
from .topics import SparseTopicalCoding

__all__ = ["DictionaryLearning", "SparseTopicalCoding", "sparse_encode"]
