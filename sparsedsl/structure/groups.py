"""Every way to give groups. They are copied when a term is built, and matched to variables when it is compiled."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np

from ..arrays import Array
from ..errors import ModelError, counted, plain, some, warn
from ..options import is_position
from ..storage.labels import as_frame, ordered_levels, row_index
from ..storage.reading import as_plain, is_missing
from .axis import UNKNOWN, Axis, Reading
from .hierarchy import Hierarchy
from .index_sets import IndexSets

_HOW = "Give a block size, one label a variable, lists of members, a mapping of them, or a networkx DiGraph."


@dataclass(frozen=True)
class Groups:
    """Set g of `sets` is the group `names[source[g]]`. Names and weights are in the order that the user gave."""

    sets: IndexSets
    source: Array
    names: Sequence[Any]
    weights: Sequence[Any] | None = None


@dataclass(frozen=True)
class Blocks:
    size: int

    def match(self, axis: Axis, drop: bool) -> Groups:
        count, rest = divmod(axis.size, self.size)
        if rest:
            raise ModelError(f"Blocks of {self.size} do not divide {axis.size} variables. Give one label a variable.")
        return Groups(IndexSets.listed([self.size] * count, np.arange(axis.size)), np.arange(count), range(count))


@dataclass(frozen=True)
class Labels:
    codes: Array
    names: Sequence[Any]
    keys: Sequence[Any] | None  # of the variables, where the labels came with them

    def match(self, axis: Axis, drop: bool) -> Groups:
        if self.keys is not None:
            positions = _known(self.keys, axis.find(self.keys, "index"), axis, drop)
        elif len(self.codes) == axis.size:
            positions = np.arange(axis.size)
        else:
            raise ModelError(
                f"There are {len(self.codes)} group labels for {axis.size} variables. Give one label a variable, and "
                "check the axis. To list members, nest the lists: [[0, 1, 2]] is one group."
            )
        codes, positions = self.codes[positions >= 0], positions[positions >= 0]
        labelled = np.bincount(positions, minlength=axis.size)
        if (labelled != 1).any():
            wrong = some(map(axis.name, np.flatnonzero(labelled != 1)))
            raise ModelError(f"Each variable needs exactly one group label, and these have none or several: {wrong}.")
        source, sizes = np.unique(codes, return_counts=True)
        return Groups(IndexSets.listed(sizes, positions[np.argsort(codes, kind="stable")]), source, self.names)


@dataclass(frozen=True)
class Lists:
    sizes: Array
    keys: Sequence[Any] | Array
    names: Sequence[Any]

    def match(self, axis: Axis, drop: bool) -> Groups:
        holder = np.repeat(np.arange(len(self.sizes)), self.sizes)
        positions = _known(self.keys, axis.find(self.keys, "either"), axis, drop)
        holder, positions = holder[positions >= 0], positions[positions >= 0]
        _refuse_repeats(holder, positions, self.names, axis)
        sizes = np.bincount(holder, minlength=len(self.sizes))
        return Groups(IndexSets.listed(sizes[sizes > 0], positions), np.flatnonzero(sizes), self.names)


@dataclass(frozen=True)
class Nodes:
    graph: Hierarchy

    def match(self, axis: Axis, drop: bool) -> Groups:
        graph = self.graph
        if graph.size not in (None, axis.size):
            raise ModelError(
                f"This tree was built for {graph.size} variables, but its axis has {axis.size}. "
                "Build it for the same variables, and use axis=0 for a tree over features or axis=1 for outputs."
            )
        if graph.members is None:
            leaves = [graph.nodes[leaf] for leaf in np.flatnonzero(graph.is_leaf)] if axis.by_number else []
            reading: Reading = "index" if axis.are_labels(leaves, "labels") else "positions"
            holder, positions = np.arange(len(graph.nodes)), axis.find(graph.keys, reading)
            unknown = [graph.nodes[leaf] for leaf in np.flatnonzero(graph.is_leaf & (positions == UNKNOWN))]
            _report_unknown(unknown, positions, axis, drop, "A leaf of the graph must hold a variable, but")
        else:
            holder = np.repeat(np.arange(len(graph.nodes)), [len(members) for members in graph.members])
            keys = list(chain.from_iterable(graph.members))
            is_built = graph.size is not None
            found = axis.find_built(keys, graph.variable_names, "The tree's input") if is_built else axis.find(keys)
            positions = _known(keys, found, axis, drop)
            _refuse_repeats(holder[positions >= 0], positions[positions >= 0], graph.nodes, axis)
        sets, source = graph.index_sets(holder[positions >= 0], positions[positions >= 0])
        return Groups(sets, source, graph.nodes, graph.weights)


GroupSpec = Blocks | Labels | Lists | Nodes


def matched(spec: GroupSpec, axis: Axis, drop: bool) -> Groups:
    groups = spec.match(axis, drop)
    if axis.spared is None:
        return groups
    sets, kept = groups.sets.without(axis.spared)
    return replace(groups, sets=sets, source=groups.source[kept])


def read_groups(groups: Any) -> GroupSpec:
    """A private copy of the groups, checked as far as is possible without the variables."""
    if isinstance(groups, nx.Graph):
        return Nodes(Hierarchy(groups))
    index, levels = row_index(groups), ordered_levels(groups, "groups")
    if is_position(groups := as_plain(groups, "groups")):
        if groups < 1:
            raise ModelError(f"A block size must be at least 1, not {groups}.")
        return Blocks(int(groups))
    if isinstance(groups, str | set | frozenset) or not isinstance(groups, Iterable) or as_frame(groups, "groups"):
        raise ModelError(f"A {type(groups).__name__} does not define groups. {_HOW}")
    keys = list(groups) if isinstance(groups, Mapping) else None if index is None else list(index)
    items = list(groups.values() if isinstance(groups, Mapping) else groups)
    if not set(map(type, items)) <= {list, tuple, str, int, np.ndarray, np.int64, np.str_}:
        items = [as_plain(item, "A group") for item in items]
    lists = {
        kind for kind in set(map(type, items)) if issubclass(kind, Collection) and not issubclass(kind, str | bytes)
    }
    listed = list(map(lists.__contains__, map(type, items)))
    if not items:
        raise ModelError(f"There are no groups. {_HOW}")
    if all(listed):
        return _read_lists(items, range(len(items)) if keys is None else keys)
    if any(listed) or isinstance(groups, Mapping):
        raise ModelError(
            f"Each group must be a collection of members, but one is {plain(items[listed.index(False)])!r}. Wrap a "
            "single member in a list. For one label a variable, pass a list or a Series."
        )
    return _read_labels(items, keys, levels)


def _read_lists(items: list[Any], names: Sequence[Any]) -> Lists:
    sizes = np.fromiter(map(len, items), np.int64, len(items))
    if not sizes.all():
        raise ModelError(f"Group {plain(names[int(np.argmin(sizes))])!r} is empty. Give it members, or remove it.")
    if all(isinstance(item, np.ndarray) and item.ndim == 1 and item.dtype.kind == "i" for item in items):
        return Lists(sizes, np.concatenate(items), names)
    keys = list(chain.from_iterable(items))
    for key in keys:
        if not (isinstance(key, str) or is_position(key)):
            raise ModelError(f"A group's member must be a position (an integer) or a name (a string), not {key!r}.")
    return Lists(sizes, keys, names)


def _read_labels(items: list[Any], keys: list[Any] | None, levels: list[Any] | None) -> Labels:
    for place, label in enumerate(items):
        if is_missing(label):
            raise ModelError(
                f"Variable {place if keys is None else keys[place]!r} has no group label. "
                "Give it one; a weight of 0 leaves a group unpenalised."
            )
    labels = [plain(label) for label in items]
    try:
        names = sorted(
            set(labels), key=None if levels is None else {own: i for i, own in enumerate(levels)}.__getitem__
        )
    except TypeError:
        raise ModelError(f"Group labels must be of one sortable type, but they are {some(set(labels))}.") from None
    code = {name: number for number, name in enumerate(names)}
    return Labels(np.array([code[label] for label in labels]), names, keys)


def _known(keys: Sequence[Any] | Array, positions: Array, axis: Axis, drop: bool) -> Array:
    unknown = [keys[place] for place in np.flatnonzero(positions == UNKNOWN).tolist()]
    _report_unknown(unknown, positions, axis, drop, "A group has an unknown member:")
    return positions


def _report_unknown(keys: list[Any], positions: Array, axis: Axis, drop: bool, lead: str) -> None:
    if not keys:
        return
    none_known = (positions == UNKNOWN).all()
    known = "" if axis.labels is None else f" No name matches the variables', which are {some(axis.labels)}."
    for key in keys:
        is_name = isinstance(key, str) or (is_position(key) and bool(axis.by_number))
        if none_known or not (drop and is_name):
            hint = known if none_known else " To skip unknown names, pass missing='drop'."
            raise ModelError(f"{lead} {axis.why_unknown(key)}{hint * is_name}")
    names = dict.fromkeys(keys)
    warn(f"Dropped {counted(len(names), 'unknown name')} from the groups: {some(names)}.")


def _refuse_repeats(holder: Array, positions: Array, names: Sequence[Any], axis: Axis) -> None:
    pairs = np.sort(holder * axis.size + positions)
    for pair in pairs[1:][pairs[1:] == pairs[:-1]][:1]:
        group, position = divmod(int(pair), axis.size)
        raise ModelError(f"Group {plain(names[group])!r} lists {axis.name(position)!r} twice. List each member once.")
