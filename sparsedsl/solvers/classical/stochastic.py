"""What the stochastic solvers share: their refusals and their options."""

from functools import partial
from typing import Any, ClassVar

from ...arrays import Array
from ...certificate.gap import Certificate
from ...form.form import Form
from ...options import count_or_none, generator, positive_or_none
from ...size_limits import why_too_large
from ..base import Solver, missing_loss_method, missing_prox
from ..monitor import Monitor
from .learner import Learner
from .passes import NarrowedPasses, Passes
from .samples import Samples, row_terms

_DEFAULT_PASSES = 1000  # for a method that is not precise


class Stochastic(Solver):
    is_automatic, copies_design = False, True
    learner: ClassVar[type[Learner]]
    constant: ClassVar[str] = "step"  # the option that sets the method's own constant

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient") or missing_prox(form):
            return reason
        if row_terms(form.loss) is None:
            return f"{form.loss.name} is not a sum over the design's rows"
        return why_too_large("memory", 16 * form.design.entries, "its copy of X by rows", "Use partial_fit")

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        given = positive_or_none(self.constant, options[self.constant])
        batch, rng = count_or_none("batch_size", options["batch_size"]), generator(options["seed"])
        if not self.is_precise:
            monitor.limit_by_default(_DEFAULT_PASSES)
        certificate, warm = Certificate(form), monitor.warm
        if monitor.record(certificate.evaluate(x)):
            return
        new_learner = partial(self.learner, given=given, batch=batch)
        if self.is_precise and given is None and form.penalty.has_prox_part:
            NarrowedPasses(new_learner, certificate, monitor).run(rng)
            return
        samples = (warm and warm.state) or (Samples(form) if given is None else Samples.as_given(form))
        samples.form = form
        if warm is not None:
            warm.state = samples
        passes = Passes(certificate, monitor, self.is_precise)
        passes.samples, passes.learner = samples, new_learner(samples, samples.coordinates.started(form, x))
        passes.run(rng)
