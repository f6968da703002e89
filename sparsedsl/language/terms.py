"""Sums and multiples of losses and penalties."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from ..errors import ModelError
from ..options import as_number
from . import formula
from .constraints import Budget
from .expressions import Expression
from .formula import Formula, Printable
from .scalars import Multiplier, Scalar

_ONE = Multiplier()
_MOST_PRINTED = 8


class Term(Printable):
    """A loss, a penalty, or a sum of multiples of them."""

    __array_ufunc__ = None  # NumPy scalars then hand their operators over

    def __add__(self, other: Any) -> "Term":
        if isinstance(other, Term):
            return Sum([(_ONE, self), (_ONE, other)])
        if as_number(other) == 0:  # where sum() starts
            return self
        hint = "Wrap an expression in a penalty, such as L1(x)." if isinstance(other, Expression) else ""
        hint = f"Call it: {other.__name__}()." if isinstance(other, type) else hint
        raise ModelError(f"Only losses and penalties add up, not {other!r}. {hint or 'A constant moves no minimiser.'}")

    __radd__ = __add__

    def __mul__(self, other: Any) -> "Term":
        factor = other if isinstance(other, Scalar) else as_number(other)
        if factor is None:
            raise ModelError(
                f"A term's multiplier is one number or a Parameter, not a {type(other).__name__}. "
                "To weigh entries or groups, use weights=."
            )
        multiplier = Multiplier.of(factor)
        if multiplier.symbol is None:
            multiplier.checked({})
        return Sum([(multiplier, self)])

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Term":
        if not isinstance(other, Scalar) and not as_number(other):
            raise ModelError(f"Cannot divide a term by {other!r}. Use a positive number or a Parameter.")
        return self * (1 / other)

    def __neg__(self, *_: Any) -> "Term":
        raise ModelError("Subtracting a loss or a penalty is not convex. Terms can only be added.")

    __sub__ = __rsub__ = __neg__

    def __le__(self, bound: Any) -> Budget:
        return Budget(self, bound)

    def __ge__(self, _: Any) -> Budget:
        raise ModelError("A loss or a penalty can only be bounded from above, with <=. Anything else is not convex.")

    __gt__ = __lt__ = __ge__

    def _formula_of(self, default: Expression | None) -> Formula:
        """The formula, given the variable that a penalty with no expression applies to."""
        raise NotImplementedError

    def _own_coef(self) -> Expression | None:
        return None

    def _formula(self) -> Formula:
        terms = list(leaves(self))
        coefs = [coef for _, term in terms if (coef := term._own_coef()) is not None]
        pieces = []
        for multiplier, term in terms[:_MOST_PRINTED]:
            piece = term._formula_of(coefs[0] if len(coefs) == 1 else None)
            is_one = multiplier.symbol is None and multiplier.factor == 1
            pieces.append(piece if is_one else formula.binary(multiplier.formula(), "*", piece))
        if (rest := len(terms) - _MOST_PRINTED) > 0:
            pieces.append(Formula(f"... ({rest:,} more)", rf"\dots \text{{ ({rest:,} more)}}"))
        return reduce(lambda total, piece: formula.binary(total, "+", piece), pieces)


class Sum(Term):
    """Adding links two sums without copying them, so that sum() of n terms takes time linear in n."""

    def __init__(self, children: Sequence[tuple[Multiplier, Term]]) -> None:
        self._children = children

    def __reduce__(self) -> tuple[Any, ...]:
        return Sum, (list(leaves(self)),)  # pickle would recurse down the links


def leaves(term: Term) -> Iterator[tuple[Multiplier, Term]]:
    """Each loss and penalty with its whole multiplier, in the order written."""
    stack = [(_ONE, term)]
    while stack:
        multiplier, term = stack.pop()
        if isinstance(term, Sum):
            stack += [(multiplier if m is _ONE else multiplier * m, child) for m, child in reversed(term._children)]
        else:
            yield multiplier, term
