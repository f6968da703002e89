"""Orthogonal matching pursuit, by columns or by blocks (Huang, Zhang and Metaxas 2009)."""

from typing import Any, ClassVar

import numpy as np

from ...arrays import Array
from ...atoms.counts import GroupCount
from ...form.form import Form
from ...options import checked_choice
from .base import Greedy, has_graph, is_denoising
from .cholesky import is_plain, pursue
from .search import Point, Search
from .supports import Growing

_SHORTLIST = 10  # of blocks that select="residual" refits
_MOST_FAILURES = 10  # in a row, of blocks that the penalties keep at zero
_MOST_REFITS = 500
_OVERSHOOT = 1.5  # times the bound, before pruning


class OrthogonalPursuit(Greedy):
    name = "omp"
    defaults: ClassVar[dict[str, Any]] = {"select": "correlation", "prune": True}

    def own_refusal(self, form: Form) -> str | None:
        return "a connected support cannot be built up from its best entries" if has_graph(form) else None

    def drawback(self, form: Form) -> str | None:
        if is_denoising(form):
            return "one thresholding of the data gives the answer"
        if not is_plain(form) and max(min(limit.most, len(limit.positions)) for limit in form.limits) > _MOST_REFITS:
            return f"it would take over {_MOST_REFITS} refits"
        return None

    def method(self, form: Form) -> str:
        if is_plain(form):
            return "orthogonal matching pursuit on an updated Cholesky factor"
        if _shares_groups(form):
            return "StructOMP: add the block that gains most for each group that it opens, and refit on the support"
        if any(isinstance(limit.count, GroupCount) for limit in form.limits):
            return "block orthogonal matching pursuit: add the most correlated group, and refit on the support"
        return "orthogonal matching pursuit: add the entry with the steepest normalised slope, and refit on the support"

    def search(self, search: Search, **options: Any) -> None:
        by_residual = checked_choice("select", options["select"], ("correlation", "residual")) == "residual"
        prunes = checked_choice("prune", options["prune"], (True, False))
        if is_plain(search.form):
            pursue(search, by_residual)
        else:
            _by_blocks(search, _SHORTLIST if by_residual else 1, prunes and _shares_groups(search.form))


def _shares_groups(form: Form) -> bool:
    return any(isinstance(limit.count, GroupCount) and not limit.count.is_disjoint for limit in form.limits)


def _by_blocks(search: Search, shortlist: int, prunes: bool) -> None:
    if (best := _grown(search, search.empty(), shortlist, beyond=False)) is None:
        return
    while prunes and not search.is_exact(best):
        if (wide := _grown(search, best, shortlist, beyond=True)) is None:
            return
        trial = search.refit(search.thresholded(search.worth(wide.x)), best.x)
        if not search.improves(trial, best, search.monitor.tol):
            break
        best = trial
    search.finish(best)


def _grown(search: Search, start: Point, shortlist: int, beyond: bool) -> Point | None:
    """The fit once no block that helps fits the limits, or some way `beyond` them. None if the monitor stops it."""
    point, failures, barred = start, 0, np.zeros(start.x.shape, bool)
    while failures < _MOST_FAILURES and not search.is_exact(point):
        if not (candidates := _candidates(search, point, barred, shortlist, _OVERSHOOT if beyond else 1.0)):
            break
        if search.stops_at(start if beyond else point):
            return None
        search.monitor.iterations += 1
        trials = ((search.refit(allowed, point.x), allowed) for allowed in candidates)
        trial, allowed = min(trials, key=lambda pair: pair[0].objective)
        if search.improves(trial, point):
            point, failures, barred[:] = trial, 0, False
        else:
            barred, failures = barred | allowed, failures + 1
    return point


def _candidates(search: Search, point: Point, barred: Array, shortlist: int, stretch: float) -> list[Array]:
    """The entries allowed after each possible step. Counts on different outputs take their steps together."""
    limits, k = search.form.limits, point.x.shape[1]
    worth = np.where(barred | (point.x != 0), 0.0, search.stepped(point, search.slope(point))[1])
    kept, offers = [], []
    for number, (limit, supports, scores) in enumerate(zip(limits, search.supports, search.scores(worth), strict=True)):
        assert isinstance(supports, Growing)
        used = limit.used(point.x)
        kept.append(supports.closure(used))
        offers += [(ratio, number, flags) for ratio, flags in supports.offers(used, scores, shortlist, stretch)]
    offers.sort(key=lambda offer: -offer[0])
    if shortlist > 1:
        return [search.allowing([*kept[:i], flags, *kept[i + 1 :]]) for _, i, flags in offers[:shortlist]]
    is_taken = np.zeros(k, bool)
    for _, number, flags in offers:
        if not is_taken[outputs := limits[number].positions[flags] % k].any():
            kept[number], is_taken[outputs] = flags, True
    return [search.allowing(kept)] if offers else []
