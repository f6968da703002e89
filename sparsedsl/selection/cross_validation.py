"""Choosing parameters by the loss on held-out rows."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, SolveError, check_version, counted, some
from ..kernels.threads import limit_threads
from ..language.constraints import Constraint
from ..language.scalars import Parameter
from ..language.terms import Term
from ..options import checked_threads, generator, is_position
from ..problem.fit import Fit
from ..problem.ladder import LADDER
from ..problem.problem import Params, Problem
from .curves import Curve, Tracer, fold_error, fold_mean
from .folds import make_folds
from .largest import default_values
from .levels import checked_values, descending, find_parameter, fixed_values, simplest_first
from .notices import UNFINISHED, WarningOnce, unfinished
from .parallel import job_count
from .reach import Reach
from .reports import Tabular
from .scores import held_out_loss, held_out_metric

_STATE_VERSION = 2


def cross_validate(
    objective: Term,
    lam: Parameter | str,
    constraints: Iterable[Constraint] = (),
    *,
    cv: Any = 5,
    groups: Any = None,
    seed: Any = 0,
    metric: Callable[..., float] | None = None,
    grid: Mapping[Any, Any] | None = None,
    n_jobs: int | None = None,
    values: Any = None,
    num: int = 100,
    min_ratio: float | None = None,
    params: Params = None,
    solver: str = "auto",
    warm_start: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    **as_solve: Any,
) -> "CrossValidation":
    """Solve a path in each fold, score it on the held-out rows, and refit the best on all rows.

    Args:
        cv: a count of shuffled folds, stratified by class, by event and by whether a count is zero; a scikit-learn
            splitter; or a list of (train, test). Of a matrix with no X, a count holds out entries.
        groups: one label a row. Rows with the same label are held out together.
        seed: for the shuffle, and for a stochastic solver. None draws afresh.
        metric: `metric(fit, X, y)` on the held-out rows replaces their mean loss. Lower is better. It also gets
            their `offset` and `sample_weight` if it has such arguments.
        grid: values for further parameters, of which every combination is tried, over its own range of `lam`.
        n_jobs: how many folds run at once, on threads; by default one a core, or one in all for a small model.

    The other options are those of `path`. With neither `values` nor `min_ratio`, the grid goes on downwards while
    the least loss is at its end.
    """
    if given := {"shuffle", "random_state"} & set(as_solve):
        raise ModelError(f"Unknown option {some(sorted(given))}. A count of folds is shuffled by seed=.")
    problem, threads = Problem(objective, constraints, solver=solver), checked_threads(n_threads)
    model, workers = problem._compiled.model, job_count(n_jobs, threads, problem._compiled.layout)
    if solver in LADDER and "seed" in LADDER[solver].defaults:
        as_solve["seed"] = seed if seed is None or is_position(seed) else generator(seed).integers(2**63)
    lam = find_parameter(model, lam, "lam")
    axes = _checked_grid(model, grid, lam)
    fixed = fixed_values(model, params, [lam, *axes])
    settings = [fixed | dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    problem = problem._at(settings[0], {lam: 1.0})
    model = problem._compiled.model
    if metric is not None and not callable(metric):
        raise ModelError(f"metric must be a function metric(fit, X, y), not {metric!r}.")
    scorer = partial(held_out_loss, model.losses) if metric is None else partial(held_out_metric, metric, model.losses)
    with WarningOnce() as notices, limit_threads(threads):
        folds, reach = make_folds(model.losses, cv, groups, seed), Reach(problem._compiled)
        reach.require_prediction(folds)
        if values is None:
            ranges = default_values(problem, lam, settings, num, min_ratio)[0]
        else:
            values = checked_values(values, "values")
            ranges = [values[descending(values)]] * len(settings)
        if problem._plan_at({**settings[0], lam: ranges[0][0]}).solver == "cvxpy":
            workers = 1  # it is not safe on threads
        tracer = Tracer(problem, lam, folds, reach, scorer, as_solve, workers, threads, progress, notices.excused)
        curves = tracer.trace([(*pair, [warm_start] * len(folds)) for pair in zip(settings, ranges, strict=True)])
        if values is None and min_ratio is None:
            curves = tracer.extended(curves)
        chosen, best, simplest = _choose(model, lam, curves)
        best_params = model.values({**settings[chosen], lam: best})
        fit = problem.solve(params=best_params, warm_start=warm_start, progress=False, **as_solve)
        stopped = sorted((item for curve in curves for item in curve.unconverged), key=lambda item: item[0])
        if stopped:
            where = f"in fold {some(dict.fromkeys(fold for fold, _, _ in stopped))}; see unconverged"
            total = sum(curve.losses.size for curve in curves)
            notices.summaries.append(unfinished([status for _, _, status in stopped], total, where))
        if fit.status in UNFINISHED:
            notices.summaries.append(f"The refit on all rows stopped early ({fit.status}), with the gap {fit.gap:.2g}.")
    longest = max(len(curve.values) for curve in curves)
    order = np.arange(longest) if values is None else np.argsort(descending(values))
    places = [np.minimum(order, len(curve.values) - 1) for curve in curves]  # a shorter curve repeats its end
    all_values = np.array([curve.values[own] for curve, own in zip(curves, places, strict=True)])
    losses = np.stack([curve.losses[:, own] for curve, own in zip(curves, places, strict=True)], axis=1)
    shape = (*map(len, axes.values()), longest)
    return CrossValidation(
        parameter=lam.name,
        values=all_values[chosen],
        grid=ByParameter(axes),
        all_values=all_values.reshape(shape),
        losses=losses.reshape(len(folds), *shape),
        weights=curves[0].weights,
        best_value=best,
        best_params=ByParameter(best_params),
        one_se_value=simplest,
        best=fit,
        unconverged=[{"fold": fold, "params": ByParameter(point), "status": status} for fold, point, status in stopped],
    )


def _checked_grid(model: Model, grid: Any, lam: Parameter) -> dict[Parameter, Array]:
    if not isinstance(grid, Mapping | None):
        raise ModelError(f"grid must map further parameters to their values, not {grid!r}. For lam's own, use values=.")
    grid = grid or {}
    axes = {find_parameter(model, key, "A key of grid"): checked_values(grid[key], f"grid[{key!r}]") for key in grid}
    if lam in axes or len(axes) < len(grid):
        raise ModelError(f"grid must name each further parameter once. Give {lam.name!r} its own with values=.")
    return axes


def _choose(model: Model, lam: Parameter, curves: Sequence[Curve]) -> tuple[int, float, float]:
    """The best setting, its best value, and its simplest within one standard error. Ties go to the simpler."""
    chosen = int(np.argmin([curve.mean.min() for curve in curves]))
    curve = curves[chosen]
    order = simplest_first(model, lam, curve.setting, curve.values)
    values, mean, error = curve.values[order], curve.mean[order], fold_error(curve.losses, curve.weights)[order]
    if mean[best := mean.argmin()] == np.inf:
        raise SolveError("No value has a finite held-out loss in every fold. Pass larger values=, or another metric=.")
    return chosen, float(values[best]), float(values[np.argmax(mean <= mean[best] + error[best])])


class ByParameter(dict[Any, Any]):
    """Its keys are parameters, and a parameter's name finds its value too."""

    def __missing__(self, key: Any) -> Any:
        matches = [value for parameter, value in self.items() if parameter.name == key]
        if len(matches) != 1:
            raise KeyError(key)
        return matches[0]


@dataclass(repr=False, eq=False)
class CrossValidation(Tabular):
    """`losses` has one axis for the folds, one for each parameter of `grid`, and one for the values of lam.

    `all_values` has those values for each combination of `grid`, and `values` has the best combination's. Each fold
    counts by its entry of `weights`, and one of no weight has the losses NaN.

    `best_params` holds every parameter's value at the least mean loss, and `best` is the fit there on all rows.
    `one_se_value` gives the simplest model within one standard error of that loss, with the other parameters at their
    best. `unconverged` gives the `fold`, `params` and `status` of each fit that stopped early.
    """

    parameter: str
    values: Array
    grid: dict[Any, Array]
    all_values: Array
    losses: Array
    weights: Array
    best_value: float
    best_params: dict[Any, float]
    one_se_value: float
    best: Fit
    unconverged: list[dict[str, Any]]

    @property
    def mean(self) -> Array:
        """The weighted mean of `losses` over the folds."""
        return fold_mean(self.losses, self.weights)

    @property
    def std_error(self) -> Array:
        """The standard error of `mean`."""
        return fold_error(self.losses, self.weights)

    @property
    def _best_setting(self) -> tuple[int, ...]:
        return tuple(int(np.argmax(levels == self.best_params[key])) for key, levels in self.grid.items())

    def plot(self, ax: Any = None) -> Any:
        """The mean held-out loss with its error bars, and both chosen values. It returns the axes."""
        from ..plot import plot_cross_validation

        return plot_cross_validation(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        others = {key: self.best_params[key] for key in self.grid}
        rows: list[Sequence[str]] = [("", self.parameter, *(key.name for key in others), "loss", "std. error")]
        for name, value in (("best", self.best_value), ("one s.e.", self.one_se_value)):
            place = (*self._best_setting, int(np.argmax(self.values == value)))
            levels = (f"{level:.4g}" for level in (value, *others.values()))
            rows.append((name, *levels, f"{self.mean[place]:.5g}", f"{self.std_error[place]:.2g}"))
        title = f"CrossValidation of {counted(self.losses[0].size, 'setting')} in {counted(len(self.losses), 'fold')}"
        if len(self.values) > 1 and self.best_value == self.values.min() > 0:
            title += ", best at the least value tried"
        return title + f" ({counted(len(self.unconverged), 'fit')} unconverged)" * bool(self.unconverged), rows

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"version": _STATE_VERSION, **_with_mappings_as(dict, state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state["version"], _STATE_VERSION)
        state = _with_mappings_as(ByParameter, state)
        if state["version"] == 1:  # its folds counted alike, and its settings shared their values
            count, *shape = state["losses"].shape
            state |= {"weights": np.ones(count), "all_values": np.broadcast_to(state["values"], shape).copy()}
        vars(self).update({field.name: state[field.name] for field in fields(self)})


def _with_mappings_as(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    unconverged = [item | {"params": kind(item["params"])} for item in state["unconverged"]]
    return state | {"grid": kind(state["grid"]), "best_params": kind(state["best_params"]), "unconverged": unconverged}
