"""Four classifiers over a taxonomy: plain, with the augmented loss, with the tree penalty, and with both.

    python taxonomy_classifiers.py [counts.npz [training rows a class]]

The default data is the handwritten digits (Alpaydin and Kaynak, from the UCI repository, as scikit-learn ships them),
under a model-labelled taxonomy of their shapes. A file holds word counts as CSR (X_data, X_indices, X_indptr,
X_shape), each row's class as a position (y), and dotted class_names such as "rec.sport.hockey".
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split

import sparsedsl as sd
from sparsedsl.metrics import hierarchical_error, top_k_error

SHAPES = {"round.closed": (0, 6, 8), "round.open": (3, 5, 9), "straight.upright": (1, 4), "straight.barred": (2, 7)}
WORDS = 2000


def read(path: str | None) -> tuple[Any, np.ndarray, list[str]]:
    if path is None:
        X, y = load_digits(return_X_y=True)
        return X / 16, y, [next(shape for shape, own in SHAPES.items() if digit in own) for digit in range(10)]
    with np.load(path) as file:
        counts = sp.csr_array((file["X_data"].astype(float), file["X_indices"], file["X_indptr"]), file["X_shape"])
        return counts, file["y"], file["class_names"].tolist()


def trial(seed: int, X: Any, y: np.ndarray, names: list[str], each: int, levels: int = 8) -> pd.DataFrame:
    train, rest = train_test_split(np.arange(len(y)), train_size=each * len(names), stratify=y, random_state=seed)
    validation, test = np.split(rest, [len(rest) // 4])
    if sp.issparse(X):  # the training rows' commonest words, as tf-idf
        X = X[:, np.argsort(-(X[train] > 0).sum(axis=0), kind="stable")[:WORDS]]
        X = TfidfTransformer(sublinear_tf=True).fit(X[train]).transform(X)
    tree, lam = sd.taxonomy_tree([["all", *name.split(".")] for name in names]), sd.Parameter("lam")
    plain = [sd.MultinomialLoss(X[train], y[train])]
    augmented = [sd.AugmentedMultinomialLoss(X[train], y[train], sd.semantic_relatedness(tree, k)) for k in (4, 8, 16)]
    ridge, grouped = sd.Ridge(), sd.GroupNorm(tree, axis=1) / 3
    models = {"plain": (plain, ridge), "augmented loss": (augmented, ridge), "tree penalty": (plain, grouped)}
    values, rows = np.geomspace(1e-2, 1e-5, levels) / (3 if sp.issparse(X) else 1), {}
    for name, (losses, penalty) in (models | {"both": (augmented, grouped), "lasso": (plain, sd.L1())}).items():
        fits = [fit for loss in losses for fit in sd.path(loss + lam * penalty, lam, values=values, tol=1e-3)]
        fit = min(fits, key=lambda fit: hierarchical_error(y[validation], fit.decision_function(X[validation]), tree))
        scores = fit.decision_function(X[test])
        rows[name] = {f"top-{k} %": 100 * top_k_error(y[test], scores, k) for k in (1, 3)}
        rows[name] |= {f"height {k}": hierarchical_error(y[test], scores, tree, k) for k in (1, 3)}
        rows[name]["non-zero %"] = 100 * np.mean(fit.coef != 0)
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    data = read(sys.argv[1] if sys.argv[1:] else None)
    trials = [trial(seed, *data, int(sys.argv[2]) if sys.argv[2:] else 10) for seed in range(3)]
    print(pd.concat(trials).groupby(level=0, sort=False).agg(["mean", "std"]).round(3).to_string())
