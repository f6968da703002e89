"""A user's function together with all that it refers to, as it is now.

numba freezes a function's globals when it compiles, and finds its cache by a source file, which a notebook's
function lacks. So a function is known here by a hash of its byte code and of the values that it can reach.
"""

import dis
import functools
import hashlib
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"numpy", "numba", "scipy"}
_PLAIN = (bool, int, float, complex, str, bytes, np.generic, np.dtype, np.ufunc, type(None), type(...), slice)
_THIS_PROCESS = uuid.uuid4().hex


def fingerprint(*values: Any) -> str:
    digest = hashlib.sha256(np.__version__.encode())
    for token in _tokens(values, (), []):
        digest.update(repr(token).encode())
    return digest.hexdigest()[:20]


def compiled_copy(function: Any, tag: str) -> Any:
    """A copy that kernels can call, with copies of the functions that it calls. `tag` sets their symbols apart."""
    return _copy(function, (), tag, {})


def _tokens(value: Any, attributes: tuple[str, ...], seen: list[Any]) -> Iterator[Any]:
    """`attributes` are the names that the code at hand may look up on a module or a class."""
    value = value.py_func if is_jitted(value) else value
    if isinstance(value, _PLAIN):
        yield type(value).__name__, value.tobytes() if isinstance(value, np.generic) else value
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, tuple | frozenset):
        yield len(value), getattr(value, "_fields", None)
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _tokens(item, attributes, seen)
    elif isinstance(value, types.CodeType):
        yield _fingerprint_of_code(value)
    elif _is_library(value):
        yield getattr(value, "__module__", None), value.__name__
    elif (key := (id(value), attributes if _is_namespace(value) else ())) in seen:
        yield "again", seen.index(key)
    elif isinstance(value, types.FunctionType):
        seen.append(key)
        reached = value.__code__, value.__defaults__, tuple(_globals(value).items()), _enclosed(value)
        yield from _tokens(reached, _names(value.__code__)[1], seen)
    elif _is_namespace(value):
        seen.append(key)
        yield from _tokens(tuple(_members(value, attributes).items()), attributes, seen)
    else:  # its contents cannot be read, so no other process may reuse the code
        yield _THIS_PROCESS, id(value)


@functools.lru_cache(maxsize=256)
def _fingerprint_of_code(code: types.CodeType) -> str:
    return fingerprint(
        code.co_code, code.co_names, code.co_varnames, code.co_freevars, code.co_exceptiontable, code.co_consts
    )


def _copy(value: Any, attributes: tuple[str, ...], tag: str, copies: dict[Any, Any]) -> Any:
    value = value.py_func if is_jitted(value) else value
    if isinstance(value, np.ndarray):
        return value.copy()
    if _is_library(value) or not (isinstance(value, types.FunctionType) or _is_namespace(value)):
        return value
    if (key := (id(value), attributes if _is_namespace(value) else ())) in copies:
        return copies[key]
    if isinstance(value, types.FunctionType):
        # A cached kernel imports its functions' module, so that must be one that is always there.
        scope, attributes = {"__name__": __name__}, _names(value.__code__)[1]
        cells = tuple(types.CellType() for _ in value.__code__.co_freevars)
        clone = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
        clone.__qualname__ = f"own_{tag}_{len(copies)}"
        copies[key] = numba.njit(error_model="numpy", boundscheck=True, forceinline=True)(clone)
        for cell, content in zip(cells, _enclosed(value), strict=True):
            cell.cell_contents = _copy(content, attributes, tag, copies)
        reached = _globals(value)
    else:
        copies[key] = types.ModuleType(f"own_{tag}_{len(copies)}")
        scope, reached = vars(copies[key]), _members(value, attributes)
    scope.update({name: _copy(item, attributes, tag, copies) for name, item in reached.items()})
    return copies[key]


def _is_library(value: Any) -> bool:
    """Whether it belongs to a package whose functions numba has its own versions of."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    home = getattr(value, "__module__", None) or ""
    found = getattr(sys.modules.get(home), getattr(value, "__name__", ""), None)
    return home.partition(".")[0] in _LIBRARIES and found is value


def _is_namespace(value: Any) -> bool:
    if isinstance(value, type):
        return not issubclass(value, BaseException | tuple)
    return isinstance(value, types.ModuleType)


def _members(namespace: Any, attributes: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(namespace, name) for name in attributes if hasattr(namespace, name)}


def _globals(function: types.FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__)[0] if name in function.__globals__}


def _enclosed(function: types.FunctionType) -> tuple[Any, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals and the attributes that the code loads, with those of the functions inside it."""
    steps = list(dis.get_instructions(code))
    loaded = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            loaded += _names(inner)[0]
            attributes += _names(inner)[1]
    return tuple(dict.fromkeys(loaded)), tuple(dict.fromkeys(attributes))
