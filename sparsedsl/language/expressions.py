"""Variables and affine expressions."""

import inspect
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from traceback import walk_stack
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, read_only
from ..errors import ModelError
from ..options import is_position
from ..storage.design import Design
from ..storage.labels import Labels, in_order, labels_of, leading, order_of, picked
from ..storage.reading import as_design, as_finite, as_real
from ..storage.tensors import is_on_device
from ..structure.axis import Axis
from . import formula
from .claims import Claim, Claims, claims_of, firm_claims, followed, settle
from .constraints import AffineConstraint
from .formula import SUM, TIGHT, Formula, Printable
from .linear_maps import Chain, Gather, LinearMap, Mix, Product, entries_of, extended, is_simple, mix_of, through
from .operand import Operand
from .scalars import Parameter, Scalar, Values, is_scalar
from .terms import Linear, Term

Point = Mapping["Variable", Array]
Parts = tuple[tuple["Variable", Chain], ...]

NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # what stands for each, from numpy_functions.py


class Expression(Operand):
    """A sum of linear maps of variables, plus a constant."""

    __array_ufunc__ = None  # NumPy and pandas then hand their operators over
    __pandas_priority__ = 5000

    axis_labels: tuple[Labels, ...] = ()  # along the first axes
    claims: Claims = MappingProxyType({})

    def __new__(cls, *_: Any, **__: Any) -> "Expression":
        """Python swaps the sides of `a == b` if b's class derives from a's, which would turn a multiplier's sign."""
        return super().__new__(_Affine if cls is Expression else cls)

    def __init__(self, shape: Shape, parts: Parts, constant: Array | None, text: Formula) -> None:
        self._shape, self.parts, self.constant, self.text = shape, parts, constant, formula.abridged(text)

    def as_formula(self) -> Formula:
        return self.text

    def variables(self) -> list["Variable"]:
        return list(dict.fromkeys(variable for variable, _ in self.parts))

    @property
    def is_data(self) -> bool:
        """Whether it holds parameters, and no variable."""
        return bool(self.parts) and all(isinstance(own, Given) for own, _ in self.parts)

    def data_parameters(self) -> list[Parameter]:
        return [p for own, _ in self.parts if isinstance(own, Given) for p in own.source.parameters]

    def data_value(self, values: Values, fill: Any) -> Any:
        """As a `Scalar`'s, if it `is_data`. A parameter by itself keeps its labels."""
        found = {own: Scalar.data_value(own.source, values, None) for own in self.variables()}  # type: ignore[attr-defined]
        if any(value is None for value in found.values()):
            return np.resize(fill, self._shape)
        if isinstance(self, Parameter):
            return next(iter(found.values()))
        with np.errstate(invalid="ignore"):  # what the value stands for refuses NaN, and may take inf
            return self.value_at({own: 1.0 * as_real(value, f"The parameter {own}") for own, value in found.items()})

    def value_at(self, point: Point) -> Array:
        total = np.zeros(self.size) if self.constant is None else self.constant.copy()
        for variable, chain in self.parts:
            total += through(chain, "apply", point[variable].ravel())
        return total.reshape(self._shape)

    def labels_on(self, axis: int) -> Labels:
        return self.axis_labels[axis] if axis < len(self.axis_labels) else None

    def knowing(self, labels: Sequence[Labels], claims: Claims) -> "Expression":
        """For an expression that has just been made."""
        if any(own is not None for own in labels):
            self.axis_labels = tuple(labels)
        if claims:
            self.claims = claims
        return self

    def mapped(self, step: LinearMap, shape: Shape, text: Formula, labels: Sequence[Labels] = ()) -> "Expression":
        parts = tuple((variable, extended(chain, step)) for variable, chain in self.parts)
        constant = None if self.constant is None else step.apply(self.constant)
        return Expression(shape, parts, constant, text).knowing(labels, self.claims)

    def retitled(self, text: Formula, shape: Shape | None = None) -> "Expression":
        twin = Expression(self._shape if shape is None else shape, self.parts, self.constant, text)
        if twin.shape == self._shape:
            return twin.knowing(self.axis_labels, self.claims)
        return twin.knowing(self.axis_labels and self._labels_after(twin.positions), self.claims)

    def _labels_after(self, positions: Array) -> list[Labels]:
        """Labels follow their entries through indexing and transposing."""
        if all(own is None for own in self.axis_labels):
            return []
        return [labels_along(self.axis_labels, self._shape, positions, axis) for axis in range(positions.ndim)]

    def settled(self, claims: Claims, known: dict[tuple["Variable", int], Claim]) -> "Expression":
        """The same entries in the same order, where the variables are in the order that is `known`."""
        if not claims or (parts := settle(self.parts, claims, known)) is self.parts:
            return self
        now = {key: known.get(key, claim) for key, claim in {**self.claims, **claims}.items()}
        return Expression(self._shape, parts, self.constant, self.text).knowing(self.axis_labels, now)

    def in_order_of(self, names: Mapping["Variable", tuple[Labels, ...]]) -> "Expression":
        """For variables with these names. An axis that runs along one of theirs takes its order."""
        if not self.claims:
            return self
        known = firm_claims({variable: names.get(variable, ()) for variable, _ in self.claims})
        if (x := self.settled(self.claims, known)) is self:
            return self
        for (variable, along), claim in self.claims.items():
            for axis in range(self.ndim):
                if self.labels_on(axis) is claim.labels and along < len(names.get(variable, ())):
                    x = x.ordered(axis, names[variable][along], "A constant", str(variable))
        return x

    def ordered(self, axis: int, labels: Labels, what: str, reference: str) -> "Expression":
        order = order_of(self.labels_on(axis), labels, what, reference)
        return self if order is None else self.gathered(self.positions.take(order, axis), self.text)

    @cached_property
    def positions(self) -> Array:
        return read_only(np.arange(self.size).reshape(self._shape))

    def gathered(self, positions: Array, text: Formula) -> "Expression":
        return self.mapped(Gather(positions.flatten(), self.size), positions.shape, text, self._labels_after(positions))

    def _broadcast(self, shape: Shape) -> "Expression":
        if shape == self._shape:
            return self
        if self.size == math.prod(shape):
            return self.retitled(self.text, shape)
        return self.gathered(np.broadcast_to(self.positions, shape), self.text)

    def _suffixed(self, text: str, latex: str) -> Formula:
        base = self.text.bracketed(TIGHT)
        return Formula(base.text + text, f"{{{base.latex}}}{latex}")

    def __getitem__(self, key: Any) -> "Expression":
        if hasattr(key, "iloc") and np.shape(key) == self._shape[:1] and np.asarray(key).dtype == bool:
            if (labels := self.labels_on(0)) is None:
                known = dict(self.claims)
                x = _claiming(self, 0, labels_of(key, "The mask")[0], known)
                return x.retitled(x.text).knowing((), known)[np.asarray(key)]
            key = np.asarray(in_order(key, "The mask", rows=labels, reference=str(self)))
        try:
            positions = np.asarray(self.positions[self._by_position(key)])
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"Cannot index {self}, of shape {self._shape}: {error}.") from None
        text = ", ".join(map(_index_text, key if isinstance(key, tuple) else (key,)))
        return self.gathered(positions, self._suffixed(f"[{text}]", f"_{{{text}}}"))

    def _by_position(self, key: Any) -> Any:
        """Names and lists of names, along any axis, become positions."""
        parts = list(key) if isinstance(key, tuple) else [key]
        for axis, part in enumerate(parts[: self.ndim]):
            names = [part] if isinstance(part, str) else part if isinstance(part, list) else []
            if names and all(isinstance(name, str) for name in names):
                labels = self.labels_on(axis)
                found = Axis(self._shape[axis], None if labels is None else list(labels)).required(names, str(self))
                parts[axis] = found[0] if isinstance(part, str) else found
        return tuple(parts) if isinstance(key, tuple) else parts[0]

    def __iter__(self) -> Iterator["Expression"]:
        if not self._shape:
            raise TypeError("A scalar expression has no entries to iterate over.")
        return (self[row] for row in range(self._shape[0]))

    @property
    def T(self) -> "Expression":
        return self.gathered(self.positions.T, self._suffixed(".T", r"^\top")) if self.ndim > 1 else self

    def reshape(self, *shape: Any) -> "Expression":
        """The same entries, in C order, in another shape."""
        try:
            new = self.positions.reshape(*shape).shape
        except (TypeError, ValueError) as error:
            raise ModelError(f"Cannot reshape {self}: {error}.") from None
        return self.retitled(call_formula("reshape", self.text), new)

    def sum(self, axis: int | None = None) -> "Expression":
        """The sum of all entries, or along an axis."""
        axes = range(self.ndim) if axis is None else [checked_axis(self, axis)]
        kept = tuple(1 if i in axes else size for i, size in enumerate(self._shape))
        target = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), self._shape).ravel()
        shape = tuple(size for i, size in enumerate(self._shape) if i not in axes)
        labels = [self.labels_on(i) for i in range(self.ndim) if i not in axes]
        step = Mix(Gather(target, math.prod(kept)).matrix.T.tocsr())
        return self.mapped(step, shape, call_formula("sum", self.text), labels)

    def scaled(self, factors: Array, text: Formula) -> "Expression":
        shape = _common_shape(self._shape, factors.shape)
        values = np.broadcast_to(factors, shape).flatten()
        diagonal = sp.csr_array((values, np.arange(len(values)), np.arange(len(values) + 1)), (len(values),) * 2)
        diagonal.eliminate_zeros()
        whole = self._broadcast(shape)
        return whole.mapped(Mix(diagonal), shape, text, whole.axis_labels)

    def entrywise(self, constant: "Expression", sign: str) -> "Expression":
        """Multiplied or divided, entry by entry."""
        (x, constant), labels, claims = matched([self, constant])
        values = constant.value_at({})
        if sign == "*":
            return x.scaled(values, formula.binary(constant.text, "*", self.text)).knowing(labels, claims)
        if not values.all():
            raise ModelError(f"Cannot divide {self} by zero.")
        return x.scaled(1 / values, formula.binary(self.text, "/", constant.text)).knowing(labels, claims)

    def __neg__(self) -> "Expression":
        return self.scaled(np.array(-1.0), formula.fill("-<x>", "-<x>", SUM, x=self.text.bracketed(SUM + 1)))

    def __pos__(self) -> "Expression":
        return self

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Term):
            return Linear(self) + other
        other = as_expression(other)
        return added([self, other], formula.binary(self.text, "+", other.text))

    def __radd__(self, other: Any) -> "Expression":
        return self if type(other) is int and other == 0 else as_expression(other) + self

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Term):
            return Linear(self) - other
        other = as_expression(other)
        return added([self, -other], formula.binary(self.text, "-", other.text))

    def __rsub__(self, other: Any) -> "Expression":
        return as_expression(other) - self

    def __mul__(self, other: Any) -> Any:
        if is_scalar(other) and self.size == 1 and not self.is_data:
            return Linear(self) * other
        return self.entrywise(_constant_operand(other, "multiply"), "*")

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Expression":
        return self.entrywise(_constant_operand(other, "divide"), "/")

    def __rtruediv__(self, other: Any) -> "Expression":
        raise ModelError(f"Dividing by {self} is not affine. Divide by constants only.")

    def __pow__(self, other: Any) -> "Expression":
        raise ModelError(f"A power of {self} is not affine. For a sum of squares, use Ridge(x) or SquaredLoss(x, y).")

    def __abs__(self) -> "Expression":
        raise ModelError(f"abs({self}) is not affine. For a sum of magnitudes, use L1(x).")

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        name = f"numpy.{function.__name__}"
        if function not in NUMPY_FUNCTIONS:
            raise ModelError(
                f"{name} does not take an expression. Write it with affine operations or as a penalty, or apply it to "
                "the fitted values, fit[x]."
            )
        try:
            return NUMPY_FUNCTIONS[function](*arguments, **options)
        except ModelError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            raise ModelError(f"{name} cannot take these arguments with an expression: {error}") from None

    @property
    def __array_interface__(self) -> Any:
        """A frame's `dot` converts its operand and fails obscurely. A sparse `@` needs that conversion to pass."""
        _, *callers = (frame.f_code.co_name for frame, _ in islice(walk_stack(inspect.currentframe()), 3))
        if callers[:1] == ["dot"] or callers == ["asarray", "dot"]:  # the second from SciPy 1.18 on
            raise ModelError(
                f"A data frame, a series or a LinearOperator does not hand @ over. Write sparsedsl.matmul(X, {self})."
            )
        raise AttributeError("__array_interface__")

    def __rmatmul__(self, other: Any) -> "Expression":
        return matmul(other, self)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Expression):
            if self.ndim == 1 and self._shape == other.shape and self.is_data != other.is_data:
                return Linear(other, self) if self.is_data else Linear(self, other)
            raise ModelError(f"{self} @ {other} is not affine. One side must be a constant.")
        is_kept = sp.issparse(other) or hasattr(other, "rmatmat") or (is_on_device(other) and other.ndim == 2)
        matrix = other if is_kept else as_real(other, "The matrix")
        columns, rows = labels_of(other, "The matrix")
        product = _labelled_product(matrix.T, self.T, rows, columns).T
        return product.retitled(formula.binary(self.text, "@", formula.name("A")))

    def compared(self, relation: str, other: Any) -> Any:
        if isinstance(other, Term) and relation != "==":
            return other >= self if relation == "<=" else other <= self
        if isinstance(other, Printable):
            return AffineConstraint(self, relation, as_expression(other))
        left, what = self, "A constraint's right side"
        right = as_real(other, what).astype(float)
        if (labels := labels_of(other, what))[0] is not None or labels[1] is not None:
            (left, bound), own, claims = matched([left, constant_expression(right, labels)])
            left = left.retitled(left.text).knowing(own if len(own) == left.ndim else (), claims)
            right = bound.value_at({})
        return AffineConstraint(left, relation, right)

    def __le__(self, other: Any) -> Any:
        return self.compared("<=", other)

    def __ge__(self, other: Any) -> Any:
        return self.compared(">=", other)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.compared("==", other)

    def __lt__(self, other: Any) -> Any:
        raise ModelError("A strict inequality has no minimiser on its boundary. Use <= or >=.")

    __gt__ = __lt__
    __hash__ = object.__hash__


class _Affine(Expression):
    pass


class Variable(Expression):
    """An array to solve for. The shape `()` is a scalar. A square matrix may be `symmetric`."""

    # A short-form loss sets this, and the labels, on its own coefficients.
    column_scale: Array | None = None
    unpenalized: Array | None = None  # flags for the rows that penalties with no expression leave alone
    is_symmetric = is_precision = False  # penalties with no expression leave out the diagonal of the latter

    def __init__(self, shape: int | Sequence[int], name: str | None = None, *, symmetric: bool = False) -> None:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if not all(is_position(size) and size > 0 for size in sizes):
            raise ModelError(f"A variable's shape is a positive integer or a tuple of them, not {shape!r}.")
        if not isinstance(name, str | None):
            raise ModelError(
                f"A variable's name is a string, not {name!r}. For a matrix, use Variable((rows, columns))."
            )
        if symmetric:
            if len(sizes) != 2 or sizes[0] != sizes[1]:
                raise ModelError(f"A symmetric variable is a square matrix, and the shape {sizes} is not.")
            self.is_symmetric = True
        self.uid, self._name = uuid.uuid4().int, name
        self._shape, self.constant = tuple(map(int, sizes)), None
        self.text = formula.name(name or ("w" if sizes else "b"))

    @property
    def parts(self) -> Parts:  # type: ignore[override]
        return ((self, ()),)

    @property
    def name(self) -> str | None:
        return self._name

    def __hash__(self) -> int:
        return hash(self.uid)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "positions"}


class Given(Variable):
    """A parameter, or arithmetic on some, as a part of an expression. Its value joins the constant before compiling."""

    def __init__(self, source: Scalar, shape: Shape) -> None:
        super().__init__(shape, getattr(source, "name", None) or repr(source))
        self.source = source


class _Total(Expression):
    """Adding links two sums without copying them, so that sum() of n expressions takes time linear in n."""

    def __init__(self, terms: Sequence[Expression], constant: Array | None, text: Formula) -> None:
        self._shape, self.constant, self.text = terms[0].shape, constant, formula.abridged(text)
        self._links: list[Any] | Parts = [term._links if isinstance(term, _Total) else term.parts for term in terms]

    @property
    def parts(self) -> Parts:  # type: ignore[override]
        if isinstance(links := self._links, list):
            stack, parts = [links], list[Any]()
            while stack:
                if isinstance(link := stack.pop(), list):
                    stack += reversed(link)
                else:
                    parts += link
            links = self._links = _merged(parts, self.size)
        return links

    def __reduce__(self) -> tuple[Any, ...]:
        known = {name: vars(self)[name] for name in ("axis_labels", "claims") if name in vars(self)}
        return Expression, (self._shape, self.parts, self.constant, self.text), known  # the links would recurse


def _merged(parts: Sequence[tuple[Variable, Chain]], size: int) -> Parts:
    """The sparse maps of one variable become one."""
    alike: dict[Any, list[tuple[Variable, Chain]]] = {}
    for number, (variable, chain) in enumerate(parts):
        alike.setdefault((variable.uid,) if is_simple(chain) else number, []).append((variable, chain))
    merged = []
    for (variable, chain), *rest in alike.values():
        if rest:
            entries = [entries_of(own, variable.size) for own in (chain, *(own for _, own in rest))]
            chain = (mix_of(entries, (size, variable.size)),)
        merged.append((variable, chain))
    return tuple(merged)


def as_expression(value: Any) -> Expression:
    if is_scalar(value):
        return Expression((), ((Given(value, ()), ()),), None, value.as_formula())
    return value if isinstance(value, Expression) else _constant_operand(value, "add to")


def constant_expression(values: Array, labels: Sequence[Labels]) -> Expression:
    return Expression(values.shape, (), values.flatten(), _constant_formula(values)).knowing(labels, {})


def labels_along(labels: Sequence[Labels], shape: Shape, positions: Array, axis: int) -> Labels:
    """For one axis of the flat `positions` in an array that has this shape and these labels."""
    for source, found in followed(np.arange(positions.size), positions.shape, axis, positions.ravel(), shape):
        if source < len(labels) and labels[source] is not None:
            return labels[source] if np.array_equal(found, np.arange(shape[source])) else picked(labels[source], found)
    return None


def matched(
    terms: Sequence[Expression], axes: Sequence[int] | None = None
) -> tuple[Sequence[Expression], list[Labels], Claims]:
    """Operands that broadcast together, in one order along each labelled axis; then their labels and their claims.

    `axes` count from the last, and are by default all.
    """
    if not any(term.axis_labels or term.claims for term in terms):
        return terms, [], {}
    known: dict[tuple[Variable, int], Claim] = {}
    terms = [term.settled(term.claims, known) for term in terms]
    labels: list[Labels] = [None] * max(term.ndim for term in terms)
    for back in range(-len(labels), 0) if axes is None else axes:
        long = [place for place, term in enumerate(terms) if term.ndim >= -back and term.shape[back] > 1]
        long.sort(key=lambda place: isinstance(terms[place], _Total) or bool(terms[place].parts), reverse=True)
        given = [terms[place].labels_on(terms[place].ndim + back) for place in long]
        if (first := leading(given)) is None:
            continue
        labels[back], size = given[first], len(given[first])
        for place, own in zip(long, given, strict=True):
            term, axis = terms[place], terms[place].ndim + back
            if own is not None:
                is_lookup = own is given[first] or term.shape[axis] == size or not term.parts
                terms[place] = term.ordered(axis, given[first], "One operand", "the other") if is_lookup else term
            elif term.shape[axis] == size:
                terms[place] = _claiming(term, axis, given[first], known)
    return terms, labels, known


def _claiming(x: Expression, axis: int, labels: Labels, known: dict[tuple[Variable, int], Claim]) -> Expression:
    """x, whose axis had no labels and is to have these."""
    for claims in list(claims_of(x.parts, x.shape, axis, labels)):
        x = x.settled({key: claim for key, claim in claims.items() if key[0].labels_on(key[1]) is None}, known)
    return x


def added(terms: Sequence[Expression], text: Formula) -> Expression:
    terms, labels, claims = matched(terms)
    shape = _common_shape(*(term.shape for term in terms))
    terms = [term._broadcast(shape) for term in terms]
    constants = [term.constant for term in terms if term.constant is not None]
    return _Total(terms, sum(constants[1:], constants[0]) if constants else None, text).knowing(labels, claims)


def matmul(A: Any, x: Expression) -> Expression:
    """`A @ x`, also for a data frame or a LinearOperator, which do not hand `@` over."""
    if not isinstance(x, Expression) or isinstance(A, Expression):
        raise ModelError("matmul takes a constant matrix, then an expression: matmul(X, w).")
    rows, columns = labels_of(A, "The matrix")
    return _labelled_product(A, x, *((None, rows) if columns is None else (rows, columns)))


def _labelled_product(A: Any, x: Expression, rows: Labels, columns: Labels) -> Expression:
    """It is x that takes A's order, so that A is not copied."""
    is_vector = len(A.shape if hasattr(A, "shape") else as_real(A, "The matrix").shape) == 1
    design = as_design(as_real(A, "The vector")[None] if is_vector else A, "The matrix")
    known = dict(x.claims)
    if columns is not None and x.shape[:1] == design.shape[1:]:
        is_labelled = x.labels_on(0) is not None
        x = x.ordered(0, columns, str(x), "the matrix") if is_labelled else _claiming(x, 0, columns, known)
    product = multiplied(design, x, "a" if is_vector else "A").knowing((rows, x.labels_on(1))[: x.ndim], known)
    return product.retitled(product.text, product.shape[1:]) if is_vector else product


def multiplied(design: Design, x: Expression, letter: str) -> Expression:
    if x.ndim not in (1, 2) or x.shape[0] != design.shape[1]:
        raise ModelError(f"Cannot multiply a matrix of shape {design.shape} by {x}, of shape {x.shape}.")
    text = formula.binary(formula.name(letter), "@", x.text)
    return x.mapped(Product(design, math.prod(x.shape[1:])), (design.shape[0], *x.shape[1:]), text)


def checked_axis(x: Expression, axis: Any) -> int:
    if not is_position(axis) or not -x.ndim <= axis < x.ndim:
        raise ModelError(f"{x} has shape {x.shape}, and so no axis {axis!r}.")
    return int(axis) % x.ndim


def call_formula(function: str, argument: Formula) -> Formula:
    return formula.fill("<f>(<x>)", r"<f>\left(<x>\right)", f=formula.name(function), x=argument)


def _common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def _constant_operand(value: Any, verb: str) -> Expression:
    if isinstance(value, Scalar) or getattr(value, "is_data", False):
        raise ModelError(
            f"A Parameter cannot {verb} an expression. It scales a whole term, as in lam * L1(x), or is a linear "
            "term's vector, as in mu @ w."
        )
    if isinstance(value, Printable):
        raise ModelError(f"Cannot {verb} an expression by {value}: the result is not affine. Use a constant.")
    if sp.issparse(value) and verb == "multiply":
        raise ModelError("* with a sparse matrix is ambiguous. Use @, or .toarray() for an elementwise product.")
    what = "A constant in an expression"
    return constant_expression(as_finite(value, what), labels_of(value, what))


def _constant_formula(value: Array) -> Formula:
    return formula.name("c") if value.ndim else formula.number(float(value))


def _index_text(key: Any) -> str:
    if isinstance(key, slice):
        parts = ["" if part is None else str(part) for part in (key.start, key.stop, key.step)]
        return ":".join(parts if key.step else parts[:2])
    return str(key) if key is None or is_position(key) else "..." if key is Ellipsis else "g"


def only_picks(x: Expression) -> bool:
    """Whether each of its entries is an entry of one and the same variable."""
    (_, chain), *others = x.parts
    return not others and x.constant is None and all(isinstance(step, Gather) for step in chain)
