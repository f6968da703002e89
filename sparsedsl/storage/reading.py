"""Turning users' arrays, lists, series and frames into checked numbers."""

import math
import numbers
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, plain, some
from ..kernels.threads import serial_blas
from .client_budget import BY_ROW, gathered, is_dask_array
from .cluster import DaskDesign
from .columns import precision_of
from .compact import dense_design
from .design import Design, matrix_shape
from .device import DeviceDesign
from .files import DEFAULT_MEMORY, OnDisk, is_on_disk
from .in_memory import DenseDesign, OperatorDesign, SparseDesign
from .labels import as_frame, as_series, column_labels, ordered_levels
from .on_disk import DiskDesign
from .operators import checked_operator
from .tensors import TO_HOST, check_dense, is_on_device, is_tensor, shared, to_host

_LARGE = 1 << 19  # entries


def is_outside_memory(data: Any) -> bool:
    """Whether `as_design` leaves it where it is."""
    return _is_read_in_blocks(data) or is_dask_array(data) or is_on_device(data)


def _is_read_in_blocks(data: Any) -> bool:
    """A memory map within the budget counts as an array, since joblib passes arrays so."""
    return is_on_disk(data) and not (isinstance(data, np.ndarray) and data.nbytes <= DEFAULT_MEMORY)


def check_in_memory(data: Any, user: str) -> None:
    """For a `user` that would copy all of X."""
    if is_on_device(data):
        raise ModelError(f"{user} needs all of X in memory, and this X is on a device. Move it first, {TO_HOST}.")
    if is_outside_memory(data):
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
    if hasattr(type(data), "null_count") and (series := as_series(data)) is not None and series.null_count():
        return np.array(series.to_list(), object)  # Arrow's own conversion gives a null some other row's category
    if hasattr(type(data), "num_columns") and (frame := as_frame(data, what)) is not None and frame.columns:
        return np.stack([as_array(column.to_native(), what) for column in frame.iter_columns()]).T
    try:
        return np.asarray(data)
    except (ValueError, TypeError) as error:
        raise ModelError(f"{what} is not a rectangular array in memory: {error}") from None


def as_plain(data: Any, what: str) -> Any:
    """A tensor as an array, and a series as a list, whose items are then numbers, strings or None."""
    if is_tensor(data):
        return (to_host(data) if is_on_device(data) else as_array(data, what))[()]
    return data if (series := as_series(data)) is None else series.to_list()


def distinct(labels: Array, source: Any, what: str) -> tuple[Array, Array]:
    """The different labels, and each entry's position among them. They are sorted, unless `source` has an order."""
    try:
        found, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ModelError(
            f"The labels in {what} must be of one sortable type, but they are {some(set(labels.flat))}."
        ) from None
    if (levels := ordered_levels(source, what)) is not None:
        rank = {level: place for place, level in enumerate(levels)}
        order = np.argsort([rank.get(label, len(rank)) for label in found.tolist()], kind="stable")
        found, codes = found[order], np.argsort(order)[codes]
    return found, codes.reshape(labels.shape)


def is_categorical(data: Any) -> bool:
    if (series := as_series(data)) is None:
        return False
    import narwhals as nw

    return series.dtype in (nw.Categorical, nw.Enum)


def check_numeric(data: Any, what: str) -> None:
    """Of a frame or a series, whose types say more than its values do: a category is no number, whatever its label."""
    if is_categorical(data):
        raise ModelError(f"{what} is categorical, and numbers are needed. If its labels are amounts, cast it to float.")
    if (frame := as_frame(data, what)) is None:
        return
    import narwhals as nw

    schema, unchecked = frame.schema, (nw.Boolean, nw.Object, nw.Unknown)
    if kinds := {kind for kind in set(schema.values()) if not (kind.is_numeric() or kind in unchecked)}:
        wrong = [name for name, kind in schema.items() if kind in kinds]
        raise ModelError(
            f"{what} has columns that are not numeric: {some(wrong)}. Encode a categorical one with a column for each "
            "level, as pandas.get_dummies does, or drop them."
        )


def _would_be_objects(data: Any) -> bool:
    """Whether it is a pandas frame of numbers that NumPy's conversion would box one by one."""
    if not (hasattr(type(data), "iloc") and hasattr(type(data), "columns")):
        return False
    types = set(data.dtypes)
    kinds = {own.kind for own in types}
    return kinds <= set("biuf") and ({"b"} < kinds or not all(isinstance(own, np.dtype) for own in types))


def as_real(data: Any, what: str) -> Array:
    """An array of any real type, not copied where it is one already. Missing values become NaN."""
    check_numeric(data, what)
    array = data.to_numpy(float, na_value=np.nan) if _would_be_objects(data) else as_array(data, what)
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
        blocks = DaskDesign(data, what, weights)
        blocks.precision = precision_of(data.dtype)
        return blocks
    if is_on_device(data):
        return DeviceDesign(data, what)
    if _is_read_in_blocks(data):
        return DiskDesign(data if isinstance(data, OnDisk) else OnDisk(data), what, weights)
    if hasattr(data, "rmatmat"):
        return OperatorDesign(checked_operator(data, what))
    labels = column_labels(data, what)
    if labels and hasattr(type(data), "sparse"):
        data = _kept_sparse(data, what)
    matrix = data if sp.issparse(data) else as_real(data, what)
    matrix_shape(matrix.shape, what)
    design = SparseDesign(_canonical(matrix, what)) if sp.issparse(matrix) else dense_design(matrix)
    design.labels, design.precision = labels, precision_of(matrix.dtype)
    if matrix.dtype.kind == "f":
        _check_finite(design, what)
    return design


def _kept_sparse(frame: Any, what: str) -> Any:
    """A pandas frame as a sparse matrix, if at least half of its columns are sparse."""
    types = frame.dtypes.tolist()
    sparse = [own for own in dict.fromkeys(types) if hasattr(own, "fill_value") and _is_zero(own.fill_value)]
    if not sparse:
        return frame
    places = [[place for place, own in enumerate(types) if own == kind] for kind in sparse]
    rest = np.setdiff1d(np.arange(len(types)), np.concatenate(places))
    if 2 * len(rest) > len(types):
        return frame
    blocks = [_canonical(frame.iloc[:, own].sparse.to_coo(), what) for own in places]
    blocks += [_canonical(as_real(frame.iloc[:, rest], what), what)] if len(rest) else []
    return sp.hstack(blocks, format="csc")[:, np.argsort(np.concatenate([*places, rest]))]


def _is_zero(value: Any) -> bool:
    return not is_missing(value) and value == 0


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
    is_large = design.entries > _LARGE  # BLAS's threads would spin on, through the first part of a solve
    with np.errstate(all="ignore"), serial_blas() if is_large else nullcontext():
        if isinstance(design, SparseDesign) and np.isfinite(design.array.data.sum()):
            return
        sums = design.transposed_times(np.ones((design.shape[0], 1)))
    for column in np.flatnonzero(~np.isfinite(sums))[:1]:
        values = as_array(design.columns(np.array([column])), what).ravel()
        row = np.argmax(np.where(np.isnan(values), np.inf, abs(values)))
        name = plain(column if design.labels is None else design.labels[column])
        raise ModelError(f"{what} holds {values[row]} in row {row}, column {name!r}. Drop or impute such entries.")
