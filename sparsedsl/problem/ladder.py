"""The ladder of solvers: the first that accepts a form, and sees no drawback in it, gets it."""

from ..errors import ModelError, some
from ..form.form import Form
from ..solvers.base import Solver
from ..solvers.batch.solver import Batch
from ..solvers.classical import CLASSICAL
from ..solvers.coordinate import Coordinate
from ..solvers.direct import Direct
from ..solvers.graphical import Graphical
from ..solvers.greedy import GREEDY
from ..solvers.interior import Interior
from ..solvers.low_rank.solver import LowRank
from ..solvers.primal_dual import PrimalDual
from ..solvers.proximal import Proximal
from ..solvers.simplex.solver import Simplex
from ..solvers.smoothing import Smoothing
from ..solvers.splitting import Splitting
from ..solvers.workers.remote import why_not_on_client
from ..solvers.workers.solver import Workers
from .conic.solver import Conic

_RUNGS = (
    Workers(),
    Direct(),
    Graphical(),
    LowRank(),
    Batch(),
    Coordinate(),
    Proximal(),
    PrimalDual(),
    Simplex(),
    Interior(),
    Splitting(),
    Smoothing(),
    Conic(),
)
LADDER: dict[str, Solver] = {solver.name: solver for solver in (*_RUNGS, *GREEDY, *CLASSICAL)}
_BY_NAME = "it applies, but runs only when it is named"


def checked_name(name: str) -> str:
    if not isinstance(name, str) or (name != "auto" and name not in LADDER):
        raise ModelError(f"There is no solver {name!r}. Choose from {some(['auto', *LADDER], 30)}.")
    return name


def refusal(solver: Solver, form: Form) -> str | None:
    if form.limits and not solver.takes_limits:
        return "a bound on a count is not convex"
    if form.is_tilted and not solver.takes_tilt:
        return "it takes no linear term"
    if not isinstance(solver, Workers) and (reason := why_not_on_client(form)):
        return reason
    return solver.refusal(form) or (form.design.why_not_copied() if solver.copies_design else None)


def choose(form: Form, name: str) -> Solver:
    """It asks no more solvers than it must, since small models are solved many times."""
    if name != "auto":
        if reason := refusal(LADDER[name], form):
            raise ModelError(f"The {name} solver cannot solve this model: {reason}. Use solver='auto'.")
        return LADDER[name]
    last = None
    for solver in LADDER.values():
        if solver.is_automatic and refusal(solver, form) is None and (last := solver).drawback(form) is None:
            break
    if last is None:
        refusals = {solver: refusal(solver, form) for solver in LADDER.values()}
        reasons = (f"{s.name}: {reason or _BY_NAME}" for s, reason in refusals.items() if s.is_automatic or not reason)
        raise ModelError(f"No solver can solve this model. {'; '.join(reasons)}.")
    return last


def passed_over(form: Form, asked: str, chosen: Solver) -> dict[str, str]:
    """The reason for each other solver."""
    reasons, is_earlier = {}, True
    for name, solver in LADDER.items():
        if solver is chosen:
            is_earlier = False
        elif reason := refusal(solver, form):
            reasons[name] = reason
        elif asked != "auto" or not solver.is_automatic:
            reasons[name] = _BY_NAME if asked == "auto" else f"solver={asked!r} was asked for"
        else:
            reasons[name] = (is_earlier and solver.drawback(form)) or f"it applies too, but {chosen.name} comes first"
    return reasons
