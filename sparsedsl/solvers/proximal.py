"""The proximal gradient solver.

Without couplings, or with quadratic ones, it takes a working set, and Newton steps on the face. Graphs and overlapping
groups join the prox through dual ascent, warm-started from the step before, and graphs get Newton steps with one
unknown for each fused piece. A few linear constraints join it by Newton steps on their multipliers. An entrywise
penalty with a `LinearOperator` takes orthant-wise L-BFGS steps. A fused signal beside a few unpenalised covariates
takes quasi-Newton steps on the covariates, with one exact prox at each.
"""

from functools import partial
from typing import Any, ClassVar

from ..arrays import Array
from ..form.form import Form
from ..form.fusion import Fusion
from ..storage.design import Identity
from . import tuning
from .base import Solver, missing_any_prox, missing_loss_method
from .driver import can_spare_passes, drive
from .methods.coupled_prox import has_sweeps, is_copy, order_of_proxes
from .methods.envelope import Envelope, covariates_of
from .methods.few_rows import few_rows
from .methods.inexact_fista import InexactFista
from .methods.orthant import OrthantWise
from .monitor import Monitor
from .working_set.shortlist import fits_gram

_COMPOSITIONS = {
    "after": "the coupled prox and then the direct one, which compose exactly",
    "before": "the direct prox and then the coupled one, which compose exactly",
    "with": "the grid's prox, which takes in the direct one",
    "among": "the direct and coupled proxes in turn",
}


class Proximal(Solver):
    name = "proximal"
    takes_tilt = True
    defaults: ClassVar[dict[str, Any]] = {"accelerate": True}

    def refusal(self, form: Form) -> str | None:
        outside = few_rows(form)
        others = (c for i, c in enumerate(form.couplings) if not (c.is_smooth or i in outside))
        unswept = (c.reason for c in others if not (has_sweeps(c) or is_copy(c)))
        reason = missing_loss_method(form, "gradient") or missing_any_prox(form)
        if any(coupling.is_operator for coupling in form.couplings):
            return reason or "it has no prox for a penalty on a LinearOperator"
        if form.is_tilted and not all(coupling.is_smooth for coupling in form.couplings):
            return reason or "its coupled proxes take no linear term"
        return reason or next(unswept, None)

    def drawback(self, form: Form) -> str | None:
        if copies := [coupling for coupling in form.couplings if is_copy(coupling)]:
            return f"{copies[0].reason}, so each step would call both proxes many times"
        joint = [own for own in form.couplings if isinstance(own, Fusion) and own.graph.joint]
        if (
            joint
            and isinstance(form.design, Identity)
            and sum(len(own.offset) for own in joint) <= tuning.MOST_FACTORED_GRID
        ):
            return "a joint graph has no exact prox, and a factorisation is affordable"
        can_split = form.loss.is_quadratic or form.loss.has("prox")
        if form.couplings and can_split and can_spare_passes(form) and not fits_gram(form, form.shape[0]):
            return "with coupled terms it has no working set, so each step would read all of X"
        return None

    def method(self, form: Form) -> str:
        if _is_orthant_wise(form):
            return "orthant-wise L-BFGS steps, which only apply the design"
        if not form.couplings:
            return "accelerated proximal gradient on a working set, finished by Newton steps"
        if covariates_of(form) is not None:
            return "quasi-Newton steps on the unpenalised covariates, with one exact prox for the rest at each"
        if all(coupling.is_smooth for coupling in form.couplings):
            return "accelerated proximal gradient, with the quadratic couplings in the gradient"
        rows = "; and Newton steps on the constraints' multipliers" * bool(few_rows(form))
        return (
            f"accelerated proximal gradient, with warm-started duals for {_COMPOSITIONS[order_of_proxes(form)]}{rows}"
        )

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        accelerate = options["accelerate"]
        if accelerate and (covariates := covariates_of(form)) is not None:
            if Envelope(form, *covariates, monitor).solve(x):
                return
            x = monitor.best.x
        if accelerate and _is_orthant_wise(form):
            drive(form, x, monitor, lambda engine, x, duals: OrthantWise(engine.working, x, monitor))
            return
        method, selects = partial(InexactFista, accelerate=accelerate), all(own.is_smooth for own in form.couplings)
        drive(form, x, monitor, method, selects=selects, finishes=accelerate)


def _is_orthant_wise(form: Form) -> bool:
    return form.design.is_operator and not form.couplings and form.penalty.is_entrywise
