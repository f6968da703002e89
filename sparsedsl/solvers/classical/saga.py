"""SAGA: stochastic gradient steps, corrected by each row's last gradient so that they need not shorten."""

from typing import Any, ClassVar

from ...arrays import Array, for_kernel
from ...form.form import Form
from ...kernels.stochastic import SAGA, State
from .learner import Learner
from .samples import Samples
from .stochastic import Stochastic

_MARGIN = 1.5  # the proof asks for 3; a step that proves too long is shortened


class SagaLearner(Learner):
    """Its table is of the first samples' rows, so it cannot follow a stream."""

    method = SAGA

    def restart(self, samples: Samples, x: Array) -> None:
        super().restart(samples, x)
        table = for_kernel(samples.form.loss.gradient(samples.form.predictions(x)))
        self.state = State(self.state.x, for_kernel(samples.matrix.T @ table), table)

    def schedule(self) -> tuple[float, int]:
        return _MARGIN * self.lipschitz if self.given is None else self.lipschitz / self.given, 0


class Saga(Stochastic):
    name, learner = "saga", SagaLearner
    defaults: ClassVar[dict[str, Any]] = {"seed": 0, "step": None, "batch_size": None}

    def method(self, form: Form) -> str:
        return "proximal stochastic gradient steps, corrected by a table of each row's last gradient"
