"""The held-out loss of each fold along lam, for each setting of the other parameters."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..language.scalars import Parameter, Sweep, Values
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..problem.progress import FitCounter
from ..problem.proven import Proven, count_of, fits_of
from ..problem.sequence import solve_sequence
from .folds import Split
from .notices import UNFINISHED, located
from .parallel import run_jobs
from .reach import Reach
from .relaxation import Relaxed, blend
from .scores import HeldOut, Score, held_out
from .variants import on_rows

_MOST_DECADES = 10  # by which a default grid is extended


@dataclass(frozen=True)
class Curve:
    """`blended` has the axes fold, blend and value, and `values` descend. `ends` are the folds' last points.

    For each fold and loss, `predictions` may have the held-out z, with the axes blend, value, unit and output.
    """

    setting: Mapping[Any, Any]
    values: Array
    blended: Array
    weights: Array
    ends: list[Any]
    unconverged: list[tuple[int, Values, str]]
    predictions: list[list[tuple[Split, Array]]]

    @property
    def blend(self) -> int:
        """The position of the best. Ties go to the penalised fit."""
        least = fold_mean(self.blended, self.weights).min(axis=1)
        return len(least) - 1 - int(least[::-1].argmin())

    @property
    def losses(self) -> Array:
        return self.blended[:, self.blend]

    @property
    def mean(self) -> Array:
        return fold_mean(self.losses, self.weights)

    def followed_by(self, more: "Curve") -> "Curve":
        values, blended = np.r_[self.values, more.values], np.concatenate([self.blended, more.blended], axis=2)
        predictions = [
            [(split, np.concatenate([z, later], axis=1)) for (split, z), (_, later) in zip(*pair, strict=True)]
            for pair in zip(self.predictions, more.predictions, strict=True)
        ]
        unconverged = self.unconverged + more.unconverged
        return replace(more, values=values, blended=blended, unconverged=unconverged, predictions=predictions)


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
    """Runs the folds. Those that lack a class are added to `excused`. `kept` says which values' predictions are."""

    problem: Problem
    lam: Parameter
    folds: Sequence[Sequence[Split]]
    reach: Reach
    scorer: Callable[[Sequence[HeldOut]], Score]
    blends: Array
    options: Mapping[str, Any]
    workers: int
    threads: int | None
    progress: bool | None
    excused: set[int]
    kept: Literal["all", "last", "none"] = "none"

    def trace(self, requests: Sequence[tuple[Mapping[Any, Any], Array, Sequence[Any]]]) -> list[Curve]:
        """One curve for each setting, with its descending values and each fold's start."""
        model, count, curves, jobs = self.problem.compiled.model, len(self.folds), [], []
        for setting, values, starts in requests:
            blended = np.full((count, len(self.blends), len(values)), np.nan)
            curve = Curve(setting, values, blended, np.zeros(count), list(starts), [], [[] for _ in starts])
            sweep = model.sweep(setting, self.lam, values)
            jobs += [partial(self._fill, curve, sweep, fold) for fold in range(count)]
            curves.append(curve)
        counter = FitCounter(self.progress, "cross-validation", count * sum(len(curve.values) for curve in curves))
        run_jobs(jobs, self.workers, self.threads, counter, int)
        if not curves[0].weights.any():
            raise ModelError(
                "No fold holds out anything that can be scored: only rows of weight 0, of a class that the fold lacks "
                "or with no event or pair to compare. Choose other folds."
            )
        return curves

    def _fill(self, curve: Curve, sweep: Sweep, fold: int) -> Generator[int, None, None]:
        """One fold's row of the curve. It yields the counts of the fits."""
        parts, lacks_class = held_out(self.problem.compiled.model.losses, self.folds[fold], self.reach, fold)
        self.excused.update([fold] * lacks_class)
        with located("fold", fold):
            score, kept, place = self.scorer(parts), list[list[Array]](), 0
            curve.weights[fold] = score.weight
            if not score.weight and (self.kept == "none" or not any(len(own.split.test) for own in parts)):
                return
            problem = on_rows(self.problem, [own.split.counts(own.split.train) for own in parts])
            relaxed = Relaxed(problem, parts, self.options) if len(self.blends) > 1 else None
            for found in solve_sequence(problem, sweep, curve.ends[fold], self.options):
                count = count_of(found)
                scores, stacks = self._judged(found, parts, score, relaxed)
                curve.blended[fold, :, place : place + count] = scores
                if self.kept != "none":
                    own = [part.of_units(z) for part, z in zip(parts, stacks, strict=True)]
                    kept = [*kept, own] if self.kept == "all" else [[z[:, -1:] for z in own]]
                if found.status in UNFINISHED:
                    curve.unconverged.append((fold, sweep[place], found.status))
                place += count
                yield count
            curve.ends[fold] = (
                (found.fit(-1) if isinstance(found, Proven) else found).origin_for("cross_validate").point
            )
            curve.predictions[fold] = [
                (part.split, np.concatenate(z, axis=1)) for part, *z in zip(parts, *kept, strict=True) if z
            ]

    def _judged(
        self, found: Fit | Proven, parts: Sequence[HeldOut], score: Score, relaxed: Relaxed | None
    ) -> tuple[Array | float, list[Array]]:
        """The scores by blend and point, and each loss's predictions by blend."""
        stacks, fits, refits = [own.predictions(found)[None] for own in parts], list[Fit](), list[Fit | None]()
        if relaxed or score.of_fit:
            fits = list(fits_of(found))
        if relaxed:
            refits, shares = list(map(relaxed.refit, fits)), self.blends[:, None, None, None]
            pairs = list(zip(refits, fits, strict=True))
            others = (np.concatenate([part.predictions(own or fit) for own, fit in pairs]) for part in parts)
            stacks = [shares * z + (1 - shares) * other for z, other in zip(stacks, others, strict=True)]
        if not score.weight:
            return np.nan, stacks
        if score.of_predictions:
            scores = np.array([score.of_predictions(own) for own in zip(*stacks, strict=True)])
        else:
            assert score.of_fit is not None
            pairs = list(zip(refits or fits, fits, strict=True))
            scores = np.array([[score.of_fit(blend(fit, own or fit, t)) for own, fit in pairs] for t in self.blends])
        scores[:-1, [number for number, own in enumerate(refits) if own is None]] = np.inf
        return scores, stacks

    def extended(self, curves: Sequence[Curve]) -> list[Curve]:
        """Each geometric grid goes on by a decade at a time, while its least loss is at its end.

        It stops where a decade gains next to nothing, and before one whose fits stop early.
        """
        curves, pending = list(curves), list(range(len(curves)))
        # On classes that can be separated the loss falls for ever, long after the model has stopped changing.
        least_gain = 1e-2 if any(loss.classes is not None for loss in self.problem.compiled.model.losses) else 1e-10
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
