"""The rewrite that splits a model whose variables fall into sets that share no term and no constraint."""

from typing import Any
from weakref import WeakKeyDictionary

import networkx as nx

from ..language.data_term import DataTerm
from .compiled import Compiled
from .model import Model

_known: WeakKeyDictionary[Compiled, list[Compiled]] = WeakKeyDictionary()


def independent_blocks(compiled: Compiled) -> list[Compiled]:
    """Two or more, or none."""
    if len(compiled.losses) < 2 or compiled.model.counts:
        return []
    if compiled not in _known:
        _known[compiled] = [Compiled(block, presolves=False) for block in _split(compiled.solved)]
    return _known[compiled]


def _split(model: Model) -> list[Model]:
    """Each block has a loss. Variables that no loss reaches join the first."""
    joined: Any = nx.utils.UnionFind()
    for piece in model.pieces:
        joined.union(*(v.uid for v in piece.expression.variables()), *([piece.price] if piece.price else []))
    losses = [piece.expression for piece in model.pieces if isinstance(piece.function, DataTerm)]
    if not all(piece.expression.parts for piece in model.pieces):
        return []
    blocks: dict[Any, list[Any]] = {joined[loss.parts[0][0].uid]: [] for loss in losses}
    first = next(iter(blocks.values()))
    for variable in model.variables:
        blocks.get(joined[variable.uid], first).append(variable)
    is_shared = any(joined[price] not in blocks for price in model.budgets)
    return [] if len(blocks) < 2 or is_shared else model.split(list(blocks.values()))
