"""A cvxpy problem as a `Problem` that follows the values of cvxpy's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..compiler.compiled import Compiled
from ..errors import ModelError
from ..language.constraints import Constraint
from ..language.expressions import Variable
from ..language.scalars import Parameter, Values
from ..language.terms import Term
from ..problem.fit import Fit
from ..problem.ladder import checked_name
from ..problem.plan import Plan
from ..problem.problem import Params, Problem
from .constraints import DualOf
from .following import FollowingConstraints, FollowingObjective, FollowingParameter
from .nodes import is_symmetric, unknown
from .reader import Reader, are_equal
from .translation import Translation


@dataclass(frozen=True)
class _Reading:
    """The model, at the values that the `frozen` parameters had."""

    problem: Problem
    frozen: dict[int, tuple[Any, Any]]
    duals: dict[int, DualOf]  # by the ids of cvxpy's constraints

    @property
    def is_current(self) -> bool:
        return all(are_equal(parameter.value, value) for parameter, value in self.frozen.values())


class CvxpyProblem(Problem):
    """It holds the cvxpy problem's parts, and not the problem, which may then serve as a weak key."""

    def __init__(self, problem: Any, solver: str) -> None:
        self.solver_name = checked_name(solver)
        self._written = problem.objective, problem.constraints, problem.variables()
        variables, scalars = self._written[2], [p for p in problem.parameters() if p.size == 1 and p.is_real()]
        for variable in (variable for variable in variables if not variable.size):
            raise unknown(variable, "It has no entries")
        own = [
            Variable(variable.shape, name, symmetric=is_symmetric(variable))
            for variable, name in zip(variables, _names(variables), strict=True)
        ]
        self._link(own, scalars, [Parameter(name) for name in _names(scalars)])

    def __getstate__(self) -> dict[str, Any]:
        state = {name: vars(self)[name] for name in ("_written", "_scalars", "_parameters")}
        return state | {"_solver": self.solver_name, "_variables": self.variables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.solver_name, self._written = state["_solver"], state["_written"]
        self._link(*(list(state[name].values()) for name in ("_variables", "_scalars", "_parameters")))

    def _link(self, variables: list[Variable], scalars: list[Any], parameters: list[Parameter]) -> None:
        """Ours, by the ids of cvxpy's, which a deep copy changes."""
        self.variables = {v.id: own for v, own in zip(self._written[2], variables, strict=True)}
        self._parameters: dict[int, Parameter] = {
            p.id: FollowingParameter(own, p) for p, own in zip(scalars, parameters, strict=True)
        }
        self._scalars = {p.id: p for p in scalars}
        self._reading = self._read()

    def _read(self) -> _Reading:
        try:
            return self._read_with(self._parameters)
        except ModelError:
            if not self._scalars or any(parameter.value is None for parameter in self._scalars.values()):
                raise
            # A parameter may be no multiplier after all, such as the quantile in abs(r) / 2 + (q - 0.5) * r.
            return self._read_with({})

    def _read_with(self, parameters: dict[int, Parameter]) -> _Reading:
        found = Translation(reader := Reader(self.variables, parameters), *self._written)
        problem = Problem(found.objective, found.constraints, solver=self.solver_name)
        if all(own in problem.compiled.model.parameters for own in getattr(found.constant, "parameters", ())):
            problem.constant = found.constant
        # One that is data in one place is data in all, or a path would vary it in only some.
        if any(key in reader.frozen and own in problem.compiled.model.parameters for key, own in parameters.items()):
            return self._read_with({key: own for key, own in parameters.items() if key not in reader.frozen})
        return _Reading(problem, reader.frozen, found.duals)

    def current(self) -> _Reading:
        if not self._reading.is_current:
            self._reading = self._read()
        return self._reading

    @property
    def compiled(self) -> Compiled:  # type: ignore[override]
        return self.current().problem.compiled

    @property
    def objective(self) -> Term:
        """Our terms, for `path`, `cross_check` and the like. Constants are left out, and a maximum is negated."""
        return FollowingObjective(lambda: self.compiled.model)

    @property
    def constraints(self) -> Sequence[Constraint]:
        return FollowingConstraints(lambda: self.compiled.model)

    @property
    def plan(self) -> Plan:
        return self.current().problem.plan_at(None)

    def to_cvxpy(self, params: Params = None) -> Any:
        reading = self.current()
        return reading.problem.to_cvxpy(self._params(reading, params))

    def solve(self, *, params: Params = None, **options: Any) -> Fit:
        """See `sparsedsl.solve`. cvxpy's parameters give their present values, unless `params` has others."""
        reading = self.current()
        return reading.problem.solve(params=self._params(reading, params), **options)

    def given(self, values: Values) -> Problem:
        return self.current().problem.given(values)

    def duals_of(self, fit: Fit) -> dict[int, Any]:
        return {key: dual_of(fit) for key, dual_of in self._reading.duals.items()}

    def _params(self, reading: _Reading, params: Params) -> dict[Any, Any]:
        if not isinstance(params, Mapping | None):
            raise ModelError(f"params must be a mapping such as {{'lam': 0.1}}, not {params!r}.")
        values: dict[Any, Any] = {}
        by_name = {own.name: own for own in reading.problem.compiled.model.parameters}
        frozen = {parameter.name() for parameter, _ in reading.frozen.values()}
        for key, value in (params or {}).items():
            name = key if isinstance(key, str) else key.name if isinstance(key, Parameter) else None
            if name in frozen or getattr(key, "id", None) in reading.frozen:
                raise ModelError(f"The cvxpy parameter {key} is part of the model's data. Set its .value instead.")
            values[
                by_name.get(key, key) if isinstance(key, str) else self._parameters.get(getattr(key, "id", -1), key)
            ] = value
        return values


def _names(leaves: Sequence[Any]) -> list[str]:
    """cvxpy's names. It lets two share one, and the later then gets its id too."""
    names: dict[str, None] = {}
    for leaf in leaves:
        names[f"{leaf.name()}_{leaf.id}" if leaf.name() in names else leaf.name()] = None
    return list(names)


def from_cvxpy(problem: Any, *, solver: str = "auto") -> Problem:
    """The `Problem` that a `cvxpy.Problem` states. A part that is not recognised is a `ModelError` that names it.

    Variables and parameters keep their names, so `fit[w.name()]` is the value of `w`. `fit.objective` leaves constants
    out. The result's `objective` and `constraints` serve `path`, `cross_check` and the other functions, and follow
    the values of cvxpy's parameters.
    """
    import cvxpy as cp

    if not isinstance(problem, cp.Problem):
        raise ModelError(f"from_cvxpy takes a cvxpy.Problem, not a {type(problem).__name__}.")
    return CvxpyProblem(problem, solver)
