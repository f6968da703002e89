"""The solver, which pivots on the model or on its dual, and hands over to the interior point where that is slow."""

from typing import Any

import numpy as np

from ...arrays import Array, offsets
from ...certificate.gap import Certificate, Duals
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...kernels.simplex import OPTIMAL, UNFINISHED
from ...kernels.threads import serial_blas
from ...language.data_term import DataTerm
from ...storage.columns import dense
from .. import tuning
from ..base import needs_columns
from ..interior import Interior
from ..monitor import Monitor
from ..refiners.face_projection import FaceProjection
from .vertex import Polygons, Vertex, on_knots

_CACHED, _MOST_ENTRIES = 600_000, 4_000_000  # of the tableau


def _shape(form: Form) -> tuple[int, int]:
    return form.loss.shape[0] + sum(len(own.offset) for own in form.couplings), form.shape[0]


class Simplex(Interior):
    name = "simplex"

    def refusal(self, form: Form) -> str | None:
        if any(own.layers or own.opaque or own.ridge is not None for own in form.penalties):
            return "a penalty is not piecewise linear in each entry"
        if form.loss.shape[0] and not form.loss.has("kinks"):
            return f"{form.loss.name} is not piecewise linear in each prediction"
        if form.shape[1] > 1 or not _shape(form)[0]:
            return "it takes one output, and needs a matrix"
        return needs_columns(form) or (
            "its tableau would be too large" if np.prod(_shape(form)) > _MOST_ENTRIES else None
        )

    def drawback(self, form: Form) -> str | None:
        height, width = _shape(form)
        entries = form.design.entries + sum(own.matrix.nnz for own in form.couplings)
        if height * width > max(10 * entries, 50_000):
            return "its tableau would be dense, and the matrices are sparse"
        return "its tableau would not stay in the cache" if height * width > _CACHED else None

    def method(self, form: Form) -> str:
        return "the simplex method on a dense tableau, with long steps along the steepest edge"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        certificate = Certificate(form, is_close=True)
        if monitor.steps_left:
            with serial_blas():
                _LinearProgram(form, x).solve(certificate, monitor)
        if monitor.status == "running":
            super().run(form, x, monitor)


def _of_penalty(penalty: Regulariser) -> Array:
    """The lower bounds, the kinks, the upper bounds, and the slopes below and above the kinks."""
    l1, _, lower, upper = penalty.entries
    tilt = 0.0 if penalty.tilt is None else penalty.tilt[:, 0]
    return np.array([lower, np.clip(0.0, lower, upper), upper, tilt - l1, tilt + l1])


def _of_loss(loss: DataTerm) -> Array:
    (kinks, below, above), far = loss.kinks() if loss.shape[0] else np.zeros((3, 0)), np.full(loss.shape[0], np.inf)
    return np.array([-far, kinks, far, below, above])


class _LinearProgram:
    """In units in which the matrix has rows and columns of like lengths. They are powers of 2, which round nothing."""

    def __init__(self, form: Form, x: Array) -> None:
        self.form, (height, self.width) = form, _shape(form)
        A = np.vstack([*(dense(own.held) for own in form.couplings), dense(form.design.columns(np.arange(self.width)))])
        table = np.hstack([*map(_of_penalty, form.penalties), _of_loss(form.loss)])
        shifts = [np.zeros(self.width), *(own.offset for own in form.couplings), np.zeros(form.loss.shape)]
        shifts[-1] += 0.0 if form.offset is None else form.offset
        knots, far = (table[:3] - np.concatenate(shifts, axis=None)).T, np.full(table.shape[1], np.inf)
        squares = np.square(A)
        columns = _inverse(np.ones(height) @ squares)
        rows = _inverse(squares @ columns)
        columns, rows = (2 ** np.round(np.log2(own) / 2) for own in (_inverse(rows @ squares), rows))
        A *= columns
        A *= rows[:, None]
        self.units = np.r_[columns, 1 / rows]
        self.polygons = polygons = Polygons(knots, np.c_[-far, table[3:].T, far]).in_units(self.units)
        # It starts best where it meets the constraints, and long steps pay where the rows have kinks.
        start, (lower, _, upper) = x[:, 0] / columns, polygons.knots[self.width :].T
        missed = np.count_nonzero(np.clip(values := A @ start, lower, upper) != values)
        self.is_dual = missed > np.count_nonzero(table[3, self.width :] < table[4, self.width :])
        if self.is_dual:
            polygons = Polygons(*(np.roll(own, height, axis=0) for own in polygons.conjugate()))
            A, start = -A.T, np.zeros(height)
        self.vertex = Vertex(A, polygons, start)

    def solve(self, certificate: Certificate, monitor: Monitor) -> None:
        shape, outcome = self.vertex.A.shape, UNFINISHED
        last = monitor.iterations + 200 + 12 * min(shape)
        while outcome == UNFINISHED and monitor.iterations < last and monitor.steps_left:
            most = min(monitor.steps_left, last - monitor.iterations, int(tuning.STEP_WORK / np.prod(shape)))
            outcome, steps = self.vertex.advance(most)
            monitor.iterations += steps
        if outcome == OPTIMAL or not monitor.steps_left:
            self._record(certificate, monitor)

    def _record(self, certificate: Certificate, monitor: Monitor) -> None:
        form, (values, slopes) = self.form, self.vertex.answer()
        if self.is_dual:
            values, slopes = np.roll(slopes, self.width), np.roll(values, self.width)
        if not np.isfinite(values.sum() + slopes.sum()):
            return
        values = on_knots(values, self.polygons.knots, np.abs(values[: self.width]).max()) * self.units
        ends = offsets([len(own.offset) for own in form.couplings]) + self.width
        x, *images, _ = np.split(values[:, None], ends)
        _, *coupled, theta = np.split((slopes / self.units)[:, None], ends)
        duals = Duals(coupled, form.loss.admitted(theta), is_balanced=True)
        monitor.record(certificate.evaluate(FaceProjection(form)(x, images), duals=duals))


def _inverse(values: Array) -> Array:
    return 1 / np.where(values > 0, values, 1.0)
