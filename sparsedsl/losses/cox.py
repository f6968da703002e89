"""Cox's proportional hazards model."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..language.expressions import Expression
from ..language.loss import Loss, sample_weights
from ..options import checked_choice
from ..storage.labels import as_frame
from ..storage.reading import as_array, as_finite, is_missing
from .partial_likelihood import PartialLikelihood
from .risk_sets import RiskSets, Timeline


class CoxLoss(Loss):
    """The negative log partial likelihood. It has no intercept, and predicts z; `fit.survival` gives curves.

    `event` is True where the event happened at `time`, and False where the row was censored then. A row with an event
    has the loss log(sum(s[j] * exp(z[j]))) - z, over the rows j at risk at its time, with sample weights s.

    Args:
        ties: "breslow" or "efron".
        strata: one label a row, or a frame of them. Each stratum has its own risk sets and baseline hazard.
        entry: a row is at risk after this time, and up to `time`. By default it is at risk from the start.
    """

    notation = (
        "event * (logsumexp(<z>[at risk]) - <z>)",
        r"\mathrm{event}_i \left(\log \sum_{j \text{ at risk}} e^{<z>_j} - <z>_i\right)",
    )
    _responses = "time", "event"
    _is_efron = False
    _entry: Any = None
    _strata: Any = None  # each row's position among `_stratum_labels`
    _stratum_labels: list[Any] | None = None

    def __init__(
        self,
        X: Any,
        time: Any,
        event: Any,
        *,
        ties: str = "breslow",
        strata: Any = None,
        entry: Any = None,
        intercept: bool = False,
        **options: Any,
    ) -> None:
        if intercept is not False and intercept is not np.False_:
            raise ModelError("CoxLoss has no intercept, since the baseline hazard absorbs it. Leave intercept out.")
        if isinstance(time, Expression):
            raise ModelError("The prediction comes first, then the data: write CoxLoss(X @ w, time, event).")
        self._is_efron = checked_choice("ties", ties, ("breslow", "efron")) == "efron"
        self.event_flags, self._strata, self._entry = event, strata, entry
        super().__init__(X, time, intercept=False, **options)
        if not (self.event_flags & (self._row_weights()[:, 0] > 0)).any():
            raise ModelError("Every row that has a weight is censored, so there is nothing to fit. Check event.")
        self.timeline  # noqa: B018  the copies that folds make then share it

    def _aligned(self, X: Any, inputs: dict[str, Any]) -> Sequence[Any]:
        others = {name: item for name, item in inputs.items() if name != "y"}
        own = {"time": inputs["y"], "event": self.event_flags, "strata": self._strata, "entry": self._entry}
        time, self.event_flags, self._strata, self._entry, *rest = super()._aligned(X, own | others)
        return time, *rest

    def encode(self, y: Any) -> Array:
        """Durations count in days."""
        return _read_times(y, "time")

    def read_targets(self, X: Any, y: Any) -> Array:
        times, events = super().read_targets(X, y), as_finite(self.event_flags, "event")
        if times.ndim == 0 or times.shape[1:] not in ((), (1,)) or events.shape not in (times.shape, times.shape[:1]):
            raise ModelError(f"time has shape {times.shape} and event {events.shape}. Give one of each for every row.")
        if (rows := getattr(X, "shape", times.shape)[:1]) != times.shape[:1] and not isinstance(X, Expression):
            raise ModelError(f"X has {some(rows)} rows, but time has {len(times)}. Give one time for every row.")
        if len(wrong := np.setdiff1d(events, (0, 1))):
            raise ModelError(
                f"event must be 1 or True for an event and 0 or False for a censored row, but it holds {some(wrong)}. "
                "Recode it, as in status == 2. The order is CoxLoss(X, time, event)."
            )
        self.event_flags = events.ravel() == 1
        if self._entry is not None:
            self._entry = _checked_entry(self._entry, times.ravel())
        if self._strata is not None:
            self._stratum_labels, self._strata = _read_strata(self._strata, len(times))
        return times

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.encoded_y[:, 0], self._entry, self._strata)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "timeline"}

    def __copy__(self) -> "CoxLoss":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def data_term(self) -> PartialLikelihood:
        sets = RiskSets(self.timeline, self.event_flags, sample_weights(self), self._is_efron)
        return PartialLikelihood(sets, 1 / sets.total_weight if self.takes_mean else 1.0, self._stratum_labels)

    def value(self, z: Array, y: Array) -> Array:
        """z must hold every row, since each one's loss depends on the others."""
        return self.data_term().sets.at(z).surprises()[:, None]


def _read_times(data: Any, what: str) -> Array:
    times = as_array(data, what)
    if times.dtype == object and any(isinstance(time, timedelta) for time in times.flat):
        day = timedelta(days=1)
        data = np.reshape([np.nan if is_missing(time) else time / day for time in times.flat], times.shape)
    elif times.dtype.kind == "m":
        data = times / np.timedelta64(1, "D")
    return as_finite(data, what)


def _checked_entry(entry: Any, times: Array) -> Array:
    entry = _read_times(entry, "entry")
    if entry.shape not in ((), times.shape, (*times.shape, 1)):
        raise ModelError(f"entry has shape {entry.shape}, but there are {len(times):,} rows. Give one time a row.")
    entry = np.broadcast_to(entry.ravel(), times.shape).copy()
    for row in np.flatnonzero(entry >= times)[:1]:
        raise ModelError(
            f"A row is at risk after its entry and up to its time, but row {row} enters at {entry[row]:g} and has the "
            f"time {times[row]:g}. Drop such rows, or let them enter earlier."
        )
    return entry


def _read_strata(strata: Any, rows: int) -> tuple[list[Any], Array]:
    """The labels in the order of their first rows, and each row's position among them. Several columns make tuples."""
    frame = as_frame(strata, "strata")
    table = as_array(strata, "strata") if frame is None else np.array(frame.rows(), object)
    if table.ndim not in (1, 2) or len(table) != rows:
        raise ModelError(f"strata has shape {table.shape}, but there are {rows:,} rows. Give one label a row.")
    columns, numbers = table.reshape(rows, -1).T.tolist(), dict[Any, int]()
    labels = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int64)
    for label, number in numbers.items():
        if any(map(is_missing, label if isinstance(label, tuple) else [label])):
            raise ModelError(f"strata has no label in row {np.argmax(codes == number)}. Drop such rows.")
    return list(numbers), codes


def survival_curves(baseline: Mapping[str, Any], z: Array, times: Any, strata: Any) -> Array:
    """From `PartialLikelihood.nuisance`: one row for each z, and one column a time."""
    if (times := _read_times(times, "times")).ndim > 1:
        raise ModelError(f"times has shape {times.shape}. Give one sequence, which serves all the rows.")
    known, starts, times = baseline["strata"], baseline["starts"], times.ravel()
    if (strata is None) != (known is None):
        raise ModelError(f"This model was fitted with{'out' * (known is None)} strata. Pass strata= in the same way.")
    numbers, codes = [0], np.zeros(len(z), np.int64)
    if known is not None:
        labels, codes = _read_strata([strata] * len(z) if np.isscalar(strata) else strata, len(z))
        place = {label: number for number, label in enumerate(known)}
        if unseen := [label for label in labels if label not in place]:
            raise ModelError(f"strata has {some(unseen)}, which the fit never saw. Its strata are {some(known)}.")
        numbers = [place[label] for label in labels]
    logs = np.empty((len(numbers), len(times)))
    for row, number in enumerate(numbers):
        own = slice(starts[number], starts[number + 1])
        logs[row] = np.r_[-np.inf, baseline["log_hazards"][own]][baseline["times"][own].searchsorted(times, "right")]
    with np.errstate(over="ignore"):
        return np.exp(-np.exp(logs[codes] + z.reshape(-1, 1)))
