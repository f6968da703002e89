"""Choosing parameters by the loss on held-out rows."""

import itertools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, SolveError, check_version, counted, some
from ..kernels.threads import limit_threads
from ..language.constraints import Constraint
from ..language.scalars import Parameter, Values
from ..language.terms import Term
from ..options import checked_threads
from ..problem.fit import Fit
from ..problem.problem import Params, Problem
from ..problem.progress import FitCounter
from .folds import make_folds
from .largest import default_values
from .levels import checked_values, descending, find_parameter, fixed_values
from .notices import UNFINISHED, WarningOnce, located, unfinished
from .parallel import job_count, run_jobs
from .reports import Tabular
from .scores import held_out_loss, held_out_metric
from .sequence import solve_sequence
from .variants import on_rows

_STATE_VERSION = 1
_SHUFFLED = "cv=sklearn.model_selection.KFold(5, shuffle=True, random_state=0)"


def cross_validate(
    objective: Term,
    lam: Parameter | str,
    constraints: Iterable[Constraint] = (),
    *,
    cv: Any = 5,
    groups: Any = None,
    metric: Callable[[Fit, Any, Any], float] | None = None,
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
        cv: a count of unshuffled folds, stratified for labels; a scikit-learn splitter; or a list of (train, test).
        groups: one label a row. Rows with the same label are held out together.
        metric: `metric(fit, X, y)` on the held-out rows replaces their mean loss. Lower is better.
        grid: values for further parameters, of which every combination is tried.
        n_jobs: how many folds run at once, on threads; by default one a core, or one in all for a small model.

    The other options are those of `path`.
    """
    if given := {"shuffle", "random_state", *["seed"] * (solver == "auto")} & set(as_solve):
        raise ModelError(f"Unknown option {some(sorted(given))}. To shuffle the folds, pass {_SHUFFLED}.")
    problem, threads = Problem(objective, constraints, solver=solver), checked_threads(n_threads)
    model, workers = problem._compiled.model, job_count(n_jobs, threads, problem._compiled.layout)
    lam = find_parameter(model, lam, "lam")
    axes = _checked_grid(model, grid, lam)
    fixed = fixed_values(model, params, [lam, *axes])
    settings = [fixed | dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    if metric is not None and not callable(metric):
        raise ModelError(f"metric must be a function metric(fit, X, y), not {metric!r}.")
    scorer = held_out_loss if metric is None else partial(held_out_metric, metric)
    with WarningOnce() as notices, limit_threads(threads):
        folds = make_folds(model.losses, cv, groups)
        notices.excused = {number for number, fold in enumerate(folds) if any(split.lacks_class for split in fold)}
        if values is None:
            values = default_values(problem, lam, settings, num, min_ratio)[0]
        values = checked_values(values, "values")
        order = descending(values)
        sequences = [[model.values({**setting, lam: value}) for value in values[order]] for setting in settings]

        def job(fold: int, sequence: Sequence[Values]) -> Generator[tuple[float, str], None, None]:
            pairs = zip(model.losses, folds[fold], strict=True)
            with located("fold", fold):
                own = on_rows(
                    problem, [np.bincount(split.train, minlength=len(loss._targets)) for loss, split in pairs]
                )
                score = scorer(model.losses, folds[fold])
                yield from ((score(fit), fit.status) for fit in solve_sequence(own, sequence, warm_start, as_solve))

        cases = list(itertools.product(range(len(folds)), sequences))
        workers = 1 if problem._plan_at(sequences[0][0]).solver == "cvxpy" else workers  # it is not safe on threads
        counter = FitCounter(progress, "cross-validation", len(cases) * len(values))
        results = run_jobs([partial(job, *case) for case in cases], workers, threads, counter)
        unconverged = [
            {"fold": fold, "params": ByParameter(point), "status": status}
            for (fold, sequence), result in zip(cases, results, strict=True)
            for point, (_, status) in zip(sequence, result, strict=True)
            if status in UNFINISHED
        ]
        losses = np.array([[score for score, _ in result] for result in results]).reshape(len(folds), -1, len(values))
        setting, best, simplest = _choose(losses)
        fit = problem.solve(params=sequences[setting][best], warm_start=warm_start, progress=False, **as_solve)
        if unconverged:
            where = f"in fold {some(dict.fromkeys(item['fold'] for item in unconverged))}; see unconverged"
            notices.summaries.append(unfinished([str(item["status"]) for item in unconverged], losses.size, where))
        if fit.status in UNFINISHED:
            notices.summaries.append(f"The refit on all rows stopped early ({fit.status}), with the gap {fit.gap:.2g}.")
    return CrossValidation(
        parameter=lam.name,
        values=values,
        grid=ByParameter(axes),
        losses=losses[..., np.argsort(order)].reshape(len(folds), *map(len, axes.values()), len(values)),
        best_value=float(values[order[best]]),
        best_params=ByParameter(sequences[setting][best]),
        one_se_value=float(values[order[simplest]]),
        best=fit,
        unconverged=unconverged,
    )


def _checked_grid(model: Model, grid: Any, lam: Parameter) -> dict[Parameter, Array]:
    if not isinstance(grid, Mapping | None):
        raise ModelError(f"grid must map further parameters to their values, not {grid!r}. For lam's own, use values=.")
    grid = grid or {}
    axes = {find_parameter(model, key, "A key of grid"): checked_values(grid[key], f"grid[{key!r}]") for key in grid}
    if lam in axes or len(axes) < len(grid):
        raise ModelError(f"grid must name each further parameter once. Give {lam.name!r} its own with values=.")
    return axes


def _choose(losses: Array) -> tuple[int, int, int]:
    """From folds x settings x descending values: the best setting, its best value, and its first within one error."""
    with np.errstate(invalid="ignore"):
        means = np.nan_to_num(losses.mean(axis=0), nan=np.inf, posinf=np.inf, neginf=-np.inf)
    if means.min() == np.inf:
        raise SolveError("No value has a finite held-out loss in every fold. Pass larger values=, or another metric=.")
    best, setting = divmod(int(means.T.argmin()), len(means))
    limit = means[setting, best] + standard_error(losses[:, setting, best])
    return setting, best, int(np.argmax(means[setting] <= limit))


def standard_error(losses: Array) -> float:
    return float(losses.std(ddof=1) / np.sqrt(len(losses))) if len(losses) > 1 and np.isfinite(losses).all() else 0.0


class ByParameter(dict[Any, Any]):
    """Its keys are parameters, and a parameter's name finds its value too."""

    def __missing__(self, key: Any) -> Any:
        matches = [value for parameter, value in self.items() if parameter.name == key]
        if len(matches) != 1:
            raise KeyError(key)
        return matches[0]


@dataclass(repr=False, eq=False)
class CrossValidation(Tabular):
    """`losses` has one axis for the folds, one for each parameter of `grid`, and one for `values`.

    `best_params` holds every parameter's value at the least mean loss, and `best` is the fit there on all rows.
    `one_se_value` is the largest value within one standard error of that loss, with the other parameters at their
    best. `unconverged` gives the `fold`, `params` and `status` of each fit that stopped early.
    """

    parameter: str
    values: Array
    grid: dict[Any, Array]
    losses: Array
    best_value: float
    best_params: dict[Any, float]
    one_se_value: float
    best: Fit
    unconverged: list[dict[str, Any]]

    def plot(self, ax: Any = None) -> Any:
        """The mean held-out loss with its error bars, and both chosen values. It returns the axes."""
        from ..plot import plot_cross_validation

        return plot_cross_validation(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        others = {key: self.best_params[key] for key in self.grid}
        curves = self.losses
        for key, value in others.items():
            curves = curves[:, np.argmax(self.grid[key] == value)]
        rows: list[Sequence[str]] = [("", self.parameter, *(key.name for key in others), "loss", "std. error")]
        for name, value in (("best", self.best_value), ("one s.e.", self.one_se_value)):
            losses = curves[:, np.argmax(self.values == value)]
            levels = (f"{level:.4g}" for level in (value, *others.values()))
            rows.append((name, *levels, f"{losses.mean():.5g}", f"{standard_error(losses):.2g}"))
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
        vars(self).update({field.name: state[field.name] for field in fields(self)})


def _with_mappings_as(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    unconverged = [item | {"params": kind(item["params"])} for item in state["unconverged"]]
    return state | {"grid": kind(state["grid"]), "best_params": kind(state["best_params"]), "unconverged": unconverged}
