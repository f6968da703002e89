"""One model through every solver that applies."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ModelError, SolveError, counted, some
from ..language.constraints import Constraint
from ..language.scalars import Values
from ..language.terms import Term
from ..problem.fit import Fit, import_pandas
from ..problem.ladder import LADDER
from ..problem.problem import Params, Problem
from ..problem.routes import route_for
from ..problem.settings import Settings
from .notices import WarningOnce
from .reports import Record

_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {"gradient descent": ("proximal", {"accelerate": False})}
_STEPS = 20_000
# Their error falls like one over the root of the steps, so more steps show nothing new.
_FEWER_STEPS = {"subgradient": 2000, "sgd": 200, "rda": 200}
_COLUMNS = ("status", "objective", "gap", "violation", "support", "iterations", "seconds")


@dataclass(repr=False, eq=False)
class CrossCheck(Record, Mapping[str, Fit]):
    """Each solver's `Fit`, by the solver's name.

    `failures` has the error of each solver that raised one, and `skipped` the reason of each that does not apply.
    `disagreements` says where one solver's claim is refuted by another's point.
    """

    _fits: dict[str, Fit]
    failures: dict[str, str]
    skipped: dict[str, str]
    disagreements: list[str]

    def __getitem__(self, solver: str) -> Fit:
        if solver not in self._fits:
            reason = self.failures.get(solver) or self.skipped.get(solver) or f"The fits are {some(self._fits, 30)}."
            raise KeyError(f"There is no fit from {solver!r}. {reason}")
        return self._fits[solver]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def ok(self) -> bool:
        """Whether some solver gave a point, and no solver's lower bound lies above another's objective."""
        return bool(self._fits) and not self.disagreements

    def to_pandas(self) -> Any:
        """One row a solver. One that failed has the status "failed", and no numbers."""
        rows = {name: _row(fit) for name, fit in self._fits.items()} | dict.fromkeys(self.failures, ("failed",))
        records = [dict(zip(_COLUMNS, row, strict=False)) for row in rows.values()]
        return import_pandas().DataFrame(records, list(rows), _COLUMNS).rename_axis("solver")

    def plot(self, ax: Any = None, *, x: str = "seconds", y: str = "error") -> Any:
        """One curve a solver, on logarithmic axes. It returns the axes.

        `x` is "seconds" or "iterations". `y` is "gap", or "error" for the distance from the best objective found.
        """
        from ..plot.convergence import plot_cross_check

        return plot_cross_check(self, ax, x, y)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        if self.disagreements:
            title = "The solvers DISAGREE: " + "; ".join(self.disagreements[:3]) + "."
        else:
            is_judged = len(self) > 1 and any(fit.status != "heuristic" for fit in self._fits.values())
            title = f"{len(self)} solvers agree." if is_judged else f"{counted(len(self), 'solver')} gave a point."
        title += "".join(f" {name} failed with {error}" for name, error in self.failures.items())
        formats = ("", ".9g", ".1e", ".1e", ",", ",", ".3g")
        rows = [["solver", *_COLUMNS]]
        rows += [[name, *map(format, _row(fit), formats)] for name, fit in self._fits.items()]
        rows += [[name, "failed", *"-" * (len(_COLUMNS) - 1)] for name in self.failures]
        hidden = None if any(fit.violation for fit in self._fits.values()) else rows[0].index("violation")
        return title, [[cell for column, cell in enumerate(row) if column != hidden] for row in rows]


def _row(fit: Fit) -> tuple[Any, ...]:
    """Where there is no `coef`, the support counts the non-zero entries of all variables."""
    support = sum(map(np.count_nonzero, fit.arrays.values())) if fit.main_id is None else len(fit.support)
    return fit.status, fit.objective, fit.gap, fit.violation, support, fit.iterations, fit.seconds


def cross_check(
    objective: Term,
    constraints: Iterable[Constraint] = (),
    *,
    params: Params = None,
    solvers: Iterable[str] | None = None,
    tol: float = 1e-6,
    atol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = 10.0,
    seed: int = 0,
) -> CrossCheck:
    """Solve from a cold start with every solver that applies, and compare. None warns that it stopped early.

    The result maps each solver's name to its `Fit`, and has `ok`, `disagreements`, `failures`, `skipped`,
    `to_pandas()` and `plot()`.

    Args:
        solvers: the names to try, by default all. "gradient descent" is "proximal" with `accelerate=False`.
        max_iter: for each solver. By default 20,000, but 2,000 for "subgradient", and 200 for "sgd" and "rda".
        time_limit: for each solver, in seconds.
        seed: for the stochastic solvers.
    """
    limits: dict[str, Any] = {"tol": tol, "atol": atol, "time_limit": time_limit, "progress": False}
    tol = Settings(**limits, max_iter=max_iter).tol
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"seed must be a non-negative whole number, not {seed!r}.")
    problem = Problem(objective, constraints).at(params)
    problem.compiled.model.require_convex_loss("cross_check", "Solvers may rightly end at different points.")
    values = problem.compiled.model.values(params)
    fits: dict[str, Fit] = {}
    errors: dict[str, Exception] = {}
    skipped: dict[str, str] = {}
    with WarningOnce():
        for name in _names(solvers):
            solver, options = _VARIANTS.get(name, (name, {}))
            try:
                route_for(problem.compiled, values, solver)
            except ModelError as refusal:
                skipped[name] = str(refusal).removesuffix(" Use solver='auto'.")
                continue
            options = limits | options | ({"seed": seed} if "seed" in LADDER[solver].defaults else {})
            try:
                _solved(problem, values, solver, Settings(**options, max_iter=2))  # loads kernels, which is not timed
                steps = max_iter or _FEWER_STEPS.get(solver, _STEPS)
                fits[name] = _solved(problem, values, solver, Settings(**options, max_iter=steps))
            except Exception as error:
                errors[name] = error
    if not fits and not errors:
        raise ModelError("None of these solvers applies. " + " ".join(skipped.values()))
    feasible = {name: fit for name, fit in fits.items() if fit.violation <= tol}
    refutations = {name: error for name, error in errors.items() if isinstance(error, SolveError)}
    if refutations and not feasible:
        raise next(iter(refutations.values()))
    failures = {name: f"{type(error).__name__}: {error}" for name, error in errors.items()}
    return CrossCheck(fits, failures, skipped, _disagreements(fits, feasible, list(refutations)))


def _names(solvers: Iterable[str] | None) -> list[str]:
    known = [name for own in LADDER for name in (own, *(n for n, (base, _) in _VARIANTS.items() if base == own))]
    if solvers is None:
        return known
    names = list(solvers) if isinstance(solvers, Iterable) and not isinstance(solvers, str) else [solvers]
    if not names or any(name not in known for name in names):
        raise ModelError(f"solvers must list some of {some(known, 30)}, not {solvers!r}.")
    return list(dict.fromkeys(names))


def _solved(problem: Problem, values: Values, solver: str, settings: Settings) -> Fit:
    started = time.perf_counter()
    return problem.solve_by(route_for(problem.compiled, values, solver), None, settings, started)


def _disagreements(fits: dict[str, Fit], feasible: dict[str, Fit], doubters: list[str]) -> list[str]:
    """`doubters` found that the model has no solution."""
    solved = [name for name, fit in feasible.items() if fit.status == "optimal"]
    found = [f"{name} finds no solution, but {solved[0]} finds one" for name in doubters if solved]
    # A point that misses a constraint, however slightly, may lie a little below the optimum.
    reach = {name: fit.objective + (10 if fit.violation else 1e-3) * _tolerance(fit) for name, fit in feasible.items()}
    best = min(reach, key=reach.__getitem__, default=None)
    for name, fit in fits.items():
        claim = fit.objective - (min(fit.gap, 100 * _tolerance(fit)) if fit.status == "converged" else fit.gap)
        if best is not None and claim > reach[best] + 1e-12 * abs(claim):
            found.append(f"{name} puts the optimum above {claim:.9g}, but {best} reaches {fits[best].objective:.9g}")
    return found


def _tolerance(fit: Fit) -> float:
    return fit.origin_for("cross_check").tolerance
