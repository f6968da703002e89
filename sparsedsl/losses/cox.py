"""Cox's proportional hazards model."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..language.data_term import DataTerm
from ..language.expressions import Expression
from ..language.loss import Loss, sample_weights
from ..storage.reading import as_array, as_finite, is_missing
from .partial_likelihood import PartialLikelihood, RiskSets


class CoxLoss(Loss):
    """The negative log partial likelihood, with Breslow's rule for ties. It has no intercept, and predicts z.

    `event` is True where the event happened at `time`, and False where the row was censored then. A row with an event
    has the loss log(sum(s[j] * exp(z[j]))) - z, over the rows j whose time is no earlier, with sample weights s.
    """

    notation = (
        "event * (logsumexp(<z>[time >= own time]) - <z>)",
        r"\mathrm{event}_i \left(\log \sum_{t_j \ge t_i} e^{<z>_j} - <z>_i\right)",
    )

    def __init__(self, X: Any, time: Any, event: Any, *, intercept: bool = False, **options: Any) -> None:
        if intercept is not False and intercept is not np.False_:
            raise ModelError("CoxLoss has no intercept, since the baseline hazard absorbs it. Leave intercept out.")
        if isinstance(time, Expression):
            raise ModelError("The prediction comes first, then the data: write CoxLoss(X @ w, time, event).")
        self._events = event
        super().__init__(X, time, intercept=False, **options)
        if not (self._events & (self._row_weights()[:, 0] > 0)).any():
            raise ModelError("Every row that has a weight is censored, so there is nothing to fit. Check event.")

    def _aligned(self, X: Any, inputs: dict[str, Any]) -> Sequence[Any]:
        others = {name: item for name, item in inputs.items() if name != "y"}
        time, self._events, *rest = super()._aligned(X, {"time": inputs["y"], "event": self._events, **others})
        return time, *rest

    def encode(self, y: Any) -> Array:
        """Durations count in days. Only the order of the times matters."""
        times = as_array(y, "time")
        if times.dtype == object and any(isinstance(time, timedelta) for time in times.flat):
            day = timedelta(days=1)
            y = np.reshape([np.nan if is_missing(time) else time / day for time in times.flat], times.shape)
        elif times.dtype.kind == "m":
            y = times / np.timedelta64(1, "D")
        return as_finite(y, "time")

    def _read_targets(self, X: Any, y: Any) -> Array:
        times, events = super()._read_targets(X, y), as_finite(self._events, "event")
        if times.ndim == 0 or times.shape[1:] not in ((), (1,)) or events.shape not in (times.shape, times.shape[:1]):
            raise ModelError(f"time has shape {times.shape} and event {events.shape}. Give one of each for every row.")
        if (rows := getattr(X, "shape", times.shape)[:1]) != times.shape[:1] and not isinstance(X, Expression):
            raise ModelError(f"X has {some(rows)} rows, but time has {len(times)}. Give one time for every row.")
        if len(wrong := np.setdiff1d(events, (0, 1))):
            raise ModelError(
                f"event must be 1 or True for an event and 0 or False for a censored row, but it holds {some(wrong)}. "
                "The order is CoxLoss(X, time, event)."
            )
        self._events = events.ravel() == 1
        return times

    def _risk_sets(self) -> RiskSets:
        return RiskSets(self._targets[:, 0], self._events, sample_weights(self))

    def _data_term(self) -> DataTerm:
        sets = self._risk_sets()
        return PartialLikelihood(sets, 1 / sets.total_weight if self._is_mean else 1.0)

    def value(self, z: Array, y: Array) -> Array:
        """z must hold every row, since each one's loss depends on the others."""
        sets, values = self._risk_sets(), np.zeros(z.shape)
        values[sets.order] = sets.at(z).surprises() * (sets.events > 0)
        return values
