"""What the ladder asks of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from ..arrays import Array
from ..form.form import Coupling, Form
from ..form.regulariser import Regulariser
from .monitor import Monitor
from .path.answers import Answers, Stretch


class Solver(ABC):
    name: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}  # its options
    takes_limits: ClassVar[bool] = False  # whether it keeps a count within its bound
    takes_tilt: ClassVar[bool] = False  # whether it takes a linear term
    is_automatic: ClassVar[bool] = True  # whether "auto" may pick it
    copies_design: ClassVar[bool] = False  # whether it needs all of X in memory
    is_precise: ClassVar[bool] = True  # whether it can reach the small gaps that a search on prices needs

    @abstractmethod
    def refusal(self, form: Form) -> str | None:
        """Why it cannot solve this form."""

    def drawback(self, form: Form) -> str | None:
        """Why a solver further down the ladder is likely to be faster."""
        return None

    @abstractmethod
    def method(self, form: Form) -> str:
        """What it will do, for the plan."""

    @abstractmethod
    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        """Solve from x, until the monitor says to stop or no progress is left. The monitor holds the answer."""

    def solve_path(self, stretch: Stretch, x: Array) -> Iterator[Answers]:
        """The leading points in batches, from a solver that can take many at once. `run` solves those after them."""
        return iter(())

    def finish(self, form: Form, x: Array, duals: Array, monitor: Monitor) -> None:
        """As `run`, for a point that `solve_path` has left unproven, with its row of `Answers.duals`."""
        raise NotImplementedError


def missing_loss_method(form: Form, *methods: str) -> str | None:
    if not form.loss.shape[0]:
        return "the model has no loss"
    return next((f"{form.loss.name} has no {method} method" for method in methods if not form.loss.has(method)), None)


def atoms_without(form: Form, method: str) -> list[str]:
    """The names of the opaque atoms that lack a method."""
    parts: list[Regulariser | Coupling] = [form.penalty, *form.couplings]
    atoms = [placed.atom for own in parts for placed in own.opaque]
    return [atom.name for atom in atoms if not atom.has(method)]


def needs_columns(form: Form) -> str | None:
    return "it needs columns, and a LinearOperator is only applied" if form.has_operator else None


def missing_any_prox(form: Form) -> str | None:
    return next((f"{name} has no prox method" for name in atoms_without(form, "prox")), None)


def missing_prox(form: Form) -> str | None:
    """Why the penalties have no exact prox."""
    return form.couplings[0].reason if form.couplings else missing_any_prox(form)
