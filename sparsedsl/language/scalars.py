"""Parameters, and arithmetic on them."""

import hashlib
import math
import operator
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeGuard

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..options import as_number
from . import formula
from .formula import Formula, Printable

Values = Mapping["Parameter", Any]
_OPERATIONS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
}


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[["Scalar", Any], Any]:
    def method(self: "Scalar", other: Any) -> Any:
        operand = other if is_scalar(other) else as_number(other)
        if operand is None:
            return NotImplemented
        return Arithmetic(operand, symbol, self) if reflected else Arithmetic(self, symbol, operand)

    return method


class Scalar(Printable):
    """A number that is known once the parameters are."""

    __array_ufunc__ = None  # NumPy scalars then hand their operators over
    key: Hashable  # equal for equal formulas
    parameters: frozenset["Parameter"]

    def evaluate(self, values: Values) -> float:
        raise NotImplementedError

    def data_parameters(self) -> Iterable["Parameter"]:
        return self.parameters

    def data_value(self, values: Values, fill: Any) -> Any:
        """Where it stands for data. It is `fill` if a parameter has neither a value nor a default."""
        known = {parameter: values.get(parameter, parameter.value) for parameter in self.parameters}
        return fill if any(value is None for value in known.values()) else self.evaluate(known)

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)

    def __neg__(self) -> "Scalar":
        return Arithmetic(-1.0, "*", self)


class Parameter(Scalar):
    """A named number or array. `value` is its default, and `params=` overrides it in each call.

    A number may scale terms, or bound them. Either kind may stand for data: a constant that is added in an expression
    or a constraint, the vector of a linear term, a loss's `y`, or a penalty's weights.
    """

    of_arrays: ClassVar[type["Parameter"]]  # the subclass that is an expression too

    def __new__(cls, *_: Any, shape: Any = (), **__: Any) -> "Parameter":
        return super().__new__(cls if isinstance(shape, tuple | list) and not shape else cls.of_arrays)

    def __init__(self, name: str, value: Any = None, *, shape: int | Sequence[int] = ()) -> None:
        self._name, self.key = checked_name(name), uuid.uuid4().int
        self._value = None if value is None else self.checked(value)

    def checked(self, value: Any) -> Any:
        number = as_number(value)
        if number is None or not math.isfinite(number):
            remedy = " For an array, make it with shape=." * bool(np.ndim(value))
            raise ModelError(f"The parameter {self._name!r} must be one finite number, not {value!r}.{remedy}")
        return number

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def name(self) -> str:
        return self._name

    @property
    def value(self) -> Any:
        return self._value

    @property
    def parameters(self) -> frozenset["Parameter"]:  # type: ignore[override]
        return frozenset([self])

    def evaluate(self, values: Values) -> float:
        return values[self]

    def as_formula(self) -> Formula:
        return formula.name(self.name)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self.key == other.key if isinstance(other, Parameter) else NotImplemented


def is_scalar(value: Any) -> TypeGuard[Scalar]:
    """An array parameter is no multiplier."""
    return isinstance(value, Scalar) and not getattr(value, "shape", ())


class Arithmetic(Scalar):
    def __init__(self, left: Scalar | float, symbol: str, right: Scalar | float) -> None:
        self.left, self.symbol, self.right = left, symbol, right
        parts = (getattr(left, "key", left), symbol, getattr(right, "key", right))
        self.key = hashlib.sha256(repr(parts).encode()).digest()  # nested keys would be compared by recursion
        self.parameters = frozenset().union(*(getattr(side, "parameters", ()) for side in (left, right)))

    def evaluate(self, values: Values) -> float:
        return self._folded(lambda leaf: leaf.evaluate(values) if isinstance(leaf, Scalar) else leaf, Arithmetic._value)

    def _value(self, left: float, right: float) -> float:
        try:
            return _OPERATIONS[self.symbol](left, right)
        except (ArithmeticError, ValueError):
            raise ModelError(f"{self} has no value: it comes to {left:g} {self.symbol} {right:g}.") from None

    def as_formula(self) -> Formula:
        return self._folded(scalar_formula, Arithmetic._joined)

    def _joined(self, left: Formula, right: Formula) -> Formula:
        return formula.binary(formula.abridged(left), self.symbol, formula.abridged(right))

    def _folded(self, of_leaf: Callable[[Any], Any], of_node: Callable[["Arithmetic", Any, Any], Any]) -> Any:
        """From the leaves up, without recursion, since sum() makes a formula as deep as it is long."""
        nodes, stack, results = [], list[Any]([self]), list[Any]()
        while stack:
            nodes.append(node := stack.pop())
            if type(node) is Arithmetic:
                stack += node.left, node.right
        for node in reversed(nodes):
            if type(node) is Arithmetic:
                results[-2:] = [of_node(node, *results[-2:])]
            else:
                results.append(of_leaf(node))
        return results[0]


def scalar_formula(value: Scalar | float) -> Formula:
    return value.as_formula() if isinstance(value, Scalar) else formula.number(value)


class Multiplier:
    """`factor * symbol`. Terms with the same symbol are merged once, whatever the parameters' values."""

    def __init__(self, factor: float = 1.0, symbol: Scalar | None = None) -> None:
        self.factor, self.symbol = factor, symbol
        self.key = None if symbol is None else symbol.key

    @classmethod
    def of(cls, value: Scalar | float) -> "Multiplier":
        if isinstance(value, Arithmetic) and value.symbol == "*":
            return cls.of(value.left) * cls.of(value.right)
        return cls(1.0, value) if isinstance(value, Scalar) else cls(value)

    def __mul__(self, other: "Multiplier") -> "Multiplier":
        both = self.symbol is not None and other.symbol is not None
        symbol = self.symbol * other.symbol if both else self.symbol or other.symbol  # type: ignore[operator]
        return Multiplier(self.factor * other.factor, symbol)

    def evaluate(self, values: Values) -> float:
        return self.factor if self.symbol is None else self.factor * self.symbol.evaluate(values)

    def checked(self, values: Values) -> float:
        value = self.evaluate(values)
        if not 0 <= value < math.inf:
            what = "" if self.symbol is None else f" {self.formula().text}"
            raise ModelError(
                f"The multiplier{what} is {value:g}, but it must be finite and non-negative for the model to be "
                "convex. To fix variables at zero, use weights of inf."
            )
        return value

    def formula(self) -> Formula:
        if self.symbol is None:
            return formula.number(self.factor)
        return scalar_formula(self.symbol if self.factor == 1 else self.factor * self.symbol)


class Sweep:
    """The parameters' values, as one of them takes each of `levels`."""

    def __init__(self, values: Values, parameter: Parameter, levels: Array) -> None:
        self.values, self.parameter, self.levels = values, parameter, levels
        self._known: dict[Hashable, Array] = {parameter.key: levels}

    def __len__(self) -> int:
        return len(self.levels)

    def __getitem__(self, place: int) -> Values:
        return {**self.values, self.parameter: float(self.levels[place])}

    def part(self, start: int, stop: int) -> "Sweep":
        part = Sweep(self.values, self.parameter, self.levels[start:stop])
        part._known = {key: own[start:stop] for key, own in self._known.items()}
        return part

    def of(self, multiplier: Multiplier) -> Array:
        """Its value at each level."""
        symbol = multiplier.symbol
        if symbol is None or self.parameter not in symbol.parameters:
            return np.full(len(self), multiplier.evaluate(self.values))
        if symbol.key not in self._known:
            self._known[symbol.key] = np.array([symbol.evaluate(self[place]) for place in range(len(self))])
        return multiplier.factor * self._known[symbol.key]


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ModelError(f"A parameter's name comes first and is a string: Parameter('lam', {name!r}).")
    return name


def parameter_values(parameters: Iterable[Parameter], params: Mapping[Any, Any] | None) -> dict[Parameter, Any]:
    """Each parameter's value, from `params` (by the parameter, else by its name) or else its default."""
    if not isinstance(params, Mapping | None):
        raise ModelError(f"params must be a mapping such as {{'lam': 0.1}}, not {params!r}.")
    given, parameters = params or {}, list(parameters)
    names = [parameter.name for parameter in parameters]
    known = {*names, *parameters}
    if unknown := [key for key in given if key not in known]:
        raise ModelError(f"params gives {some(unknown)}, but the model's parameters are: {some(names) or 'none'}.")
    values = {}
    for parameter, name in zip(parameters, names, strict=True):
        value = given.get(parameter, given.get(name, parameter.value))
        if value is None:
            raise ModelError(f"The parameter {name!r} has no value. Pass params={{{name!r}: ...}}.")
        values[parameter] = value if value is parameter.value else parameter.checked(value)
    return values
