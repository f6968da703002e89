"""The answer to a solve."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..arrays import Array
from ..compiler.compiled import Compiled
from ..compiler.model import Model, no_default
from ..errors import ModelError, check_version, counted, needing, some, warn
from ..language.constraints import Constraint
from ..language.expressions import Expression, Point
from ..language.loss import Loss
from ..language.scalars import Parameter, Values
from ..language.terms import Term
from ..losses.cox import survival_curves
from ..storage.labels import aligned
from ..structure.axis import Axis
from .duals import by_id, key_of
from .knots import Knots, Stretch, knots_of
from .plan import Plan
from .predictor import Predictor, nuisance_of, predictor_of
from .summaries import active_groups, group_table, segments
from .verify import Verification

_STATE_VERSION = 4
_SUMMARIES: dict[str, Callable[..., Any]] = {"groups": group_table, "segments": segments}


class Solvable(Protocol):
    """What a fit asks of its problem."""

    solver_name: str

    @property
    def compiled(self) -> Compiled: ...
    @property
    def solve(self) -> Callable[..., "Fit"]: ...
    def plan_at(self, params: Any) -> Plan: ...
    def multipliers_at(self, values: Values, point: Point) -> Callable[[], Any]: ...
    def refit_from(self, origin: "Origin", options: dict[str, Any]) -> "Fit": ...
    def verify_fit(self, fit: "Fit", origin: "Origin") -> "Verification[Fit]": ...
    def derivative_of(self, fit: "Fit", parameter: Parameter) -> Array: ...


@dataclass(frozen=True)
class Origin:
    """What a fit needs to solve again. It holds the training data, and is not pickled."""

    problem: Solvable
    values: Values
    point: Point
    tolerance: float  # the gap that counted as optimal
    multipliers: Callable[[], Any] | None = None  # from the solver's own dual point
    sizes: list[Array] | None = None  # of the norms under concave penalties, where the point does not give them

    @property
    def model(self) -> Model:
        return self.problem.compiled.model


class Fit:
    """A point, and what is proved about it: `objective - optimum <= gap`.

    `fit[e]` is the value of an affine expression, or of the variable with a name. `classes` has a classifier's
    labels, sorted unless y is an ordered Categorical. A pickled fit predicts, and leaves the training data out.
    """

    objective: float
    """The losses and penalties at the point, without the sets."""
    gap: float
    """An upper bound on `objective - optimum`; inf where none was found."""
    violation: float
    """The largest share of its own size by which a constraint is missed."""
    status: str
    """It is "optimal" if the gap and the violation meet `tol`. Otherwise it says why the solve ended."""
    iterations: int
    """Gradient steps or coordinate passes."""
    seconds: float
    """How long the solve took."""
    history: list[dict[str, float]]
    """The iterations, seconds, objective and gap at each check of the whole problem."""
    _summaries: dict[str, Any]  # what a pickled Fit keeps in place of its model
    stretches: Sequence[Stretch] | None = None
    prices: Array | None = None  # of the budgets, for a warm start

    def __init__(self, origin: Origin, plan: Any, **report: Any) -> None:
        model = origin.model
        vars(self).update(report)
        self.origin: Origin | None = origin
        self._make_plan = plan
        self.arrays = {variable.uid: value for variable, value in origin.point.items()}
        self._names = {variable.uid: variable.name for variable in origin.point}
        main = model.main
        self.main_id = None if main is None else main.uid
        self.axis_labels = [] if main is None else [model.domain(main).names(axis) for axis in range(main.ndim)]
        owner = next((loss for loss in model.losses if main is not None and loss.own_coef is main), None)
        self._intercept = None if owner is None or owner.intercept is None else owner.intercept.uid
        owner = owner or (model.losses[0] if len(model.losses) == 1 else None)
        self.classes: Array | None = None if owner is None else owner.classes

    @cached_property
    def plan(self) -> Plan:
        """What the compiler found, and the solver that ran."""
        return self._make_plan()

    @cached_property
    def solver_name(self) -> str:
        # A solve sets it, so that a warm start need not write the plan out.
        return self.plan.solver

    @cached_property
    def knots(self) -> Knots | None:
        """From `solve` with solver="lars", the whole path down to this fit. Otherwise None."""
        if self.origin is None or not self.stretches:
            return None
        compiled, values = self.origin.problem.compiled, self.origin.values
        return knots_of(compiled, values, self.stretches, self.main_id, self._intercept)

    @property
    def coef(self) -> Array:
        """The short-form loss's coefficients, else the model's only variable."""
        if self.main_id is None:
            raise ModelError(no_default("fit.coef is ambiguous", [name or "unnamed" for name in self._names.values()]))
        return self.arrays[self.main_id]

    @property
    def intercept(self) -> Any:
        """A float, or an array with one value an output; 0.0 if there is none."""
        return 0.0 if self._intercept is None else _unwrapped(self.arrays[self._intercept])

    def __getitem__(self, key: Expression | str) -> Any:
        """The value of an affine expression, or of the variable with a name."""
        if isinstance(key, Expression):
            if foreign := [variable for variable in key.variables() if variable.uid not in self.arrays]:
                raise ModelError(f"{some(foreign)} is not a variable of the model that was solved.")
            return _unwrapped(key.value_at({variable: self.arrays[variable.uid] for variable in key.variables()}))
        matches = [identity for identity, name in self._names.items() if isinstance(key, str) and name == key]
        if len(matches) != 1:
            names = some(filter(None, self._names.values())) or "none"
            raise ModelError(f"{key!r} names {len(matches)} variables; the names are {names}. Pass the Variable.")
        return _unwrapped(self.arrays[matches[0]])

    def dual(self, constraint: Constraint | Term) -> Any:
        """The constraint's Lagrange multiplier, in its shape and with cvxpy's sign.

        It is not negative for `<=` and `>=`. For `a == b`, it multiplies `a - b` in the Lagrangian. A `NormCone` has
        one for each bound, and `Semidefinite` has a matrix.
        """
        found = self.duals_by_id.get(key_of(constraint))
        if found is None:
            raise ModelError(
                f"{constraint!r} is not one of the model's convex constraints. Pass the very object that the solve "
                "was given. To get the multiplier of a set, write it as a constraint, as in w >= 0."
            )
        return _unwrapped(constraint.lagrange_multiplier(found) if isinstance(constraint, Term) else found.copy())  # type: ignore[attr-defined]

    @cached_property
    def duals_by_id(self) -> dict[int, Array]:
        origin = self._optimum("Finding the multipliers")
        if not origin.model.has_multipliers:
            return {}
        origin.model.require_convex("dual()", "Call it on a convex model.")
        return by_id((origin.multipliers or origin.problem.multipliers_at(origin.values, origin.point))())

    def derivative(self, parameter: Parameter | str) -> Array:
        """Of `coef` in a parameter, with the zeros, ties and active constraints held.

        Its shape is `coef.shape + parameter.shape`. Where it is not unique, that is a `ModelError`.
        """
        origin = self._optimum("derivative()")
        return origin.problem.derivative_of(self, origin.model.parameter(parameter, "parameter"))

    @property
    def support(self) -> list[Any]:
        """The rows of `coef` with a non-zero entry, as names where there are names."""
        rows = Axis(len(np.atleast_1d(self.coef)), self.axis_labels[0] if self.axis_labels else None)
        return [rows.name(row) for row in used_rows(self.coef)]

    @cached_property
    def active_groups(self) -> list[Any]:
        """The names of the groups with a non-zero entry, in the order given; for latent groups, a non-zero part."""
        origin = self.origin_for("active_groups")
        return active_groups(origin.model, origin.point)

    def groups(self, penalty: Term | None = None) -> Any:
        """A DataFrame with each group's name, size, weight and norm, as the penalty sees it.

        `penalty` picks one where the model has several with groups.
        """
        return import_pandas().DataFrame(self._summary("groups", penalty))

    def segments(self, penalty: Term | None = None) -> Array:
        """Labels from 0, in the shape of the penalty's argument, that are equal within each fused piece.

        A `joint` penalty gives one label a node. `penalty` picks one where the model has several that fuse.
        """
        return np.array(self._summary("segments", penalty))

    def _summary(self, name: str, penalty: Term | None) -> Any:
        if self.origin is not None:
            return _SUMMARIES[name](self.origin.model, self.origin.point, penalty)
        if penalty is not None or name not in self._summaries:
            raise ModelError(
                f"A pickled Fit keeps {name}() only for a model with one such penalty, and takes no argument for it. "
                "Call it before pickling, or solve the model again."
            )
        return self._summaries[name]

    def refit(self, **options: Any) -> "Fit":
        """Solve again without the penalties, keeping the zeros, ties, sets and constraints. Options are `solve`'s."""
        origin = self.origin_for("refit()")
        if self.plan.solver == "cvxpy":
            warn("cvxpy gives no exact zeros or ties, so refit() may find none to keep. Solve with solver='auto'.")
        return origin.problem.refit_from(origin, options)

    def to_pandas(self) -> Any:
        """`coef` as a Series or a DataFrame, with its names."""
        pandas, coef = import_pandas(), self.coef
        if coef.ndim > 2:
            raise ModelError(f"coef has shape {coef.shape}, and a table has two axes. Use fit.coef.")
        if coef.ndim == 2:
            return pandas.DataFrame(coef, *self.axis_labels, copy=True)
        return pandas.Series(coef.ravel(), *self.axis_labels, name="coef", copy=True)

    def graph(self, matrix: Expression | None = None) -> Any:
        """A networkx graph with an edge for each non-zero off the diagonal of a symmetric `coef`, or of `matrix`.

        The nodes have the variables' names, and an edge's `weight` is its entry.
        """
        import networkx as nx

        values = np.asarray(self.coef if matrix is None else self[matrix])
        if values.ndim != 2 or not np.array_equal(values, values.T):
            raise ModelError("graph() needs a symmetric matrix, such as the coef of a PrecisionLoss. Pass one.")
        if matrix is None:
            names = self.axis_labels[0]
        else:
            names = matrix.labels_on(0) if self.origin is None else self.origin.model.domain(matrix).names(0)
        axis, graph = Axis(len(values), names), nx.Graph()
        graph.add_nodes_from(map(axis.name, range(len(values))))
        edges = np.argwhere(np.triu(values, 1)).tolist()
        graph.add_weighted_edges_from((axis.name(i), axis.name(j), float(values[i, j])) for i, j in edges)
        return graph

    def plot(self, ax: Any = None, *, term: str | None = None) -> Any:
        """The fit on its model's first tree, groups or graph; or one `term` of its formula. It returns the axes."""
        from ..plot import plot_fit

        return plot_fit(self, ax, term=term)

    @cached_property
    def predictor(self) -> Predictor | None:
        return predictor_of(self.origin_for("predict").model)

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """z for new rows. A frame's columns are matched by name, and a formula encodes a table as it did the first.

        After a fit with an offset it needs `offset`, unless the formula reads that from the table.
        """
        if self.predictor is None:
            raise ModelError("Predicting needs one loss of the form X @ w + b. Evaluate yours with fit[expression].")
        outputs = self.axis_labels[1] if len(self.axis_labels) > 1 else None
        return self.predictor.decision_function(self.arrays, X, offset, outputs)

    def _margins(self, X: Any, offset: Any) -> tuple[type[Loss], Array]:
        """The loss, and what it predicts from."""
        z, loss = self.decision_function(X, offset), self.predictor.loss  # type: ignore[union-attr]
        return loss, loss.for_predicting(z, lambda: self.cutpoints)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """z for regression, the mean for counts and amounts, and a label for a classifier."""
        loss, z = self._margins(X, offset)
        return loss.predict(z, self.classes)

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Probabilities, whose last axis follows `classes`."""
        loss, z = self._margins(X, offset)
        if not hasattr(loss, "predict_proba"):
            raise ModelError("The model's loss gives no probabilities. Use predict or decision_function.")
        return loss.predict_proba(z)

    @cached_property
    def _nuisance(self) -> dict[str, Any]:
        return {} if self.origin is None else nuisance_of(self.origin.model, self.origin.point)

    @property
    def cutpoints(self) -> Array:
        """Of an `OrdinalLoss`: the c for which P(y <= classes[k]) = expit(c[k] - z)."""
        if "cutpoints" not in self._nuisance:
            raise ModelError("cutpoints are those of a model with one OrdinalLoss. For another loss, use intercept.")
        return self._nuisance["cutpoints"].copy()

    def survival(self, X: Any, times: Any, strata: Any = None, offset: Any = None) -> Array:
        """Of a `CoxLoss`: exp(-H0(t) e^z), with one row for each of X and one column a time.

        H0 is Breslow's baseline in the row's stratum. It is right-continuous, and flat after the last event.
        """
        if "log_hazards" not in self._nuisance:
            raise ModelError("survival() needs a model with one CoxLoss. If an earlier release stored it, solve again.")
        z = self.decision_function(X, offset)
        strata = self.predictor.from_table(X, "strata", aligned({"X": X, "strata": strata})[1])  # type: ignore[union-attr]
        return survival_curves(self._nuisance, z, times, strata)

    def verify(self) -> "Verification[Fit]":
        """Solve the model as written through cvxpy, and compare.

        The result has `ok`, `objective_difference`, `coef_difference` and `reference`, which is cvxpy's `Fit`.
        """
        origin = self._optimum("verify()")
        return origin.problem.verify_fit(self, origin)

    def _optimum(self, what: str) -> Origin:
        if self.status == "blended":
            raise ModelError(f"{what} needs a solution, and a blend solves no stated model. Solve at best_params.")
        return self.origin_for(what)

    def origin_for(self, what: str) -> Origin:
        if self.origin is None:
            raise ModelError(f"{what} needs the training data, which a pickled Fit leaves out. Solve the model again.")
        return self.origin

    def __repr__(self) -> str:
        values: Sequence[Array] = list(self.arrays.values()) if self.main_id is None else [self.coef]
        nonzero, size = sum(map(np.count_nonzero, values)), sum(value.size for value in values)
        return (
            f"Fit({self.status}: objective {self.objective:.8g}, gap {self.gap:.1e}, {nonzero:,} of {size:,} non-zero; "
            f"{self.plan.solver}, {counted(self.iterations, 'iteration')}, {self.seconds:.3g} s)"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values only, so that the classes behind them are free to change."""
        state: dict[str, Any] = {key: getattr(self, name) for key, name in _STORED.items()} | {"_summaries": {}}
        for name in _SUMMARIES:
            with contextlib.suppress(ModelError):  # the model has no such penalty, or several
                state["_summaries"][name] = self._summary(name, None)
        is_at_hand = "duals_by_id" in vars(self) or (self.origin is not None and self.origin.multipliers is not None)
        state["_duals"] = self.duals_by_id if is_at_hand else None
        state["knots"] = None if self.knots is None else self.knots.stored
        state["_nuisance"] = self._nuisance
        predictor = None if self.predictor is None else vars(self.predictor)
        return {"version": _STATE_VERSION, "plan": vars(self.plan), "_predictor": predictor, **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state["version"], _STATE_VERSION)
        predictor = None if state["_predictor"] is None else Predictor(**state["_predictor"])
        vars(self).update({name: state[key] for key, name in _STORED.items()}, _summaries=state["_summaries"])
        vars(self).update(plan=Plan(**state["plan"]), predictor=predictor, origin=None)
        self._nuisance = state.get("_nuisance", {})
        if state.get("_duals") is not None:
            self.duals_by_id = state["_duals"]
        if state.get("knots") is not None:
            self.knots = Knots(**state["knots"])


# By their keys in a pickle.
_STORED = {
    **{name: name for name in ("objective", "gap", "violation", "status", "iterations", "seconds", "history")},
    **{name: name for name in ("classes", "active_groups", "_names", "_intercept")},
    **{"_values": "arrays", "_main": "main_id", "_labels": "axis_labels"},
}


def used_rows(coef: Array) -> Array:
    return np.flatnonzero(coef.reshape(len(coef) if coef.ndim else 1, -1).any(axis=1))


def _unwrapped(value: Array) -> Any:
    return value if value.ndim else float(value)


def import_pandas() -> Any:
    with needing("pandas"):
        import pandas
    return pandas
