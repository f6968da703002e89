"""A loss's arguments, read from a table by a formula; and those of a prediction, read from a new table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ModelError
from .columns import dense
from .encoding import Encoding, Factors, check_repeatable, encoded, first_encoded, parsed
from .tables import Table

_BY_ROW = "sample_weight", "offset", "trials", "strata", "entry", "mask"
_READ_AGAIN = "X", "offset", "strata"
_WORDS = "reduction", "ties", "link", "unpenalized", "feature_names"


class ModelFrame(NamedTuple):
    """`record` has the `Encoding` of X. For an offset or strata from the table, it has their columns or `Encoding`."""

    X: Any
    responses: list[Any]
    has_intercept: bool
    options: dict[str, Any]
    record: dict[str, Any]


def model_frame(formula: str, data: Any, options: Mapping[str, Any], context: Mapping[str, Any]) -> ModelFrame:
    table, options = Table(data), dict(options)
    if not table.rows:
        raise ModelError("The table has no rows, so there is nothing to fit.")
    named = {name: own for name, value in options.items() if (own := _columns_named(name, value, table))}
    left, right, has_intercept = parsed(formula, table, [name for own in named.values() for name in own])
    if not right:
        raise ModelError(f"The formula {formula!r} has no term on its right side. Name at least one column.")
    record: dict[str, Any] = {}
    for name, texts in named.items():
        if all(text in table for text in texts):
            options[name], record[name] = _read(table, texts), texts
        else:
            matrix, record[name] = first_encoded([[(texts[0], "python")]], table, context)
            options[name] = _as_column(matrix, record[name], table)
            if name in _READ_AGAIN:
                check_repeatable(matrix, record[name], table)
    responses = [_response(term, table, context) for term in left]
    X, record["X"] = first_encoded(right, table, context)
    check_repeatable(X, record["X"], table)
    return ModelFrame(X, responses, has_intercept, options, {n: record[n] for n in _READ_AGAIN if n in record})


def _columns_named(option: str, value: Any, table: Table) -> list[str]:
    if isinstance(value, str):
        return [value] * (option in _BY_ROW or (value in table and option not in _WORDS))
    is_listed = option == "strata" and isinstance(value, list | tuple)
    return list(value) if is_listed and all(isinstance(name, str) and name in table for name in value) else []


def _read(table: Table, names: Sequence[str]) -> Any:
    table.require(names)
    columns = {name: table.labelled(table.column(name)) for name in names}
    own = columns[names[0]] if len(names) == 1 else pd.DataFrame(columns)
    return own if table.index is not None or own.ndim > 1 else own.array if own.dtype == "category" else own.to_numpy()


def _as_column(matrix: Any, encoding: Encoding, table: Table) -> Any:
    if len(encoding["levels"]) == 1 == len(*encoding["terms"].values()):
        ((text, levels),) = encoding["levels"].items()
        is_ordered = "levels" in text or any(
            getattr(table.column(own).dtype, "ordered", 0) for own in encoding["columns"]
        )
        return table.labelled(pd.Categorical.from_codes(np.ravel(matrix.argmax(axis=1)), levels, is_ordered))
    if matrix.shape[1] > 1:
        raise ModelError(f"{next(iter(encoding['terms']))} gives several columns, where one value a row is needed.")
    return table.labelled(dense(matrix)[:, 0])


def _response(term: Factors, table: Table, context: Mapping[str, Any]) -> tuple[str, Any]:
    (text, method), name = term[0], ":".join(text for text, _ in term)
    is_column = len(term) == 1 and method == "lookup" and text not in context
    return name, _read(table, [text]) if is_column else _as_column(*first_encoded([term], table, context), table)


def new_rows(record: Mapping[str, Any], data: Any, option: str = "X") -> Any:
    """The matrix, the offset or the strata of a new table."""
    table, source = Table(data, "The new table"), record[option]
    if isinstance(source, list):
        return _read(table, source)
    return encoded(source, table) if option == "X" else _as_column(encoded(source, table), source, table)


def as_one(responses: Sequence[tuple[str, Any]]) -> Any:
    """Several responses are the columns of y."""
    return responses[0][1] if len(responses) == 1 else pd.DataFrame(dict(responses))
