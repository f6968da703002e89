"""Self-taught learning: a dictionary from unlabelled digits 0 to 4, then a classifier of 5 to 9 from a few labels.

The handwritten digits (Alpaydin and Kaynak, from the UCI repository) are as scikit-learn ships them. Each method's
settings are chosen on validation images.
"""

import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning

X, y = load_digits(return_X_y=True)
X = normalize(X)
unlabelled, X, y = X[y < 5], X[y >= 5], y[y >= 5]
SEEDS, LABELS = range(5), (10, 25, 100)

scores: dict[tuple[str, int], list[float]] = {}
for seed in SEEDS:
    features = {
        "raw pixels": ["passthrough"],
        "PCA": [FrozenEstimator(PCA(size).fit(unlabelled)) for size in (10, 20, 40)],
        "sparse codes": [
            FrozenEstimator(DictionaryLearning(size, lam * sd.L1(), random_state=seed).fit(unlabelled))
            for size, lam in itertools.product((32, 96), (0.01, 0.04, 0.15))
        ],
    }
    rest, test = train_test_split(np.arange(len(y)), test_size=500, stratify=y, random_state=seed)
    for count, (name, steps) in itertools.product(LABELS, features.items()):
        train, validation = train_test_split(rest, train_size=count, stratify=y[rest], random_state=seed)
        pipelines = [make_pipeline(step, LogisticRegression(C=C, max_iter=500)) for step in steps for C in (10, 1000)]
        best = max(pipelines, key=lambda p: p.fit(X[train], y[train]).score(X[validation], y[validation]))
        scores.setdefault((name, count), []).append(100 * best.score(X[test], y[test]))

print(f"{'test accuracy, %':18}" + "".join(f"{count:7} labels" for count in LABELS))
for name in features:
    cells = (f"{np.mean(scores[name, count]):8.1f} ± {np.std(scores[name, count], ddof=1):.1f}" for count in LABELS)
    print(f"{name:18}" + "".join(cells))
