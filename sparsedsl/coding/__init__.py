"""Sparse codes, and the dictionaries and topics that they use. They need the `sklearn` extra."""

from .topics import SparseTopicalCoding

__all__ = ["SparseTopicalCoding"]
