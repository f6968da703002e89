"""Who is at risk at each event, with ties, strata and entry times.

Each time with an event is a *slot*. A stratum's slots run from its latest to its earliest, and then one spare slot ends
it, so that a row is at risk in one stretch of slots. Each event is *drawn* from its slot's rows. Breslow's rule makes
one draw of a tie. Efron's makes m, in which the tied rows have the shares 1 / m, ..., 1 of their risks; the other rows
of that time then join in a slot of their own, just before.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets
from ..kernels.partial_sums import add_along, maximise_along

_NARROW = 500.0  # a range of z within which all sums can share one unit


class Timeline(NamedTuple):
    """A moment is `stratum * period + place`, with the distinct `times` from the latest down and then one spare."""

    times: Array
    exits: Array
    entries: Array

    @classmethod
    def of(cls, times: Array, entry: Array | None, strata: Array | None) -> "Timeline":
        distinct, places = np.unique(-times if entry is None else -np.r_[times, entry], return_inverse=True)
        base = np.zeros(len(times), np.int64) if strata is None else strata * (len(distinct) + 1)
        return cls(
            -distinct, base + places[: len(times)], base + (len(distinct) if entry is None else places[len(times) :])
        )

    @property
    def period(self) -> int:
        return len(self.times) + 1


class Network(NamedTuple):
    """Links that add up the draws' risk sets with no subtraction. The rows are the first nodes, the draws the last."""

    sources: Array
    targets: Array
    factors: Array
    nodes: int


class RiskSets:
    """Row i is at risk from the slot `firsts[i]` until `stops[i]`. One that never is has the weight 0.

    By slot, `deaths` is the events' weight and `draws` their count, with -1 for a spare.
    """

    def __init__(self, timeline: Timeline, events: Array, weights: Array, is_efron: bool) -> None:
        self.timeline, self.total_weight, events = timeline, float(weights.sum()), events & (weights > 0)
        moments, counts = np.unique(timeline.exits[events], return_counts=True)
        counts = counts if is_efron else np.ones(len(counts), np.int64)
        spares = timeline.period * np.arange(1, timeline.entries.max() // timeline.period + 2) - 1
        keys = np.r_[2 * moments + 1, 2 * moments[counts > 1], 2 * spares]
        draws = np.r_[counts, np.zeros(np.count_nonzero(counts > 1), np.int64), np.full(len(spares), -1)]
        order = np.argsort(keys, kind="stable")
        keys, self.draws = keys[order], draws[order]
        self.moments = keys // 2
        self.firsts, self.stops = (
            keys.searchsorted(2 * timeline.exits + events),
            keys.searchsorted(2 * timeline.entries),
        )
        self.weights = np.where(self.firsts < self.stops, weights, 0.0)
        self.used, self.events = np.flatnonzero(self.weights), self.weights * events
        self.deaths = np.bincount(self.firsts, self.events, len(keys))
        self.has_entry = bool((self.draws[self.stops[self.used]] >= 0).any())

    @property
    def are_nested(self) -> bool:
        """Within each stratum."""
        return not self.has_entry and bool(self.draws.all())

    @cached_property
    def slot_of_draws(self) -> Array:
        return np.repeat(np.arange(len(self.draws)), np.maximum(self.draws, 0))

    @cached_property
    def amounts(self) -> Array:
        """The weight of events in each draw, as a column."""
        return (self.deaths[self.slot_of_draws] / self.draws[self.slot_of_draws])[:, None]

    @cached_property
    def shares(self) -> Array:
        """That the tied rows have in each draw."""
        slots = self.slot_of_draws
        return (1 + np.arange(len(slots)) - slots.searchsorted(slots)) / self.draws[slots]

    @cached_property
    def components(self) -> Array:
        """For each row, a label that it shares with those whose risks compete with its own."""
        count = len(self.draws) + 1
        spans = np.bincount(self.firsts[self.used] + 1, minlength=count) - np.bincount(
            self.stops[self.used], None, count
        )
        return np.cumsum(np.cumsum(spans) == 0)[self.firsts]

    @cached_property
    def network(self) -> Network:
        """A stretch is cut at its roundest slot. The parts that end at one cut are nested, and so make a chain."""
        rows, count, slots = self.used, len(self.draws), self.slot_of_draws
        firsts, stops = self.firsts[rows], self.stops[rows]
        bits = np.frexp(firsts ^ (stops - 1))[1] - 1
        cuts = np.where((self.draws[stops] < 0) | (bits < 0), stops, (stops - 1) >> bits.clip(0) << bits.clip(0))
        is_cut, n = cuts < stops, len(self.weights)
        links, (nodes, slot_of_nodes) = _chains(rows, firsts, cuts, n)
        more, (others, mirrored) = _chains(rows[is_cut], count - stops[is_cut], count - cuts[is_cut], n + len(nodes))
        nodes, slot_of_nodes = np.r_[nodes, others], np.r_[slot_of_nodes, count - 1 - mirrored]
        tied = rows[self.draws[firsts] > 1]
        totals = n + len(nodes)  # a node for each slot; one of a tie has the tied rows alone
        drawn, is_tie = totals + count + np.arange(len(slots)), self.draws[slots] > 1
        is_read = self.draws[slot_of_nodes] <= 1
        links += [*more, (nodes[is_read], totals + slot_of_nodes[is_read]), (tied, totals + self.firsts[tied])]
        has_others = is_tie & (np.bincount(slot_of_nodes, minlength=count)[slots - 1] > 0)
        links += [(totals + slots[has_others] - 1, drawn[has_others]), (totals + slots, drawn)]
        sources, targets = (np.concatenate(ends).astype(np.uint32) for ends in zip(*links, strict=True))
        factors = np.r_[np.ones(len(sources) - len(slots)), self.shares]
        return Network(sources, targets, factors, totals + count + len(slots))

    def at(self, z: Array) -> "Risks":
        return Risks(self, z[:, 0])


def _chains(
    rows: Array, firsts: Array, stops: Array, start: int
) -> tuple[list[tuple[Array, Array]], tuple[Array, Array]]:
    """One chain of nodes from `start` on for the stretches with each stop. Return links, and nodes with slots."""
    ends, chain = np.unique(stops, return_inverse=True)
    lengths = np.zeros(len(ends), np.int64)
    np.maximum.at(lengths, chain, stops - firsts)
    after = start + offsets(lengths)[1:]
    nodes = np.arange(start, start + lengths.sum())
    inner = np.delete(nodes, after - 1 - start)
    return [(rows, after[chain] - (stops - firsts)), (inner, inner + 1)], (
        nodes,
        nodes + np.repeat(ends - after, lengths),
    )


class Risks:
    """Each row's share in each draw. A sum is in units of the greatest e^z in it, so no z is too large."""

    def __init__(self, sets: RiskSets, z: Array) -> None:
        self.sets, self.z, network, own = sets, z, sets.network, z[sets.used]
        self.drawn, top = slice(network.nodes - len(sets.amounts), None), own.max(initial=-np.inf)
        if top - own.min(initial=np.inf) < _NARROW:
            self.factors, self.tops, self.risks = (
                network.factors,
                np.full(len(sets.amounts), top),
                np.zeros((len(z), 1)),
            )
            self.risks[sets.used, 0] = sets.weights[sets.used] * np.exp(own - top)
        else:
            tops = np.r_[z, np.full(network.nodes - len(z), -np.inf)]
            maximise_along(network.sources, network.targets, tops)
            self.factors = network.factors * np.exp(tops[network.sources] - tops[network.targets])
            self.tops, self.risks = tops[self.drawn], sets.weights[:, None]
        self.sizes = self._sums(self.risks)

    def _passed(self, given: Array, place: slice, backwards: bool) -> Array:
        network = self.sets.network
        values = np.zeros((network.nodes, given.shape[1]))
        values[place] = given
        add_along(network.sources, network.targets, self.factors, values, backwards)
        return values

    def _sums(self, values: Array) -> Array:
        return self._passed(values, slice(len(self.z)), False)[self.drawn].copy()

    def surprises(self) -> Array:
        """Each event's loss, and 0 for the other rows."""
        sets, out = self.sets, np.zeros(len(self.z))
        rows, slots, count = np.flatnonzero(sets.events), sets.slot_of_draws, len(sets.draws)
        tops, own = np.zeros(count), sets.firsts[rows]
        tops[slots] = self.tops
        logs = np.bincount(slots, np.log(self.sizes[:, 0]), count)
        out[rows] = logs[own] / sets.draws[own] + (tops[own] - self.z[rows])
        return out

    def means(self, values: Array) -> Array:
        """Over each draw, by the rows' shares."""
        return self._sums(self.risks * values) / self.sizes

    def shared_out(self, amounts: Array) -> Array:
        """What each row gets when each draw shares out its amount."""
        return self.risks * self._passed(amounts / self.sizes, self.drawn, True)[: len(self.z)]
