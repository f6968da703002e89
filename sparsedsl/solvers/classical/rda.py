"""Regularised dual averaging (Xiao 2010): each point is one prox of the mean of all the gradients so far."""

from typing import Any, ClassVar

from ...arrays import Array
from ...form.form import Form
from ...kernels.stochastic import RDA
from .learner import Learner
from .samples import Samples
from .stochastic import Stochastic


class RdaLearner(Learner):
    method = RDA

    def restart(self, samples: Samples, x: Array) -> None:
        super().restart(samples, x)
        self.seen = 0

    def schedule(self) -> tuple[float, int]:
        if self.given is not None:
            return self.given * self.lipschitz, 0
        # As if one pass had been taken: a gamma that made the very first step safe would make all later ones tiny.
        return self.lipschitz * self.batch / self.period**0.5, self.period


class Rda(Stochastic):
    name, learner, constant, is_precise = "rda", RdaLearner, "gamma", False
    defaults: ClassVar[dict[str, Any]] = {"seed": 0, "gamma": None, "batch_size": None}

    def method(self, form: Form) -> str:
        return "regularised dual averaging: one prox of the mean stochastic gradient at each step"
