"""From a formula's terms to columns, through formulaic; and the plain record by which new tables are encoded."""

import contextlib
import copy
import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, TypedDict

import formulaic
import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS, C, natural_cubic_spline, stateful_transform

from ..errors import ModelError, some
from ..size_limits import check_size
from .columns import dense
from .tables import Table

Factors = list[tuple[str, str]]  # of one term: each one's expression, and how formulaic evaluates it

_MOST_DENSE = 50_000  # entries, up to which even a sparse matrix is quicker as an array


class Encoding(TypedDict):
    """It holds none of formulaic's classes, so that a stored fit outlives their changes.

    `columns` has the range of each numeric column that is read, and None for the others. `levels` is by factor.
    """

    terms: dict[str, Factors]
    names: dict[str, list[str]]
    reads: dict[str, list[str]]
    columns: dict[str, tuple[float, float] | None]
    levels: dict[str, list[Any]]
    transforms: dict[str, Any]
    context: dict[str, Any]
    modules: dict[str, str]  # the part of the context that is stored by name


@stateful_transform
def _natural_spline(x: Any, *arguments: Any, extrapolation: str = "raise", _state: Any = None, **options: Any) -> Any:
    """As `bs` does, it refuses to extrapolate unless it is asked to."""
    return natural_cubic_spline(x, *arguments, extrapolation=extrapolation, _state=_state, **options)


def _factor(values: Any, *arguments: Any, **options: Any) -> Any:
    """Whole numbers are the same levels, whatever their type."""
    is_whole = isinstance(values, pd.Series) and values.dtype.kind == "f" and not (values % 1).any(skipna=False)
    is_whole = is_whole and bool((values.abs() < 2.0**63).all())
    return C(values.astype(np.int64) if is_whole else values, *arguments, **options)


_FUNCTIONS = TRANSFORMS | {"C": _factor, "cr": _natural_spline, "cs": _natural_spline}


@contextlib.contextmanager
def _as_model_errors(table: Table) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError:
        raise
    except (FormulaicError, ValueError, TypeError, SyntaxError) as error:
        cause = error.__cause__
        if isinstance(cause, ModelError):
            raise cause from None
        if isinstance(cause, NameError):
            name = cause.name or str(cause).split("`")[1]
            if name == "offset":
                raise ModelError("An offset is no term of the formula. Pass it as in offset='log(exposure)'.") from None
            table.require([name])
        hint = " If an expression gives text, write it inside C(...)." * ("isnan" in str(error))
        raise ModelError(f"The formula cannot be evaluated: {error}{hint}") from error


def parsed(text: str, table: Table, reserved: Sequence[str]) -> tuple[list[Factors], list[Factors], bool]:
    """The left side's terms, the right side's, and whether it has an intercept. A dot skips the `reserved` columns."""
    if not isinstance(text, str):
        raise ModelError(f"The formula comes first, as a string such as 'y ~ a + b', not a {type(text).__name__}.")
    with _as_model_errors(table):
        free = [name for name in table if name not in reserved]
        whole = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": free})
    sides = (
        [whole.lhs, whole.rhs] if isinstance(whole, formulaic.StructuredFormula) and "lhs" in whole else [None, whole]
    )
    if not all(isinstance(side, formulaic.SimpleFormula | None) for side in sides):
        raise ModelError(f"The formula {text!r} has several parts. Write one 'y ~ terms', with no |.")
    bare, count = re.sub(r"`[^`]*`", "x", text).partition("~")[0], int(sides[0] is not None)
    while count:
        bare, count = re.subn(
            r"(?<=\w)\([^()]*\)|\{[^{}]*\}|\[[^][]*\]", "", re.sub(r"(?<!\w)\(([^()]*)\)", r"\1", bare)
        )
    if sides[0] is not None and re.search(r"[-*/^:]|(^|\+)\s*\d", bare):
        raise ModelError(f"The left side of {text!r} would be read as several terms. Write arithmetic inside I(...).")
    left, right = ([[(f.expr, f.eval_method.value) for f in term.factors] for term in side or ()] for side in sides)
    return left, [term for term in right if term != [("1", "literal")]], [("1", "literal")] in right


def _materialised(
    terms: Sequence[Factors], table: Table, names: Mapping[str, Any], transforms: Any, levels: Mapping[str, Any]
) -> tuple[Any, Any]:
    """A sparse matrix, and formulaic's account of it. `names` are what the expressions may use."""
    listed = [Term([Factor(text, eval_method=method) for text, method in term]) for term in terms]
    spec = formulaic.ModelSpec(
        formulaic.SimpleFormula(listed, _ordering="none"),
        ensure_full_rank=False,
        na_action="raise",
        output="sparse",
        transform_state=copy.deepcopy(transforms),
        encoder_state={text: (Factor.Kind.CATEGORICAL, {"categories": own}) for text, own in levels.items()},
    )
    with _as_model_errors(table):
        called = re.findall(r"(?<![\w.])(\w+)\(", " ".join(text for term in terms for text, _ in term))
        hidden = {name: _FUNCTIONS[name] for name in called if name in _FUNCTIONS and name in table}  # by a column
        context = ChainMap(hidden, names, _FUNCTIONS)  # type: ignore[arg-type]
        materializer = spec.get_materializer(pd.DataFrame(index=range(table.rows)), context=context)
        found = materializer.get_model_matrix(spec)
    materializer.encoded_cache.clear()  # a second copy, in a cycle of references
    return sp.csc_array(found.tocsc(), dtype=float), found.model_spec


def _levels(spec: Any) -> dict[str, list[Any]]:
    return {factor.expr: pd.Index(state.levels).tolist() for factor, state in spec.factor_contrasts.items()}


def _by_itself(
    factor: tuple[str, str], table: Table, names: Mapping[str, Any], transforms: Any
) -> tuple[int, list[Any]]:
    """The count of a factor's columns in this table, and its levels there."""
    text, method = factor
    if method == "lookup" and text in table:
        levels = column.cat.categories.tolist() if (column := names[text]).dtype == "category" else []
        return len(levels) or 1, levels
    plain = {"C": lambda values, *_, levels=None, **__: _factor(values, levels=levels)}  # contrasts need every level
    matrix, spec = _materialised([[factor]], table, ChainMap(plain, names), transforms, {})  # type: ignore[arg-type]
    if levels := _levels(spec).get(text, []):
        for row in np.flatnonzero(np.diff(matrix.tocsr().indptr) == 0)[:1]:
            raise ModelError(f"{text} has none of its levels in row {row}. List them all, or drop such rows.")
    return matrix.shape[1], levels


def _finished(matrix: Any, names: Sequence[str]) -> Any:
    for place in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
        name, row = names[matrix.indptr.searchsorted(place, "right") - 1], matrix.indices[place]
        raise ModelError(f"{name} is {matrix.data[place]} in row {row}. Drop such rows, or change the term.")
    return matrix.toarray(order="F") if math.prod(matrix.shape) <= max(_MOST_DENSE, 5 * matrix.nnz) else matrix


def first_encoded(terms: Sequence[Factors], table: Table, context: Mapping[str, Any]) -> tuple[Any, Encoding]:
    """The matrix, which is sparse if few of its entries are used."""
    names: Any = ChainMap(table, context)  # type: ignore[arg-type]
    doubtful = dict.fromkeys(own for term in terms for own in term if len(term) > 1 or "levels" in own[0])
    widths = {factor: _by_itself(factor, table, names, {})[0] for factor in doubtful}
    widest = max(terms, key=lambda term: math.prod(widths.get(factor, 1) for factor in term))
    what, count = f"The term {':'.join(text for text, _ in widest)}", math.prod(widths.get(own, 1) for own in widest)
    check_size("term_columns", count, what, "Join its factors into one column, whose levels are the pairs that occur")
    matrix, spec = _materialised(terms, table, names, {}, {})
    labels, variables = (
        list(spec.column_names),
        {str(own.root) for own in spec.variables} | set(map(str, spec.variables)),
    )
    roots = {term: {*map(str, own), *(str(v.root) for v in own)} for term, own in spec.term_variables.items()}
    given = {name: own for name, own in context.items() if name in variables and name not in table}
    return _finished(matrix, labels), Encoding(
        terms={str(term): factors for term, factors in zip(spec.terms, terms, strict=True)},
        names={str(term): [labels[i] for i in own] for term, own in spec.term_indices.items()},
        reads={str(term): [name for name in table.used if name in roots[term]] for term in spec.terms},
        columns={name: _range(column) for name, column in table.used.items() if name in variables},
        levels=_levels(spec),
        transforms=spec.transform_state,
        context={name: own for name, own in given.items() if not isinstance(own, ModuleType)},
        modules={name: own.__name__ for name, own in given.items() if isinstance(own, ModuleType)},
    )


def check_repeatable(matrix: Any, encoding: Encoding, table: Table) -> None:
    """A term's two most extreme rows must be encoded by themselves as they were among the others."""
    start = 0
    for term, names in encoding["names"].items():
        start += len(names)
        if not any(
            method == "python" and not re.fullmatch(r"C\(\w+\)", text) for text, method in encoding["terms"][term]
        ):
            continue
        block = matrix[:, start - len(names) : start]
        sizes = block @ np.arange(1.0, len(names) + 1)
        for row in sizes.argmin(), sizes.argmax():
            alone = Table({name: table.column(name).iloc[[row]] for name in encoding["reads"][term]} or {"": [0]})
            try:
                error = abs(dense(encoded(encoding, alone, [term])) - dense(block[[row]])).max()
            except ModelError:
                error = np.inf
            if not error <= 1e-9 * abs(block).max():
                raise ModelError(
                    f"{term} depends on more than each row's own values, so new rows could not be encoded alike. Use "
                    "center() or scale(), write the number out, or add the result to the table as a column."
                )


def _range(column: Any) -> tuple[float, float] | None:
    return tuple(np.array([column.min(), column.max()]).tolist()) if column.dtype.kind in "biuf" else None


def encoded(encoding: Encoding, table: Table, chosen: Sequence[str] | None = None) -> Any:
    """New rows, in the columns of all the terms or of the chosen ones."""
    chosen = list(encoding["terms"]) if chosen is None else chosen
    terms, levels = [encoding["terms"][term] for term in chosen], encoding["levels"]
    table.require(needed := list(dict.fromkeys(name for term in chosen for name in encoding["reads"][term])))
    labels = [name for term in chosen for name in encoding["names"][term]]
    if not table.rows:
        return np.zeros((0, len(labels)))
    names = encoding["context"] | {name: import_module(own) for name, own in encoding["modules"].items()}
    names |= {name: _as_before(name, table, encoding) for name in needed}
    for factor in dict.fromkeys(own for term in terms for own in term if own[0] in levels):
        known = set(levels[factor[0]])
        if unseen := [own for own in _by_itself(factor, table, names, encoding["transforms"])[1] if own not in known]:
            raise ModelError(
                f"{factor[0]} has the level {some(unseen)}, which the fit never saw. Its levels are "
                f"{some(levels[factor[0]])}. Leave out those rows, or recode them."
            )
    return _finished(_materialised(terms, table, names, encoding["transforms"], levels)[0], labels)


def _as_before(name: str, table: Table, encoding: Encoding) -> Any:
    """Numbers may come as flags or as a factor's levels, and the reverse."""
    column, ends = table[name], encoding["columns"][name]
    if name in encoding["levels"]:
        return table.column(name).astype("category")
    if ends is None:
        return column
    if column.dtype == "category" and column.cat.categories.dtype.kind in "biuf":
        column = column.astype(float)
    if column.dtype.kind not in "biuf":
        raise ModelError(f"The column {name!r} held numbers in the fit, but now holds {some(column, 1)}. Convert it.")
    if isinstance(ends[0], bool) and column.isin((0, 1)).all():
        return column.astype(bool)
    return column.astype(float) if column.dtype.kind == "b" and not isinstance(ends[0], bool) else column
