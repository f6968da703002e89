"""Where a regulariser's conjugate is finite, and an upper bound on its value there."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array, inner
from ..form.regulariser import Placed, Regulariser

# Up to this many entries strictly inside a box are treated as free, which gives a much tighter bound.
_MOST_EQUALITIES_IN_BOX = 500


class DualPenalty:
    """Each method takes a dual point V and the primal point x beside which it was found.

    There are two ways to meet the norms' dual balls. One shrinks V until it fits. The other, `absorbing`, leaves
    what does not fit to a ridge or a bound, and pays for it in the conjugate. Both are valid; either may be tighter.
    """

    def __init__(self, penalty: Regulariser) -> None:
        """Its linear terms are the certificate's to add."""
        self.penalty = penalty if penalty.tilt is None else replace(penalty, tilt=None, level=0.0)
        self.cones = [placed for placed in penalty.opaque if placed.atom.is_cone]
        self.lower, self.upper = penalty.bounds or (np.full((1, 1), -np.inf), np.full((1, 1), np.inf))
        self.l1 = np.zeros((1, 1)) if penalty.l1 is None else penalty.l1
        self.ridge = np.zeros((1, 1)) if penalty.ridge is None else penalty.ridge
        self.can_absorb = penalty.ridge is not None or penalty.bounds is not None
        self.is_known = all(o.atom.has("dual_norm") or o.atom.has("conjugate") for o in penalty.opaque)
        self.not_norms = [placed for placed in penalty.opaque if not _is_norm(placed)]

    @cached_property
    def flat(self) -> Array:
        """Entries on which the penalty is constant, within their bounds."""
        return self.penalty.unpenalised

    @cached_property
    def _ridge_holds_groups(self) -> bool:
        penalty = self.penalty
        has_prox = all(o.atom.has("prox") for o in penalty.opaque)
        return has_prox and bool(penalty.joint.any()) and not (penalty.joint & (self.ridge == 0)).any()

    def floor(self) -> float:
        """A lower bound on the penalty."""
        return -sum(_opaque_conjugate(o, np.zeros(o.positions.shape)) for o in self.not_norms)

    @cached_property
    def unbounded(self) -> Array:
        """Entries where V must be zero."""
        return self.flat & np.isinf(self.lower) & np.isinf(self.upper)

    def equalities(self, x: Array) -> Array:
        """Entries where V is to be made zero: it must be where x is free, and should be where x is off its bounds."""
        if self.penalty.bounds is None:
            return self.flat
        inside = self.flat & (self.lower < x) & (x < self.upper)
        few = np.count_nonzero(inside) <= _MOST_EQUALITIES_IN_BOX
        return inside if few else inside & (np.isinf(self.lower) | np.isinf(self.upper))

    def infeasible(self, V: Array) -> Array:
        """Entries where V pushes towards a missing bound with nothing to resist it. No shrinking mends those."""
        return self.flat & (((V > 0) & (self.upper == np.inf)) | ((V < 0) & (self.lower == -np.inf)))

    def gauge(self, V: Array, x: Array, absorbing: bool, least: float = 1.0) -> float:
        """What V must be divided by, or `least` if that is more."""
        penalty, V = self.penalty, self._resisted(V, x, absorbing)
        norms = [o.atom.dual_norm(np.take(V, o.positions)) / o.weight for o in penalty.opaque if _is_norm(o)]
        return penalty.dual_norm(V * ~penalty.opaque_entries if penalty.opaque else V, max([least, *norms]))

    def _resisted(self, V: Array, x: Array, absorbing: bool) -> Array:
        """The part that is left to the norms."""
        if not self.can_absorb:
            return V
        penalty, V = self.penalty, V - self.ridge * x
        stopped_above = np.isfinite(self.upper) & (absorbing | penalty.joint | (x >= self.upper))
        stopped_below = np.isfinite(self.lower) & (absorbing | penalty.joint | (x <= self.lower))
        resisted = penalty.covered & ~np.where(V > 0, stopped_above, stopped_below)
        if absorbing:
            resisted &= ~np.where(penalty.joint, self._ridge_holds_groups, self.ridge > 0)
        return V * resisted

    def is_in_cones(self, V: Array) -> bool:
        return all(placed.atom.conjugate(np.take(V, placed.positions)) == 0 for placed in self.cones)

    def excess(self, V: Array, x: Array) -> Array:
        """V less the nearest point of the norms' dual balls and the polar cones, by Moreau's identity."""
        return self._homogeneous.prox(self._resisted(V, x, True) * self._homogeneous.covered, 1.0)

    @cached_property
    def _homogeneous(self) -> Regulariser:
        own = self.penalty
        opaque = [o for o in own.opaque if o.atom.has("prox") and (_is_norm(o) or o.atom.is_cone)]
        return Regulariser(own.shape, own.l1, None, None, own.layers, opaque)

    def held(self, x: Array) -> Array:
        """Entries at which V lies on the edge of a dual ball, if x is optimal."""
        return self._homogeneous.covered & (x != 0) & (self.ridge == 0) & (self.lower < x) & (x < self.upper)

    def conjugate(self, V: Array, x: Array, shrink: float, absorbing: bool) -> float:
        """At `shrink * V`, where `shrink` is at most one over the gauge."""
        penalty = self.penalty
        if not self.can_absorb:
            return sum((_opaque_conjugate(o, shrink * np.take(V, o.positions)) for o in self.not_norms), 0.0)
        V = shrink * V
        total = self._of_single_entries(V, x)
        if absorbing and self._ridge_holds_groups:
            return total + self._through_prox(V, x)
        share = shrink * self.ridge * x * penalty.joint  # the ridge's part of V
        total += shrink * inner(share, x) / 2
        return total + sum(_opaque_conjugate(o, np.take(V - share, o.positions)) for o in self.not_norms)

    def _of_single_entries(self, V: Array, x: Array) -> float:
        excess = V - np.clip(V, -self.l1, self.l1)
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.clip(np.where(excess == 0, 0.0, excess / self.ridge), self.lower, self.upper)
        best = np.where(np.isfinite(best), best, x)  # the gauge has left only rounding beyond the ball
        return float(np.sum((V * best - self.l1 * np.abs(best) - self.ridge * best * best / 2) * ~self.penalty.joint))

    def _through_prox(self, V: Array, x: Array) -> float:
        """A prox gives a subgradient at which the conjugate is known. The ridge takes the rest of V."""
        penalty, joint = self.penalty, np.broadcast_to(self.penalty.joint, x.shape)
        ridge = np.broadcast_to(self.ridge, x.shape)
        step = 1 / ridge[joint].max()
        ahead = x + step * (V - ridge * x)
        near = penalty.prox(ahead, step)
        subgradient, near = (ahead - near) / step, near * joint
        rest = (V - subgradient)[joint]
        return inner(subgradient, near) - penalty.value(near, ridge=False) + inner(rest, rest / ridge[joint]) / 2


def _is_norm(placed: Placed) -> bool:
    return placed.atom.has("dual_norm")


def _opaque_conjugate(placed: Placed, v: Array) -> float:
    return placed.weight * placed.atom.conjugate(v / placed.weight)
