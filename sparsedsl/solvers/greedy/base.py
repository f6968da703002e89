"""What every greedy solver accepts."""

from abc import abstractmethod
from typing import Any

from ...arrays import Array
from ...atoms.counts import GraphCount
from ...form.form import Form
from ...storage.design import Identity
from ..base import Solver, missing_loss_method
from ..monitor import Monitor
from .search import Search


class Greedy(Solver):
    takes_limits = True

    def refusal(self, form: Form) -> str | None:
        if not form.limits:
            return "the model bounds no count"
        if reason := missing_loss_method(form, "gradient"):
            return reason
        if rough := [coupling for coupling in form.couplings if not coupling.is_smooth]:
            return f"a greedy step needs one exact prox beside the count, but {rough[0].reason}"
        if form.penalty.opaque:
            return f"{form.penalty.opaque[0].atom.name} declares no structure, so it cannot be refitted on a support"
        if (bounds := form.penalty.bounds) is not None and (form.counted & ((bounds[0] > 0) | (bounds[1] < 0))).any():
            return "a bound keeps a counted entry from 0; leave that entry out of the count"
        return self.own_refusal(form)

    def own_refusal(self, form: Form) -> str | None:
        return None

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        self.search(Search(form, x, monitor), **options)

    @abstractmethod
    def search(self, search: Search, **options: Any) -> None: ...


def has_graph(form: Form) -> bool:
    return any(isinstance(limit.count, GraphCount) for limit in form.limits)


def is_denoising(form: Form) -> bool:
    return isinstance(form.design, Identity) and form.loss.is_quadratic
