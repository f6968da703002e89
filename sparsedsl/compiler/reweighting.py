"""The convex model that lies above one with concave penalties, and touches it at a point."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..atoms import Magnitudes
from ..atoms.entrywise import Slopes
from ..atoms.latent import LatentNorms
from ..atoms.sums import Norms, is_nuclear
from ..errors import ModelError
from ..language.expressions import Point, only_picks
from ..language.scalars import Multiplier, Values
from .compiled import Compiled
from .model import Piece, as_seen, unwrapped

# A linear map has no exact zeros. An entry counts as one below these shares of the largest, or of what cancels.
_OF_LARGEST, _OF_CANCELLED = 1e-7, 1e-9


class Position(NamedTuple):
    """A point, with the sizes of each wrapped piece's norms. Latent groups' sizes do not follow from the point."""

    point: Point
    sizes: list[Array]


class Reweighting:
    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.model, self.pieces = compiled, compiled.model, compiled.model.concave
        self.norms = [Norms(piece.function, piece.expression.shape) for piece in self.pieces]
        self.wraps = [piece.wrap for piece in self.pieces if piece.wrap]
        self.has_parts = any(isinstance(own.atom, LatentNorms) for own in self.norms)
        self._others = copy.copy(self.model)
        self._others.pieces = [piece for piece in self.model.pieces if piece.wrap is None]

    def at(self, point: Point, slopes: list[Array] | None = None) -> Position:
        """`slopes` are the weights of the model that the point solves."""
        found = []
        for number, (piece, norms) in enumerate(zip(self.pieces, self.norms, strict=True)):
            own = None if slopes is None else slopes[number]
            sizes = norms.sizes(piece.argument(point), own)
            if not (only_picks(piece.expression) or norms.is_fusion or is_nuclear(piece.function)):
                rng = np.random.default_rng(0)
                flipped = {key: value * rng.choice([-1, 1], value.shape) for key, value in point.items()}
                noise = max(_OF_LARGEST * sizes.max(), _OF_CANCELLED * np.abs(piece.argument(flipped)).max())
                sizes = np.where(sizes > noise, sizes, 0.0)
                sizes = sizes if own is None else np.where(own < np.inf, sizes, 0.0)
            found.append(sizes)
        return Position(point, found)

    def objective(self, position: Position, values: Values) -> float:
        triples = zip(self.wraps, self.norms, position.sizes, strict=True)
        concave = sum(wrap.value(sizes, norms.weights, values) for wrap, norms, sizes in triples)
        return self._others.total(position.point, values) + concave

    def slopes(self, position: Position, values: Values) -> list[Array]:
        triples = zip(self.wraps, self.norms, position.sizes, strict=True)
        return [wrap.slopes(sizes, norms.weights, values) for wrap, norms, sizes in triples]

    def convex(self, position: Position, slopes: list[Array], values: Values) -> Compiled:
        model, new = copy.copy(self.model), dict[Piece, list[Piece]]()
        for piece, norms, own in zip(self.pieces, self.norms, slopes, strict=True):
            plain = replace(piece, multiplier=Multiplier(), wrap=None)
            if is_nuclear(piece.function):
                new[piece] = _with_tangent(piece, plain, position.point, own, values)
                continue
            atoms = norms.with_weights(own).finite_and_fixed(piece.expression.shape)
            pairs = (unwrapped(atom, piece.expression) for atom in atoms)
            new[piece] = [replace(plain, function=atom, expression=x) for atom, x in pairs if not _is_void(atom)]
        model.pieces = [own for piece in model.pieces for own in new.get(piece, [piece])]
        return Compiled(model, self.compiled)


def _is_void(atom: object) -> bool:
    return isinstance(atom, Magnitudes) and not np.any(atom.weights)


def _with_tangent(piece: Piece, plain: Piece, point: Point, slopes: Array, values: Values) -> list[Piece]:
    """Less its slope at 0 times the nuclear norm, the penalty is concave and smooth, and so below its tangent."""
    assert piece.wrap is not None
    if (steepest := float(piece.wrap.slopes(np.zeros(1), np.ones(1), values)[0])) == np.inf:
        name = type(piece.wrap.function).__name__
        raise ModelError(f"{name} is infinitely steep at 0, so no nuclear norm bounds it. Use LogSum, MCP or SCAD.")
    left, _, right = np.linalg.svd(piece.argument(point), full_matrices=False)
    tangent = Slopes(((left * (slopes - steepest)) @ right).ravel())
    linear = replace(plain, function=tangent, expression=as_seen(piece.expression))
    return [replace(plain, multiplier=Multiplier(steepest)), *[linear] * bool(tangent.weights.any())]
