"""The ladder of solvers: the first that accepts a form, and sees no drawback in it, gets it."""

from ..compiler.form import Form
from ..errors import ModelError, some
from ..solvers.base import Solver
from ..solvers.batch.solver import Batch
from ..solvers.classical import CLASSICAL
from ..solvers.conic import Conic
from ..solvers.coordinate import Coordinate
from ..solvers.direct import Direct
from ..solvers.greedy import GREEDY
from ..solvers.proximal import Proximal
from ..solvers.smoothing import Smoothing
from ..solvers.splitting import Splitting
from ..solvers.workers.remote import why_not_on_client
from ..solvers.workers.solver import Workers

_RUNGS = Workers(), Direct(), Batch(), Coordinate(), Proximal(), Splitting(), Smoothing(), Conic()
LADDER: dict[str, Solver] = {solver.name: solver for solver in (*_RUNGS, *GREEDY, *CLASSICAL)}
_BY_NAME = "it applies, but runs only when it is named"


def checked_name(name: str) -> str:
    if not isinstance(name, str) or (name != "auto" and name not in LADDER):
        raise ModelError(f"There is no solver {name!r}. Choose from {some(['auto', *LADDER], 30)}.")
    return name


def refusal(solver: Solver, form: Form) -> str | None:
    if form.limits and not solver.takes_limits:
        return "a bound on a count is not convex"
    if not isinstance(solver, Workers) and (reason := why_not_on_client(form)):
        return reason
    return solver.refusal(form) or (form.design.why_not_copied() if solver.copies_design else None)


def choose(form: Form, name: str) -> tuple[Solver, dict[str, str]]:
    """The solver, and why each other one was passed over."""
    refusals = {own: refusal(solver, form) for own, solver in LADDER.items()}
    if name == "auto":
        refusals = {own: reason or (None if LADDER[own].is_automatic else _BY_NAME) for own, reason in refusals.items()}
    able = [own for own, reason in refusals.items() if reason is None]
    if name != "auto" and name not in able:
        raise ModelError(f"The {name} solver cannot solve this model: {refusals[name]}. Use solver='auto'.")
    if not able:
        reasons = (f"{own}: {r}" for own, r in refusals.items() if LADDER[own].is_automatic or r is _BY_NAME)
        raise ModelError(f"No solver can solve this model. {'; '.join(reasons)}.")
    rejected = {own: reason for own, reason in refusals.items() if reason}
    if name != "auto":
        return LADDER[name], rejected | {own: f"solver={name!r} was asked for" for own in able if own != name}
    for name in able:
        if (drawback := LADDER[name].drawback(form)) is None:
            break
        rejected[name] = drawback
    later = f"it applies too, but {name} comes first"
    return LADDER[name], {own: rejected.get(own, later) for own in LADDER if own != name}
