"""Builders of graphs and of overlapping groups."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

from ..errors import ModelError
from ..options import as_number, is_position
from ..size_limits import check_size
from ..storage.labels import Labels, as_frame, column_labels, row_index
from ..storage.reading import as_plain, is_missing
from .built import record
from .index_sets import check_listing
from .trees import standard_columns

_CORRELATIONS_AT_ONCE = 2**22
_BYTES_PER_EDGE = 400  # in networkx


def correlation_graph(Y: Any, threshold: float) -> nx.Graph:
    """The graph of the graph-guided fused lasso (Kim, Sohn and Xing 2009), with a node for each column 0..k-1.

    It links the columns of Y whose absolute correlation exceeds the threshold. The signed correlation is the weight.
    """
    cut = as_number(threshold)
    if cut is None or not 0 <= cut <= 1:
        raise ModelError(f"threshold is an absolute correlation, from 0 to 1, not {threshold!r}.")
    columns = standard_columns(Y)
    k = columns.shape[1]
    found, count, height = [], 0, max(1, _CORRELATIONS_AT_ONCE // k)
    for start in range(0, k, height):
        block = np.clip(np.triu(columns[:, start : start + height].T @ columns[:, start:], 1), -1, 1)
        u, v = np.nonzero(np.abs(block) > cut)
        found.append((u + start, v + start, block[u, v]))
        count += len(u)
        check_size("memory", _BYTES_PER_EDGE * count, f"A graph of {count:,} edges or more", "Use a higher threshold")
    graph = _unlinked(k, column_labels(Y, "Y"))
    for edges in found:
        graph.add_weighted_edges_from(zip(*(values.tolist() for values in edges), strict=True))
    return graph


def chain_graph(by: Any) -> nx.Graph:
    """Links each variable to the next where their labels in `by` agree, such as probes within a chromosome."""
    names, by = row_index(by), as_plain(by, "by")
    is_sequence = isinstance(by, Iterable) and not isinstance(by, str | Mapping | set) and as_frame(by, "by") is None
    labels = list(by) if is_sequence and getattr(by, "ndim", 1) == 1 else []
    if not labels:
        raise ModelError("by must be a sequence with one label a variable. For one unbroken chain, use Fused().")
    for position, label in enumerate(labels):
        if is_missing(label):
            raise ModelError(f"Variable {position} has no label in `by`. Give it one, of its own to leave it unlinked.")
    graph = _unlinked(len(labels), names)
    graph.add_edges_from((j, j + 1) for j in range(len(labels) - 1) if labels[j] == labels[j + 1])
    return graph


def _unlinked(size: int, names: Labels) -> nx.Graph:
    graph = record(nx.Graph(), size, names)
    graph.add_nodes_from(range(size))
    return graph


def contiguous_groups(shape: Any) -> list[list[int]]:
    """Groups under which supports are intervals or rectangles (Jenatton, Audibert and Bach 2009).

    For each axis in turn: its proper prefixes, then its proper suffixes, shortest first, as positions in C order.
    """
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(is_position(size) and size > 0 for size in sizes) or max(sizes, default=1) < 2:
        raise ModelError(f"shape is a positive integer or a tuple of them, with two entries or more, not {shape!r}.")
    sizes = tuple(map(int, sizes))
    members = math.prod(sizes) * (sum(sizes) - len(sizes))
    check_listing(members, f"Listing the groups of shape {sizes}", "Use L1() + TotalVariation()")
    positions, groups = np.arange(math.prod(sizes)).astype(object).reshape(sizes), []  # the lists share their integers
    for axis, size in enumerate(sizes):
        spans = [range(length) for length in range(1, size)] + [range(size - length, size) for length in range(1, size)]
        groups += [positions.take(span, axis).ravel().tolist() for span in spans]
    return groups


def hierarchy_groups(terms: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    """For `loss.terms`: one group a term, with its own columns and those of the terms that it contains.

    Under `LatentGroupNorm` with `weights="sqrt_size"`, an interaction then enters only with its main effects.
    """
    if not isinstance(terms, Mapping) or not all(isinstance(term, str) for term in terms):
        raise ModelError("hierarchy_groups takes a mapping from terms such as 'a:b' to their columns. Pass loss.terms.")
    known = {factors_of(term): term for term in terms}
    return {
        term: [
            column
            for count in range(1, len(factors) + 1)
            for part in map(frozenset, combinations(sorted(factors), count))
            for column in (terms[known[part]] if part in known else ())
        ]
        for factors, term in known.items()
    }


def factors_of(term: str) -> frozenset[str]:
    """Colons join them, except within backticks or brackets."""
    factors, depth = [""], 0
    for piece in re.findall(r"`[^`]*`|.", term):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == ":" and depth <= 0:
            factors.append("")
        else:
            factors[-1] += piece
    return frozenset(factors)
