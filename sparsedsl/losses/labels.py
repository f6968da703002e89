"""Class labels."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..size_limits import check_size
from ..storage.reading import as_array, distinct, is_categorical, is_missing


def proportions(y: Any) -> Array | None:
    """y as floats, if all lie from 0 to 1 and some lie between. Those are no labels."""
    values = as_array(y, "y")
    if values.dtype.kind == "O" and all(isinstance(value, float | int) for value in values.flat):
        values = values.astype(float)
    if values.dtype.kind != "f" or is_categorical(y) or not ((values >= 0) & (values <= 1)).all():
        return None
    return values.astype(float) if ((values > 0) & (values < 1)).any() else None


def read_labels(y: Any) -> tuple[Array, Array]:
    """The classes, sorted or in an ordered Categorical's order, and each entry's position among them."""
    labels = as_array(y, "y")
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        _refuse_missing(np.array(y, object))  # NumPy has turned NaN into "nan"
    _refuse_missing(labels)
    if not is_categorical(y) and proportions(labels) is not None:
        raise ModelError(
            f"y holds proportions, such as {some(labels[(labels > 0) & (labels < 1)], 1)}, and this loss needs labels. "
            "Use LogisticLoss, or if they are labels, make them strings."
        )
    classes, codes = distinct(labels, y, "y")
    if len(classes) < 2:
        raise ModelError(f"A classifier needs at least two classes, but y holds only: {some(classes) or 'nothing'}.")
    return classes, codes


def labels_in(block: Array) -> Array:
    """The different labels in some rows of y."""
    _refuse_missing(block)
    return distinct(block, block, "y")[0]


def _refuse_missing(labels: Array) -> None:
    if labels.dtype.kind == "O":
        missing = np.array([is_missing(label) for label in labels.flat], bool).reshape(labels.shape)
    else:
        missing = ~np.isfinite(labels) if labels.dtype.kind in "fmM" else np.zeros(1, bool)
    if missing.any():
        raise ModelError(f"y has no label in row {np.argwhere(np.atleast_1d(missing))[0, 0]}. Drop such rows.")


def one_hot(classes: Array, codes: Array) -> Array:
    """One row a sample, and one column a class."""
    if codes.shape[1:] not in ((), (1,)):
        raise ModelError(f"y must hold one label a row, not shape {codes.shape}. For one-hot y, pass y.argmax(axis=1).")
    what = f"Scoring {len(codes):,} rows in {len(classes):,} classes"
    check_size("memory", 16 * len(codes) * len(classes), what, "If y is continuous, use a regression loss")
    return (codes.reshape(-1, 1) == np.arange(len(classes))).astype(float)


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-z, 700)))


def negative_entropy(p: Array) -> Array:
    """p log p, and inf where p is negative by more than rounding."""
    positive = np.maximum(p, 1e-300)
    return np.where(p < -1e-15, np.inf, positive * np.log(positive))
