"""Stability selection: how often each feature and group survives on random subsets of the rows."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, counted, some
from ..language.constraints import Constraint
from ..language.expressions import Variable
from ..language.loss import Loss
from ..language.terms import Term
from ..options import as_number, checked_threads, generator, positive, positive_count
from ..problem.problem import Params, Problem
from ..problem.progress import FitCounter
from ..problem.summaries import active_groups, group_names
from ..structure.axis import Axis
from .folds import by_rows
from .notices import UNFINISHED, WarningOnce, located, unfinished
from .parallel import job_count, run_jobs
from .reports import Record
from .strata import strata
from .variants import on_rows

_MOST_PRINTED = 5


def stability(
    objective: Term,
    constraints: Iterable[Constraint] = (),
    *,
    resamples: int = 100,
    fraction: float = 0.5,
    seed: Any = None,
    n_jobs: int | None = None,
    params: Params = None,
    solver: str = "auto",
    n_threads: int | None = None,
    progress: bool | None = None,
    **as_solve: Any,
) -> "Stability":
    """Solve on `resamples` random subsets of the rows, and count what is selected.

    Args:
        fraction: the share of the rows in each subset, drawn without replacement, and stratified as folds are.
        seed: anything that `numpy.random.default_rng` takes. The answer does not depend on `n_jobs`.
        n_jobs: how many solves run at once, on threads; by default one a core.
        as_solve: the options of `solve`.
    """
    problem, threads = Problem(objective, constraints, solver=solver).at(params), checked_threads(n_threads)
    model, workers = problem.compiled.model, job_count(n_jobs, threads, problem.compiled.layout)
    count, share = positive_count("resamples", resamples), as_number(fraction)
    variables, values = _counted_variables(model), model.values(params)
    if share is None or not 0 < share <= 1:
        raise ModelError(f"fraction must be above 0 and at most 1, not {fraction!r}.")
    if not model.losses:
        raise ModelError("Stability selection draws a loss's rows, and the model has no loss.")
    is_inexact = problem.plan_at(values).solver == "cvxpy"
    classes = {rows: strata(losses, (rows,)) for rows, losses in by_rows(model.losses).items()}

    def job(number: int, rng: np.random.Generator) -> Generator[tuple[Array, set[Any], str], None, None]:
        drawn = {rows: _draw(codes, share, rng) for rows, codes in classes.items()}
        with located("resample", number):
            own = on_rows(problem, [drawn[len(loss.encoded_y)] for loss in model.losses])
            fit = own.solve(params=values, progress=False, **as_solve)
        point = dict(fit.origin_for("stability").point)
        if is_inexact:
            least = 1e-6 * max(np.abs(array).max() for array in point.values())
            point = {variable: array * (np.abs(array) > max(least, 1e-9)) for variable, array in point.items()}
        arrays = [
            point[v][np.triu_indices(v.shape[0], 1)] if v.is_precision else np.atleast_1d(point[v]) for v in variables
        ]
        is_used = np.concatenate([array.reshape(len(array), -1).any(axis=1) for array in arrays])
        yield np.flatnonzero(is_used), set(active_groups(own.compiled.model, point)), fit.status

    parent = np.random.default_rng(generator(seed).integers(2**63))
    jobs = [partial(job, number, rng) for number, rng in enumerate(parent.spawn(count))]
    with WarningOnce("resample") as notices:
        counter = FitCounter(progress, "stability", count)
        results = [result for (result,) in run_jobs(jobs, 1 if is_inexact else workers, threads, counter)]
        if stopped := [number for number, (_, _, status) in enumerate(results) if status in UNFINISHED]:
            where = f"in resample {some(stopped)}, which the shares leave out; see unconverged"
            notices.summaries.append(unfinished([results[number][2] for number in stopped], count, where))
    features = _row_names(model, variables)
    solved = [(support, names) for support, names, status in results if status not in UNFINISHED]
    rows = np.concatenate([np.zeros(0, np.int64), *(support for support, _ in solved)])
    chosen, total = Counter(name for _, names in solved for name in names), len(solved) or np.nan
    return Stability(
        features=np.bincount(rows, minlength=len(features)) / total,
        feature_names=features,
        groups={name: chosen[name] / total for name in group_names(model)},
        resamples=count,
        unconverged=stopped,
        fraction=share,
    )


def _counted_variables(model: Model) -> list[Variable]:
    """`fit.coef`; or where there is none, every variable under a penalty or a constraint."""
    if model.main is not None:
        return [model.main]
    held = {v for piece in model.pieces if not isinstance(piece.source, Loss) for v in piece.expression.variables()}
    return [variable for variable in model.variables if variable in held or not held]


def _row_names(model: Model, variables: Sequence[Variable]) -> list[Any]:
    axes = [Axis(v.shape[0], model.domain(v).names(0)) if v.ndim else Axis(1) for v in variables]
    rows = [[axis.name(row) for row in range(axis.size)] for axis in axes]
    rows = [list(combinations(own, 2)) if v.is_precision else own for v, own in zip(variables, rows, strict=True)]
    if model.main is not None:
        return rows[0]
    titles = [variable.name or "x" for variable in variables]
    titles = [title if titles.count(title) == 1 else f"{title}{i}" for i, title in enumerate(titles)]
    return [f"{title}[{name}]" for title, own in zip(titles, rows, strict=True) for name in own]


def _draw(codes: Array, share: float, rng: np.random.Generator) -> Array:
    """1 for each row drawn: a share of each class, and at least one row. Rows with the code -1 are never drawn."""
    drawn = np.zeros(len(codes))
    for code in np.unique(codes[codes >= 0]):
        rows = np.flatnonzero(codes == code)
        drawn[rng.choice(rows, max(1, round(share * len(rows))), replace=False)] = 1
    return drawn


@dataclass(repr=False, eq=False)
class Stability(Record):
    """The share of the resamples that selected each row of `coef`, and each group by its name.

    With several variables and no `coef`, it has the rows of each penalised one in turn, named like "w[3]".
    The features of a `PrecisionLoss` are its pairs of variables.
    `feature_names` follows `features`, and `unconverged` lists the resamples whose solve stopped early. The shares
    leave those out, and are NaN if none is left.
    """

    features: Array
    feature_names: list[Any]
    groups: dict[Any, float]
    resamples: int
    unconverged: list[int]
    fraction: float | None

    def selected(self, false_positives: float = 1.0) -> list[Any]:
        """The features that are so often selected that the expected count of false ones is within `false_positives`.

        The bound is that of Meinshausen and Bühlmann (2010). It takes the noise features to be exchangeable.
        """
        return self._above_threshold(self.feature_names, self.features, false_positives)

    def selected_groups(self, false_positives: float = 1.0) -> list[Any]:
        """As `selected`, for the groups."""
        if not self.groups:
            raise ModelError("The model has no groups. For its features, use selected().")
        return self._above_threshold(list(self.groups), np.array(list(self.groups.values())), false_positives)

    def _above_threshold(self, names: list[Any], shares: Array, false_positives: float) -> list[Any]:
        if self.fraction != 0.5:
            known = "was not stored" if self.fraction is None else f"is {self.fraction:g}"
            raise ModelError(f"The bound holds for halves of the rows, and fraction {known}. Run with fraction=0.5.")
        if np.isnan(shares).any():
            raise ModelError("No resample finished, so there are no shares. Raise max_iter.")
        least = shares.sum() ** 2 / len(shares)
        if (threshold := (1 + least / positive("false_positives", false_positives)) / 2) > 1:
            raise ModelError(
                f"A resample selects {shares.sum():.3g} of {len(shares):,}, so no share bounds the false ones by "
                f"{false_positives:g}. Raise the penalty, or allow false_positives={np.ceil(least):g}."
            )
        return [name for name, share in zip(names, shares, strict=True) if share >= threshold]

    def plot(self, ax: Any = None) -> Any:
        """The shares, from the largest down. It returns the axes."""
        from ..plot import plot_stability

        return plot_stability(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        rows: list[Sequence[str]] = [("", "name", "selected")]
        features = zip(self.feature_names, self.features.tolist(), strict=True)
        for kind, shares in (("feature", features), ("group", self.groups.items())):
            top = sorted(shares, key=lambda pair: -pair[1])[:_MOST_PRINTED]
            rows += [(kind, str(name), f"{share:.0%}") for name, share in top]
        title = f"Stability of {counted(len(self.features), 'feature')} in {counted(self.resamples, 'resample')}"
        return title + f" ({len(self.unconverged):,} unconverged)" * bool(self.unconverged), rows

    _version = 2

    def _restored(self, state: dict[str, Any]) -> dict[str, Any]:
        return {"fraction": None} | state  # version 1 has none
