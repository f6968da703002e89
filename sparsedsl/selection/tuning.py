"""Choosing many parameters at once, by the gradient of the cross-validated loss (Bertrand and others 2022)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, offsets
from ..errors import ModelError, counted
from ..language.constraints import Constraint
from ..language.scalars import Parameter, Values
from ..language.terms import Term
from ..options import positive_count
from ..problem.fit import Fit
from ..problem.problem import Params, Problem
from ..problem.sensitivity.faces import Purpose
from ..problem.sensitivity.linearised import Linearised
from ..problem.sensitivity.shifts import Shift, shifts_of
from .cross_validation import ByParameter
from .folds import Split, make_folds
from .notices import UNFINISHED, WarningOnce, located, unfinished
from .reach import Reach
from .reports import Record
from .scores import held_out, scorer_for
from .variants import on_rows

_PURPOSE = Purpose("Tuning by gradients", "The held-out loss has no known gradient", "Use cross_validate with grid=")
_REACH = np.log(1e4)  # how far the first search goes without a gain, and how far a parameter may move after it
_SCAN = np.log(3.0)  # the step of the first search, which scales all the parameters alike
_LEAST_GAIN = 1e-3
_DAMPING = 1e-4  # of the mean curvature
_MOST_PRINTED = 8


def tune(
    objective: Term,
    parameters: Sequence[Parameter | str],
    constraints: Iterable[Constraint] = (),
    *,
    cv: Any = 5,
    seed: Any = 0,
    groups: Any = None,
    trials: int = 50,
    params: Params = None,
    solver: str = "auto",
    **as_solve: Any,
) -> "Tuning":
    """Minimise the cross-validated loss over positive parameters, by Gauss-Newton steps within a trust region.

    Args:
        parameters: numbers or arrays that scale penalties, weigh them or bound them. They start from their defaults.
        cv: with `seed` and `groups`, as in `cross_validate`.
        trials: how many values are tried at most, each with one solve a fold.
        params: the values of the other parameters, or other starts.
        as_solve: the options of `solve`.
    """
    problem, most = Problem(objective, constraints, solver=solver), positive_count("trials", trials)
    model, keys = problem.compiled.model, [parameters] if isinstance(parameters, Parameter | str) else parameters
    chosen = list(dict.fromkeys(model.parameter(key, "An item of parameters") for key in keys))
    with WarningOnce("fold") as notices, np.errstate(all="ignore"):
        search = _Search(problem, chosen, model.values(params), as_solve)
        search.split(cv, groups, seed)
        search.run(most)
        if stopped := [status for status in search.statuses if status in UNFINISHED]:
            notices.summaries.append(unfinished(stopped, len(search.statuses), "in the folds"))
    best_loss, logs = min(search.trials, key=lambda trial: trial[0])
    values = search.values_at(logs)
    return Tuning(
        parameters=[parameter.name for parameter in chosen],
        best_params=ByParameter(values),
        best_loss=best_loss,
        losses=np.array([loss for loss, _ in search.trials]),
        best=problem.solve(params=values, **as_solve),
    )


class _Fold:
    def __init__(self, problem: Problem, splits: Sequence[Split], reach: Reach, number: int) -> None:
        self.parts, self.number = held_out(problem.compiled.model.losses, splits, reach, number)[0], number
        self.score = scorer_for(None)(self.parts)
        self.counts = [split.counts(split.train) for split in splits]
        self.whole: Problem | None = None
        self.fit: Fit | None = None

    def solve(self, whole: Problem, values: Values, options: dict[str, Any]) -> float:
        if whole is not self.whole:
            self.whole, self.linearised = whole, Linearised(on_rows(whole, self.counts), _PURPOSE)
        with located("fold", self.number):
            options = options | {"warm_start": self.fit or options.get("warm_start"), "progress": False}
            self.fit = self.linearised.problem.solve(params=values, **options)
        return float(self.score.of_predictions([own.predictions(self.fit) for own in self.parts])[0])  # type: ignore[misc]

    def model(self, shifts: Sequence[Shift]) -> tuple[Array, Array]:
        """The held-out loss's gradient in the parameters, and its Hessian were the predictions linear in them."""
        assert self.fit is not None
        local = self.linearised.at(self.fit, shifts)
        changes = local.form.design.times(local.moves()[0].reshape(len(local.x), -1)).reshape(local.z.size, -1)
        ends = offsets([own.total.shape[0] * own.total.shape[1] for own in self.parts])[1:-1]
        found = [own.derivatives(self.fit, part) for own, part in zip(self.parts, np.split(changes, ends), strict=True)]
        return sum(gradient for gradient, _ in found), sum(hessian for _, hessian in found)  # type: ignore[return-value]


class _Search:
    def __init__(self, problem: Problem, chosen: list[Parameter], values: Values, options: dict[str, Any]) -> None:
        self.problem, self.chosen, self.start, self.options = problem, chosen, values, options
        self.trials: list[tuple[float, Array]] = []
        self.statuses: list[str] = []
        if not chosen:
            raise ModelError("tune needs at least one parameter. Pass a list, such as [lam, weights].")
        self.sizes = np.concatenate([np.asarray(values[own], float).ravel() for own in chosen])
        if not ((self.sizes > 0) & (self.sizes < np.inf)).all():
            raise ModelError(
                "tune moves logarithms, so each parameter must start positive and finite. Give it a value."
            )
        whole = problem.given(values)
        rng, compiled = np.random.default_rng(0), whole.compiled
        other = self.values_at(rng.uniform(1e-3, 2e-3, len(self.sizes)))
        x, shift = (
            1e-6 * rng.standard_normal(compiled.layout.shape),
            Shift(compiled, [], other, 1.0, bool(compiled.model.data)),
        )
        if (Linearised(whole, _PURPOSE).smooth_pulls(x, values, [shift]) != 0).any():
            raise _PURPOSE.refusal("a parameter changes a loss or a linear term, and not only the penalties")

    def split(self, cv: Any, groups: Any, seed: Any) -> None:
        whole = self.problem.given(self.start)
        folds, reach = make_folds(whole.compiled.model.losses, cv, groups, seed), Reach(whole.compiled)
        reach.require_prediction(folds)
        self.folds = [
            own for number, splits in enumerate(folds) if (own := _Fold(whole, splits, reach, number)).score.weight
        ]
        self.shares = np.array([fold.score.weight for fold in self.folds]) / sum(own.score.weight for own in self.folds)

    def values_at(self, logs: Array) -> Values:
        """Over the starts, so that an array keeps its labels."""
        parts = np.split(np.exp(logs), offsets([int(np.prod(own.shape)) for own in self.chosen])[1:-1])
        factors = {
            own: part.reshape(own.shape) if own.shape else part.item()
            for own, part in zip(self.chosen, parts, strict=True)
        }
        return {key: value * factors[key] if key in factors else value for key, value in self.start.items()}

    def loss(self, logs: Array) -> float:
        self.whole = self.problem.given(values := self.values_at(logs))
        loss = float(self.shares @ [fold.solve(self.whole, values, self.options) for fold in self.folds])
        self.trials.append((loss, logs.copy()))
        self.statuses += [fold.fit.status for fold in self.folds if fold.fit]
        return loss

    def run(self, most: int) -> None:
        """The loss has a kink wherever a face changes, so only a trial shows whether a step gains."""
        (logs, least), radius, model, idle = self._scanned(most), _SCAN, None, 0
        lowest, highest = logs - _REACH, logs + _REACH
        while len(self.trials) < most and idle < 2:
            model = model or self._model(logs)
            step, promised = _best_step(*model, np.maximum(-radius, lowest - logs), np.minimum(radius, highest - logs))
            if not promised > _LEAST_GAIN * abs(least) / 10:
                return
            gain = least - (loss := self.loss(logs + step))
            idle = idle + 1 if max(gain, promised / 4) < _LEAST_GAIN * abs(least) else 0
            radius = (
                1.5 * radius
                if gain > 0.7 * promised
                else radius
                if gain > 0.25 * promised
                else np.abs(step).max() / 2.5
            )
            if gain > 0:
                logs, least, model = logs + step, loss, None
                self._keep()

    def _keep(self) -> None:
        self.kept = self.whole, [(fold.whole, fold.linearised, fold.fit) for fold in self.folds]

    def _model(self, logs: Array) -> tuple[Array, Array]:
        """In the parameters' relative changes, at the trial that was kept."""
        for fold, state in zip(self.folds, self.kept[1], strict=True):
            fold.whole, fold.linearised, fold.fit = state
        shifts = list(shifts_of(self.kept[0].compiled, self.values_at(logs), self.chosen))
        sizes = self.sizes * np.exp(logs)
        gradients, hessians = zip(*(fold.model(shifts) for fold in self.folds), strict=True)
        gradient, hessian = (
            np.nan_to_num(np.tensordot(self.shares, np.array(own), 1)) for own in (gradients, hessians)
        )
        return gradient * sizes, hessian * np.outer(sizes, sizes)

    def _scanned(self, most: int) -> tuple[Array, float]:
        """Where every coefficient is zero the gradient is too, so the common scale is found without it."""
        logs, least = (zeros := np.zeros(len(self.sizes))), self.loss(zeros)
        self._keep()
        for sign in (-1, 1):
            steps, has_gained = 0, False
            while len(self.trials) < most and ((steps := steps + 1) * _SCAN <= _REACH or has_gained):
                if (loss := self.loss(trial := zeros + sign * steps * _SCAN)) > least + 1e-6 * abs(least):
                    break
                has_gained = loss < least - 1e-6 * abs(least)
                if loss < least:
                    logs, least = trial, loss
                    self._keep()
            if logs.any():
                break
        return logs, least


def _best_step(gradient: Array, hessian: Array, lowest: Array, highest: Array) -> tuple[Array, float]:
    """In the logarithms and within these bounds on them; and what the model promises for it."""
    from scipy.optimize import lsq_linear

    if not gradient.any():
        return gradient, 0.0
    eigenvalues, directions = np.linalg.eigh(hessian)
    roots = np.sqrt(eigenvalues.clip(0) + _DAMPING * max(eigenvalues.mean(), np.abs(gradient).mean()))
    bounds = np.expm1(lowest), np.expm1(highest) + 1e-12
    change = lsq_linear((directions * roots).T, -(gradient @ directions) / roots, bounds, "bvls").x
    return np.log1p(change), -float(change @ (gradient + hessian @ change / 2))


@dataclass(repr=False, eq=False)
class Tuning(Record):
    """`best_params` holds every parameter's value at the least held-out loss, and `best` is the fit there on all rows.

    `losses` has the loss of each trial. `best_loss` flatters the model, the more so the more parameters were tuned.
    """

    parameters: list[str]
    best_params: dict[Any, Any]
    best_loss: float
    losses: Array
    best: Fit

    def plot(self, ax: Any = None) -> Any:
        """The held-out loss by trial. It returns the axes."""
        from ..plot import plot_tuning

        return plot_tuning(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        rows: list[Sequence[str]] = [("parameter", "best")]
        for key, value in self.best_params.items():
            entries = [f"{own:.3g}" for own in np.ravel(value)] if key.name in self.parameters else []
            rows += [(key.name, " ".join(entries[:_MOST_PRINTED] + ["..."] * (len(entries) > _MOST_PRINTED)))] * bool(
                entries
            )
        change = f"from {self.losses[0]:.5g} to {self.best_loss:.5g}"
        return f"Tuning took the held-out loss {change} in {counted(len(self.losses), 'trial')}", rows

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"best_params": dict(self.best_params)}

    def _restored(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"best_params": ByParameter(state["best_params"])}
