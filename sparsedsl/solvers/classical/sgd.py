"""Proximal stochastic gradient descent."""

from typing import Any, ClassVar

from ...compiler.form import Form
from ...kernels.stochastic import SGD
from .learner import Learner
from .stochastic import Stochastic

C, DECAY = 2, 0.5


class SgdLearner(Learner):
    """The step is constant within a pass, which gives the lazy updates a closed form."""

    method = SGD

    def schedule(self) -> tuple[float, int]:
        first = C * self.stiffness if self.given is None else self.stiffness / self.given
        return first * (1 + self.seen // self.period) ** DECAY, 0


class Sgd(Stochastic):
    name, learner, is_precise = "sgd", SgdLearner, False
    defaults: ClassVar[dict[str, Any]] = {"seed": 0, "step": None, "batch_size": None}

    def method(self, form: Form) -> str:
        return "proximal stochastic gradient steps, which shorten from pass to pass"
