"""The loop's working set, and the arrays that grow with it."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, for_kernel
from ...form.form import Form
from ...kernels.lanes import aligned, padded
from ...kernels.path import space as at
from ...kernels.path.dense import Dense, load_columns
from ...kernels.path.space import Space
from ...kernels.path.sparse import Sparse
from ...storage.columns import centre_filled
from ...storage.design import Design
from .. import tuning
from ..working_set.columns import room_for
from .terms import entry_table

_PANEL = 1 << 18  # entries of the vectors whose products with the columns are found at once
_WIDEST = math.isqrt(tuning.MOST_HESSIAN_ENTRIES)


class DenseStore:
    """Each column ends with its entries in the `constraints`, which are not centred."""

    def __init__(self, design: Design, weights: Array, centres: bool, constraints: Array, vectors: int) -> None:
        self.design, self.weights, self.constraints = design, weights, constraints
        self.first = int(np.argmax(weights)) if centres else -1
        n = design.shape[0] + len(constraints)
        self.arrays: list[Array] = [np.empty((0, n)), np.empty((0, padded(n)), np.float32), np.empty((0, 1))]
        self.vectors = vectors

    def reserve(self, room: int, count: int) -> None:
        for number, old in enumerate(self.arrays):
            size = room * old.shape[1]
            self.arrays[number] = (aligned(size) if old.dtype == np.float32 else np.empty(size)).reshape(room, -1)
            self.arrays[number][:count] = old[:count]
        values, singles, units = self.arrays
        scratch = np.empty(self.vectors * (singles.shape[1] + min(room, _WIDEST)), np.float32), np.empty(self.vectors)
        self.kind = Dense(values.ravel(), singles.ravel(), units.ravel(), values.shape[1], singles.shape[1], *scratch)

    def move(self, sources: Array, holes: Array, count: int) -> None:
        for array in self.arrays:
            array[holes] = array[sources]

    def append_ones(self) -> None:
        for array in self.arrays:
            array[0], array[0, len(self.weights) :] = 1.0, 0.0

    def append(self, rows: Array, count: int) -> Array:
        """Return the new columns' means and sizes."""
        found, kind = np.empty((2, len(rows))), self.kind
        self.design.prefetch(rows)
        width = max(8, _PANEL // 4 // self.design.shape[0])  # a copy that stays in the cache
        for span in (slice(start, start + width) for start in range(0, len(rows), width)):
            block = for_kernel(self.design.columns(rows[span]).T)
            load_columns(block, self.weights, self.first, kind, count + span.start, *found[:, span])
        if len(self.constraints):
            values, singles, units = (array[count : count + len(rows)] for array in self.arrays)
            values[:, len(self.weights) :] = own = self.constraints[:, rows].T
            larger = np.maximum(units, 1e-9 * np.abs(own).max(axis=1, keepdims=True))  # so that squares stay in range
            singles *= units / larger
            singles[:, len(self.weights) : values.shape[1]], units[:] = own / larger, larger
            found[1] += np.abs(own).max(axis=1) / len(self.weights)
        return found


class SparseStore:
    """The entries of dropped columns stay until they outnumber the others."""

    def __init__(self, design: Design, weights: Array, centres: bool, constraints: Array) -> None:
        self.design, self.weights, self.used = design, weights * centres, weights > 0
        self.constraints = sp.csc_array(constraints) if len(constraints) else None
        self.spans, self.rows, self.values = np.empty((0, 2), np.int64), np.empty(0, np.uint32), np.empty(0)

    def reserve(self, room: int, count: int) -> None:
        self.spans = np.resize(self.spans, (room, 2))

    def move(self, sources: Array, holes: Array, count: int) -> None:
        self.spans[holes] = self.spans[sources]

    def append_ones(self) -> None:
        n = self.design.shape[0]
        self._write(np.array([0, n]), np.arange(n), np.ones(n), 0)

    def append(self, rows: Array, count: int) -> Array:
        found = [self._append(rows[span], block, count + span.start) for span, block in self.design.panels(rows)]
        return np.concatenate(found, axis=1)

    def _append(self, rows: Array, block: Any, count: int) -> Array:
        block = block if sp.issparse(block) else sp.csc_array(block)
        squares, filled = np.zeros(len(rows)), np.flatnonzero(np.diff(block.indptr))
        entries = block.data if self.used.all() else np.where(self.used[block.indices], block.data, 0.0)
        squares[filled] = np.add.reduceat(np.square(entries), block.indptr[filled])
        block, means = centre_filled(block, self.weights)
        sizes = np.sqrt(squares / max(int(self.used.sum()), 1))
        if self.constraints is not None:
            block = sp.vstack([block, own := self.constraints[:, rows]], format="csc")
            sizes += abs(own).sum(axis=0) / len(self.weights)
        block = block if block.has_sorted_indices else block.sorted_indices()
        self._write(block.indptr, block.indices, block.data, count)
        return np.array([means, sizes])

    def _write(self, starts: Array, rows: Array, values: Array, count: int) -> None:
        firsts, lengths = self.spans[:count].T
        if len(self.values) > 2 * lengths.sum():
            ends = np.cumsum(lengths)
            kept = np.repeat(firsts - ends + lengths, lengths) + np.arange(lengths.sum())
            self.rows, self.values, firsts[:] = self.rows[kept], self.values[kept], ends - lengths
        own, used = self.spans[count : count + len(starts) - 1], len(self.values)
        own[:, 0], own[:, 1] = used + starts[:-1], np.diff(starts)
        for array, new in (self.rows, rows), (self.values, values):
            array.resize(used + len(values), refcheck=False)  # in place, and nothing holds a view
            array[used:] = new

    @property
    def kind(self) -> Sparse:
        n = self.design.shape[0] + (0 if self.constraints is None else self.constraints.shape[0])
        places, entries = len(self.spans), len(self.values)
        # Few entries are copied whole, so that the copy can last. More go through one that stays in the cache.
        room = entries if entries <= 4 * _PANEL else min(max(_PANEL // 4, 32 * places), entries)
        counts, read, ends = (
            np.empty(n, np.uint32),
            np.empty(places, np.int64),
            np.empty((min(n, 4 * _PANEL), 2), np.int64),
        )
        copy = np.empty(room, np.uint32), np.empty(room), np.zeros(1, np.int64)
        return Sparse(self.spans, self.rows, self.values, n, counts, read, ends, *copy)


class Held:
    """`rows` are those of x, by place. The columns are centred where a free intercept takes up the difference."""

    def __init__(self, form: Form, weights: Array, state: Any, points: int, constraints: Array, limits: Array) -> None:
        self.form, self.state, n, k = form, state, int(state["samples"]), form.shape[1]
        centres = form.intercept is not None or (form.loss.ignores_shifts and not form.design.is_sparse)
        width, none = int(state["width"]), np.empty((0, 0))
        vectors = max(k, min(_PANEL // n, 128 * width, max(form.design.most_held // 8, 16) * width))
        given = form.design, weights, centres, constraints
        self.store = SparseStore(*given) if form.design.is_sparse else DenseStore(*given, vectors)
        self.entries, self.rows, self.means = entry_table(form.penalty), np.zeros(0, np.int64), np.zeros(form.shape[0])
        self.is_held = np.zeros(form.shape[0], bool)
        state["local"], largest = at.ANSWERS + 2 * (at.HISTORY + points), int(form.penalty.heights.max()) * k
        local = largest if width == k and not form.penalty.is_entrywise and 1 < largest <= tuning.SHORT_BLOCK else 0
        self.space = Space(
            table=np.zeros((state["local"] + local, 0)),
            rows=self.rows,
            places=self.rows,
            samples=np.zeros((at.CURVATURE + 2, k * n)),
            frozen=np.zeros((2, k * n)),
            image=np.empty(0),
            implicit=aligned((2 * k + 1 + width) * padded(n)),
            panel=np.empty((vectors, n)),
            by_output=none,
            small=np.empty(2 * at.MEMORY * (at.MEMORY + 1) + state["free"] * k * (1 + state["free"] * width)),
            hessian=none,
            factor=none,
            order=np.empty((4, 0), np.int64),
            memory=none,
            implicit_memory=np.empty((at.MEMORY, state["implicit_room"]), np.float32),
            limits=limits,
        )
        self.table = self.space.table.reshape(len(self.space.table), 0, k)  # by row of the table, place and output

    def append(self, rows: Array) -> None:
        count, end = len(self.rows), len(self.rows) + len(rows)
        if end > self.table.shape[1]:
            self._reserve(end)
        table = self.table[:, count:end]
        table[:], table[at.L1 : at.SIZE] = 0.0, self.entries[:, rows]
        if ones := int(not count and rows[0] == self.form.intercept):
            self.store.append_ones()
            table[at.SIZE, 0] = 1.0
        if len(rows) > ones:
            self.means[rows[ones:]], sizes = self.store.append(rows[ones:], count + ones)
            table[at.SIZE, ones:] = sizes[:, None]
        self.rows, self.is_held[rows], self.state["held"] = np.concatenate([self.rows, rows]), True, end

    def keep(self, kept: Array) -> None:
        """Drop the places that are not flagged. The last ones fill the holes, so the leading ones stay."""
        count = self.state["held"] = int(np.count_nonzero(kept))
        holes, sources = np.flatnonzero(~kept[:count]), count + np.flatnonzero(kept[count:])
        self.store.move(sources, holes, count)
        self.is_held[self.rows[~kept]] = False
        self.table[:, holes], self.rows[holes] = self.table[:, sources], self.rows[sources]
        self.rows = self.rows[:count]

    def _reserve(self, count: int) -> None:
        space, state, design = self.space, self.state, self.form.design
        n, k = int(state["samples"]), self.form.shape[1]
        room, held = max(count, room_for(design, count + 50)), len(self.rows)
        self.store.reserve(room, held)
        table, order = np.empty((len(space.table), room * k)), np.empty((4, room * k), np.int64)
        table[:, : held * k], order[1, : state["members"]] = (
            space.table[:, : held * k],
            space.order[1, : state["members"]],
        )
        self.table = table.reshape(len(table), room, k)
        self.space = space._replace(
            table=table,
            image=np.empty(max((k + 1) * n, k * room)),
            by_output=np.empty((max(k, state["free"] * state["width"] ** 2), room)),
            order=order,
            memory=np.empty((at.MEMORY, 3 * room * k)),
        )

    def make_room(self) -> None:
        """For the Hessian and the factor that the loop has chosen."""
        space, state, (count, k) = self.space, self.state, self.form.shape
        if state["is_explicit"] and state["known"] > space.hessian.shape[1]:
            room, built, squared = _matrix_room(state["known"], count), state["built"], state["width"] ** 2
            space = space._replace(hessian=np.empty((room * squared, room)))
            space.hessian[: built * squared, :built] = self.space.hessian[: built * squared, :built]
        if state["factor_need"] > 2 * _WIDEST:  # the loop chose by the face, but needs room for all the known entries
            state["has_newton"] = False
        elif state["factor_need"] > len(space.factor):
            room, size = _matrix_room(state["factor_need"], count * k), state["members"]
            space = space._replace(factor=np.empty((room, room)))
            space.factor[:size, :size] = self.space.factor[:size, :size]
        self.space = space

    def numbered(self) -> None:
        """Prepare the space for a penalty whose rows are the places as they are now."""
        self.space = self.space._replace(rows=np.arange(len(self.rows)), places=np.arange(len(self.rows)))

    def renumber(self) -> None:
        """After the loop has exchanged places."""
        self.rows = self.rows[self.space.rows]
        self.space.rows[:] = self.space.places[:] = np.arange(len(self.rows))

    def restrict(self, x: Array) -> Array:
        part = x[self.rows]
        if self.form.intercept is not None:
            part[0] += self.means[self.rows] @ part
        return part

    def uncentred(self, rows: Array, parts: Array) -> Array:
        """The same array of points, by point, place and output, on the columns as they were given."""
        if self.form.intercept is not None:
            parts[:, 0] -= self.means[rows] @ parts
        return parts


def _matrix_room(count: int, most: int) -> int:
    """An odd multiple of a cache line, so that the rows of a column do not compete for one."""
    return min(int(count + min(count + 100, 300 + count / 3)), most) // 16 * 16 + 24
