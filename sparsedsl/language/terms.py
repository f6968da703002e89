"""Sums and multiples of losses and penalties."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from ..errors import ModelError
from ..options import as_number
from . import formula
from .constraints import Budget
from .formula import Formula, Printable
from .operand import Operand
from .scalars import Multiplier, Scalar, is_scalar

_ONE = Multiplier()
_MOST_PRINTED = 8


class Term(Printable):
    """A loss, a penalty, a linear term, or a sum of multiples of them."""

    __array_ufunc__ = None  # NumPy scalars then hand their operators over

    own_coef: Any = None  # of a short-form loss

    def __add__(self, other: Any) -> "Term":
        if isinstance(other, Term | Operand):
            return Sum([(_ONE, self), (_ONE, as_term(other))])
        if as_number(other) == 0:  # where sum() starts
            return self
        hint = f"Call it: {other.__name__}()." if isinstance(other, type) else "A constant moves no minimiser."
        raise ModelError(f"Only losses, penalties and linear terms add up, not {other!r}. {hint}")

    __radd__ = __add__

    def __mul__(self, other: Any) -> "Term":
        factor = other if is_scalar(other) else as_number(other)
        if factor is None:
            raise ModelError(
                f"A term's multiplier is one number or a Parameter, not a {type(other).__name__}. "
                "To weigh entries or groups, use weights=."
            )
        multiplier = Multiplier.of(factor)
        if multiplier.factor < 0 and self.is_linear_term:
            return Sum([(Multiplier(-multiplier.factor, multiplier.symbol), -self)])
        if multiplier.symbol is None:
            multiplier.checked({})
        return Sum([(multiplier, self)])

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Term":
        if not isinstance(other, Scalar) and not as_number(other):
            raise ModelError(f"Cannot divide a term by {other!r}. Use a positive number or a Parameter.")
        return self * (1 / other)

    @property
    def is_linear_term(self) -> bool:
        return all(isinstance(term, Linear) for _, term in leaves(self))

    def __neg__(self) -> "Term":
        if not self.is_linear_term:
            raise ModelError("Subtracting a loss or a penalty is not convex. Only linear terms can be subtracted.")
        return Sum([(multiplier, -term) for multiplier, term in leaves(self)])

    def __sub__(self, other: Any) -> "Term":
        return self + (-other if isinstance(other, Term | Operand) else other)

    def __rsub__(self, other: Any) -> "Term":
        return -self + other

    def __le__(self, bound: Any) -> Budget:
        return Budget(self - bound, 0.0) if isinstance(bound, Term | Operand) else Budget(self, bound)

    def __ge__(self, bound: Any) -> Budget:
        if not self.is_linear_term:
            raise ModelError(
                "A loss or a penalty can only be bounded from above, with <=. Anything else is not convex."
            )
        return -self <= -bound

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Operand) or as_number(other) is not None:
            raise ModelError(
                "A term cannot be held equal to something. Bound it with <=. If it is linear, as a parameter times a "
                "variable is, add a second constraint with >=."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __lt__(self, _: Any) -> Budget:
        raise ModelError("A loss or a penalty can only be bounded from above, with <=. Anything else is not convex.")

    __gt__ = __lt__

    def formula_given(self, default: Operand | None) -> Formula:
        """The formula, given the variable that a penalty with no expression applies to."""
        raise NotImplementedError

    def as_formula(self, default: Operand | None = None) -> Formula:
        terms = list(leaves(self))
        coefs = [term.own_coef for _, term in terms if term.own_coef is not None]
        pieces = []
        for multiplier, term in terms[:_MOST_PRINTED]:
            piece = term.formula_given(coefs[0] if len(coefs) == 1 else default)
            is_one = multiplier.symbol is None and multiplier.factor == 1
            pieces.append(piece if is_one else formula.binary(multiplier.formula(), "*", piece))
        if (rest := len(terms) - _MOST_PRINTED) > 0:
            pieces.append(Formula(f"... ({rest:,} more)", rf"\dots \text{{ ({rest:,} more)}}"))
        return reduce(lambda total, piece: formula.binary(total, "+", piece), pieces)


class Linear(Term):
    """A scalar affine expression x; or `weights @ x`, for weights that hold parameters."""

    def __init__(self, x: Any, weights: Any = None) -> None:
        if weights is None and x.size != 1:
            raise ModelError(
                f"{x} has shape {x.shape}, and a term is one number. Write c @ x or x.sum() for a linear term, or "
                "wrap it in a penalty, such as L1(x)."
            )
        self.x, self.weights = x, weights

    def __neg__(self) -> "Linear":
        return Linear(-self.x, self.weights)

    def formula_given(self, default: Operand | None) -> Formula:
        x = self.x.as_formula()
        return x if self.weights is None else formula.binary(self.weights.as_formula(), "@", x)


def as_term(value: Term | Operand) -> Term:
    return value if isinstance(value, Term) else Linear(value)


class Sum(Term):
    """Adding links two sums without copying them, so that sum() of n terms takes time linear in n."""

    def __init__(self, children: Sequence[tuple[Multiplier, Term]]) -> None:
        self.children = children

    def __reduce__(self) -> tuple[Any, ...]:
        return Sum, (list(leaves(self)),)  # pickle would recurse down the links


def leaves(term: Term) -> Iterator[tuple[Multiplier, Term]]:
    """Each loss and penalty with its whole multiplier, in the order written."""
    stack = [(_ONE, term)]
    while stack:
        multiplier, term = stack.pop()
        if isinstance(term, Sum):
            stack += [(multiplier if m is _ONE else multiplier * m, child) for m, child in reversed(term.children)]
        else:
            yield multiplier, term
