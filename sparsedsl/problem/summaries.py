"""A point, described in the terms of the model's structures."""

from typing import Any

import numpy as np

from ..atoms import GroupNorms
from ..compiler.model import Model
from ..errors import plain
from ..language.expressions import Point


def active_groups(model: Model, point: Point) -> list[Any]:
    """Of the penalties that name their groups. Where none does, the groups are numbered in the order written."""
    pieces = [piece for piece in model.pieces if isinstance(piece.function, GroupNorms)]
    active, seen = [], 0
    for piece in [piece for piece in pieces if piece.function.names is not None] or pieces:
        atom = piece.function
        live = np.flatnonzero(atom.norms(piece.argument(point)))
        if atom.names is None:
            active += (seen + live).tolist()
        else:
            active += [plain(atom.names[i]) for i in np.sort(live if atom.order is None else atom.order[live])]
        seen += len(atom.sets)
    return active
