"""A point, described in the terms of the model's structures."""

from collections import Counter
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Differences, GroupNorms
from ..atoms.latent import LatentNorms
from ..atoms.opaque import Opaque
from ..compiler.model import Model, Piece, whitening_of
from ..errors import ModelError, plain, some
from ..language.concave import opened
from ..language.expressions import Point
from ..language.penalty import Penalty
from ..language.scalars import Multiplier
from ..language.terms import Term
from ..penalties.differences import Fused, TotalVariation
from ..penalties.separable import GroupPenalty
from ..structure.ties import classes

GroupTable = dict[str, Any]


def _terms(model: Model) -> list[Term]:
    sums = [model.objective, *(budget.term for budget in (model.budgets | model.counts).values())]
    return [term for total in sums for _, term, _ in opened(total)]


def _penalties(model: Model, given: Any) -> list[Penalty]:
    """The model's penalties, or those among them that a given term holds."""
    own = {id(term): term for term in _terms(model) if isinstance(term, Penalty)}
    if given is None:
        return list(own.values())
    own = {id(term.as_written or term): term for term in own.values()}
    wanted = dict.fromkeys(id(term) for _, term, _ in opened(given)) if isinstance(given, Term) else {id(given): None}
    if not wanted.keys() <= own.keys():
        raise ModelError(f"{given!r} is not a penalty of this model. Pass the very object that the model holds.")
    return [own[key] for key in wanted]


def _pieces(model: Model, penalties: list[Penalty]) -> list[Piece]:
    """Of each penalty's first use, where the model has it several times."""
    uses = Counter(id(term) for term in _terms(model))
    found: dict[int, list[Piece]] = {id(penalty): [] for penalty in penalties}
    for piece in model.pieces:
        found.get(id(piece.source), []).append(piece)
    return [piece for key, own in found.items() for piece in own[: len(own) // uses[key]]]


def _grouped(model: Model, given: Any) -> list[tuple[Piece, GroupNorms | LatentNorms]]:
    """The pieces that name their groups; where none does, those with unnamed groups."""
    found, pieces = [], []
    for term in _penalties(model, given):
        if isinstance(term, GroupPenalty):  # its atom has only the groups with a weight, and no names
            expression = model.argument_of(term)
            pieces.append(Piece(term.groups_on(model.domain_of(term, expression)), expression, term, Multiplier()))
    others = [p for p in _penalties(model, given) if not isinstance(p, Fused | TotalVariation | GroupPenalty)]
    for piece in _pieces(model, others) + pieces:
        atom = piece.function
        atom = getattr(atom.penalty, "groups", None) if isinstance(atom, Opaque) else getattr(atom, "groups", atom)
        if isinstance(atom, GroupNorms | LatentNorms):
            found.append((piece, atom))
    return [(piece, atom) for piece, atom in found if atom.names is not None] or found


def _table(grouped: list[tuple[Piece, GroupNorms | LatentNorms]], point: Point) -> GroupTable:
    """The groups in the order given. Those without names are numbered."""
    table: GroupTable = {"name": [], "size": [], "weight": [], "norm": []}
    for piece, atom in grouped:
        source = np.arange(len(atom.sets)) if atom.order is None else atom.order
        order, seen = np.argsort(source), len(table["name"])
        table["name"] += [seen + i if atom.names is None else plain(atom.names[i]) for i in source[order].tolist()]
        weights = np.where(getattr(atom, "fixed", False), np.inf, atom.weights)
        for column, values in (
            ("size", atom.sets.sizes if (whitening := whitening_of(piece)) is None else whitening.groups.sizes),
            ("weight", weights),
            ("norm", atom.norms(piece.argument(point))),
        ):
            table[column] += values[order].tolist()
    return table


def group_names(model: Model) -> list[Any]:
    return _table(_grouped(model, None), {variable: np.zeros(variable.shape) for variable in model.variables})["name"]


def active_groups(model: Model, point: Point) -> list[Any]:
    table = _table(_grouped(model, None), point)
    return [name for name, norm in zip(table["name"], table["norm"], strict=True) if norm]


def group_table(model: Model, point: Point, given: Any) -> GroupTable:
    if not (grouped := _grouped(model, given)):
        raise ModelError("groups() needs a penalty with groups, such as GroupNorm, and there is none.")
    if len(named := {id(piece.source): piece.source for piece, atom in grouped if atom.names is not None}) > 1:
        raise ModelError(f"Several penalties have groups: {some(named.values(), 3)}. Pass one, as in groups(penalty).")
    return _table(grouped, point)


def segments(model: Model, point: Point, given: Any) -> Array:
    penalties = _penalties(model, given)
    pieces = [piece for piece in _pieces(model, penalties) if isinstance(piece.function, Differences)]
    declaring = {id(piece.source) for piece in pieces}
    for term in penalties:
        # An isotropic penalty, or one on a graph with no edge, declares no differences.
        if isinstance(term, Fused | TotalVariation) and id(term) not in declaring:
            expression = model.argument_of(term)
            pieces.append(Piece(term.differences_on(model.domain(expression)), expression, term, Multiplier()))
    if not pieces:
        raise ModelError("segments() needs Fused, TotalVariation or TrendFilter(0), and there is none.")
    if len(pieces) > 1:
        sources = some((piece.source for piece in pieces), 3)
        raise ModelError(f"Several penalties fuse: {sources}. Pass one, as in segments(penalty).")
    atom, x = pieces[0].function, pieces[0].argument(point)
    labels = classes(x.size, *atom.ties(x)[:2]).reshape(x.shape)
    if atom.joint and atom.axis is not None and x.ndim == 2:
        labels = np.unique(labels.take(0, 1 - atom.axis), return_inverse=True)[1]
    return labels
