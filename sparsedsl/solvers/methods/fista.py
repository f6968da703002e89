"""Accelerated proximal gradient, with restarts and a step that follows the local curvature."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array, inner
from ...form.regulariser import block_means
from ...storage.design import column_squares
from ..monitor import Monitor
from ..working_set.columns import WorkingSet


class _OnGram:
    """A smooth part. Its `image` of x is affine, so that images extrapolate along with the points."""

    def __init__(self, working: WorkingSet, x: Array, theta: Array) -> None:
        self.gram, self.anchor = working.gram(), x
        self.at_anchor = working.form.design.transposed_times(theta)
        self.squares, self.work = self.gram.diagonal(), self.gram.size * (0.15 + x.shape[1] / 30)

    def image(self, x: Array) -> Array:
        return self.gram @ (x - self.anchor) + self.at_anchor

    def gradient(self, image: Array) -> Array:
        return image

    def curvature(self, move: Array, before: Array, after: Array) -> float:
        """The change of the gradient along a move from the point of the last `gradient`."""
        return inner(move, after - before)


class _OnColumns:
    def __init__(self, working: WorkingSet, x: Array, theta: Array) -> None:
        self.form = form = working.form
        self.squares = column_squares(form.design, working.weights)
        per_entry = 2.0 * x.shape[1] if form.design.is_sparse else 0.3 + x.shape[1] / 15
        self.work, self.theta = form.design.entries * per_entry + 30 * theta.size, theta

    def image(self, x: Array) -> Array:
        return self.form.predictions(x)

    def gradient(self, image: Array) -> Array:
        self.theta = self.form.loss.gradient(image)
        return self.form.design.transposed_times(self.theta)

    def curvature(self, move: Array, before: Array, after: Array) -> float:
        return inner(after - before, self.form.loss.gradient(after) - self.theta)


class Fista:
    """A subclass may widen the `prox` and the `blocks` of rows that take one step, and add a smooth term.

    `_pull` is that term's gradient, and `extra` bounds its curvature in each row.
    """

    def __init__(self, working: WorkingSet, monitor: Monitor, accelerate: bool = True) -> None:
        self.working, self.form, self.monitor, self.accelerate = working, working.form, monitor, accelerate
        self.work, self.lipschitz = 0.0, 1.0
        self.x: Array | None = None
        self.prox: Callable[[Array, Array], Array] = self.form.penalty.prox
        self.blocks, self.extra = self.form.penalty.block_of, np.zeros(self.form.shape[0])

    @property
    def predictions(self) -> Array | None:
        return self.image if isinstance(self.smooth, _OnColumns) else None

    def _pull(self, x: Array) -> Array | float:
        return 0.0

    def begin(self, x: Array, theta: Array) -> None:
        if self.x is None:
            self.smooth = (_OnGram if self.working.prefers_gram else _OnColumns)(self.working, x, theta)
            self.rescale()
        self.x = self.ahead = x
        self.image = self.image_ahead = self.smooth.image(x)
        self.momentum = 1.0

    def rescale(self) -> None:
        """Each block's step follows its own columns' lengths, so their units do not matter."""
        ridge, block, self.has_extra = self.form.penalty.ridge, self.blocks, bool(self.extra.any())
        squares = (
            self.smooth.squares + self.extra / max(self.lipschitz, 1) + (0 if ridge is None else ridge.max(axis=1))
        )
        scales = block_means(squares, block)
        self.scales = np.where(scales > 0, scales, 1e-12 * scales.max() or 1.0)[:, None]
        self.scales = self.scales[: 1 if scales.min() == scales.max() else None]

    def step(self, x: Array) -> tuple[Array, float]:
        """The next point, and the squared length of its gradient mapping."""
        penalty, smooth, ahead = self.form.penalty, self.smooth, self.ahead
        gradient = smooth.gradient(self.image_ahead)
        if penalty.ridge is not None:
            gradient = gradient + penalty.ridge * ahead
        if self.has_extra:
            gradient = gradient + self._pull(ahead)
        self.monitor.iterations += 1
        for _ in range(200):
            self.work += 25_000 + smooth.work + 15 * x.size
            steps = 1 / (self.lipschitz * self.scales)
            new = self.prox(_added(gradient * -steps, ahead), steps)
            image, move = smooth.image(new), new - ahead
            weighted = self.scales * move
            length, curvature = inner(weighted, move), smooth.curvature(move, self.image_ahead, image)
            if penalty.ridge is not None:
                curvature += inner(penalty.ridge * move, move)
            if self.has_extra:
                curvature += inner(self.extra[:, None] * move, move)
            if curvature <= self.lipschitz * length or length <= 1e-29 * inner(self.scales * new, new):
                break
            self.lipschitz = (
                min(1.3 * curvature / length, 10 * self.lipschitz) if curvature < np.inf else 10 * self.lipschitz
            )
        moved, advance = self.lipschitz * length * self.lipschitz, new - x
        if not self.accelerate or inner(weighted, advance) < 0:
            self.momentum = 1.0
        momentum = (1 + np.sqrt(1 + 4 * self.momentum**2)) / 2
        share = (self.momentum - 1) / momentum
        self.ahead, self.image_ahead = _added(advance, new, share), _added(image - self.image, image, share)
        self.image, self.momentum = image, momentum
        if curvature < 0.7 * self.lipschitz * length:
            self.lipschitz *= 0.95
        return new, moved


def _added(spare: Array, other: Array, factor: float = 1.0) -> Array:
    """factor * spare + other, in the memory of `spare`."""
    if factor != 1:
        spare *= factor
    spare += other
    return spare
