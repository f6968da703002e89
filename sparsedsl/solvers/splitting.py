"""Splitting, for any sum of terms that each have a prox.

ADMM's penalty parameter rho adapts to the primal and dual residuals. Each entry's follows its column's length, and is
raised where that column is too short to outpull its penalties. The linear system is factorised densely, or sparsely
where the design is sparse. Larger ones use conjugate gradients, preconditioned by the couplings' short rows.
"""

from typing import Any

from ..arrays import Array
from ..certificate.gap import Duals
from ..form.form import Form
from .base import Solver, missing_any_prox
from .driver import Engine, drive
from .methods.admm import Admm
from .monitor import Monitor


class Splitting(Solver):
    name = "splitting"
    takes_tilt = True

    def refusal(self, form: Form) -> str | None:
        if not (form.loss.is_quadratic or form.loss.has("prox")):
            return f"{form.loss.name} has no prox method"
        return missing_any_prox(form)

    def method(self, form: Form) -> str:
        return "ADMM on a cached factorisation, finished by Newton steps on the zeros and ties that it finds"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        drive(form, x, monitor, admm, selects=True)


def admm(engine: Engine, x: Array, duals: Duals) -> Admm:
    return Admm(engine.split, engine.system, x, duals, engine.monitor)
