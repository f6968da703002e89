"""Compressive sampling matching pursuit, for any count. On a graph it is Graph-CoSaMP."""

from typing import Any

import numpy as np

from ...form.form import Form
from .. import tuning
from .base import Greedy, has_graph
from .search import Search


class Cosamp(Greedy):
    name = "cosamp"

    def method(self, form: Form) -> str:
        rounds = "join the most promising support to the current one, refit, and keep the best part"
        return f"Graph-CoSaMP: {rounds}, both found as Steiner forests" if has_graph(form) else f"CoSaMP: {rounds}"

    def search(self, search: Search, **options: Any) -> None:
        point = best = search.mended(search.start())
        seen, waited = set(), 0
        while waited < tuning.PATIENCE and not search.is_exact(best):
            used = point.x != 0
            if (support := np.flatnonzero(used).tobytes()) in seen:
                break
            if search.stops_at(best):
                return
            seen.add(support)
            search.monitor.iterations += 1
            scores = search.scores(search.stepped(point, search.slope(point))[1] * ~used)
            chosen = [supports.promising(own) for supports, own in zip(search.supports, scores, strict=True)]
            wide = search.refit(search.allowing(chosen) | used, point.x)
            point = search.mended(search.refit(search.thresholded(search.worth(wide.x)), point.x))
            waited = 0 if search.improves(point, best, search.monitor.tol) else waited + 1
            best = min(best, point, key=lambda own: own.objective)
        search.finish(best)
