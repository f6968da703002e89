"""Top-k errors of a classifier's scores, flat and over a taxonomy."""

from typing import Any

import numpy as np

from . import ModelError
from .arrays import Array
from .errors import some
from .options import is_position
from .storage.labels import aligned, column_labels, in_order
from .storage.reading import as_array, as_finite, as_real, distinct
from .structure.taxonomy import Taxonomy

__all__ = ["hierarchical_error", "top_k_error"]


def top_k_error(y: Any, scores: Any, k: int = 1, *, classes: Any = None, sample_weight: Any = None) -> float:
    """The share of rows whose label is not among the k classes with the greatest scores.

    Args:
        scores: one column a class, such as `fit.decision_function(X)`. Of equal scores, the first comes first.
        classes: each column's label, such as `fit.classes`. By default a frame's names, else y's labels in order.
    """
    y, scores, sample_weight = aligned({"y": y, "scores": scores, "sample_weight": sample_weight})
    _, truth, guesses = _ranked(y, scores, k, classes)
    return _mean((guesses != truth).all(axis=1), sample_weight)


def hierarchical_error(
    y: Any, scores: Any, tree: Any, k: int = 1, *, classes: Any = None, sample_weight: Any = None
) -> float:
    """The mean, over the rows, of the least height at which one of the k best guesses meets the label in the tree.

    A node's height is the most edges from it down to a leaf, so a right guess costs 0. The leaves are the labels, or
    their positions in sorted order. The other arguments are those of `top_k_error`.
    """
    y, scores, sample_weight = aligned({"y": y, "scores": scores, "sample_weight": sample_weight})
    labels, truth, guesses = _ranked(y, scores, k, classes)
    taxonomy = Taxonomy(tree)
    leaves = taxonomy.positions(labels)
    return _mean(taxonomy.ancestor_heights(leaves[truth], leaves[guesses]).min(axis=1), sample_weight)


def _ranked(y: Any, scores: Any, k: Any, classes: Any) -> tuple[Array, Array, Array]:
    """The columns' labels, and each row's true column and k best columns."""
    if classes is not None:
        classes = as_array(classes, "classes")
        if set(column_labels(scores, "scores") or ()) == set(names := classes.ravel().tolist()):
            scores = in_order(scores, "scores", columns=names, reference="classes")
    labels, table = as_array(y, "y"), as_real(scores, "scores").astype(float, copy=False)
    if table.ndim != 2 or not table.size or labels.shape not in (table.shape[:1], (len(table), 1)):
        raise ModelError(
            f"y has shape {labels.shape} and scores {table.shape}. Give one label a row, and one score for each row "
            "and class, as from fit.decision_function(X)."
        )
    if np.isnan(table).any():
        raise ModelError(f"scores holds NaN in row {np.argwhere(np.isnan(table))[0, 0]}. Drop such rows.")
    if not is_position(k) or not 1 <= k <= table.shape[1]:
        raise ModelError(f"k must be a whole number from 1 to the count of classes, {table.shape[1]}, not {k!r}.")
    given = labels.ravel().tolist()
    classes = _default_classes(labels, y, scores) if classes is None else classes
    column = {label: place for place, label in enumerate(classes.ravel().tolist())}
    if classes.shape != table.shape[1:] or len(column) < len(classes):
        raise ModelError(
            f"scores has {table.shape[1]} columns, but there are {len(column)} different classes: {some(column)}. "
            "Pass classes= with each column's label, such as fit.classes."
        )
    if unknown := [label for label in dict.fromkeys(given) if label not in column]:
        raise ModelError(f"y has labels that are not among the classes: {some(unknown)}. Drop such rows.")
    return classes, np.array([[column[label]] for label in given]), np.argsort(-table, axis=1, kind="stable")[:, :k]


def _default_classes(labels: Array, y: Any, scores: Any) -> Array:
    names = column_labels(scores, "scores")
    return np.array(names) if names is not None and set(labels.flat) <= set(names) else distinct(labels, y, "y")[0]


def _mean(costs: Array, sample_weight: Any) -> float:
    weights = np.ones(len(costs)) if sample_weight is None else as_finite(sample_weight, "sample_weight")
    if weights.shape != costs.shape or (weights < 0).any() or not weights.any():
        raise ModelError(f"sample_weight must hold {len(costs)} non-negative weights, one a row, not all zero.")
    return float(np.average(costs, weights=weights))
