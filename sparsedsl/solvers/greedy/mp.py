"""Matching pursuit."""

from typing import Any

import numpy as np

from ...atoms.counts import Count
from ...form.form import Form
from .base import Greedy
from .metric import free_rows
from .refits import is_least_squares
from .search import Search


class MatchingPursuit(Greedy):
    name = "mp"

    def own_refusal(self, form: Form) -> str | None:
        if any(type(limit.count) is not Count for limit in form.limits):
            return "it moves one entry at a time, and takes only L0"
        if not is_least_squares(form):
            return "its steps are exact only for least squares, with no mask and no penalty but a ridge"
        ridge = form.penalty.ridge
        if ridge is not None and (ridge != ridge[:, :1]).any():
            return "its steps are exact only where the outputs share one ridge"
        if np.count_nonzero(form.counted.all(axis=1)) + len(free_rows(form)) < form.shape[0]:
            return "it fits only counted entries, and a few free ones that all outputs have"
        return None

    def method(self, form: Form) -> str:
        return "matching pursuit: move the most correlated entry alone, until that would exceed the count"

    def search(self, search: Search, **options: Any) -> None:
        point, monitor = search.empty(), search.monitor
        has_room = [True] * len(search.form.limits)
        while any(has_room):
            slope = search.slope(point)
            stepped = search.stepped(point, slope)[0]
            scores = search.scores(search.worth(stepped - point.x))
            number = int(
                np.argmax([own.max() if is_open else -1 for own, is_open in zip(scores, has_room, strict=True)])
            )
            if not scores[number].max() / 2 > monitor.tol * abs(point.objective) + search.noise:
                break
            limit, x = search.form.limits[number], point.x.copy()
            entry = limit.positions[scores[number].argmax()]
            if not search.metric.is_measured[rows := entry // x.shape[1]].all():
                search.metric.measure(rows)
                del search.curvatures
                continue
            x.flat[entry] = stepped.flat[entry]
            if not limit.holds(x):
                has_room[number] = False
                continue
            if search.stops_at(point):
                return
            monitor.iterations += 1
            point = search.followed(point, slope, x)
        search.finish(point)
