"""Turning users' arrays, lists, series and frames into checked numbers."""

import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, plain, some
from .cluster import BY_ROW, DaskDesign, gathered, is_dask_array
from .compact import dense_design
from .design import Design, matrix_shape
from .device import DeviceDesign
from .files import DEFAULT_MEMORY, OnDisk, is_on_disk
from .in_memory import DenseDesign, OperatorDesign, SparseDesign
from .on_disk import DiskDesign
from .tensors import TO_HOST, check_dense, is_on_device, is_tensor, shared, to_host


def as_frame(data: Any, what: str) -> Any:
    """The narwhals view of a data frame, or None for anything else."""
    if not hasattr(type(data), "columns"):
        return None
    if hasattr(data, "to_dask_array"):
        raise ModelError(f"{what} is a Dask frame. Pass {what}.to_dask_array(lengths=True).")
    import narwhals as nw

    try:
        frame = nw.from_native(data, pass_through=True)
    except ValueError as error:
        raise ModelError(f"{what} repeats a column name; give each column its own. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise ModelError(f"{what} is a lazy frame. Call .collect() on it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def column_labels(data: Any, what: str) -> list[Any] | None:
    frame = as_frame(data, what)
    return None if frame is None else list(frame.columns)


def row_index(data: Any) -> Any:
    """The index of a pandas frame or series, else None."""
    return data.index if hasattr(type(data), "iloc") else None


def check_same_rows(data: dict[str, Any]) -> None:
    """Rows are matched by position. Refuse when pandas indexes show that this is probably a mistake."""
    indexed = [(name, index) for name, item in data.items() if (index := row_index(item)) is not None]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if len(index) == len(reference) and not index.equals(reference) and set(index) == set(reference):
            raise ModelError(
                f"{name} has the row labels of {first} in another order. Use {name}.loc[{first}.index] to match rows "
                f"by label, or {name}.to_numpy() to match them by position."
            )


def is_outside_memory(data: Any) -> bool:
    """Whether `as_design` leaves it where it is."""
    return is_on_disk(data) or is_dask_array(data) or is_on_device(data)


def check_in_memory(data: Any, user: str) -> None:
    """For a `user` that would copy all of X. A small memory map counts as an array, since joblib passes arrays so."""
    if is_on_device(data):
        raise ModelError(f"{user} needs all of X in memory, and this X is on a device. Move it first, {TO_HOST}.")
    if is_outside_memory(data) and not (isinstance(data, np.ndarray) and data.nbytes <= DEFAULT_MEMORY):
        raise ModelError(
            f"{user} needs all of X in memory, and this X lies outside it. Load it with numpy.array first."
        )


def _is_left_on_disk(data: Any) -> bool:
    if isinstance(data, np.ndarray) or not is_on_disk(data):
        return False
    return isinstance(data, OnDisk) or math.prod(data.shape) * data.dtype.itemsize > DEFAULT_MEMORY


def as_array(data: Any, what: str) -> Array:
    """An array of whatever type the data has."""
    if np.ma.is_masked(data):
        raise ModelError(f"{what} has masked entries. Fill them or drop their rows.")
    if sp.issparse(data):
        return data.toarray()
    if is_dask_array(data):
        return as_array(gathered(data, what), what)
    if is_tensor(data):
        check_dense(data, what)
        if data.ndim > 1 and what not in BY_ROW and is_on_device(data):
            raise ModelError(f"{what} is on a device, and is needed in memory. Move it first, {TO_HOST}.")
        return to_host(data) if is_on_device(data) else shared(data)
    if _is_left_on_disk(data) or (hasattr(data, "chunks") and hasattr(data, "dtype") and not hasattr(data, "dims")):
        raise ModelError(f"{what} is a {type(data).__name__} outside memory. Load it with numpy.asarray first.")
    try:
        return np.asarray(data)
    except (ValueError, TypeError) as error:
        raise ModelError(f"{what} is not a rectangular array in memory: {error}") from None


def as_real(data: Any, what: str) -> Array:
    """An array of any real type, not copied where it is one already. Missing values become NaN."""
    array, frame = as_array(data, what), as_frame(data, what)
    if frame is not None and (array.dtype.kind not in "biuf" or row_index(data) is None):
        import narwhals as nw

        schema = frame.schema.items()
        wrong = [name for name, kind in schema if not (kind.is_numeric() or kind in (nw.Boolean, nw.Object))]
        if wrong:
            raise ModelError(f"{what} has columns that are not numeric: {some(wrong)}. Encode them or drop them.")
    if array.dtype.kind == "O":
        values = [np.nan if is_missing(value) else value for value in array.flat]
        wrong = [v for v in values if not isinstance(v, numbers.Number | np.bool_) or isinstance(v, complex)]
        if wrong:
            raise ModelError(f"{what} must hold real numbers, but it holds {some(wrong, 1)}.")
        return np.array(values, float).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise ModelError(f"{what} must hold real numbers, but it holds {some(array.flat, 1)} ({array.dtype}).")
    return array


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas's NA and NaT."""
    try:
        return value is None or bool(value != value)
    except (TypeError, ValueError):
        return not hasattr(value, "shape")  # NA has no truth value


def as_finite(data: Any, what: str, remedy: str = "Drop or impute such entries.") -> Array:
    """A float64 array, not copied where it is one already."""
    array = as_real(data, what).astype(float, copy=False)
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        where = f" at [{', '.join(map(str, place))}]" if place else ""
        raise ModelError(f"{what} holds {array[place]}{where}. {remedy}")
    return array


def as_design(data: Any, what: str = "X", weights: Array | None = None) -> Design:
    """A checked design that shares the data's memory where it can.

    `weights` says that `deviations` will be asked for, which a storage may then find in the pass that checks it.
    """
    if is_dask_array(data):
        return DaskDesign(data, what, weights)
    if is_on_device(data):
        return DeviceDesign(data, what)
    if is_on_disk(data):
        return DiskDesign(data if isinstance(data, OnDisk) else OnDisk(data), what, weights)
    if hasattr(data, "rmatmat"):
        return OperatorDesign(data)
    labels = column_labels(data, what)
    if labels and hasattr(data, "sparse") and all(getattr(kind, "fill_value", 1) == 0 for kind in data.dtypes):
        data = data.sparse.to_coo()
    matrix = data if sp.issparse(data) else as_real(data, what)
    matrix_shape(matrix.shape, what)
    design = SparseDesign(_canonical(matrix, what)) if sp.issparse(matrix) else dense_design(matrix)
    design.labels = labels
    if matrix.dtype.kind == "f":
        _check_finite(design, what)
    return design


def _canonical(matrix: Any, what: str) -> Any:
    if matrix.dtype.kind not in "biuf":
        raise ModelError(f"{what} must hold real numbers, not {matrix.dtype}.")
    matrix = sp.csc_array(matrix.astype(float, copy=False))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the user's arrays must keep their order
        matrix.sum_duplicates()
    return matrix


def _check_finite(design: DenseDesign | SparseDesign, what: str) -> None:
    """One product finds NaN and inf without an array of flags as large as X."""
    with np.errstate(all="ignore"):
        if isinstance(design, SparseDesign) and np.isfinite(design.array.data.sum()):
            return
        sums = design.transposed_times(np.ones((design.shape[0], 1)))
    for column in np.flatnonzero(~np.isfinite(sums))[:1]:
        values = as_array(design.columns(np.array([column])), what).ravel()
        row = np.argmax(np.where(np.isnan(values), np.inf, abs(values)))
        name = plain(column if design.labels is None else design.labels[column])
        raise ModelError(f"{what} holds {values[row]} in row {row}, column {name!r}. Drop or impute such entries.")
