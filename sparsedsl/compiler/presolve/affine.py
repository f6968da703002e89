"""Taking affine expressions apart."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ...arrays import EPS, Array
from ...language.expressions import Expression, Variable, added
from ...language.linear_maps import Chain, Gather, Mix, Product, Stencilled, entries_of, is_simple, through


class Solved(NamedTuple):
    """Row i of an expression is `factors[i] * variable[entries[i]] + rest[i]`. All are flat."""

    entries: Array
    factors: Array
    rest: Expression

    def where_it_is(self, level: Array) -> Expression:
        """For each row, the entry's value at which the row has this level."""
        return tidied(scaled(shifted(self.rest, -level), -1 / self.factors))


def solved_for(x: Expression, variable: Variable) -> Solved | None:
    """None unless each row holds exactly one entry of the variable."""
    own = [chain for other, chain in x.parts if other.uid == variable.uid]
    if variable.size == 1:
        rows, factors = np.arange(x.size), sum((through(chain, "apply", np.ones(1)) for chain in own), np.zeros(x.size))
        entries = np.zeros(x.size)
    elif len(own) != 1 or not is_simple(own[0]) or any(isinstance(step, Stencilled) for step in own[0]):
        return None
    else:
        rows, entries, factors = entries_of(own[0], variable.size)
    if len(rows) != x.size or not factors.all() or np.bincount(rows).max() > 1:
        return None
    order, parts = np.argsort(rows), tuple(part for part in x.parts if part[0].uid != variable.uid)
    return Solved(entries[order].astype(np.int64), factors[order], Expression((x.size,), parts, x.constant, x.text))


def is_permutation(entries: Array, size: int) -> bool:
    return len(entries) == size and np.bincount(entries).max() == 1


def flattened(x: Expression) -> Expression:
    return Expression((x.size,), x.parts, x.constant, x.text)


def linear_part(x: Expression) -> Expression:
    return Expression(x.shape, x.parts, None, x.text)


def shifted(x: Expression, constant: Array | float) -> Expression:
    total = np.broadcast_to(constant, x.size) + (0.0 if x.constant is None else x.constant)
    return Expression(x.shape, x.parts, total if total.any() else None, x.text)


def scaled(x: Expression, factors: Array | float) -> Expression:
    """By one factor, or one a flat entry."""
    if np.all(factors == 1):
        return x
    return x.scaled(np.broadcast_to(factors, x.size).reshape(x.shape), x.text)


def picked(x: Expression, places: Array) -> Expression:
    return tidied(x.mapped(Gather(places, x.size), places.shape, x.text))


def tidied(x: Expression) -> Expression:
    """Without the parts that are zero, and with the plainest last step in each of the others."""
    chains = ((variable, _tidied(chain)) for variable, chain in x.parts)
    constant = x.constant if x.constant is not None and x.constant.any() else None
    return Expression(x.shape, tuple(part for part in chains if part[1] is not None), constant, x.text)  # type: ignore[misc]


def _tidied(chain: Chain) -> Chain | None:
    last = chain[-1] if chain else None
    if type(last) is Mix:
        matrix = sp.csr_array(last.matrix)
        if not matrix.data.any():
            return None
        if (np.diff(matrix.indptr) == 1).all() and (np.abs(matrix.data - 1) <= 2 * EPS).all():
            last = Gather(matrix.indices.astype(np.int64), matrix.shape[1])
    if not isinstance(last, Gather):
        return chain
    is_identity = len(last.positions) == last.width and (np.diff(last.positions) == 1).all()
    return chain[:-1] if is_identity else (*chain[:-1], last)


def substituted(x: Expression, variable: Variable, value: Expression) -> Expression:
    terms = [Expression(x.shape, tuple(p for p in x.parts if p[0].uid != variable.uid), x.constant, x.text)]
    for chain in (chain for other, chain in x.parts if other.uid == variable.uid):
        own = value
        for step in chain:
            own = own.mapped(step, x.shape, x.text)
        terms.append(Expression(x.shape, own.parts, own.constant, x.text))
    return tidied(added(terms, x.text))


def pull(x: Expression, variable: Variable, dual: Array) -> Array:
    """The adjoint of the variable's part."""
    chains = (chain for other, chain in x.parts if other.uid == variable.uid)
    return sum((through(chain[::-1], "adjoint", dual) for chain in chains), np.zeros(variable.size))


def products_in(x: Expression) -> list[Product]:
    return [step for _, chain in x.parts for step in chain if isinstance(step, Product)]


def is_standardised(*expressions: Expression) -> bool:
    """A penalty on such an expression would see other values than a constraint does."""
    return any(variable.column_scale is not None for x in expressions for variable, _ in x.parts)


def factored(x: Expression) -> tuple[Array, Expression]:
    """d and z with x = d * z, in which z's largest product stands bare, if a factor for each row is what hides it."""
    chain = max(x.parts, key=lambda part: (any(isinstance(s, Product) for s in part[1]), part[0].size))[1]
    if chain and type(last := chain[-1]) is Mix and last.matrix.shape == (x.size, x.size):
        factors = last.matrix.diagonal()
        if factors.all() and last.matrix.nnz == x.size:
            return factors, tidied(scaled(x, 1 / factors))
    return np.ones(x.size), x


def are_opposite(first: Expression, second: Expression) -> bool:
    """Of their linear parts, as a random point shows."""
    if first.size != second.size or set(first.variables()) != set(second.variables()) or not first.parts:
        return False
    rng = np.random.default_rng(0)
    for variable in first.variables():  # one at a time, so that a variable in small units is not lost in rounding
        x = rng.uniform(1, 2, variable.size)
        a, b = (sum(through(c, "apply", x) for v, c in own.parts if v.uid == variable.uid) for own in (first, second))
        if (np.abs(a + b) > 1e-13 * np.abs(a)).any():
            return False
    return True
