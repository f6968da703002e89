"""Blends of a fit with its refit (Meinshausen 2007)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import read_only
from ..errors import ModelError, diverted
from ..language.loss import Loss
from ..problem.fit import Fit
from ..problem.problem import Problem
from .notices import UNFINISHED
from .scores import HeldOut

BLENDS = read_only(np.linspace(0, 1, 5))  # the penalised fit's shares


def refit_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("tol", "atol", "max_iter", "time_limit") if name in options} | {
        "progress": False
    }


def blend(fit: Fit, refit: Fit, share: float) -> Fit:
    if share == 1 or refit is fit:
        return fit
    origin = fit.origin_for("relax")
    point = {v: share * own + (1 - share) * refit.arrays[v.uid] for v, own in origin.point.items()}
    return Fit(
        replace(origin, point=point, multipliers=None, sizes=None),
        partial(origin.problem.plan_at, origin.values),
        objective=origin.model.total(point, origin.values),
        gap=np.inf,
        violation=max(fit.violation, refit.violation),
        status="blended",
        iterations=fit.iterations + refit.iterations,
        seconds=fit.seconds + refit.seconds,
        history=[],
    )


class Relaxed:
    """The refits along one fold's path. Where only zeros are kept, fits with the same ones share a refit."""

    def __init__(self, problem: Problem, parts: Sequence[HeldOut], options: Mapping[str, Any]) -> None:
        compiled, self.options = problem.compiled, refit_options(options)
        form = compiled.form(None)
        if any(isinstance(piece.source, Loss) and piece.price for piece in compiled.model.pieces):
            raise ModelError("relax=True refits without the penalties, and this model bounds its loss. Leave it out.")
        self.keeps_only_zeros = not (form.couplings or form.penalty.opaque)
        self.most = sum(len(own.split.train) for own in parts) * form.shape[1] if self.keeps_only_zeros else np.inf
        self.last: tuple[bytes, Fit | None] | None = None

    def refit(self, fit: Fit) -> Fit | None:
        """None where it has no single answer: as many coefficients as rows, or separated outcomes."""
        is_used, doubts = np.concatenate([own.ravel() != 0 for own in fit.arrays.values()]), list[str]()
        if not (self.keeps_only_zeros and self.last and self.last[0] == is_used.tobytes()):
            with diverted(lambda message, _: doubts.append(message)):
                refit = fit.refit(**self.options) if is_used.sum() <= self.most else None
            is_doubtful = refit is None or refit.status in UNFINISHED or any("no minimiser" in own for own in doubts)
            self.last = is_used.tobytes(), None if is_doubtful else refit
        return self.last[1]
