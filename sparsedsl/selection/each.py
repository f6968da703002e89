"""One model, solved for each column of y by itself."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate
from ..compiler.compiled import Compiled
from ..compiler.model import Model
from ..errors import ModelError, check_version, some
from ..form.form import Form
from ..kernels.threads import limit_threads
from ..language.binding import data_parameters
from ..language.constraints import Budget, Constraint
from ..language.data_term import RowSum
from ..language.loss import Loss
from ..language.penalty import Penalty
from ..language.terms import Sum, Term, leaves
from ..problem.problem import Params, Problem
from ..problem.reductions.free_columns import FreeColumns
from ..problem.settings import Settings
from ..solvers.batch.choice import solve_together
from ..storage.reading import as_array, as_finite
from .notices import UNFINISHED, WarningOnce, located, unfinished

_STATE_VERSION = 1


@dataclass(frozen=True, repr=False)
class Solutions:
    """`coef` has one column for each column of y, and the other arrays one entry. Each means what a `Fit`'s does."""

    coef: Array
    intercept: Array
    objectives: Array
    gaps: Array
    statuses: Array

    def __repr__(self) -> str:
        statuses = ", ".join(f"{count:,} {s}" for s, count in zip(*np.unique_counts(self.statuses), strict=True))
        nonzero = np.count_nonzero(self.coef)
        return f"Solutions({statuses}; largest gap {self.gaps.max():.1e}, {nonzero:,} of {self.coef.size:,} non-zero)"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _STATE_VERSION, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state.get("version", 0), _STATE_VERSION)
        vars(self).update({field.name: state[field.name] for field in fields(self)})


def solve_each(
    objective: Term,
    constraints: Iterable[Constraint] = (),
    *,
    mask: Any = None,
    params: Params = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    warm_start: Any = None,
    n_threads: int | None = None,
) -> Solutions:
    """Solve `Loss(X, y) + penalties` for each column of a matrix y, to a tolerance of its own.

    Penalties and bounds on them name no expression, and see one column's coefficients, a vector. The result has
    `coef`, `intercept`, `objectives`, `gaps` and `statuses`.

    Args:
        mask: of y's shape, True where an entry counts.
        warm_start: an earlier result, or an array of coefficients with one column for each of y's.
    """
    settings = Settings(tol=tol, max_iter=max_iter, n_threads=n_threads)
    family = _Family(objective, constraints, mask, params)
    with limit_threads(settings.threads), np.errstate(all="ignore"):
        return family.solve(family.start(warm_start), settings)


class _Family:
    """The first column's model is compiled, and stands for all."""

    def __init__(self, objective: Term, constraints: Iterable[Constraint], mask: Any, params: Params) -> None:
        self.terms = list(leaves(objective)) if isinstance(objective, Term) else []
        self.constraints = [constraints] if isinstance(constraints, Constraint) else list(constraints or ())
        self.loss = _only_loss([term for _, term in self.terms], self.constraints)
        self.data, self.params = _masked(self.loss.data_term(), mask), params
        offset = self.loss.linear_predictor.constant
        self.offset = None if offset is None else offset.reshape(self.data.shape)
        self.first, model = self.model_of(0)
        self.compiled = Compiled(Model(model, self.constraints))
        if data := self.compiled.model.data or data_parameters(self.loss, ()):
            raise ModelError(f"solve_each takes no parameter for data, such as {data}. Put its value in the model.")
        self.compiled.check_bounds()
        self.values = self.compiled.model.values(params)
        factor = sum(multiplier.evaluate(self.values) for multiplier, term in self.terms if term is self.loss)
        self.scaled = self.data.scaled(factor)

    def model_of(self, column: int) -> tuple[Loss, Term]:
        span = slice(column, column + 1)
        loss = self.loss.for_one_output(self.data.on_outputs(span), self._offset_of(span))
        return loss, Sum([(multiplier, loss if term is self.loss else term) for multiplier, term in self.terms])

    def _offset_of(self, span: slice) -> Array | None:
        return None if self.offset is None else self.offset[:, span]

    def start(self, given: Any) -> Array:
        """One row a column of y, as the solvers see it."""
        layout, shape = self.compiled.layout, self.loss.coef.shape
        x = np.zeros((shape[1], layout.shape[0]))
        if given is None:
            return x
        coef = as_finite(given.coef if isinstance(given, Solutions) else given, "warm_start")
        if coef.shape != shape:
            raise ModelError(f"warm_start has shape {coef.shape}, but the coefficients have shape {shape}.")
        if layout.hidden:
            x[:] = [layout.pack({self.first.coef: column})[:, 0] for column in coef.T]
        else:
            x[:, layout.rows[self.first.coef]] = coef.T * self.first.scale
        if isinstance(given, Solutions) and layout.ones is not None:
            x[:, layout.ones] = given.intercept
        return x

    def solve(self, x: Array, settings: Settings) -> Solutions:
        limits, count = settings.monitor(time.perf_counter()), len(x)
        answers = None
        if not self.compiled.budgets and FreeColumns(self.new_form()).span is None:
            answers = solve_together(self.new_form, self.scaled, self.offset, x, limits)
        if answers is None:
            found = self._unpacked(x, np.empty(count), np.empty(count), np.empty(count, "U11"))
            pending, steps = np.arange(count), np.zeros(count)
        else:
            status = "heuristic" if self.compiled.limits else "optimal"
            found = self._unpacked(answers.x, answers.objectives, answers.gaps, np.full(count, status, "U11"))
            steps = answers.iterations
            pending = np.flatnonzero(~answers.are_optimal(limits.tol) & (status == "optimal"))
            pending = self._not_proved(pending, answers.x, found, settings) if len(pending) else pending
        if len(pending):
            self._solve_singly(pending, found, settings, steps)
        return found

    def new_form(self) -> Form:
        return self.compiled.form(self.values)

    def _unpacked(self, x: Array, *report: Array) -> Solutions:
        layout = self.compiled.layout
        if layout.hidden or layout.scale is not None:
            coef = np.array([self.compiled.point(row[:, None])[self.first.coef] for row in x]).T
        else:
            coef = x[:, layout.rows[self.first.coef]].T
        return Solutions(coef, np.zeros(len(x)) if layout.ones is None else x[:, layout.ones].copy(), *report)

    def _not_proved(self, columns: Array, x: Array, found: Solutions, settings: Settings) -> Array:
        """The whole certificate knows dual points that the batch's does not, and costs less than a solve."""
        form, left = self.new_form(), []
        for column in columns:
            span = slice(column, column + 1)
            own = replace(form, loss=self.scaled.on_outputs(span), offset=self._offset_of(span))
            certificate, monitor = Certificate(own), settings.monitor(time.perf_counter())
            monitor.record(certificate.evaluate(x[span].T.copy()))
            found.objectives[column], found.gaps[column] = monitor.best.objective, monitor.gap
            left += [column] * (monitor.status != "optimal" or form.loss.has_asymptotes)
        return np.array(left, int)

    def _solve_singly(self, columns: Array, found: Solutions, settings: Settings, steps: Array) -> None:
        with WarningOnce("column") as notices:
            for column in columns.tolist():
                loss, model = self.model_of(column)
                start = {loss.coef: found.coef[:, column]}
                start |= {} if loss.intercept is None else {loss.intercept: found.intercept[column]}
                with located("column", column):
                    fit = Problem(model, self.constraints).solve(
                        params=self.params,
                        tol=settings.tol,
                        max_iter=max(1, settings.max_iter - int(steps[column])),
                        warm_start=start if found.coef[:, column].any() else None,
                        progress=False,
                    )
                found.coef[:, column], found.intercept[column] = fit.coef, fit.intercept
                found.objectives[column], found.gaps[column], found.statuses[column] = (
                    fit.objective,
                    fit.gap,
                    fit.status,
                )
            if len(early := np.flatnonzero(np.isin(found.statuses, UNFINISHED))):
                notices.summaries.append(
                    unfinished(found.statuses[early].tolist(), len(steps), f"column {some(early)}")
                )


def _only_loss(terms: list[Term], constraints: list[Any]) -> Loss:
    losses = list({id(term): term for term in terms if isinstance(term, Loss)}.values())
    if (
        len(losses) != 1
        or losses[0].own_coef is None
        or not losses[0].linear_predictor.parts[0][1]
        or losses[0].coef.ndim != 2
    ):
        raise ModelError("solve_each needs exactly one loss, written Loss(X, y) with matrices X and y, plus penalties.")
    if losses[0].couples_outputs or not isinstance(losses[0].data_term(), RowSum):
        raise ModelError(f"{type(losses[0]).__name__} ties its outputs together, so they cannot be solved apart.")
    others = [term for term in terms if term is not losses[0]]
    for constraint in constraints:
        others += [term for _, term in leaves(constraint.term)] if isinstance(constraint, Budget) else [constraint]
    for term in others:
        if not isinstance(term, Penalty) or term.x is not None:
            raise ModelError(
                f"solve_each takes penalties without an expression, and bounds on them, not {term!r}. "
                "Write L1() and not L1(w), and NonNegative() or Box(...) for limits on the coefficients."
            )
    return losses[0]


def _masked(data: Any, mask: Any) -> RowSum:
    if mask is None:
        return data
    flags = as_array(mask, "mask")
    if flags.shape != data.shape or (flags.dtype != bool and not np.isin(flags, (0, 1)).all()):
        raise ModelError(f"mask must be True or False for each entry of y, in shape {data.shape}.")
    return RowSum(data.loss, data.targets, data.weights * flags.astype(bool))
