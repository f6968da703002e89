"""Compiling kernels on first use, and caching them on disk.

A kernel takes arrays, numbers and *kinds*: NamedTuples whose methods it calls through a `dispatched`
function. numba's cache watches only a kernel's own file, so each combination of kinds gets a clone of the
kernel whose name holds a hash of every source that it can reach.
"""

import contextlib
import functools
import hashlib
import inspect
import pickle
import re
import sys
import threading
import types
from collections.abc import Callable
from importlib.util import resolve_name
from typing import Any, TypeVar, cast

import numba
import numba.core.event
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Not fastmath=True: that assumes there are no infinities, and bounds and weights may be infinite.
_ARITHMETIC: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_OPTIONS = _ARITHMETIC | {"no_cfunc_wrapper": True}
# What numba raises, before the kernel runs, for a cache file that is damaged or out of reach.
_CACHE_FAULTS = OSError, EOFError, pickle.UnpicklingError
_lock = threading.Lock()
_is_tuple = tuple.__instancecheck__  # a loop in Python over every field would cost more than a small kernel


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and other kernels cannot call it."""
    clones: dict[tuple[type, ...], Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        kinds = _kinds(arguments)
        if kinds not in clones:
            with _lock:
                if kinds not in clones:
                    clones[kinds] = _clone(function, kinds)
        try:
            return clones[kinds](*arguments)
        except _CACHE_FAULTS:
            return recover(kinds, arguments)

    def recover(kinds: tuple[type, ...], arguments: tuple[Any, ...]) -> Any:
        with contextlib.suppress(*_CACHE_FAULTS):  # a kernel that could not be saved is compiled all the same
            return clones[kinds](*arguments)
        with contextlib.suppress(*_CACHE_FAULTS):
            fresh = _clone(function, kinds)
            fresh.recompile()  # it has compiled nothing yet, so this only empties its cache
            clones[kinds] = fresh
            return fresh(*arguments)
        clones[kinds] = _clone(function, kinds, cache=False)
        return clones[kinds](*arguments)

    return cast(Function, call)


def callback(function: Callable[..., Any], signature: Any, kind: Any) -> Any:
    """Compile a function with C's conventions, which reaches this kind through a pointer."""
    clone = _renamed(function, _kinds((kind,)))
    try:
        return numba.cfunc(signature, cache=True, **_ARITHMETIC)(clone)
    except (RuntimeError, *_CACHE_FAULTS):
        return numba.cfunc(signature, **_ARITHMETIC)(clone)


def helper(function: Function) -> Function:
    """Let kernels call a function."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """A kernel that other kernels can call too."""
    call = kernel(function)

    @overload(call, strict=False, jit_options=_OPTIONS)
    @functools.wraps(function)
    def select(*_: Any) -> Any:
        return function

    return call


def dispatched(function: Function) -> Function:
    """Make `function(kind, ...)` call the method of the same name on the kind's class, inside a kernel too."""

    @functools.wraps(function)
    def call(kind: Any, *arguments: Any) -> Any:
        return getattr(kind, function.__name__)(*arguments)

    @overload(call, strict=False, jit_options={"forceinline": True, **_OPTIONS})
    @functools.wraps(function)
    def select(kind: Any, *_: Any) -> Any:
        return getattr(kind.instance_class, function.__name__)

    return cast(Function, call)


def borrowed(value: Any) -> Any:
    """An array, or nested tuples of them, whose references a kernel does not count. The caller must keep them alive.

    Counting is atomic, and in loops over short blocks it costs more than the arithmetic.
    """
    return value


@intrinsic
def _borrowed(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def without_owner(kind: Any, item: Any) -> Any:
            if isinstance(kind, numba.types.Array):
                array = cgutils.create_struct_proxy(kind)(context, builder, value=item)
                array.meminfo = cgutils.get_null_value(array.meminfo.type)
                return array._getvalue()
            for place, own in enumerate(kind if isinstance(kind, numba.types.BaseTuple) else ()):
                item = builder.insert_value(item, without_owner(own, builder.extract_value(item, place)), place)
            return item

        return without_owner(value, arguments[0])

    return value(value), generate


overload(borrowed, jit_options={"forceinline": True, **_OPTIONS})(lambda value: lambda value: _borrowed(value))


def _kinds(arguments: tuple[Any, ...]) -> tuple[type, ...]:
    found = list(filter(_is_tuple, arguments))
    for kind in found:  # the list grows, so kinds within kinds are reached too
        found += filter(_is_tuple, kind)
    return tuple(map(type, found))


def _renamed(function: Any, kinds: tuple[type, ...]) -> Any:
    digest = hashlib.sha256(_reachable_source(function.__module__))
    for kind in kinds:
        digest.update(f"{kind.__module__}.{kind.__qualname__}".encode())
        if kind.__module__ != "builtins":
            digest.update(_reachable_source(kind.__module__))
    clone = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    clone.__qualname__ = f"{function.__qualname__}_{digest.hexdigest()[:16]}"
    return clone


def _clone(function: Any, kinds: tuple[type, ...], cache: bool = True) -> Any:
    clone = _renamed(function, kinds)
    try:
        compiled = numba.njit(nogil=True, cache=cache, **_OPTIONS)(clone)
    except RuntimeError:  # no folder is writable: compile in each process
        compiled = numba.njit(nogil=True, **_OPTIONS)(clone)
    _announcer.watched.add(compiled)
    return compiled


@functools.cache
def _reachable_source(module: str) -> bytes:
    """A hash of a module's source, and for one of ours of the kernel modules that it imports."""
    source = inspect.getsource(sys.modules[module])
    names = re.findall(r"^from (\.[\w.]+) import", source, re.MULTILINE) if _is_kernels(module) else []
    imported = filter(_is_kernels, (resolve_name(name, module.rpartition(".")[0]) for name in names))
    return hashlib.sha256(b"".join([source.encode(), *map(_reachable_source, imported)])).digest()


def _is_kernels(module: str) -> bool:
    return module.startswith(f"{__package__}.")


class _Announcer(numba.core.event.Listener):
    """Says once in a process that the wait is for the compiler."""

    def __init__(self) -> None:
        self.watched: set[Any] = set()
        self.said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"] in self.watched:
            self.said = True
            print("sparsedsl: compiling kernels for this kind of model; later runs reuse them.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


_announcer = _Announcer()
numba.core.event.register("numba:compile", _announcer)
