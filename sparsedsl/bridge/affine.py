"""Affine maps whose factors stay outside their chains, so that `1 - y * (X @ w + b)` still shows `X @ w + b`."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..compiler.layout import plain_design
from ..language import formula
from ..language.expressions import Expression, Variable
from ..language.formula import Formula
from ..language.linear_maps import Chain, Gather, LinearMap, Mix, Product, extended
from ..storage.design import Design
from ..storage.reading import as_design
from ..storage.views import Scaled

FEW = 4  # more pieces than this are worth joining into one


def compact(values: Any) -> Array:
    """One number if all are equal, else the flat array; without negative zeros, so that equal arrays hash alike."""
    values = np.asarray(values, float)
    return np.asarray((values.flat[0] if values.size and (values == values.flat[0]).all() else values.ravel()) + 0.0)


def chain_key(chain: Chain) -> tuple[Hashable, ...]:
    """Equal for equal chains."""
    return tuple(map(_step_key, chain))


def _step_key(step: LinearMap) -> Hashable:
    if isinstance(step, Product):
        return step.design, step.outputs
    if isinstance(step, Gather):
        return step.positions.tobytes()
    matrix = sp.csr_array(step.matrix)
    return matrix.indptr.tobytes(), matrix.indices.tobytes(), matrix.data.tobytes()


@dataclass(frozen=True, eq=False)
class Part:
    """`factor * chain(variable)`. The factor is one number, or flat."""

    variable: Variable
    chain: Chain = ()
    factor: Array = field(default_factory=lambda: np.ones(()))

    @cached_property
    def key(self) -> Hashable:
        return self.variable.uid, chain_key(self.chain)

    @property
    def has_product(self) -> bool:
        return any(isinstance(step, Product) for step in self.chain)

    def split(self) -> tuple[Chain, Gather | Mix | None]:
        """The chain up to its last product, and the step after that."""
        last = self.chain[-1] if self.chain else None
        return (self.chain, None) if last is None or isinstance(last, Product) else (self.chain[:-1], last)

    def gathered(self, step: Gather) -> "Part":
        chain = extended(self.chain, step)
        last = chain[-1]
        if isinstance(last, Gather) and len(last.positions) == last.width and (np.diff(last.positions) == 1).all():
            chain = chain[:-1]
        return Part(self.variable, chain, self.factor[step.positions] if self.factor.ndim else self.factor)

    def mapped(self, step: Mix | Product) -> "Part":
        if not self.factor.ndim:
            return Part(self.variable, extended(self.chain, step), self.factor)
        return Part(self.variable, extended(self.folded(len(self.factor)), step))

    def folded(self, size: int) -> Chain:
        """The chain with the factor in it."""
        if (self.factor == 1).all():
            return self.chain
        return extended(self.chain, Mix(sp.diags_array(np.full(size, self.factor), format="csr")))


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of the parts and the constant, which is one number or flat in C order. No two parts have one key."""

    shape: Shape
    parts: tuple[Part, ...] = ()
    constant: Array = field(default_factory=lambda: np.zeros(()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> Array:
        return np.arange(self.size).reshape(self.shape)

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal linear parts."""
        return self.shape, frozenset((part.key, part.factor.tobytes()) for part in self.parts)

    @cached_property
    def lead(self) -> Part:
        """The part that is most like `X @ w`."""
        return max(self.parts, key=lambda part: (part.has_product, part.variable.size))

    def reshaped(self, shape: Shape) -> "Affine":
        return replace(self, shape=shape)

    def shifted(self, constant: Any) -> "Affine":
        return replace(self, constant=compact(self.constant + constant))

    def scaled(self, factor: Any) -> "Affine":
        """By one number, or a flat array."""
        parts = (Part(part.variable, part.chain, part.factor * factor) for part in self.parts)
        return Affine(self.shape, _merged(parts), compact(self.constant * factor))

    def gathered(self, positions: Array) -> "Affine":
        step = Gather(positions.astype(np.int64).ravel(), self.size)
        constant = compact(self.constant[step.positions]) if self.constant.ndim else self.constant
        return Affine(positions.shape, _merged(part.gathered(step) for part in self.parts), constant)

    def transposed(self) -> "Affine":
        return self.gathered(self.positions.T) if len(self.shape) > 1 else self

    def broadcast(self, shape: Shape) -> "Affine":
        if self.size == math.prod(shape) or not (self.parts or self.constant.ndim):
            return self.reshaped(shape)
        return self.gathered(np.broadcast_to(self.positions, shape))

    def mapped(self, step: Mix | Product, shape: Shape) -> "Affine":
        constant = compact(step.apply(np.full(self.size, self.constant))) if self.constant.any() else np.zeros(())
        return Affine(shape, _merged(part.mapped(step) for part in self.parts), constant)

    def factored(self) -> tuple[Array, "Affine"]:
        """f and a linear map, whose lead has the factor 1, such that the linear part is f times that map."""
        if len(self.parts) == 1 or not any(part.factor.ndim for part in self.parts):
            factor = self.lead.factor
            ratios = [np.ones(()) if part is self.lead else part.factor / factor for part in self.parts]
        else:
            table = np.array([np.full(self.size, part.factor) for part in self.parts])
            used, factor = table.any(axis=0), np.full(self.size, self.lead.factor)
            factor[used & (factor == 0)] = 1.0
            table /= np.where(used, factor, 1.0)
            ratios = list(np.where(used, table, table[:, [np.argmax(used)]]))  # where f is 0, any ratio will do
        parts = (Part(part.variable, part.chain, ratio) for part, ratio in zip(self.parts, ratios, strict=True))
        return compact(factor), Affine(self.shape, _merged(parts))

    def natural_order(self) -> Array | None:
        """The positions that undo a transpose or a flattening of the lead, if it ends with one."""
        start, last = self.lead.split()
        if isinstance(last, Mix):
            return None
        shape = self.lead.variable.shape
        if start and isinstance(product := start[-1], Product):
            shape = (product.design.shape[0], product.outputs)[: 1 + (product.outputs > 1)]
        if last is None:
            return None if shape == self.shape else self.positions.reshape(shape)
        is_permutation = self.size == last.width and np.bincount(last.positions).max() == 1
        return np.argsort(last.positions).reshape(shape) if is_permutation else None

    def expression(self) -> Expression:
        parts = tuple((part.variable, self._chain_of(part)) for part in self.parts)
        constant = np.full(self.size, self.constant) if self.constant.any() else None
        return Expression(self.shape, parts, constant, self.as_formula())

    def _chain_of(self, part: Part) -> Chain:
        """A number that multiplies a design or an intercept becomes a view, which the solvers still take as plain."""
        is_spread = part.has_product or self.size > part.variable.size
        if is_spread and not part.factor.ndim and part.factor != 1:
            rows = self.shape[0] if self.shape else 1
            if (design := plain_design(part.chain, rows, self.size // rows)) is not None:
                return (Product(Scaled(design, np.full(design.shape[1], part.factor)), self.size // rows),)
        return part.folded(self.size)

    def as_formula(self) -> Formula:
        total = None
        for part in self.parts[:FEW]:
            is_subtracted = total is not None and not part.factor.ndim and part.factor < 0
            text = self.formula_given(replace(part, factor=-part.factor) if is_subtracted else part)
            total = text if total is None else formula.binary(total, "-" if is_subtracted else "+", text)
        assert total is not None
        extras = [Formula("...", r"\dots")] * (len(self.parts) > FEW) + [formula.name("c")] * bool(self.constant.any())
        for extra in extras:
            total = formula.binary(total, "+", extra)
        return total

    def formula_given(self, part: Part) -> Formula:
        text = part.variable.as_formula()
        for step in part.chain:
            if not isinstance(step, Gather):
                text = formula.binary(formula.name("A"), "@", text)
            elif len(step.positions) <= step.width:
                text = formula.fill("<x>[g]", "{<x>}_{g}", x=text.bracketed(formula.TIGHT))
        if (part.factor == 1).all():
            return text
        return formula.binary(formula.name("d") if part.factor.ndim else formula.number(float(part.factor)), "*", text)


def _merged(parts: Iterable[Part]) -> tuple[Part, ...]:
    found: dict[Hashable, Part] = {}
    for part in parts:
        factor = part.factor + found[part.key].factor if part.key in found else part.factor
        found[part.key] = Part(part.variable, part.chain, compact(factor))
    return tuple(part for part in found.values() if part.factor.any())


def added(terms: Sequence[Affine], shape: Shape) -> Affine:
    terms = [term.broadcast(shape) for term in terms]
    constant = compact(sum(term.constant for term in terms))
    return Affine(shape, _merged(part for term in terms for part in term.parts), constant)


def joined(pieces: Sequence[Affine]) -> Affine:
    """The flat pieces, end to end. What a loop wrote row by row becomes one map."""
    starts = offsets([piece.size for piece in pieces])
    constant = compact(np.concatenate([np.full(piece.size, piece.constant) for piece in pieces]))
    sources: dict[Hashable, _Source] = {}
    for piece, start in zip(pieces, starts, strict=False):
        for part in piece.parts:
            chain, last = part.split()
            source = sources.setdefault((part.variable.uid, chain_key(chain)), _Source(part.variable, chain))
            source.add(last, start, np.full(piece.size, part.factor))
    size = int(starts[-1])
    return Affine((size,), _merged(source.part(size) for source in _with_one_design(sources.values())), constant)


@dataclass
class _Source:
    """Where the values of `chain(variable)` go in a stack, as a sparse matrix's rows, columns and values."""

    variable: Variable
    chain: Chain
    entries: list[tuple[Array, Array, Array]] = field(default_factory=list)

    @property
    def width(self) -> int:
        product: Any = self.chain[-1] if self.chain else None
        return self.variable.size if product is None else product.design.shape[0] * product.outputs

    def add(self, last: Gather | Mix | None, start: int, factors: Array) -> None:
        if isinstance(last, Mix):
            rows, columns, values = sp.find(last.matrix)
            self.entries.append((rows + start, columns, values * factors[rows]))
        else:
            rows = np.arange(len(factors))
            self.entries.append((rows + start, rows if last is None else last.positions, factors))

    def part(self, size: int) -> Part:
        rows, columns, values = map(np.concatenate, zip(*self.entries, strict=True))
        if np.array_equal(rows, np.arange(size)):
            picked = Part(self.variable, self.chain).gathered(Gather(columns.astype(np.int64), self.width))
            return replace(picked, factor=values)
        return Part(self.variable, (*self.chain, Mix(sp.csr_array((values, (rows, columns)), (size, self.width)))))


def _with_one_design(sources: Iterable[_Source]) -> list[_Source]:
    """Many matrices that multiply one variable, such as the rows `X[i]`, become one."""
    kept: list[_Source] = []
    alike: dict[tuple[int, int], list[tuple[_Source, Design]]] = {}
    for source in sources:
        if len(source.chain) == 1 and isinstance(product := source.chain[0], Product):
            alike.setdefault((source.variable.uid, product.outputs), []).append((source, product.design))
        else:
            kept.append(source)
    for (_, outputs), pairs in alike.items():
        if len(pairs) <= FEW:
            kept += [source for source, _ in pairs]
            continue
        blocks = [design.columns(np.arange(design.shape[1])) for _, design in pairs]
        matrix = sp.vstack(list(map(sp.csr_array, blocks))) if any(map(sp.issparse, blocks)) else np.vstack(blocks)
        starts = offsets([source.width for source, _ in pairs])
        entries = [(r, c + start, v) for (own, _), start in zip(pairs, starts, strict=False) for r, c, v in own.entries]
        kept.append(_Source(pairs[0][0].variable, (Product(as_design(matrix), outputs),), entries))
    return kept
