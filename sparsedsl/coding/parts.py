"""Samples that are made of parts: an image's descriptors, or the patches in a window of a stream."""

from typing import Any

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state

from .. import ModelError
from ..arrays import Array, for_kernel, offsets
from ..storage.labels import column_labels, in_order
from ..storage.reading import as_array, as_finite
from .dictionary import DictionaryLearning
from .learner import Validating

_ROWS_PER_ATOM = 20  # among which the first atoms are chosen


class ReadsParts(Validating):
    def _read(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        """All parts as rows, and where each sample's start."""
        parts, starts, columns = _stacked(X, None if reset else self._fitted_columns)
        rows = for_kernel(self._validated(parts, reset=reset))
        if reset and columns:
            self._columns = columns
        return rows, np.arange(len(rows) + 1) if starts is None else starts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _stacked(X: Any, columns: list[Any] | None) -> tuple[Any, Array | None, list[Any] | None]:
    """A matrix, whose rows are samples of one part, stays as it is and has no starts.

    Listed frames are put in the order of `columns`, or else of the first one's, which are returned too.
    """
    is_listed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1)
    if is_listed and len(X) and as_array(X[0], "The first sample").ndim == 2:
        reference, columns = "the fit" if columns else "the first sample", columns or column_labels(X[0], "Sample 0")
        named = ((sample, f"Sample {place}") for place, sample in enumerate(X))
        samples = [as_finite(in_order(own, name, None, columns, reference), name) for own, name in named]
        for place, sample in enumerate(samples):
            if sample.ndim != 2 or not len(sample) or sample.shape[1] != samples[0].shape[1]:
                raise ModelError(
                    f"Sample {place} has shape {sample.shape}. Each needs one row a part, at least one, "
                    f"and the first sample's {samples[0].shape[1]} columns."
                )
        return np.concatenate(samples), offsets([len(sample) for sample in samples]), columns
    if len(getattr(X, "shape", ())) == 3:
        array = as_finite(X, "X")
        count, parts, width = array.shape
        return array.reshape(count * parts, width), parts * np.arange(count + 1), None
    return X, None, None


def first_dictionary(rows: Array, size: int, penalty: Any, random_state: Any, **options: Any) -> DictionaryLearning:
    """Fitted to the parts, each by itself. A sample's parts are alike, so k-means++ starts it better than chance."""
    random, initial = check_random_state(random_state), None
    sample = rows[random.permutation(np.flatnonzero(rows.any(axis=1)))[: _ROWS_PER_ATOM * size]]
    if len(sample) >= size:
        initial = kmeans_plusplus(normalize(sample), size, random_state=random)[0]
    return DictionaryLearning(size, penalty, initial=initial, random_state=random, **options).fit(rows)
