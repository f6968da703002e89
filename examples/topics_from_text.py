"""Topics from word counts: sparse topical coding beside scikit-learn's latent Dirichlet allocation (LDA).

The .npz file holds a CSR matrix of counts, one document a row, as X_data, X_indices, X_indptr and X_shape, and its
words as feature_names. With labels y, accuracy is that of logistic regression on a document's topic proportions.
Without, it is how often a word from one half of a test document is among the 100 words that the other half predicts.
"""

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from sparsedsl.coding import SparseTopicalCoding

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
parser.add_argument("--topics", type=int, default=30)
parser.add_argument("--documents", type=int, default=2000, help="the most to use: 60%% train, 20%% validate, 20%% test")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--lda-passes", type=int, default=10)
options = parser.parse_args()

file = np.load(options.path)
X = sp.csr_array((file["X_data"].astype(float), file["X_indices"], file["X_indptr"]), shape=tuple(file["X_shape"]))
order = np.random.default_rng(0).permutation(X.shape[0])[: options.documents]
train, validation, test = np.split(order, [int(0.6 * len(order)), int(0.8 * len(order))])
kept = ((X[train] > 0).sum(axis=0) >= 5) & ~np.isin(file["feature_names"], list(ENGLISH_STOP_WORDS))
X, words, y = X[:, kept], file["feature_names"][kept], file.get("y")


def accuracy(model: Any, rows: np.ndarray) -> float:
    if y is not None:
        known, new = (np.sqrt(normalize(model.transform(X[part]), "l1")) for part in (train, rows))
        return LogisticRegression(C=10, max_iter=500).fit(known, y[train]).score(new, y[rows])
    half = X[rows]
    half.data = np.random.default_rng(0).binomial(half.data.astype(int), 0.5).astype(float)
    likeliest = np.argsort(-model.transform(half) @ normalize(model.components_, "l1"))[:, :100]
    held_out = (X[rows] - half).toarray()
    return np.take_along_axis(held_out, likeliest, axis=1).sum() / held_out.sum()


def measured(model: Any, seed: int) -> list[float]:
    started = time.perf_counter()
    model.set_params(random_state=seed).fit(X[train])
    fitted = time.perf_counter()
    shares = normalize(model.transform(X[test]), "l1")
    times = [fitted - started, time.perf_counter() - fitted]
    return [100 * accuracy(model, test), 100 * np.mean(shares == 0), 100 * np.mean(shares < 0.01), *times]


candidates = {
    "LDA": [
        LatentDirichletAllocation(options.topics, doc_topic_prior=prior, max_iter=options.lda_passes, random_state=99)
        for prior in (1 / options.topics, 0.3)
    ],
    "topical coding": [SparseTopicalCoding(options.topics, lam=lam, random_state=99) for lam in (0.1, 0.3, 1, 3)],
}
print(f"{len(train)} training documents, {len(words)} words\n")
print(" " * 16 + "".join(f"{h:>16}" for h in ("accuracy, %", "zeros, %", "under 1%, %", "fit, s", "transform, s")))
seconds = []
for name, models in candidates.items():
    best = max(models, key=lambda model: accuracy(model.fit(X[train]), validation))
    table = np.array([measured(best, seed) for seed in range(options.seeds)])
    cells = "".join(f"{f'{column.mean():.2f} ± {column.std(ddof=1):.2f}':>16}" for column in table.T)
    print(f"{name:16}{cells}   {best.get_params().get('lam') or best.doc_topic_prior:.2g} chosen")
    seconds.append(table[:, -2:].mean(axis=0))
print("LDA's time over topical coding's: {:.1f} to fit, {:.1f} to transform".format(*seconds[0] / seconds[1]))

codes = best.word_codes(X[test])
print(f"\nZeros in the word codes: {1 - codes.nnz / np.prod(codes.shape):.1%}. Some topics:")
for topic in best.components_[:8]:
    print("  " + " ".join(words[np.argsort(-topic)[:8]]))
