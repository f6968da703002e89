"""Sparse topical coding (Zhu and Xing 2011).

Given a document's code, a word's best code follows from one number, the positive root of a quadratic. What is left is
smooth and convex in the document's code, and projected Newton steps minimise it. Fitting starts with Kullback-Leibler
matrix factorisation. Then each pass takes one majorised step on the topics and one Newton step on each code, and never
raises the objective.
"""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from .. import ConvergenceWarning, ModelError
from ..arrays import Array, for_kernel
from ..errors import counted, warn
from ..kernels.threads import in_parallel, limit_threads, thread_count
from ..kernels.topics import Counts, Levels, code_documents, gather_words, share_counts, update_topics
from ..options import checked_threads, finite_non_negative, positive, positive_count
from .learner import Learner

_ENTRIES_PER_CALL = 10_000_000  # counts times topics: few enough for Ctrl-C
_START_PASSES = 40
_START_SHARES = 8
_MOST_STEPS = 200


class SparseTopicalCoding(Learner):
    """Topics, and sparse non-negative codes for documents and their words. X holds counts, one document a row.

    With `m_n = s_n @ components_[:, n]` for each distinct word n of a document, whose count is `w_n`, it minimises

        sum_n (m_n - w_n log m_n) + lam |theta|_1 + sum_n (gamma |s_n - theta|^2 + rho |s_n|_1)

    summed over the documents, where theta is the document's code and `s_n` the word's.

    Args:
        lam: a larger `lam / rho` gives sparser document codes.
        gamma: a smaller one gives sparser word codes.
        smoothing: the share of each topic that is spread evenly over the vocabulary, so that no word is impossible.
        max_iter: the most passes that update both codes and topics.
        tol: fitting stops once a pass lowers the objective by less than this for each word counted.
        transform_tol: the gap to which `transform` solves a document, for each word counted, or else warns.

    Fitting sets `components_` (one topic a row, summing to 1), `n_iter_`, and `objectives_`, one for each pass.
    """

    def __init__(
        self,
        n_topics: int = 10,
        *,
        lam: float = 1.0,
        gamma: float = 0.2,
        rho: float = 0.01,
        smoothing: float = 0.1,
        max_iter: int = 100,
        tol: float = 3e-3,
        transform_tol: float = 1e-6,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_topics, self.lam, self.gamma, self.rho, self.smoothing = n_topics, lam, gamma, rho, smoothing
        self.max_iter, self.tol, self.transform_tol = max_iter, tol, transform_tol
        self.n_threads, self.random_state = n_threads, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Alternate a Newton step on each document's code with a majorised step on the topics."""
        size, passes = positive_count("n_topics", self.n_topics), positive_count("max_iter", self.max_iter)
        levels, tol = self._levels(), finite_non_negative("tol", self.tol)
        if not positive("smoothing", self.smoothing) < 1:
            raise ModelError(f"smoothing is a share of each topic, below 1, not {self.smoothing!r}.")
        matrix = self._read(X, reset=True)
        if not matrix.nnz:
            raise ModelError("X holds no counts, so there are no topics to learn. Check the vocabulary.")
        with limit_threads(checked_threads(self.n_threads)):
            corpus = _Corpus(matrix, levels, size, self.smoothing / matrix.shape[1])
            corpus.start(check_random_state(self.random_state))
            objectives, least_gain = [corpus.improve_codes(2)], tol * matrix.data.sum()
            for _ in range(passes):
                corpus.improve_topics()
                objectives.append(corpus.improve_codes(1))
                if objectives[-2] - objectives[-1] < least_gain:
                    break
        if not corpus.codes.any():
            warn("Every document's code is zero. Lower lam or raise gamma; the defaults suit raw counts.")
        self.components_, self.objectives_ = corpus.topics.T.copy(), np.array(objectives[1:])
        self.n_iter_ = len(self.objectives_)
        return self

    def transform(self, X: Any) -> Array:
        """Each document's code, `(documents, topics)`, with exact zeros."""
        return self._coded(self._read(X, reset=False)).codes

    def word_codes(self, X: Any) -> sp.csr_array:
        """One row for each non-zero count of X, by document and then by word, and one column a topic."""
        matrix = self._read(X, reset=False)
        documents = self._coded(matrix)
        (_, gamma, rho), rows = documents.levels, np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        blocks, height = [], max(1, _ENTRIES_PER_CALL // (10 * len(self.components_)))
        for top in range(0, max(matrix.nnz, 1), height):
            part = slice(top, top + height)
            pull = (documents.ratios[part, None] - 1) * documents.topics[matrix.indices[part]] - rho
            blocks.append(sp.csr_array(np.maximum(documents.codes[rows[part]] + pull / (2 * gamma), 0)))
        return sp.vstack(blocks, format="csr")

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean objective of a document. It compares models only at the same lam, gamma and rho."""
        return -float(self._coded(self._read(X, reset=False)).report[:, 0].mean())

    def _coded(self, matrix: sp.csr_array) -> "_Documents":
        tol = finite_non_negative("transform_tol", self.transform_tol)
        documents = _Documents(matrix, self._levels(), for_kernel(self.components_.T))
        with limit_threads(checked_threads(self.n_threads)):
            shares = np.ones_like(documents.codes)
            _over_rows(share_counts, documents.counts, documents.size, shares, documents.topics, _START_SHARES)
            documents.start_from(shares)
            documents.improve_codes(_MOST_STEPS, tol)
        if late := np.count_nonzero(~(documents.report[:, 1] <= tol * documents.lengths * (1 + 1e-9))):
            warn(
                f"{counted(late, 'document')} did not reach transform_tol. Loosen it, or raise lam or rho.",
                ConvergenceWarning,
            )
        return documents

    def _levels(self) -> Levels:
        lam, rho = finite_non_negative("lam", self.lam), finite_non_negative("rho", self.rho)
        if not lam + rho:
            raise ModelError("With lam and rho both 0, nothing limits the codes. Make one of them positive.")
        return Levels(lam, positive("gamma", self.gamma), rho)

    def _read(self, X: Any, *, reset: bool) -> sp.csr_array:
        matrix = sp.csr_array(self._validated(X, reset=reset, accept_sparse="csr"), copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        for place in np.flatnonzero(matrix.data < 0)[:1]:
            row = np.searchsorted(matrix.indptr, place, "right") - 1
            raise ModelError(
                f"Negative values in data: X holds {matrix.data[place]:g} in row {row}, column "
                f"{matrix.indices[place]}. Pass counts that are not centred, or for signed data learn a dictionary."
            )
        return matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


class _Documents:
    """Documents and their codes. `topics` has one row a word."""

    def __init__(self, matrix: sp.csr_array, levels: Levels, topics: Array) -> None:
        self.matrix, self.counts, self.levels, self.topics = matrix, _for_kernel(matrix), levels, topics
        self.size, self.lengths = topics.shape[1], matrix.sum(axis=1)
        self.codes, self.report = np.zeros((matrix.shape[0], self.size)), np.zeros((matrix.shape[0], 2))
        self.ratios = np.ones(matrix.nnz)

    def start_from(self, shares: Array) -> None:
        """Turn each topic's share of the counts into the code that is best if all word codes equal it."""
        present = sp.csr_array((np.ones(self.matrix.nnz), self.matrix.indices, self.matrix.indptr), self.matrix.shape)
        cost = self.levels.lam + self.levels.rho * np.maximum(np.diff(self.matrix.indptr), 1)
        self.codes[:] = shares / (present @ self.topics + cost[:, None])

    def improve_codes(self, steps: int, tol: float = 0.0) -> float:
        """Return the objective."""
        state = self.topics, self.levels, self.codes, self.ratios, self.report
        _over_rows(code_documents, self.counts, self.size, *state, steps, tol)
        return float(self.report[:, 0].sum())


class _Corpus(_Documents):
    """Documents whose topics are being learnt. No topic gives a word less than `floor`."""

    def __init__(self, matrix: sp.csr_array, levels: Levels, size: int, floor: float) -> None:
        super().__init__(matrix, levels, np.empty((matrix.shape[1], size)))
        places = sp.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).tocsc()
        self.word_order, self.floor = places.data, floor
        self.by_word = _for_kernel(places)._replace(values=matrix.data[places.data])
        self.credit, self.usage = np.empty((2, *self.topics.shape))

    def start(self, random: np.random.RandomState) -> None:
        """Factorise the counts. From random topics, sparse codes would settle at once on an arbitrary few."""
        shares = np.ones(self.codes.shape, np.float32)
        topics = random.gamma(100.0, 0.01, self.topics.shape).astype(np.float32)
        unit = self.counts.values.max()  # keeps single precision in range
        by_document, by_word = (counts._replace(values=counts.values / unit) for counts in (self.counts, self.by_word))
        for _ in range(_START_PASSES):
            _over_rows(share_counts, by_document, self.size, shares, topics, 1)
            _over_rows(share_counts, by_word, self.size, topics, shares, 1)
            topics /= topics.sum(axis=0)
        self.topics[:] = self._smoothed(topics.astype(float))
        self.start_from(unit * shares.astype(float))

    def improve_topics(self) -> None:
        state = self.topics, self.levels, self.codes, self.ratios[self.word_order]
        _over_rows(gather_words, self.by_word, self.size, *state, self.credit, self.usage)
        update_topics(self.credit, self.usage, self.floor, self.topics)
        # Scaling a topic up to a sum of 1, and its codes down, keeps every mean and lowers every penalty.
        sums = self.topics.sum(axis=0)
        self.topics /= sums
        self.codes *= sums
        if len(unused := np.flatnonzero(~self.codes.any(axis=0))):
            self._replace(unused[~self.usage[:, unused].any(axis=0)])

    def _replace(self, unused: Array) -> None:
        """Make topics that no code uses into the documents that are fitted worst. The objective stays as it is."""
        perfect, rows = self.matrix.copy(), np.flatnonzero(self.lengths)
        perfect.data *= 1 - np.log(perfect.data)
        excess = (self.report[:, 0] - perfect.sum(axis=1))[rows] / self.lengths[rows]
        rows = np.resize(rows[np.argsort(-excess)], len(unused))
        self.topics[:, unused] = self._smoothed(self.matrix[rows].toarray().T)

    def _smoothed(self, weights: Array) -> Array:
        return self.floor + weights * ((1 - self.floor * len(weights)) / weights.sum(axis=0))


def _for_kernel(matrix: Any) -> Counts:
    return Counts(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)


def _over_rows(kernel: Callable[..., None], counts: Counts, size: int, *arguments: Any) -> None:
    """Run a kernel on ranges of rows with about equal work, one range a thread at a time."""
    entries = len(counts.values)
    threads = thread_count(entries * size)
    parts = threads * (1 + entries * size // (threads * _ENTRIES_PER_CALL))
    cuts = [0, *np.searchsorted(counts.starts, np.arange(1, parts) * entries // parts).tolist(), len(counts.starts) - 1]
    calls = [(first, last, counts, *arguments) for first, last in itertools.pairwise(cuts)]
    for first in range(0, parts, threads):
        in_parallel(kernel, calls[first : first + threads])
