"""A penalty as a weighted sum of Euclidean lengths, which is the form that Newton's method on the dual needs."""

import numpy as np

from ..arrays import Array
from ..compiler.regulariser import Regulariser


class Units:
    """Disjoint groups under the 2-norm, with magnitudes inside them. Each other entry is a unit, free at weight 0."""

    def __init__(self, of: Array, weights: Array, thresholds: Array) -> None:
        self.of, self.weights, self.thresholds, self.free = of, weights, thresholds, weights == 0

    def lengths(self, values: Array) -> Array:
        """Signed for a free unit."""
        count = len(self.weights)
        norms = np.sqrt(np.bincount(self.of, values * values, count))
        return np.where(self.free, np.bincount(self.of, values, count), norms)

    def shrunk(self, correlations: Array) -> Array:
        return correlations - np.clip(correlations, -self.thresholds, self.thresholds)

    def point(self, lengths: Array, shrunk: Array) -> Array:
        return np.where(self.free[self.of], lengths[self.of], self.multiples(lengths)[self.of] * shrunk)

    def multiples(self, lengths: Array) -> Array:
        return lengths / np.where(self.free, np.inf, self.weights)

    def violation(self, excess: Array, lengths: Array) -> float:
        """The largest, of the conditions that a norm of correlations is its weight, or less at length 0."""
        return float(self.multiples(np.where(lengths > 0, np.abs(excess), excess)).max(initial=0))


def units_of(penalty: Regulariser) -> Units | None:
    """None if the penalty has another form."""
    if penalty.shape[1] > 1 or penalty.has_sets or penalty.ridge is not None or penalty.uncompiled:
        return None
    return _probed(penalty) if penalty.opaque else _declared(penalty)


def _declared(penalty: Regulariser) -> Units | None:
    if len(penalty.layers) != 1:
        return None
    layer = penalty.layers[0].flat
    if layer.ord != 2 or (layer.forest.parent >= 0).any() or not layer.weights.all():
        return None
    alone = layer.forest.owner < 0
    l1 = np.zeros(len(alone)) if penalty.l1 is None else penalty.l1[:, 0]
    of = np.where(alone, len(layer.forest) + np.cumsum(alone) - 1, layer.forest.owner)
    return Units(of, np.r_[layer.weights, l1[alone]], l1 * ~alone)


def _probed(penalty: Regulariser) -> Units | None:
    """For a user's term: the prox of a length moves each block straight towards zero, by its weight.

    A wrong guess costs only time, since each step is judged by the penalty's own value.
    """
    of, found = np.unique(penalty.block_of, return_inverse=True)[1], []
    for length, v in zip((1.0, 30.0), np.random.default_rng(0).standard_normal((2, len(of))), strict=True):
        v /= np.sqrt(np.bincount(of, v * v))[of]
        if not 0 < (total := penalty.value(v[:, None])) < np.inf:
            return None
        pull = (length * v - penalty.prox(length * v[:, None], 0.01 / total)[:, 0]) * (total / 0.01)
        found.append(np.bincount(of, pull * v))
        if not np.allclose(pull, found[0][of] * v, rtol=1e-6, atol=1e-11 * total):
            return None
    return Units(of, found[0], np.zeros(len(of))) if found[0][np.bincount(of) > 1].all() else None
