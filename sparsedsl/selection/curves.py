"""The held-out loss of each fold along lam, for each setting of the other parameters."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..language.scalars import Parameter, Sweep, Values
from ..problem.problem import Problem
from ..problem.progress import FitCounter
from ..problem.proven import Proven
from ..problem.sequence import solve_sequence
from .folds import Split, scored_part
from .notices import UNFINISHED, located
from .parallel import run_jobs
from .reach import Reach
from .scores import Score
from .variants import on_rows

_MOST_DECADES = 10  # by which a default grid is extended


@dataclass(frozen=True)
class Curve:
    """`losses` has a row a fold and a column for each of `values`, which descend. `ends` are the folds' last points."""

    setting: Mapping[Any, Any]
    values: Array
    losses: Array
    weights: Array
    ends: list[Any]
    unconverged: list[tuple[int, Values, str]]

    @property
    def mean(self) -> Array:
        return fold_mean(self.losses, self.weights)

    def followed_by(self, more: "Curve") -> "Curve":
        values, losses = np.r_[self.values, more.values], np.hstack([self.losses, more.losses])
        return replace(more, values=values, losses=losses, unconverged=self.unconverged + more.unconverged)


def fold_mean(losses: Array, weights: Array) -> Array:
    """Over the first axis. It is inf where a fold that counts has no number."""
    with np.errstate(invalid="ignore"):
        mean = np.average(losses[weights > 0], axis=0, weights=weights[weights > 0])
    return np.where(np.isnan(mean), np.inf, mean)


def fold_error(losses: Array, weights: Array) -> Array:
    """The standard error of that mean, as glmnet has it; 0 with one fold, or where the mean is not finite."""
    with np.errstate(all="ignore"):
        variance = fold_mean(np.square(losses - fold_mean(losses, weights)), weights) / (np.count_nonzero(weights) - 1)
    return np.sqrt(np.where(np.isfinite(variance), variance, 0.0))


@dataclass(frozen=True)
class Tracer:
    """Runs the folds. Those that lack a class are added to `excused`."""

    problem: Problem
    lam: Parameter
    folds: Sequence[Sequence[Split]]
    reach: Reach
    scorer: Callable[[Sequence[Split]], Score]
    options: Mapping[str, Any]
    workers: int
    threads: int | None
    progress: bool | None
    excused: set[int]

    def trace(self, requests: Sequence[tuple[Mapping[Any, Any], Array, Sequence[Any]]]) -> list[Curve]:
        """One curve for each setting, with its descending values and each fold's start."""
        model, count, curves, jobs = self.problem._compiled.model, len(self.folds), [], []
        for setting, values, starts in requests:
            curve = Curve(setting, values, np.full((count, len(values)), np.nan), np.zeros(count), list(starts), [])
            sweep = model.sweep(setting, self.lam, values)
            jobs += [partial(self._fill, curve, sweep, fold) for fold in range(count)]
            curves.append(curve)
        counter = FitCounter(self.progress, "cross-validation", sum(curve.losses.size for curve in curves))
        run_jobs(jobs, self.workers, self.threads, counter, int)
        if not curves[0].weights.any():
            raise ModelError(
                "No fold holds out anything that can be scored: only rows of weight 0, of a class that the fold lacks "
                "or with no event. Choose other folds."
            )
        return curves

    def _fill(self, curve: Curve, sweep: Sweep, fold: int) -> Generator[int, None, None]:
        """One fold's row of the curve. It yields the counts of the fits."""
        pairs = zip(self.problem._compiled.model.losses, self.folds[fold], strict=True)
        splits, lacks_class = zip(*(scored_part(loss, split, fold) for loss, split in pairs), strict=True)
        self.excused.update([fold] * any(lacks_class))
        with located("fold", fold):
            score = self.scorer(self.reach.determined(splits))
            curve.weights[fold] = score.weight
            if not score.weight:
                return
            problem, place = on_rows(self.problem, [split.counts(split.train) for split in splits]), 0
            for found in solve_sequence(problem, sweep, curve.ends[fold], self.options):
                scores = score.along(found) if isinstance(found, Proven) else [score.of(found)]
                curve.losses[fold, place : place + len(scores)] = scores
                if found.status in UNFINISHED:
                    curve.unconverged.append((fold, sweep[place], found.status))
                place += len(scores)
                yield len(scores)
            curve.ends[fold] = (found.fit(-1) if isinstance(found, Proven) else found)._solved("cross_validate").point

    def extended(self, curves: Sequence[Curve]) -> list[Curve]:
        """Each geometric grid goes on by a decade at a time, while its least loss is at its end.

        It stops where a decade gains next to nothing, and before one whose fits stop early.
        """
        curves, pending = list(curves), list(range(len(curves)))
        # On classes that can be separated the loss falls for ever, long after the model has stopped changing.
        least_gain = 1e-2 if any(loss.classes is not None for loss in self.problem._compiled.model.losses) else 1e-10
        for _ in range(_MOST_DECADES):
            pending = [i for i in pending if len(curves[i].values) > 1 and _falls_to_its_end(curves[i])]
            if not pending:
                break
            requests = [(curves[i].setting, _next_decade(curves[i].values), curves[i].ends) for i in pending]
            for i, more in zip(list(pending), self.trace(requests), strict=True):
                before, after = curves[i].mean, more.mean.min()
                fall = before[np.isfinite(before)].max() - after
                if not more.unconverged:
                    curves[i] = curves[i].followed_by(more)
                if more.unconverged or before[-1] - after <= max(1e-4 * abs(after), least_gain * fall):
                    pending.remove(i)
        return curves


def _falls_to_its_end(curve: Curve) -> bool:
    return bool(curve.mean.argmin() == len(curve.values) - 1)


def _next_decade(values: Array) -> Array:
    step = values[1] / values[0]
    return values[-1] * step ** np.arange(1, max(1, round(-1 / np.log10(step))) + 1)
