"""What a labelled input says about a variable that has no names of its own.

A frame that multiplies such a variable claims that its entries are the frame's columns. Expressions carry their claims,
and where two meet, the later one reads the variable in the order of the earlier.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..errors import ModelError, some
from ..storage.labels import Labels, is_count, order_of, picked
from .linear_maps import Chain, Gather, Product, entries_of, extended, is_simple

Variable = Any  # expressions hold claims, so their classes come later
Parts = tuple[tuple[Variable, Chain], ...]


@dataclass(frozen=True, eq=False)
class Claim:
    """The entries at the sorted `positions` of one axis have these labels.

    It is `firm` if it is about the variable itself. One about a slice leaves other slices free to have other labels.
    """

    positions: Array
    labels: Labels
    is_firm: bool


Claims = Mapping[tuple[Variable, int], Claim]


def followed(places: Array, shape: Shape, axis: int, sources: Array, origin: Shape) -> Iterator[tuple[int, Array]]:
    """The entries `places` of an array come from the entries `sources` of another, whose shape is `origin`.

    It yields each axis of the other that `axis` runs along without repeats, and where each index is from, or -1.
    """
    own = np.unravel_index(places, shape)[axis]
    for other, index in enumerate(np.unravel_index(sources, origin) if origin and len(places) else ()):
        found = np.full(shape[axis], -1)
        found[own] = index
        if (found[own] == index).all() and len(np.unique(known := found[found >= 0])) == len(known):
            yield other, found


def claims_of(parts: Parts, shape: Shape, axis: int, labels: Labels) -> Iterator[Claims]:
    """What follows for the variables, if one axis of their expression has these labels."""
    for variable, chain in parts:
        is_output = len(chain) == 1 and isinstance(chain[0], Product) and axis == 1
        if (not chain and variable.shape == shape) or (is_output and variable.shape[1:] == shape[1:]):
            yield {(variable, axis): Claim(np.arange(shape[axis]), labels, True)}
        elif is_simple(chain):
            places, sources, _ = entries_of(chain, variable.size)
            for own, found in followed(places, shape, axis, sources, variable.shape):
                order = np.argsort(found)[np.count_nonzero(found < 0) :]
                if len(order) > 1:
                    yield {(variable, own): Claim(found[order], picked(labels, order), False)}


def firm_claims(names: Mapping[Variable, tuple[Labels, ...]]) -> dict[tuple[Variable, int], Claim]:
    return {
        (variable, axis): Claim(np.arange(variable.shape[axis]), labels, True)
        for variable, axes in names.items()
        for axis, labels in enumerate(axes[: variable.ndim])
        if labels is not None
    }


def settle(parts: Parts, claims: Claims, known: dict[tuple[Variable, int], Claim]) -> Parts:
    """The parts, reading their variables in the order that is `known`, which gains what the claims add."""
    for (variable, axis), claim in claims.items():
        if (earlier := known.setdefault((variable, axis), claim)) is claim:
            continue
        shared, theirs, own = np.intersect1d(earlier.positions, claim.positions, True, return_indices=True)
        wanted, given = picked(earlier.labels, theirs), picked(claim.labels, own)
        if len(shared) and not (claim.is_firm and earlier.is_firm) and set(wanted).isdisjoint(claim.labels):
            known[variable, axis] = claim if claim.is_firm else earlier
            continue
        order = order_of(given, wanted, f"One input that meets {variable}", "another")
        if order is not None and len(shared) < len(claim.positions):
            raise ModelError(
                f"Two inputs have the labels {some(wanted)} of {variable} in different orders. Give them one order."
            )
        if order is not None:
            sources = np.arange(variable.shape[axis])
            sources[shared[order]] = shared
            first: Chain = (Gather(variable.positions.take(sources, axis).ravel(), variable.size),)
            parts = tuple((v, reduce(extended, chain, first) if v.uid == variable.uid else chain) for v, chain in parts)
        known[variable, axis] = _joined(earlier, claim, own, order is None)
    return parts


def _joined(earlier: Claim, claim: Claim, shared: Array, is_in_place: bool) -> Claim:
    if len(shared) == len(earlier.positions):
        if len(shared) < len(claim.positions) or (is_in_place and is_count(earlier.labels)):
            earlier = replace(claim, is_firm=earlier.is_firm)
        return replace(earlier, is_firm=earlier.is_firm or claim.is_firm)
    if len(shared) == len(claim.positions):
        return earlier
    labels: list[Any] = [*earlier.labels, *claim.labels]
    positions, places = np.unique(np.r_[earlier.positions, claim.positions], return_index=True)
    return Claim(positions, picked(labels, places), False)
