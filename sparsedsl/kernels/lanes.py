"""Arithmetic on a cache line of single-precision numbers at once. Plain numbers may stand in for any of them.

A loop that the compiler vectorises first tests its arrays for overlap, and ends in a remainder. On a column of fifty
entries those take twice as long as the arithmetic.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

from ..arrays import Array

LANES = 16
_VECTOR, _COUNTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned(count: int) -> Array:
    """Zeros in single precision, which start at a cache line."""
    room = np.zeros(count + LANES, np.float32)
    return room[-room.__array_interface__["data"][0] % (4 * LANES) // 4 :][:count]


class Lanes(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("sparsedsl.Lanes")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _common(*kinds: Any) -> Any:
    return Lanes() if Lanes() in kinds else numba.float64


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if kind == wanted or wanted != Lanes():
        return context.cast(builder, value, kind, wanted)
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, numba.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _COUNTS(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, held: Any) -> Any:
    address = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(address, _VECTOR.as_pointer()) if held == Lanes() else address


@intrinsic
def _spread(typing_context: Any, value: Any) -> Any:
    return Lanes()(value), lambda context, builder, _, given: _converted(context, builder, given[0], value, Lanes())


@intrinsic
def _read(typing_context: Any, array: Any, at: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, array, given[0], given[1], like), align=4)

    return (like if like == Lanes() else array.dtype)(array, at, like), generate


@intrinsic
def _write(typing_context: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _address(context, builder, array, given[0], given[1], value), align=4)

    return numba.void(array, at, value if value == Lanes() else array.dtype), generate


@intrinsic
def _fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        x, y, z = (_converted(context, builder, *own, _common(a, b, c)) for own in zip(given, (a, b, c), strict=True))
        return builder.fadd(builder.fmul(x, y, flags=["contract"]), z, flags=["contract", "nsz", "reassoc"])

    return _common(a, b, c)(a, b, c), generate


@intrinsic
def _added(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        if value != Lanes():
            return context.cast(builder, given[0], value, numba.float64)
        total = given[0]
        for half in 8, 4, 2, 1:
            upper = builder.shuffle_vector(total, total, _COUNTS([(i + half) % LANES for i in range(LANES)]))
            total = builder.fadd(total, upper)
        return builder.fpext(builder.extract_element(total, ir.IntType(32)(0)), ir.DoubleType())

    return numba.float64(value), generate


def _interpreted_read(array: Array, at: Any, like: Any) -> Any:
    return array[int(at) : int(at) + LANES].copy() if np.ndim(like) else array[at]


def _interpreted_write(array: Array, at: Any, value: Any) -> None:
    array[int(at) : int(at) + np.size(value)] = value


def _either(compiled: Any, interpreted: Any) -> Any:
    return interpreted if numba.config.DISABLE_JIT else compiled


spread = _either(_spread, lambda value: np.full(LANES, value, np.float32))  # a number in every lane
read = _either(_read, _interpreted_read)  # as many entries from `at` as its last argument has
write = _either(_write, _interpreted_write)
fused = _either(_fused, lambda a, b, c: a * b + c)
added = _either(_added, lambda value: float(np.sum(value)))  # the lanes' sum
