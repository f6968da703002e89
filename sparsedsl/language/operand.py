"""What terms and constraints know of an expression, whose operators make them."""

import math
from typing import Any

from ..arrays import Shape
from .formula import Printable


class Operand(Printable):
    _shape: Shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __neg__(self) -> Any:
        raise NotImplementedError
