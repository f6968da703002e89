"""What do tasks gain from being learnt together?

The regression tasks are simulated: 30 of them, in three groups, each with 15 rows of its own for 20 features and noise
of deviation 0.5. The classification tasks are real: each handwritten digit against the rest (Alpaydin and Kaynak, from
the UCI repository, as scikit-learn ships them), from 100 images. The picture is saved in the current directory.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

from sparsedsl.multitask import GOMTLClassifier, GOMTLRegressor, MTFLClassifier, MTFLRegressor

LEVELS = np.geomspace(1, 1e-4, 5)


class Alone:
    """One ridge regression a task."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def fit(self, Xs: np.ndarray, ys: np.ndarray) -> "Alone":
        self.models = [Ridge(self.alpha).fit(X, y) for X, y in zip(Xs, ys, strict=True)]
        return self

    def predict(self, Xs: np.ndarray) -> list[np.ndarray]:
        return [model.predict(X) for model, X in zip(self.models, Xs, strict=True)]


def compare(candidates: dict[str, list[Any]], sets: list[Any], error: Any) -> tuple[dict[str, float], dict[str, Any]]:
    """The test error of each kind's best on the validation set, and those models."""
    train, validation, test = sets
    fitted = {name: [model.fit(*train) for model in models] for name, models in candidates.items()}
    best = {name: min(models, key=lambda model: error(model, *validation)) for name, models in fitted.items()}
    return {name: error(model, *test) for name, model in best.items()}, best


def simulated(seed: int, grid: np.ndarray = LEVELS) -> tuple[dict[str, float], dict[str, Any]]:
    rng = np.random.default_rng(seed)
    W = np.repeat(rng.standard_normal((3, 20)), 10, axis=0) * rng.standard_normal((30, 1))
    designs = [rng.standard_normal((30, rows, 20)) for rows in (15, 15, 100)]
    sets = [(list(X), list(np.einsum("tij,tj->ti", X, W) + rng.normal(0, 0.5, X.shape[:2]))) for X in designs]
    candidates = {
        "alone": [Alone(100 * level) for level in grid],
        "MTFL": [MTFLRegressor(level / 10, tol=1e-4) for level in grid],
        "GO-MTL": [GOMTLRegressor(k, mu=mu, lam=0.1, tol=1e-4) for k in (2, 3, 5) for mu in grid[:3]],
    }
    return compare(candidates, sets, lambda model, X, y: np.sqrt(np.mean(np.subtract(model.predict(X), y) ** 2)))


def digits(seed: int) -> dict[str, float]:
    (X, y), grid = load_digits(return_X_y=True), LEVELS / 10
    train, rest = train_test_split(np.arange(len(y)), train_size=100, stratify=y, random_state=seed)
    candidates = {
        "alone": [OneVsRestClassifier(LogisticRegression(C=0.01 / level, max_iter=1000)) for level in grid],
        "MTFL": [MTFLClassifier(level / 10, tol=1e-4) for level in grid],
        "GO-MTL": [GOMTLClassifier(k, mu=mu, lam=mu, tol=1e-2) for k in (7, 10) for mu in grid[1:4]],
    }
    sets = [(X[rows] / 16, y[rows]) for rows in (train, rest[:400], rest[400:])]
    return compare(candidates, sets, lambda model, X, y: 100 * (1 - model.score(X, y)))[0]


if __name__ == "__main__":
    errors, models = zip(*map(simulated, range(3)), strict=True)
    tables = {"simulated: test RMSE": errors, "digits: test error %": list(map(digits, range(3)))}
    print(pd.concat({name: pd.DataFrame(rows).agg(["mean", "std"]) for name, rows in tables.items()}).T.round(2))
    figure = Figure(figsize=(10, 3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    left.bar(np.arange(len(models[0]["MTFL"].components_)) + 1, models[0]["MTFL"].component_weights_)
    left.set(title="MTFL: weights of the shared features", xlabel="feature", xticks=[1, 5, 10, 15])
    right.imshow(np.abs(models[0]["GO-MTL"].task_weights_.T), cmap="Greys", aspect="auto")
    right.set(title="GO-MTL: |S|, for three planted groups of ten", xlabel="task", ylabel="basis model", yticks=[])
    figure.savefig("shared_features_and_task_groups.png")
