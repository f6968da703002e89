"""Choosing parameters by the loss on held-out rows."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, SolveError, counted, some
from ..kernels.threads import limit_threads
from ..language.constraints import Constraint
from ..language.loss import Loss
from ..language.scalars import Parameter
from ..language.terms import Term
from ..options import checked_choice, checked_threads, generator, is_position
from ..problem.fit import Fit, import_pandas
from ..problem.ladder import LADDER
from ..problem.problem import Params, Problem
from ..problem.proven import count_of
from ..problem.sequence import solve_sequence
from .curves import Curve, Tracer, fold_error, fold_mean
from .folds import Split, make_folds
from .largest import default_values
from .levels import checked_values, descending, find_parameter, fixed_values, simplest_first
from .notices import UNFINISHED, WarningOnce, unfinished
from .parallel import job_count
from .paths import up_to_support
from .reach import Reach
from .relaxation import BLENDS, blend, refit_options
from .reports import Record
from .scores import scorer_for

_MOST_KEPT = 1 << 23  # held-out predictions. With more, the folds are solved again at the best value


def cross_validate(
    objective: Term,
    lam: Parameter | str,
    constraints: Iterable[Constraint] = (),
    *,
    cv: Any = 5,
    groups: Any = None,
    seed: Any = 0,
    metric: str | Callable[..., float] | None = None,
    grid: Mapping[Any, Any] | None = None,
    relax: bool = False,
    n_jobs: int | None = None,
    values: Any = None,
    num: int = 100,
    min_ratio: float | None = None,
    max_support: int | None = None,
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
        metric: "mse", "mae", "misclassification", "auc" or "concordance", in place of the held-out mean loss. Lower is
            better, so the last two are one minus the score. A function `metric(fit, X, y)` gets the held-out rows,
            and their `offset` and `sample_weight` if it has such arguments.
        relax: also try blends of each fit with its `refit()`.
        grid: values for further parameters, of which every combination is tried, over its own range of `lam`.
        n_jobs: how many folds run at once, on threads; by default one a core, or one in all for a small model.

    The other options are those of `path`. With neither `values` nor `min_ratio`, the grid goes on downwards while
    the least loss is at its end.
    """
    if given := {"shuffle", "random_state"} & set(as_solve):
        raise ModelError(f"Unknown option {some(sorted(given))}. A count of folds is shuffled by seed=.")
    problem, threads = Problem(objective, constraints, solver=solver), checked_threads(n_threads)
    model, workers = problem.compiled.model, job_count(n_jobs, threads, problem.compiled.layout)
    if solver in LADDER and "seed" in LADDER[solver].defaults:
        as_solve["seed"] = seed if seed is None or is_position(seed) else generator(seed).integers(2**63)
    lam = find_parameter(model, lam, "lam")
    axes = _checked_grid(model, grid, lam)
    fixed = fixed_values(model, params, [lam, *axes])
    settings = [fixed | dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    problem = problem.at(settings[0], {lam: 1.0})
    model = problem.compiled.model
    scorer, blends = scorer_for(metric), BLENDS if checked_choice("relax", relax, (False, True)) else np.ones(1)
    with WarningOnce() as notices, limit_threads(threads):
        folds, reach = make_folds(model.losses, cv, groups, seed), Reach(problem.compiled)
        reach.require_prediction(folds)
        if values is None:
            ranges = default_values(problem, lam, settings, num, min_ratio)[0]
        else:
            values = checked_values(values, "values")
            ranges = [values[descending(values)]] * len(settings)
        if max_support is not None:
            ranges = [
                _within(problem, lam, *pair, max_support, warm_start, as_solve)
                for pair in zip(settings, ranges, strict=True)
            ]
        if problem.plan_at({**settings[0], lam: ranges[0][0]}).solver == "cvxpy":
            workers = 1  # it is not safe on threads
        tracer = Tracer(
            problem, lam, folds, reach, scorer, blends, as_solve, workers, threads, progress, notices.excused
        )
        has_rows, starts = all(loss.predicts_rows for loss in model.losses), [warm_start] * len(folds)
        size = sum(
            len(own.test) * loss.encoded_y.size // math.prod(own.shape)
            for fold in folds
            for own, loss in zip(fold, model.losses, strict=True)
        )
        if has_rows and size * len(blends) * sum(map(len, ranges)) <= _MOST_KEPT:
            tracer = replace(tracer, kept="all")
        curves = tracer.trace([(*pair, starts) for pair in zip(settings, ranges, strict=True)])
        if values is None and min_ratio is None and max_support is None:
            curves = tracer.extended(curves)
        chosen, best, simplest = _choose(model, lam, curves)
        curve, place, share = curves[chosen], int(np.argmax(curves[chosen].values == best)), curves[chosen].blend
        if has_rows and tracer.kept == "none":  # a concave fit depends on the path to it
            again = curve.values[0 if model.concave or model.nonconvex else place : place + 1]
            (curve,), place = replace(tracer, kept="last").trace([(curve.setting, again, starts)]), 0
        best_params, options = model.values({**settings[chosen], lam: best}), {"progress": False, **as_solve}
        fits = [problem.solve(params=best_params, warm_start=warm_start, **options)]
        if simplest != best:
            fits.append(problem.solve(params={**best_params, lam: simplest}, warm_start=warm_start, **options))
        stopped = sorted((item for curve in curves for item in curve.unconverged), key=lambda item: item[0])
        if stopped:
            where = f"in fold {some(dict.fromkeys(fold for fold, _, _ in stopped))}; see unconverged"
            total = sum(curve.losses.size for curve in curves)
            notices.summaries.append(unfinished([status for _, _, status in stopped], total, where))
        for fit in (fit for fit in fits if fit.status in UNFINISHED):
            notices.summaries.append(f"The refit on all rows stopped early ({fit.status}), with the gap {fit.gap:.2g}.")
        if blends[share] < 1:
            fits = [blend(fit, fit.refit(**refit_options(as_solve)), blends[share]) for fit in fits]
    longest = max(len(curve.values) for curve in curves)
    order = np.arange(longest) if values is None else np.argsort(descending(values))
    places = [np.minimum(order, len(curve.values) - 1) for curve in curves]  # a shorter curve repeats its end
    predictions = _predictions(model.losses, curve, share, place) if has_rows else None
    all_values = np.array([curve.values[own] for curve, own in zip(curves, places, strict=True)])
    losses = np.stack([curve.blended[:, :, own] for curve, own in zip(curves, places, strict=True)], axis=1)
    shape = (*map(len, axes.values()), *[len(blends)] * relax, longest)
    return CrossValidation(
        parameter=lam.name,
        values=all_values[chosen],
        grid=ByParameter(axes),
        all_values=np.repeat(all_values, len(blends), axis=0).reshape(shape),
        losses=losses.reshape(len(folds), *shape),
        weights=curves[0].weights,
        best_value=best,
        best_params=ByParameter(best_params),
        one_se_value=simplest,
        best=fits[0],
        one_se=fits[-1],
        best_blend=float(blends[share]),
        predictions=predictions,
        _splits=[[(own.shape, own.test, own.listed_train) for own in fold] for fold in folds],
        unconverged=[{"fold": fold, "params": ByParameter(point), "status": status} for fold, point, status in stopped],
    )


def _within(
    problem: Problem, lam: Parameter, setting: Mapping[Any, Any], values: Array, most: Any, start: Any, options: Any
) -> Array:
    """The values at which the fit on all rows uses at most so many."""
    sweep = problem.compiled.model.sweep(setting, lam, values)
    parts = up_to_support(solve_sequence(problem, sweep, start, options), most)
    if not (count := sum(map(count_of, parts))):
        raise ModelError(f"Every fit uses more than max_support={most} rows of coef. Raise it, or pass larger values=.")
    return values[:count]


def _predictions(losses: Sequence[Loss], curve: Curve, share: int, place: int) -> Any:
    """In the shape of each loss's z."""
    found = []
    for number, loss in enumerate(losses):
        totals, counts = np.zeros((2, *loss.encoded_y.shape))
        for split, z in (fold[number] for fold in curve.predictions if fold):
            np.add.at(totals.reshape(math.prod(split.shape), -1), split.test, z[share, place])
            counts += split.counts(split.test).reshape(len(counts), -1)
        found.append(np.reshape(totals / np.where(counts > 0, counts, np.nan), loss.linear_predictor.shape))
    return found[0] if len(found) == 1 else found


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
class CrossValidation(Record):
    """`losses` has one axis for the folds, one for each parameter of `grid`, and one for the values of lam.

    With `relax`, an axis for the blends comes before the last.

    `all_values` has those values for each combination of `grid`, and `values` has the best combination's. Each fold
    counts by its entry of `weights`, and one of no weight has the losses NaN.

    `best_params` holds every parameter's value at the least mean loss, and `best` is the fit there on all rows.
    `one_se_value` gives the simplest model within one standard error of that loss, with the other parameters at their
    best, and `one_se` is the fit there. `unconverged` gives the `fold`, `params` and `status` of each fit that stopped
    early.

    `best_blend` is the penalised fit's share in `best`, `one_se` and `predictions`: 1 without `relax`. `predictions`
    has each row's held-out z at the best value: NaN if it was never held out, and the mean if more than once.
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
    one_se: Fit
    best_blend: float
    predictions: Any
    _splits: list[list[tuple[Any, ...]]] | None

    @property
    def folds(self) -> Any:
        """A (train, test) for each, as `cv` takes them. Losses of different sizes make each a list."""
        if self._splits is None:
            return None
        pairs = [[Split(*own).as_pair() for own in fold] for fold in self._splits]
        return [own[0] if len({split[0] for split in self._splits[0]}) == 1 else own for own in pairs]

    def to_pandas(self) -> Any:
        """A DataFrame of `mean` and `std_error` by value, with the other parameters and the blend at their best."""
        pandas, best = import_pandas(), self.best_setting
        columns = {"mean": self.mean[best], "std_error": self.std_error[best]}
        table = pandas.DataFrame(columns, pandas.Index(self.values, name=self.parameter))
        return table[~table.index.duplicated()]

    @property
    def mean(self) -> Array:
        """The weighted mean of `losses` over the folds."""
        return fold_mean(self.losses, self.weights)

    @property
    def std_error(self) -> Array:
        """The standard error of `mean`."""
        return fold_error(self.losses, self.weights)

    @property
    def grid_axes(self) -> list[tuple[str, Array, float]]:
        # Between the folds' and the values': each one's name, levels and best level.
        axes = [(key.name, levels, self.best_params[key]) for key, levels in self.grid.items()]
        return axes + [("blend", BLENDS, self.best_blend)] * (self.losses.ndim - 2 - len(axes))

    @property
    def best_setting(self) -> tuple[int, ...]:
        return tuple(int(np.argmax(levels == best)) for _, levels, best in self.grid_axes)

    def plot(self, ax: Any = None) -> Any:
        """The mean held-out loss with its error bars, and both chosen values. It returns the axes."""
        from ..plot import plot_cross_validation

        return plot_cross_validation(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        rows: list[Sequence[str]] = [
            ("", self.parameter, *(name for name, _, _ in self.grid_axes), "loss", "std. error")
        ]
        for name, value in (("best", self.best_value), ("one s.e.", self.one_se_value)):
            place = (*self.best_setting, int(np.argmax(self.values == value)))
            levels = (f"{level:.4g}" for level in (value, *(best for _, _, best in self.grid_axes)))
            rows.append((name, *levels, f"{self.mean[place]:.5g}", f"{self.std_error[place]:.2g}"))
        title = f"CrossValidation of {counted(self.losses[0].size, 'setting')} in {counted(len(self.losses), 'fold')}"
        if len(self.values) > 1 and self.best_value == self.values.min() > 0:
            title += ", best at the least value tried"
        return title + f" ({counted(len(self.unconverged), 'fit')} unconverged)" * bool(self.unconverged), rows

    _version = 3

    def __getstate__(self) -> dict[str, Any]:
        return _with_mappings_as(dict, super().__getstate__())

    def _restored(self, state: dict[str, Any]) -> dict[str, Any]:
        state = _with_mappings_as(ByParameter, state)
        if state["version"] == 1:  # its folds counted alike, and its settings shared their values
            count, *shape = state["losses"].shape
            state |= {"weights": np.ones(count), "all_values": np.broadcast_to(state["values"], shape).copy()}
        if state["version"] < 3:
            one_se = state["best"] if state["one_se_value"] == state["best_value"] else None
            state |= {"one_se": one_se, "best_blend": 1.0, "predictions": None, "_splits": None}
        return state


def _with_mappings_as(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    unconverged = [item | {"params": kind(item["params"])} for item in state["unconverged"]]
    return state | {"grid": kind(state["grid"]), "best_params": kind(state["best_params"]), "unconverged": unconverged}
