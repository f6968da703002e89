"""The prox of a grid's total variation, with L1 and bounds on its pixels. Each call goes on from the last."""

import numpy as np

from ...arrays import Array
from ...form.grid import Grid
from ...form.regulariser import Regulariser
from ...kernels import pixels as at
from ...kernels.forests import connect
from ...kernels.pixels import Pixels, pixels_gap, step_pixels

_RELAXATION = 1.85
_SINGLE = float(np.finfo(np.float32).eps)


class PixelProx:
    """It starts in single precision, on values less a `centre` and over a `unit`, which is three times as fast."""

    def __init__(self, grid: Grid, penalty: Regulariser, dual: Array | None = None) -> None:
        terms = penalty.uniform_terms(grid.entries)
        assert terms is not None
        self.grid, self.stencil, self.terms, shape = grid, grid.stencil, terms, grid.stencil.pixel_shape
        self.strides, size = np.cumprod((1, *shape[:0:-1]))[::-1].copy(), int(np.prod(shape))
        self.inside, self.has_next = slice(self.strides[0], self.strides[0] + size), np.ones((len(shape), *shape), bool)
        for axis in range(len(shape)):
            self.has_next[axis].swapaxes(0, axis)[-1] = False
        self.has_next = self.has_next.reshape(len(shape), size)
        self.step = self.unit = 1.0
        self.centre, self.noise, self.is_new = 0.0, 0.0, True
        self._allocate(np.float32)
        self.first_dual = dual if dual is not None and dual.any() else None

    def _allocate(self, kind: type) -> None:
        channels, axes, length = self.stencil.channels, len(self.strides), self.inside.stop + self.strides[0]
        images, duals = np.zeros((3, channels, length), kind), np.zeros((channels, axes, length), kind)
        flags, strides = np.zeros((axes, length), kind), tuple(map(np.uint64, self.strides))
        flags[:, self.inside] = self.has_next
        self.pixels = Pixels(images, duals, flags, strides, np.ones(at.ONE + 1, kind), np.zeros(at.CHUNK, kind))

    @property
    def is_single(self) -> bool:
        return self.pixels.images.dtype == np.float32

    def pose(self, v: Array, step: float) -> None:
        """For the flat array v."""
        (l1, lower, upper), planes = self.terms, self.stencil.planes(v).reshape(self.stencil.channels, -1)
        if self.is_new:
            self.centre = 0.0 if l1 else float(planes.mean())
            spread = float(np.abs(planes - self.centre).mean())
            self.unit = float(np.exp2(np.round(np.log2(spread or 1.0))))
            self.noise = 4 * _SINGLE * spread * v.size * self.grid.weight  # of the gap, over the step
            if not (1e-9 < step * self.grid.weight / self.unit < 1e9 and 1e-20 < self.unit < 1e20):
                self._allocate(float)
                self.centre, self.unit, self.noise = 0.0, 1.0, 0.0
        images, duals, numbers = self.pixels.images[:, :, self.inside], self.pixels.duals, self.pixels.numbers
        self.v = v
        np.subtract(planes, self.centre, out=images[at.ARGUMENT], casting="same_kind")
        images[at.ARGUMENT] /= self.unit
        numbers[at.RADIUS], numbers[at.L1] = step * self.grid.weight / self.unit, step * l1 / self.unit
        numbers[at.LOWER], numbers[at.UPPER] = (lower - self.centre) / self.unit, (upper - self.centre) / self.unit
        if self.is_new:
            images[at.ITERATE] = images[at.ARGUMENT]
            if self.first_dual is not None:
                duals[:, :, self.inside] = (
                    self.first_dual.reshape(*duals.shape[:2], -1) * self.has_next * (step / self.unit)
                )
        elif step != self.step:
            duals *= step / self.step
        self.step, self.is_new = step, False

    def widen(self) -> None:
        """To double precision."""
        images, duals = self.pixels.images, self.pixels.duals
        self._allocate(float)
        self.pixels.images[at.ITERATE] = images[at.ITERATE] * np.float64(self.unit) + self.centre
        np.multiply(duals, np.float64(self.unit), out=self.pixels.duals)
        self.centre, self.unit, self.noise = 0.0, 1.0, 0.0
        self.pose(self.v, self.step)

    def advance(self, taus: Array) -> tuple[float, float]:
        """Take steps of these lengths. Return the objective and the gap, which is a proof only in double precision."""
        step_pixels(self.pixels, taus, _RELAXATION)
        return self._gap()

    def _gap(self) -> tuple[float, float]:
        objective, gap = pixels_gap(self.pixels)
        return objective * self.unit**2, gap * self.unit**2

    @property
    def answer(self) -> Array:
        planes = self.pixels.images[at.ITERATE, :, self.inside]
        if not self.is_single:
            return self.stencil.from_planes(planes.copy())
        x, (_, lower, upper), numbers = np.multiply(planes, self.unit, dtype=float), self.terms, self.pixels.numbers
        x += self.centre
        for bound, own in ((lower, numbers[at.LOWER]), (upper, numbers[at.UPPER])):
            if np.isfinite(bound):
                np.copyto(x, bound, where=planes == own)
        return self.stencil.from_planes(np.clip(x, lower, upper, out=x) if np.isfinite([lower, upper]).any() else x)

    @property
    def dual(self) -> Array:
        return np.multiply(self.pixels.duals[:, :, self.inside], self.unit / self.step, dtype=float).reshape(-1, 1)

    def tied(self, margin: float, most: float) -> float | None:
        """Level the answer where the duals are so far inside their balls, if its objective is then at most `most`."""
        images, duals, radius = self.pixels.images, self.pixels.duals[:, :, self.inside], self.pixels.numbers[at.RADIUS]
        is_flat = np.einsum("cai,cai->i", duals, duals) < ((1 - margin) * radius) ** 2
        piece = np.arange(len(is_flat))
        for stride, has_next in zip(self.strides, self.has_next, strict=True):
            connect(piece, tails := np.flatnonzero(is_flat & has_next), tails + stride)
        counts, (l1, lower, upper) = np.maximum(np.bincount(piece), 1), self.terms
        before = images[at.ITERATE].copy()
        for plane in images[at.ITERATE, :, self.inside]:
            levels = plane[: len(counts)] + np.bincount(piece, plane - plane[piece]) / counts
            held = np.flatnonzero((plane == lower) | (plane == upper) | ((plane == 0) & (l1 > 0)))
            levels[piece[held]] = plane[held]
            plane[:] = np.clip(levels, lower, upper)[piece]
        if (objective := self._gap()[0]) <= most:
            return objective
        images[at.ITERATE] = before
        return None
