"""SciPy's BLAS and LAPACK inside kernels, on parts of larger arrays. The arguments are Fortran's."""

import ctypes
import functools
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from ..arrays import Array
from .jit import helper

PLAIN, TRANSPOSED, LOWER_HALF, RIGHT = (np.uint8(ord(letter)) for letter in "NTLR")
_ROUTINES = {"blas": ("dgemm", "dgemv", "dsymv", "dsyrk", "dtrsm", "dtrsv", "sgemm"), "lapack": ("dposv", "dpotrf")}


@functools.cache
def link() -> dict[str, int]:
    """Tell the linker where the routines lie. Call it before any kernel that uses one."""
    addresses = {}
    for library, names in _ROUTINES.items():
        for name in names:
            addresses[name] = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
            llvmlite.binding.add_symbol(f"sparsedsl_{name}", addresses[name])
    return addresses


def _interpreted(name: str, arguments: tuple[Any, ...]) -> int:
    def reference(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return ctypes.c_void_p(argument[0].ctypes.data + argument[0].itemsize * int(argument[1]))
        kind = np.intc if isinstance(argument, int | np.int64) else np.asarray(argument).dtype
        return ctypes.byref(np.ctypeslib.as_ctypes_type(kind)(argument))

    info = ctypes.c_int(0)
    references = [*map(reference, arguments), *[ctypes.byref(info)] * (name in _ROUTINES["lapack"])]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(references))(link()[name])(*references)
    return info.value


@intrinsic(prefer_literal=True)
def _compiled(typing_context: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, integer = ir.IntType(8).as_pointer(), ir.IntType(32)

        def on_stack(value: Any) -> Any:
            with builder.goto_entry_block():
                slot = builder.alloca(value.type)
            builder.store(value, slot)
            return slot

        references = []
        for place, kind in enumerate(arguments):
            value = builder.extract_value(values[1], place)
            if isinstance(kind, types.BaseTuple):
                array = context.make_array(kind[0])(context, builder, builder.extract_value(value, 0))
                references.append(builder.gep(array.data, [builder.extract_value(value, 1)]))
            else:
                is_count = isinstance(kind, types.Integer) and kind.bitwidth > 32
                references.append(on_stack(builder.trunc(value, integer) if is_count else value))
        info = on_stack(integer(0))
        references += [info] * (name.literal_value in _ROUTINES["lapack"])
        symbol, kind = f"sparsedsl_{name.literal_value}", ir.FunctionType(ir.VoidType(), [address] * len(references))
        function = builder.module.globals.get(symbol) or ir.Function(builder.module, kind, symbol)
        builder.call(function, [builder.bitcast(reference, address) for reference in references])
        return builder.load(info)

    return types.int32(name, arguments), generate


# `fortran(name, arguments)` calls a routine, and returns LAPACK's `info`. An array is given as `(array, offset)`.
fortran: Any = _interpreted if numba.config.DISABLE_JIT else _compiled


@helper
def solve_positive(matrix: Array, size: int, right: Array, at: int, count: int) -> bool:
    """For a packed square matrix, which is overwritten, and `count` vectors that start at `right[at]`."""
    return not fortran("dposv", (LOWER_HALF, size, count, (matrix, 0), size, (right, at), size))
