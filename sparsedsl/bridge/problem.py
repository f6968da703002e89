"""A cvxpy problem as a `Problem` that follows the values of cvxpy's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..compiler.compiled import Compiled
from ..errors import ModelError
from ..language.constraints import Constraint
from ..language.expressions import Variable
from ..language.scalars import Parameter
from ..language.terms import Term
from ..problem.fit import Fit
from ..problem.ladder import checked_name
from ..problem.plan import Plan
from ..problem.problem import Params, Problem
from .nodes import unknown
from .reader import Reader, are_equal
from .translation import Translation


@dataclass(frozen=True)
class _Reading:
    """The model, at the values that the `frozen` parameters had."""

    problem: Problem
    frozen: dict[int, tuple[Any, Any]]

    @property
    def is_current(self) -> bool:
        return all(are_equal(parameter.value, value) for parameter, value in self.frozen.values())


class CvxpyProblem(Problem):
    """It holds the cvxpy problem's parts, and not the problem, which may then serve as a weak key."""

    def __init__(self, problem: Any, solver: str) -> None:
        self._solver = checked_name(solver)
        self._written = problem.objective, problem.constraints, problem.variables()
        variables, scalars = self._written[2], [p for p in problem.parameters() if p.size == 1 and p.is_real()]
        for variable in (variable for variable in variables if not variable.size):
            raise unknown(variable, "It has no entries")
        self._variables = {v.id: Variable(v.shape, name) for v, name in zip(variables, _names(variables), strict=True)}
        self._scalars = {p.id: p for p in scalars}
        self._parameters = {p.id: Parameter(name, _number(p)) for p, name in zip(scalars, _names(scalars), strict=True)}
        self._reading = self._read()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _read(self) -> _Reading:
        try:
            found = Translation(reader := Reader(self._variables, self._parameters), *self._written)
        except ModelError:
            if not self._scalars or any(parameter.value is None for parameter in self._scalars.values()):
                raise
            # A parameter may be no multiplier after all, such as the quantile in abs(r) / 2 + (q - 0.5) * r.
            found = Translation(reader := Reader(self._variables, {}), *self._written)
        return _Reading(Problem(found.objective, found.constraints, solver=self._solver), reader.frozen)

    def _current(self) -> _Reading:
        if not self._reading.is_current:
            self._reading = self._read()
        return self._reading

    @property
    def _compiled(self) -> Compiled:  # type: ignore[override]
        return self._current().problem._compiled

    @property
    def objective(self) -> Term:
        """Our terms, for `path`, `cross_check` and the like. Constants are left out, and a maximum is negated."""
        return self._compiled.model.objective

    @property
    def constraints(self) -> list[Constraint]:
        return list(self._compiled.model.constraints)

    @property
    def plan(self) -> Plan:
        reading = self._current()
        values = self._params(reading, None)
        is_known = len(values) == len(reading.problem._compiled.model.parameters)
        return reading.problem._plan_at(values if is_known else None)

    def to_cvxpy(self, params: Params = None) -> Any:
        reading = self._current()
        return reading.problem.to_cvxpy(self._params(reading, params))

    def solve(self, *, params: Params = None, **options: Any) -> Fit:
        """See `sparsedsl.solve`. cvxpy's parameters give their present values, unless `params` has others."""
        reading = self._current()
        return reading.problem.solve(params=self._params(reading, params), **options)

    def _params(self, reading: _Reading, params: Params) -> dict[Any, Any]:
        if not isinstance(params, Mapping | None):
            raise ModelError(f"params must be a mapping such as {{'lam': 0.1}}, not {params!r}.")
        used = reading.problem._compiled.model.parameters
        present = {self._parameters[key]: _number(p) for key, p in self._scalars.items()}
        values: dict[Any, Any] = {own: value for own, value in present.items() if own in used and value is not None}
        by_name = {own.name: own for own in used}
        frozen = {parameter.name() for parameter, _ in reading.frozen.values()}
        for key, value in (params or {}).items():
            name = key if isinstance(key, str) else key.name if isinstance(key, Parameter) else None
            if name in frozen or getattr(key, "id", None) in reading.frozen:
                raise ModelError(f"The cvxpy parameter {key} is part of the model's data. Set its .value instead.")
            values[
                by_name.get(key, key) if isinstance(key, str) else self._parameters.get(getattr(key, "id", -1), key)
            ] = value
        return values


def _number(parameter: Any) -> float | None:
    return None if parameter.value is None else float(parameter.value.item() if parameter.ndim else parameter.value)


def _names(leaves: Sequence[Any]) -> list[str]:
    """cvxpy's names. It lets two share one, and the later then gets its id too."""
    names: dict[str, None] = {}
    for leaf in leaves:
        names[f"{leaf.name()}_{leaf.id}" if leaf.name() in names else leaf.name()] = None
    return list(names)


def from_cvxpy(problem: Any, *, solver: str = "auto") -> Problem:
    """The `Problem` that a `cvxpy.Problem` states. A part that is not recognised is a `ModelError` that names it.

    Variables and parameters keep their names, so `fit[w.name()]` is the value of `w`. `fit.objective` leaves constants
    out. The result's `objective` and `constraints` serve `path`, `cross_check` and the other functions.
    """
    import cvxpy as cp

    if not isinstance(problem, cp.Problem):
        raise ModelError(f"from_cvxpy takes a cvxpy.Problem, not a {type(problem).__name__}.")
    return CvxpyProblem(problem, solver)
