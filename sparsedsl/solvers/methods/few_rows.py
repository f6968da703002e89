"""A few linear constraints inside a prox, by Newton steps on their multipliers."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.form import Coupling, Form, by_coupling, stacked_bounds
from ...form.order import Order
from ...linalg.factors import boxed_newton
from .. import tuning

_MOST_ROUNDS = 6


def few_rows(form: Form) -> list[int]:
    """The couplings that are linear constraints, if they have few rows in all."""
    chosen = [
        i for i, own in enumerate(form.couplings) if own.is_constraint and own.has_matrix and not isinstance(own, Order)
    ]
    return chosen if sum(len(form.couplings[i].offset) for i in chosen) <= tuning.MOST_CONSTRAINTS else []


class FewRows:
    """The Jacobian of a prox is at most the identity on the entries that it leaves off their kinks. So the steps that
    this gives are safe while those entries stay the same, and a `boldness` learns how much longer they may be."""

    def __init__(self, form: Form, couplings: Sequence[Coupling], duals: Sequence[Array]) -> None:
        self.matrix = sp.vstack([own.matrix for own in couplings], format="csr").toarray()
        self.lower, self.upper = np.subtract(*stacked_bounds(couplings))
        self.couplings, self.multipliers = couplings, np.concatenate(duals)[:, 0]
        self.penalty, self.boldness, self.work = form.penalty, 1.0, 1e5 + 3.0 * self.matrix.size
        self.rounds = 1

    @property
    def duals(self) -> list[Array]:
        return by_coupling(self.couplings, self.multipliers.copy())

    def around(self, prox: Callable[[Array, Array], Array], V: Array, steps: Array) -> Array:
        """It goes on until the miss is a small share of its first."""
        flat_steps, first, last = np.broadcast_to(steps, V.shape).ravel(), None, None
        for self.rounds in range(1, _MOST_ROUNDS + 1):
            x = prox(V - (flat_steps * (self.multipliers @ self.matrix)).reshape(V.shape), steps)
            values = self.matrix @ x.ravel()
            if last is not None:
                move, before, foretold = last
                fall = move @ (before - values)
                self.boldness = float(np.clip(foretold / fall, 1e-3, 1e3)) if fall > 0 else min(4 * self.boldness, 1e3)
            bounds, moving = self.penalty.bounds, (x != 0) | ~self.penalty.covered
            moving = np.flatnonzero(moving if bounds is None else moving & (bounds[0] < x) & (x < bounds[1]))
            part = self.matrix[:, moving]
            hessian = (part * flat_steps[moving]) @ part.T
            hessian.flat[:: len(hessian) + 1] += np.where(hessian.diagonal() > 0, 0.0, self._usual(flat_steps))
            move = self._newton(hessian / self.boldness, values)
            size = move @ hessian @ move
            if (first is not None and not size > 1e-3 * first) or self.rounds == _MOST_ROUNDS or not size > 0:
                break
            self.multipliers, first, last = self.multipliers + move, first or size, (move, values, size)
        return x

    def _usual(self, steps: Array) -> Array:
        """A row's curvature with all its entries moving."""
        return np.square(self.matrix) @ steps

    def _newton(self, hessian: Array, values: Array) -> Array:
        """Each multiplier keeps to the side that it is on, or else to that of the bound that is missed."""
        u, is_fixed = self.multipliers, self.lower == self.upper
        is_up = (u > 0) | ((u == 0) & (values > self.upper)) | (self.lower == -np.inf)
        aims = np.where(is_up & (self.upper < np.inf), self.upper, self.lower)
        is_up, is_live = aims == self.upper, np.isfinite(aims)
        low, high = np.where(is_up & ~is_fixed, -u, -np.inf), np.where(is_up | is_fixed, np.inf, -u)
        return boxed_newton(
            hessian, np.where(is_live, aims - values, 0.0), np.where(is_live, low, 0.0), np.where(is_live, high, 0.0)
        )
