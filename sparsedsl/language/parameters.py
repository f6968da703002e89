"""Parameters that are arrays."""

import copy
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ModelError
from ..options import is_position
from . import formula
from .expressions import Expression, Given
from .scalars import Parameter, checked_name


class ArrayParameter(Expression, Parameter):  # type: ignore[misc]
    """What `Parameter(name, shape=...)` makes. It is an affine expression that holds no variable."""

    def __new__(cls, *_: Any, **__: Any) -> "ArrayParameter":
        return object.__new__(cls)

    def __init__(self, name: str, value: Any = None, *, shape: int | Sequence[int] = ()) -> None:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if not all(is_position(size) and size > 0 for size in sizes):
            raise ModelError(f"A parameter's shape is a positive integer or a tuple of them, not {shape!r}.")
        self._name, self.key, self._shape = checked_name(name), uuid.uuid4().int, tuple(map(int, sizes))
        Expression.__init__(self, self._shape, ((Given(self, self._shape), ()),), None, formula.name(name))
        self._value = None if value is None else self.checked(value)

    def checked(self, value: Any) -> Any:
        # A private copy that keeps its labels. What it stands for checks the entries.
        try:
            value = copy.deepcopy(value) if hasattr(value, "shape") else np.array(value)
        except ValueError:
            raise ModelError(f"The parameter {self._name!r} must be an array of shape {self._shape}.") from None
        if tuple(value.shape) != self._shape:
            raise ModelError(f"The parameter {self._name!r} has shape {self._shape}, but its value has {value.shape}.")
        return value

    def __eq__(self, other: Any) -> Any:
        return self.key == other.key if isinstance(other, Parameter) else Expression.__eq__(self, other)

    __hash__ = Parameter.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_key, (self.key,), vars(self)  # the key is its hash, which its own state may ask for


Parameter.of_arrays = ArrayParameter


def _with_key(key: int) -> ArrayParameter:
    parameter = object.__new__(ArrayParameter)
    parameter.key = key
    return parameter
