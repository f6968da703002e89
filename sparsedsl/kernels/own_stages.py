"""Stages made of a user's functions of one entry or one group.

Each set of functions gets a subclass of `EachEntry` or `EachGroup` that is named after their fingerprint, so the
kernels that take it are cached apart from all others. `parameters` has one tuple for each of `METHODS`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from .blocks import block_prox, block_value, index
from .jit import dispatched, helper, kernel
from .norm_root import dual_by_prox, own_prox, own_value
from .snapshot import compiled_copy, fingerprint

METHODS = "value", "prox", "conjugate"


@dispatched
def own_conjugate(self: Any, v: Any) -> Any:
    """Of one entry or one group."""


@dispatched
def block_conjugate(self: Any, block: int, at: int, size: int, v: Array) -> Any:
    """The conjugate of the block's penalty."""


class EachEntry(NamedTuple):
    """An entry of weight 0 is left alone."""

    weights: Array
    scale: float
    parameters: Any

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        for i in range(size):
            weight = step * self.scale * self.weights[index(at + i)]
            if weight > 0.0:
                v[i] = own_prox(self, v[i], weight)

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        total = 0.0
        for i in range(size):
            if self.weights[index(at + i)] > 0.0:
                total += self.weights[index(at + i)] * own_value(self, v[i])
        return self.scale * total

    def block_conjugate(self, block: int, at: int, size: int, v: Array) -> float:
        total = 0.0
        for i in range(size):
            weight = self.scale * self.weights[index(at + i)]
            if weight > 0.0:
                total += weight * own_conjugate(self, v[i] / weight)
        return total


class EachGroup(NamedTuple):
    """Block b has the groups `spans[b]:spans[b + 1]`, and group g its places `members[starts[g]:starts[g + 1]]`."""

    weights: Array
    scale: float
    parameters: Any
    spans: Array
    starts: Array
    members: Array
    work: Array

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        for g in range(self.spans[block], self.spans[block + 1]):
            weight = step * self.scale * self.weights[g]
            if weight > 0.0:
                own, start = _gathered(self, g, v, 1.0), self.starts[g]
                own_prox(self, own, weight)
                for i in range(len(own)):
                    v[self.members[index(start + i)]] = own[i]

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        total, free_size, starts, members = 0.0, -1, self.starts, self.members
        for g in range(self.spans[block], self.spans[block + 1]):
            is_zero = True
            for place in range(starts[g], starts[g + 1]):
                is_zero &= v[members[index(place)]] == 0.0
            if is_zero and starts[g + 1] - starts[g] == free_size:  # most groups are zero, and one call serves them
                continue
            own = own_value(self, _gathered(self, g, v, 1.0))
            total += self.weights[g] * own
            if is_zero and own == 0.0:
                free_size = starts[g + 1] - starts[g]
        return self.scale * total

    def block_conjugate(self, block: int, at: int, size: int, v: Array) -> float:
        total = 0.0
        for g in range(self.spans[block], self.spans[block + 1]):
            weight = self.scale * self.weights[g]
            total += weight * own_conjugate(self, _gathered(self, g, v, 1 / weight))
        return total


@helper
def _gathered(stage: Any, g: int, v: Array, factor: float) -> Array:
    start, work = stage.starts[g], stage.work
    size = stage.starts[g + 1] - start
    for i in range(size):
        work[i] = factor * v[stage.members[index(start + i)]]
    return work[:size]


def own_kind(base: type, functions: Mapping[str, tuple[str, Any]]) -> type:
    """The stage for some of `METHODS`, each given as its name in messages and its function."""
    tag = fingerprint(base.__name__, tuple(functions.items()))
    name = f"{base.__name__}_{tag}"
    if name not in globals():  # a cached kernel finds its kinds here again by name
        members: dict[str, Any] = {"__slots__": (), "__module__": __name__}
        for method, (shown, function) in functions.items():
            guard = _number if method != "prox" else _entry_prox if base is EachEntry else _group_prox
            guarded = guard(compiled_copy(function, tag + method), METHODS.index(method), shown)
            guarded.__qualname__, members[f"own_{method}"] = f"{name}_{method}", guarded
        globals().setdefault(name, type(name, (base,), members))
    return globals()[name]


def _raised(name: str) -> str:
    return f"{name} raised an exception, or indexed past an array's end. Call it from Python to see where."


# numba cannot raise inside an `except` block, so each of these raises after it.
def _number(function: Any, place: int, name: str) -> Any:
    raised, undefined = _raised(name), f"{name} returned NaN. It must return a number, or inf outside its domain."

    def call(self: Any, x: Any) -> float:
        arguments, result, has_raised = (x, *self.parameters[place]), 0.0, False
        try:
            result = float(function(*arguments))
        except Exception:
            has_raised = True
        if has_raised:
            raise ModelError(raised)
        if math.isnan(result):
            raise ModelError(undefined)
        return result

    return call


def _entry_prox(function: Any, place: int, name: str) -> Any:
    raised, undefined = _raised(name), f"{name} returned NaN or inf. It must return a finite number."

    def call(self: Any, v: float, step: float) -> float:
        arguments, result, has_raised = (v, step, *self.parameters[place]), 0.0, False
        try:
            result = float(function(*arguments))
        except Exception:
            has_raised = True
        if has_raised:
            raise ModelError(raised)
        if not math.isfinite(result) and math.isfinite(v * v):  # a trial step that overflowed is not its fault
            raise ModelError(undefined)
        return result

    return call


def _group_prox(function: Any, place: int, name: str) -> Any:
    raised, misshapen = _raised(name), f"{name} returned the wrong shape. It must return one number for each of v's."
    undefined = f"{name} returned NaN or inf. It must return finite numbers, also where v is all zero."

    def call(self: Any, v: Array, step: float) -> None:
        arguments, given, found, size = (v, step, *self.parameters[place]), 0.0, 0.0, -1
        for i in range(len(v)):
            given += v[i] * v[i]
        try:
            result = function(*arguments)
            size = len(result)
            for i in range(min(size, len(v))):
                v[i] = result[i]
                found += abs(v[i])
        except Exception:
            size = -1
        if size < 0:
            raise ModelError(raised)
        if size != len(v):
            raise ModelError(misshapen)
        if not math.isfinite(found) and math.isfinite(given):
            raise ModelError(undefined)

    return call


# These take a stage with one block, which is the whole of v.
@kernel
def whole_value(stage: Any, v: Array) -> float:
    return block_value(stage, 0, 0, len(v), v)


@kernel
def whole_prox(stage: Any, v: Array, step: float) -> None:
    block_prox(stage, 0, 0, len(v), v, step)


@kernel
def whole_conjugate(stage: Any, v: Array) -> float:
    return block_conjugate(stage, 0, 0, len(v), v)


@kernel
def whole_dual_norm(stage: Any, v: Array) -> float:
    """Of groups. One prox shows most of them to lie below the largest so far."""
    level = 0.0
    for g in range(len(stage.weights)):
        own, weight, is_above = _gathered(stage, g, v, 1.0), stage.scale * stage.weights[g], False
        if 0.0 < level < np.inf:
            own_prox(stage, own, level * weight)
        for i in range(len(own)):
            is_above |= own[i] != 0.0
        if is_above:
            level = max(level, dual_by_prox(stage, _gathered(stage, g, v, 1.0)) / weight)
    return level
