"""Iterative hard thresholding."""

from typing import Any

import numpy as np

from ...form.form import Form
from .base import Greedy, has_graph, is_denoising
from .search import Point, Search

_FIRST_HALVINGS, _HALVINGS = 60, 10
_GROWTH = 1.5


class HardThresholding(Greedy):
    name = "iht"

    def drawback(self, form: Form) -> str | None:
        return "each of its many steps searches the graph" if has_graph(form) and not is_denoising(form) else None

    def method(self, form: Form) -> str:
        return "iterative hard thresholding with a line search, and a refit whenever the support settles"

    def search(self, search: Search, **options: Any) -> None:
        point, is_refitted, size, halvings = search.mended(search.start()), True, 1.0, _FIRST_HALVINGS
        # In denoising a step of 1 lands on the data, so no other size is worth a search of the supports.
        growth, later_halvings = (1.0, 1) if is_denoising(search.form) else (_GROWTH, _HALVINGS)
        while not (is_refitted and search.is_exact(point)):
            trial, size = _step(search, point, size, halvings)
            if trial is None and is_refitted:
                break
            if search.stops_at(point):
                return
            search.monitor.iterations += 1
            if trial is not None:
                point, is_refitted, size, halvings = trial, False, growth * size, later_halvings
                continue
            trial = search.mended(search.refit(~search.form.counted | (point.x != 0), point.x))
            point, is_refitted = min(trial, point, key=lambda own: own.objective), True
        search.finish(point)


def _step(search: Search, point: Point, size: float, halvings: int) -> tuple[Point | None, float]:
    """A better point with another support, if there is one, and the size of the step to it."""
    slope, counted = search.slope(point), search.form.counted
    for own in size / 2.0 ** np.arange(halvings):
        x, worth = search.stepped(point, slope, own)
        x *= search.thresholded(worth)
        if not (counted & (x != 0) & (point.x == 0)).any():
            break
        trial = search.followed(point, slope, x, own)
        if search.improves(trial, point, search.monitor.tol) and all(each.holds(x) for each in search.form.limits):
            return trial, own
    return None, size
