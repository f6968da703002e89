"""A quick search for a chord that lies below a user's function. No gap or status holds for such a function."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Array, Shape, inner
from ..errors import ModelError
from .opaque import Opaque
from .separable import Separable
from .support import Support

Value = Callable[[Array], float]

_LENGTHS = np.r_[0.0, 8.0 ** np.arange(-10, 11)]
_CROSSINGS = 1e-3, 1.0, 1e3  # the sizes at which chords also run between directions
_SHARE, _NOISE = 1e-4, 1e-6  # rounding error: of a chord's height, and of the terms that may cancel in a value


def is_users(term: object) -> bool:
    """Whether its class was written outside this package."""
    return type(term).__module__.partition(".")[0] != __name__.partition(".")[0]


def require_convex_atom(atom: Opaque, shape: Shape) -> None:
    if isinstance(atom, Support):  # a maximum of linear functions
        return
    if isinstance(atom, Separable):
        if not len(atom.sizes):
            return
        shape = (int(atom.sizes.max()),)
        atom = replace(atom, sizes=np.array(shape), weights=np.ones(1))
    if not atom.is_set:
        require_convex(atom.value, shape, atom.name)
    elif atom.has("prox") and any(_leaves_set(atom, a, b) for a, b in _chords(shape)):
        raise _refusal(atom.name, "the midpoint of two of its points lies outside it")


def require_convex(value: Value, shape: Shape, name: str) -> None:
    """It tries a few dozen points, so passing proves nothing."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], shape)
    with np.errstate(all="ignore"):
        ray = np.array([_tried(value, length * signs) for length in _LENGTHS])
        shares = np.diff(_LENGTHS)[:-1] / (_LENGTHS[2:] - _LENGTHS[:-2])  # how far along its chord a point lies
        triples: list[tuple[float, ...]] = list(zip(ray, ray[1:], ray[2:], shares, strict=False))
        triples += [(*(_tried(value, x) for x in (a, (a + b) / 2, b)), 0.5) for a, b in _chords(shape)]
        noise = _NOISE * min(signs.size, np.abs(ray[np.isfinite(ray)]).max(initial=0))
        for first, middle, last, along in triples:
            chord = (1 - along) * first + along * last
            if np.isfinite(chord) and middle - chord > _SHARE * abs(chord) + noise:
                raise _refusal(name, f"it is {middle:.4g} at a point where the chord between two others is {chord:.4g}")


def _chords(shape: Shape) -> Iterator[tuple[Array, Array]]:
    """Between points with no entry in common, since penalties for sparsity are least convex there."""
    point = np.random.default_rng(0).standard_normal(shape)
    is_even = (np.arange(point.size) % 2 == 0).reshape(shape)
    for size in _CROSSINGS:
        yield size * point * is_even, -size * point * (~is_even if point.size > 1 else is_even)


def _tried(value: Value, x: Array) -> float:
    """A method need not work at sizes that its model never meets. If the solve meets them, it reports the fault."""
    try:
        return value(x)
    except (ModelError, ArithmeticError):
        return np.nan


def _leaves_set(atom: Opaque, a: Array, b: Array) -> bool:
    a, b = atom.prox(a, 1.0), atom.prox(b, 1.0)
    missed = atom.prox(middle := (a + b) / 2, 1.0) - middle
    return inner(missed, missed) > _SHARE * inner(a - b, a - b) + _NOISE * inner(middle, middle)


def _refusal(name: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} is not convex: {evidence}. The solvers and the gap need convex terms. Use a convex one and then "
        "refit(), or bound the number of non-zeros with the constraint L0() <= k."
    )
