"""The primal-dual solver, which factorises nothing.

Its steps are those of the primal-dual hybrid gradient method, with Halpern's anchor and restarts (Lu and Yang 2024).
"""

from typing import Any

import numpy as np

from ..arrays import Array
from ..form.form import Form
from ..storage.device import device_columns
from . import tuning
from .driver import drive
from .methods.coupled_prox import has_sweeps
from .methods.few_rows import few_rows
from .methods.primal_dual import Pdhg
from .monitor import Monitor
from .splitting import Splitting


class PrimalDual(Splitting):
    name = "primal_dual"

    def drawback(self, form: Form) -> str | None:
        if any(
            c.is_operator or (not c.has_matrix and len(c.offset) > tuning.MOST_FACTORED_GRID) for c in form.couplings
        ):
            return None
        if _suits_device(form):
            return None
        if not form.design.is_operator:
            return "a factorisation is affordable, and takes far fewer steps"
        outside = few_rows(form)
        if any(not (c.is_smooth or has_sweeps(c) or i in outside) for i, c in enumerate(form.couplings)):
            return "a factor of the couplings alone takes far fewer steps"
        return None

    def method(self, form: Form) -> str:
        return "restarted primal-dual hybrid gradient steps, which only apply the design and the couplings"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        drive(form, x, monitor, lambda engine, x, duals: Pdhg(engine.split, x, duals, monitor))


def _suits_device(form: Form) -> bool:
    """Splitting could factorise nothing there, unless X is so wide that it copies a working set to the host."""
    n, count = form.design.shape
    if form.design.residence is None or form.design.is_operator or not form.loss.has("kinks"):
        return False
    is_sparse_and_wide = count > max(2 * n, 200) and 2 * np.count_nonzero(form.penalty.covered.any(axis=1)) > count
    return not is_sparse_and_wide and device_columns(form.design, np.arange(count)) is not None
