"""A model's outputs as separate problems, and the sharing of them among threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...kernels.threads import in_parallel, limit_threads, thread_count
from ...language.data_term import RowSum
from ...storage.columns import centre, dense

_MOST_ENTRIES = 1 << 24  # of the design, which is copied twice
_CHUNK = 1 << 16  # entries of the unknowns that a thread takes at a time, which stay in its cache


def why_not_apart(form: Form) -> str | None:
    """Why the loss is not a sum over outputs on a small design, beside one exact prox."""
    if not isinstance(form.loss, RowSum) or form.loss.loss.couples_outputs or not form.loss.has("gradient"):
        return "the loss is not a smooth sum over the outputs"
    if form.couplings or form.penalty.uncompiled or any(placed.atom.is_set for placed in form.penalty.opaque):
        return "the penalty has no compiled prox"
    n, p = form.design.shape
    return f"the design has over {_MOST_ENTRIES:,} entries" if n * p > _MOST_ENTRIES else form.design.why_not_copied()


@dataclass
class OutputAnswers:
    """One row an output. A gap includes its rounding error, and is inf until one is proved."""

    x: Array
    z: Array
    objectives: Array
    gaps: Array
    roundings: Array
    iterations: Array
    least_atols: Array

    def are_optimal(self, tol: float) -> Array:
        return self.gaps <= tol * np.abs(self.objectives) + np.maximum(self.least_atols, 4 * self.roundings)


class Outputs:
    """Beside a free intercept the columns are centred, and x is shifted to match while it is being solved."""

    def __init__(self, form: Form, loss: RowSum, offset: Array | None) -> None:
        self.loss, self.offset, self.intercept = loss, offset, form.intercept
        self.columns = np.ascontiguousarray(dense(form.design.columns(np.arange(form.shape[0]))).T)
        self.means = np.zeros(len(self.columns))
        if self.intercept is not None and loss.weights.any():
            weights = loss.weights.sum(axis=1)
            self.means = centre(self.columns.T, weights / weights.sum())
            self.means[self.intercept], self.columns[self.intercept] = 0.0, 1.0
        self.rows = np.ascontiguousarray(self.columns.T)

    @cached_property
    def gram(self) -> Array | None:
        """Of a quadratic loss, if the outputs share it."""
        n, k = self.loss.shape
        if self.loss.distance is not None:
            return self.loss.distance[0] * (self.columns @ self.columns.T)
        curvatures = self.loss.on_outputs(slice(0, 2)).curvature(np.zeros((n, min(2, k)))).diagonal
        return (scaled := self.columns * np.sqrt(curvatures.T)) @ scaled.T if curvatures.shape[1] == 1 else None

    def offset_of(self, span: slice) -> Array:
        """One row an output."""
        shape = span.stop - span.start, len(self.rows)
        return np.zeros(shape) if self.offset is None else np.ascontiguousarray(self.offset[:, span].T)

    def solve(self, x: Array, new_worker: Callable[[], "Worker"]) -> OutputAnswers:
        """From x, which has one row an output and is overwritten. Each thread gets a worker of its own."""
        (k, p), n = x.shape, len(self.rows)
        answers = OutputAnswers(
            x, np.empty((k, n)), np.zeros(k), np.full(k, np.inf), np.zeros(k), np.zeros(k), np.zeros(k)
        )
        threads = min(k, thread_count(k * n * p))
        size = max(1, min(_CHUNK // max(p, n // 4), -(-k // threads)))
        spans = iter([slice(start, min(start + size, k)) for start in range(0, k, size)])
        stopped: list[bool] = []
        with limit_threads(1 if threads > 1 else None):
            in_parallel(self._work, [(new_worker(), spans, answers, stopped) for _ in range(threads)])
        return answers

    def _work(self, worker: "Worker", spans: Iterator[slice], answers: OutputAnswers, stopped: list[bool]) -> None:
        try:
            with np.errstate(all="ignore"):
                for span in spans:
                    self._shift(answers.x[span], 1.0)
                    for _ in worker.solve(span, answers):
                        if stopped:
                            return
                    self._shift(answers.x[span], -1.0)
        except BaseException:
            stopped.append(True)  # so that Ctrl-C ends the other threads too
            raise

    def _shift(self, x: Array, sign: float) -> None:
        if self.intercept is not None:
            x[:, self.intercept] += sign * (x @ self.means)


class Worker(Protocol):
    def solve(self, span: slice, answers: OutputAnswers) -> Iterator[None]:
        """Fill in these rows of the answers, yielding at least once a second."""
