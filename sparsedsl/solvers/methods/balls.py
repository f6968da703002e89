"""Couplings' penalties whose duals lie in a product of Euclidean balls."""

import numpy as np

from ...arrays import Array, offsets
from ...form.regulariser import Regulariser


def has_balls(penalty: Regulariser) -> bool:
    """Whether it is a sum of magnitudes and 2-norms that share no entry."""
    if penalty.has_sets or penalty.opaque or penalty.ridge is not None or len(penalty.layers) > 1:
        return False
    if not penalty.layers:
        return True
    layer = penalty.layers[0]
    is_flat = layer.ord == 2 and not (layer.forest.parent >= 0).any()
    return is_flat and (penalty.l1 is None or not penalty.l1[layer.forest.owner >= 0].any())


def balls_of(penalty: Regulariser) -> tuple[Array, Array, Array]:
    """The penalised rows, ball by ball; where each ball starts among them; and the radii."""
    owner, radii = np.full(penalty.shape[0], -1), np.zeros(0)
    if penalty.layers:
        owner, radii = penalty.layers[0].forest.owner.copy(), penalty.layers[0].weights
    if penalty.l1 is not None:
        singles = np.flatnonzero(penalty.l1)
        owner[singles], radii = len(radii) + np.arange(len(singles)), np.r_[radii, penalty.l1[singles, 0]]
    rows = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    return rows, offsets(np.bincount(owner[rows], minlength=len(radii))).astype(np.uint64), radii
