"""Reading a memory map, a Zarr array or an HDF5 dataset in blocks that follow its layout."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, read_only
from ..errors import ModelError
from .design import matrix_shape

DEFAULT_MEMORY = 600_000_000
# Reading takes this share of the budget: a block, its decoding and the copies made of it.
READING_SHARE = 1 / 8
_COPIES = 4
_LEAST_BLOCK, _LARGEST_BLOCK = 1024, 32_000_000  # bytes
_READ_AROUND = 1 << 21  # bytes that the system may map beside those that were touched


def is_on_disk(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return _mapping(data) is not None and not np.ma.isMaskedArray(data)
    is_chunked = all(hasattr(data, name) for name in ("chunks", "dtype", "shape", "__getitem__"))
    return isinstance(data, OnDisk) or (is_chunked and not hasattr(data, "__dask_graph__"))


class OnDisk:
    """A matrix on disk with a memory budget. It takes the place of X.

    Args:
        array: an `np.memmap` or a view of one, a Zarr array, or an h5py dataset. It is only read.
        memory: the most bytes that one fit may spend on X: on the blocks being read, and on the columns it holds.

    Attributes:
        passes: how much has been read so far, in multiples of the whole matrix.
    """

    _array: Any

    def __init__(self, array: Any, memory: float = DEFAULT_MEMORY) -> None:
        array = array._array if isinstance(array, OnDisk) else array
        if not is_on_disk(array):
            raise ModelError(
                f"OnDisk takes an np.memmap, a Zarr array or an h5py dataset, not this {type(array).__name__}. "
                "Pass a matrix that is in memory as it is, and open a .npy file with np.load(path, mmap_mode='r')."
            )
        is_number = isinstance(memory, int | float | np.integer | np.floating) and not isinstance(memory, bool)
        if not is_number or not 0 < memory < math.inf:
            raise ModelError(f"memory is a positive number of bytes, such as 2e9, not {memory!r}.")
        self.shape, self.dtype = matrix_shape(array.shape, "X", "store it in shape (n, 1)"), np.dtype(array.dtype)
        if self.dtype.kind not in "biuf":
            raise ModelError(f"X must hold real numbers, not {self.dtype}.")
        self._array, self.memory, self._entries_read = array, int(memory), 0
        self._block_bytes = min(int(self.memory * READING_SHARE / _COPIES), _LARGEST_BLOCK)
        self._chunks = None if isinstance(array, np.ndarray) else array.chunks
        self._check_budget()
        self._unit, self._by_rows = self._layout()
        self.chunk_height = 1 if self._chunks is None else self._unit[0]

    @property
    def passes(self) -> float:
        return self._entries_read / math.prod(self.shape)

    def __repr__(self) -> str:
        return f"OnDisk({self.shape[0]:,} x {self.shape[1]:,} {self.dtype}, memory={self.memory:,})"

    def _check_budget(self) -> None:
        size = _LEAST_BLOCK if self._chunks is None else math.prod(self._chunks) * self.dtype.itemsize
        if self.memory < (least := math.ceil(size * _COPIES / READING_SHARE)):
            chunks = "" if self._chunks is None else f", or store X in chunks smaller than {tuple(self._chunks)}"
            raise ModelError(
                f"A memory budget of {self.memory:,} bytes is too small to read one block of X. "
                f"Pass OnDisk(X, memory={least:_}) or more{chunks}."
            )

    def _layout(self) -> tuple[tuple[int, int], bool]:
        """The shape of the least block that is worth reading, and whether rows follow each other in the file."""
        array, (n, p) = self._array, self.shape
        if self._chunks is None:
            down, across = map(abs, array.strides) if isinstance(array, np.ndarray) else (p, 1)
            by_rows = p == 1 or (n > 1 and down >= across)
            # A view that skips entries touches the pages between them too.
            step = max(self.dtype.itemsize, across if by_rows else down)
            length = max(1, min(p if by_rows else n, self._block_bytes // step))
            return ((1, length) if by_rows else (length, 1)), by_rows
        return (min(self._chunks[0], n), min(self._chunks[1], p)), True

    def blocks(self, columns: Array | None = None, within: slice = slice(None)) -> Iterator[tuple[slice, slice, Array]]:
        # In the file's order, the blocks that have any of the columns. Each lasts until the next is asked for.
        (n, p), (height, width), array = self.shape, self._unit, self._array
        strips = np.arange(-(-p // width)) if columns is None else np.unique(columns // width)
        if not len(strips):
            return
        size = height * width * self.dtype.itemsize
        units = max(1, self._block_bytes // max(size, *map(abs, getattr(array, "strides", ())), 1))
        runs = np.split(strips, np.flatnonzero(np.diff(strips) > 1) + 1)
        spans = [
            slice(int(run[at]) * width, min(p, (int(run[at : at + units][-1]) + 1) * width))
            for run in runs
            for at in range(0, len(run), units)
        ]
        height *= max(1, units // max(map(len, runs)))
        first, stop, _ = within.indices(n)
        stretches = [slice(top, min(top + height, stop)) for top in range(first, stop, height)]
        if self._by_rows:
            yield from (block for rows in stretches for span in spans for block in self._read(rows, span))
        else:
            yield from (block for span in spans for rows in stretches for block in self._read(rows, span))

    def _read(self, rows: slice, columns: slice) -> Iterator[tuple[slice, slice, Array]]:
        block = read_only(np.asarray(self._array[rows, columns]))
        unit = self.chunk_height  # a chunk is decoded whole
        height = min(-(-rows.stop // unit) * unit, self.shape[0]) - rows.start // unit * unit
        self._entries_read += height * block.shape[1]
        try:
            yield rows, columns, block
        finally:
            _release(block)


def _mapping(array: Any) -> Any:
    """The np.memmap that made the mapping in which an array lies, if there is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def _release(block: Array) -> None:
    """Take a mapped block's pages out of this process. The system's cache keeps them while it has room."""
    owner = _mapping(block)
    # A copy-on-write map would lose the changes that the user has made to it.
    if owner is None or owner.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):
        return
    origin = np.frombuffer(owner.base, np.uint8).ctypes.data
    low, high = (address - origin for address in np.lib.array_utils.byte_bounds(block))
    start = max(low - _READ_AROUND, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    owner.base.madvise(mmap.MADV_DONTNEED, start, min(high + _READ_AROUND, len(owner.base)) - start)
