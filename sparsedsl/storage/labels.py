"""The labels that frames and series carry, and matching one input's labels to another's.

A default index (0, 1, 2, ...) may be labels or a mere count. So it pairs by position with labels that it has nothing in
common with, and two indexes of rows that overlap must both be more than a count to be matched.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..options import is_position

# Along one axis: a pandas index for rows, a list for columns and variables, or None.
Labels = Any


def as_frame(data: Any, what: str) -> Any:
    """The narwhals view of a data frame, or None for anything else."""
    if not hasattr(type(data), "columns"):
        return None
    if hasattr(data, "to_dask_array"):
        raise ModelError(f"{what} is a Dask frame. Pass {what}.to_dask_array(lengths=True).")
    import narwhals as nw

    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    try:
        frame = nw.from_native(data, pass_through=True)
    except ValueError as error:
        raise ModelError(f"{what} repeats a column name; give each column its own. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise ModelError(f"{what} is a lazy frame. Call .collect() on it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(data: Any) -> Any:
    """The narwhals view of a series, an Arrow array or a pandas Categorical, or None for anything else."""
    if not hasattr(type(data), "to_numpy") or hasattr(type(data), "columns"):
        return None
    import narwhals as nw

    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    elif (pandas := nw.dependencies.get_pandas()) and isinstance(data, pandas.Categorical | pandas.CategoricalIndex):
        data = pandas.Series(data)
    series = nw.from_native(data, pass_through=True, allow_series=True)
    return series if isinstance(series, nw.Series) else None


def column_labels(data: Any, what: str) -> list[Any] | None:
    frame = as_frame(data, what)
    return None if frame is None else list(frame.columns)


def row_index(data: Any, what: str = "A frame") -> Labels:
    """The index of a pandas frame or series, else None."""
    if not hasattr(type(data), "iloc"):
        return None
    import narwhals as nw

    view = as_frame(data, what) if hasattr(type(data), "columns") else as_series(data)
    return None if view is None else nw.maybe_get_index(view)


def labels_of(data: Any, what: str) -> tuple[Labels, Labels]:
    """Of the rows and of the columns."""
    return row_index(data, what), column_labels(data, what)


def ordered_levels(data: Any, what: str) -> list[Any] | None:
    """The levels of an ordered Categorical, or of a frame of them, from the least up. None for anything else."""
    frame, series = as_frame(data, what), as_series(data)
    columns = frame.iter_columns() if frame is not None else [] if series is None else [series]
    orders = [order for column in columns if (order := _levels(column)) is not None]
    if any(order != orders[0] for order in orders):
        raise ModelError(f"The columns of {what} order their levels differently. Give them the same categories.")
    return orders[0] if orders else None


def _levels(column: Any) -> list[Any] | None:
    import narwhals as nw

    if column.dtype == nw.Enum:
        return list(column.dtype.categories)
    if column.implementation.is_pyarrow() and nw.is_ordered_categorical(column):
        return column.to_arrow().dictionary.to_pylist()
    return None


def is_count(labels: Labels) -> bool:
    """Whether they are the positions."""
    return is_position(next(iter(labels[:1]), 0)) and np.array_equal(_flat(labels), np.arange(len(labels)))


def _flat(labels: Labels) -> Array:
    return np.asarray(labels) if _is_index(labels) else np.fromiter(labels, object, len(labels))


def leading(candidates: Sequence[Labels]) -> int | None:
    """Which labels the others are matched to: the first that are more than a count, else the first."""
    given = [place for place, labels in enumerate(candidates) if labels is not None]
    return next((place for place in given if not is_count(candidates[place])), given[0]) if given else None


def _is_index(labels: Labels) -> bool:
    return hasattr(labels, "equals")


def order_of(own: Labels, wanted: Labels, what: str, reference: str) -> Array | None:
    """Where each wanted label is among `own`, which may have more. None if the two pair up as they lie."""
    if own is None or wanted is None or own is wanted:
        return None
    are_rows = _is_index(own) and _is_index(wanted)
    if (are_rows and own.equals(wanted)) or (own := list(own)) == (wanted := list(wanted)):
        return None
    place = {label: position for position, label in enumerate(own)}
    missing = [label for label in wanted if label not in place]
    by_position = "To pair them by position, pass arrays, as from .to_numpy()."
    if is_count(own) or is_count(wanted):
        if len(missing) == len(wanted):
            return None
        if are_rows:
            how = "in another order" if len(own) == len(wanted) and not missing else "in part"
            raise ModelError(
                f"{what} has the row labels of {reference} {how}, and one of the two has the default index, which may "
                f"only count its rows. To match them by label, select the same rows of both with .loc. {by_position}"
            )
    if missing:
        raise ModelError(
            f"{what} lacks the labels {some(missing)} of {reference}. Keep the same labels in both, as with .loc or "
            f".align(join='inner'). {by_position}"
        )
    if len(place) < len(own):
        repeated = dict.fromkeys(label for position, label in enumerate(own) if place[label] != position)
        raise ModelError(
            f"{what} repeats the labels {some(repeated)}, so it cannot be put in the order of {reference}. "
            f"{by_position}"
        )
    return np.array([place[label] for label in wanted], np.int64)


def picked(labels: Labels, positions: Array) -> Labels:
    return labels[positions] if _is_index(labels) else [labels[position] for position in positions.tolist()]


def chained(parts: Sequence[Labels]) -> Labels:
    """One after another, if each part has labels."""
    if any(part is None for part in parts):
        return None
    return parts[0].append(list(parts[1:])) if all(map(_is_index, parts)) else [own for part in parts for own in part]


def in_order(data: Any, what: str, rows: Labels = None, columns: Labels = None, reference: str = "X") -> Any:
    """A frame or a series with these rows and columns, as far as both sides have labels. The rest comes back as it is.

    One column stands for any, whatever its name.
    """
    if rows is not None and (order := order_of(row_index(data, what), rows, what, reference)) is not None:
        data = data.iloc[order]
    frame = None if columns is None else as_frame(data, what)
    if frame is None or len(frame.columns) == 1:
        return data
    order = order_of(frame.columns, columns, what, reference)
    return data if order is None else frame[:, order.tolist()].to_native()


def aligned(inputs: Mapping[str, Any], rows: Labels = None) -> Sequence[Any]:
    """Inputs with one row a sample, X and y first, in the order of the first that has an index.

    `rows` stands for the index of an X that is an expression. An input without labels follows X and y.
    """
    indexes = [row_index(data, what) for what, data in inputs.items()]
    indexes[0] = indexes[0] if rows is None else rows
    names, items = list(inputs), list(inputs.values())
    if (first := leading(indexes)) is None:
        return items
    for place in range(len(items)):
        if (order := order_of(indexes[place], indexes[first], names[place], names[first])) is None:
            continue
        items[place] = items[place].iloc[order]
        for name, item, index in zip(names, items, indexes, strict=True) if place == 1 else ():
            if index is None and np.ndim(item):
                raise ModelError(
                    f"{names[0]} and {names[1]} have their rows in different orders, and {name} has no labels to say "
                    f"which it follows. Give {name} an index, or pass {names[1]}.loc[{names[0]}.index]."
                )
    return items
