"""A stage behind pointers, so that one compilation of a large kernel serves every penalty.

Only a small callback is compiled for the stage itself. Exceptions cannot pass through it, so a call that fails is
noted, and Python repeats it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..arrays import Array
from .blocks import block_prox, block_value
from .jit import borrowed, callback, helper, kernel

_BLOCK, _AT, _SIZE, _STEP, _GIVEN = range(5)  # of the last call; a step of NaN asks for the value
_served: dict[Any, tuple[Any, int]] = {}  # by layout, the callback and the room for a stage


class StageError(RuntimeError):
    """A penalty's function raised an exception."""


class _Pointers(NamedTuple):
    address: int  # of the callback
    words: Array  # the stage's bytes
    call: Array


class Erased(_Pointers):
    stage: Any  # which keeps alive the arrays that `words` point to

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise the stage's own exception in place of a `StageError`."""
        with contextlib.suppress(StageError):
            yield
            return
        _answer_again(self.stage, self.call, self.call[_GIVEN:].copy())
        raise StageError("A penalty's function raised an exception once, and not when it was called again.")

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        _forward(self, block, at, size, v, step if step == step else 0.0)

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        return _forward(self, block, at, size, v, np.nan)


def erase(stage: Any, largest: int) -> Any:
    """For blocks of up to so many entries."""
    if numba.config.DISABLE_JIT:
        return stage
    if (layout := _layout(stage)) not in _served:
        numbers = numba.types.CPointer(numba.float64)
        signature = numba.boolean(numba.types.CPointer(numba.typeof(stage)), numbers, numbers)
        _served.setdefault(layout, (callback(_serve, signature, stage), _most_words(stage)))
    served, count = _served[layout]
    _store(stage, words := np.empty(count, np.int64))
    erased = Erased(served.address, words, np.empty(_GIVEN + largest))
    erased.stage = stage
    return erased


def _layout(value: Any) -> Any:
    """All that sets its type in numba, which takes a tenth of a small solve to say."""
    if isinstance(value, tuple):
        return type(value), *map(_layout, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous, value.flags.behaved
    return type(value)


def _most_words(value: Any) -> int:
    return sum(map(_most_words, value)) + 1 if isinstance(value, tuple) else 5 + 2 * getattr(value, "ndim", 0)


@helper
def _forward(erased: Erased, block: int, at: int, size: int, v: Array, step: float) -> float:
    call = erased.call
    call[_BLOCK], call[_AT], call[_SIZE], call[_STEP] = block, at, size, step
    for i in range(size):
        call[_GIVEN + i] = v[i]
    if not _call(erased.address, erased.words, call, v):
        raise StageError
    return call[_STEP]


@helper
def _answer(stage: Any, call: Any, v: Array) -> None:
    block, at, size = int(call[_BLOCK]), int(call[_AT]), int(call[_SIZE])
    if np.isnan(call[_STEP]):
        call[_STEP] = block_value(stage, block, at, size, v)
    else:
        block_prox(stage, block, at, size, v, call[_STEP])


_answer_again = kernel(_answer)


def _serve(stage: Any, call: Any, v: Any) -> bool:
    try:
        _answer(_load(stage), call, numba.carray(v, int(call[_SIZE])))
    except Exception:
        return False
    return True


@kernel
def _store(stage: Any, words: Array) -> None:
    _write(borrowed(stage), words)


@intrinsic
def _write(typing_context: Any, stage: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        start = context.make_array(words)(context, builder, given[1]).data
        builder.store(given[0], builder.bitcast(start, given[0].type.as_pointer()))

    return numba.void(stage, words), generate


@intrinsic
def _load(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(builder.bitcast(given[0], context.get_value_type(pointer.dtype).as_pointer()))

    return pointer.dtype(pointer), generate


@intrinsic
def _call(typing_context: Any, address: Any, stage: Any, call: Any, v: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        arrays = zip(signature.args[1:], given[1:], strict=True)
        starts = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        function = ir.FunctionType(ir.IntType(1), [start.type for start in starts])
        return builder.call(builder.inttoptr(given[0], function.as_pointer()), starts)

    return numba.boolean(address, stage, call, v), generate
