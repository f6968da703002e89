"""Proximal stochastic gradient descent."""

from typing import Any, ClassVar

from ...form.form import Form
from ...kernels.stochastic import SGD
from .learner import Learner
from .stochastic import Stochastic

_DECAY = 0.75  # the steps' sum diverges, and that of their squares does not


class SgdLearner(Learner):
    """The step is constant within a pass, which gives the lazy updates a closed form."""

    method = SGD

    def schedule(self) -> tuple[float, int]:
        return self.lipschitz / (self.given or 1.0) * (1 + self.seen // self.period) ** _DECAY, 0


class Sgd(Stochastic):
    name, learner, is_precise = "sgd", SgdLearner, False
    defaults: ClassVar[dict[str, Any]] = {"seed": 0, "step": None, "batch_size": None}

    def method(self, form: Form) -> str:
        return "proximal stochastic gradient steps, which shorten from pass to pass"
