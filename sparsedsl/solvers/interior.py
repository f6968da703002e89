"""The interior-point solver, for kinks and 2-norms of sparse or dense maps.

It is Mehrotra's predictor and corrector over kinks, cones, logarithms and smooth losses. Each step is one least-squares
problem, whose method follows from the pattern of its rows:

- A band, perhaps after reordering, as in a trend filter: Givens QR, in linear time. It keeps the digits that normal
  equations would lose.
- Sparse, as on a grid or a graph: Cholesky by dense fronts, in an order of minimum degree.
- Either, beside the rows of a wide X or of a few constraints: the same, bordered by a system with one row for each of
  those.
- Sparse sums over many more unknowns, as in a linear program: the dual's normal equations, by any of these.
- Dense: Cholesky, and QR once that loses too many digits.
- Where the rows of X make any of those costly: conjugate gradients, preconditioned by a factor of the other rows. They
  give way to the whole factor once they cost as much, which kinked losses bring about.

Its points have no zeros, so a prox from the last one, along its dual, finds them. The certificate then judges that
point like any other. Where the factor is very costly or too large, ADMM goes first; or, for a kinked loss under a
ridge, coordinate ascent on the dual.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Duals
from ..form.form import Form
from ..language.log_det import LogDet
from . import tuning
from .base import atoms_without, needs_columns
from .driver import Engine, Method, drive
from .methods.dual_ascent import DualAscent, dual_ascent_pays
from .monitor import Monitor
from .splitting import Splitting, admm


class Interior(Splitting):
    name = "interior"
    copies_design = True

    def refusal(self, form: Form) -> str | None:
        unwritten = (f"{name} has no form in kinks and cones" for name in atoms_without(form, "to_program"))
        return super().refusal(form) or needs_columns(form) or next(unwritten, None)

    def drawback(self, form: Form) -> str | None:
        # ADMM factorises such a loss once, and converges fast on it.
        has_gram = form.loss.is_quadratic and bool(form.design.shape[0]) and not form.design.is_sparse
        for penalty in form.penalties:
            if any(layer.ord not in (2, np.inf) for layer in penalty.layers):
                return "the cones of a p-norm would be dense"
            for placed in penalty.opaque:
                is_plain = placed.atom.is_set and not (has_gram and placed.atom.adds_unknowns)
                if not (is_plain or getattr(placed.atom.penalty, "is_entrywise", False)):
                    return f"{placed.atom.name} takes many more unknowns than its prox does"
        loss = form.loss
        if any(isinstance(own, LogDet) for own in loss.tasks or [loss]) or (
            loss.has("curvature") and not loss.curvature(np.zeros(loss.shape)).is_diagonal
        ):
            return f"{loss.name} has a dense Hessian"
        return None

    def method(self, form: Form) -> str:
        first = "dual coordinate ascent, and if that is slow " * dual_ascent_pays(form)
        return first + "Mehrotra's interior-point method on a banded, sparse or dense factor, with a crossover to zeros"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        """ADMM goes first where the factor is very costly, and takes over where the central path is blocked."""
        n, count = form.design.shape
        selects = not form.couplings and n * n * count > tuning.LEAST_SCREENED_INTERIOR
        method, leads = (_dual_ascent, 0.0) if dual_ascent_pays(form) else (admm, tuning.CHEAP_INTERIOR)
        drive(form, x, monitor, method, selects=selects, interior_leads=leads)


def _dual_ascent(engine: Engine, x: Array, duals: Duals) -> Method:
    if engine.working.columns is None:
        return admm(engine, x, duals)
    is_warm = engine.is_warm or engine.monitor.iterations  # a first subgradient would give huge coefficients
    return DualAscent(engine.working, x, duals.loss if is_warm else None, engine.monitor)
