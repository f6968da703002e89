"""Does it help to make classes compete for each pixel? (Zhou, Jin and Hoi 2010)

Ten tasks, each one handwritten digit against the rest (Alpaydin and Kaynak, from the UCI repository, as scikit-learn
ships them), from 100 training images. The exclusive lasso is sparse across the classes, but keeps every pixel.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import sparsedsl as sd

IMAGES, DIGITS = load_digits(return_X_y=True)
LEVELS = np.geomspace(0.1, 1e-5, 10)
PENALTIES = {
    "ridge": sd.Ridge(),
    "lasso": sd.L1(),
    "multi-task lasso": sd.L21(),
    "exclusive lasso": sd.ExclusiveLasso([range(10)], axis=1),
}


def error(fit: sd.Fit, rows: np.ndarray) -> float:
    return 100 * np.mean(fit.decision_function(IMAGES[rows] / 16).argmax(axis=1) != DIGITS[rows])


def trial(seed: int, levels: np.ndarray = LEVELS) -> pd.DataFrame:
    train, rest = train_test_split(np.arange(len(DIGITS)), train_size=100, stratify=DIGITS, random_state=seed)
    validation, test = rest[:400], rest[400:]
    loss, lam, rows = sd.LogisticLoss(IMAGES[train] / 16, DIGITS[train, None] == range(10)), sd.Parameter("lam"), {}
    for name, penalty in PENALTIES.items():
        fits = sd.path(loss + lam * penalty, lam, values=levels, tol=1e-4)
        fit = min(fits, key=lambda fit: error(fit, validation))
        rows[name] = {
            "test error %": error(fit, test),
            "non-zeros": np.count_nonzero(fit.coef),
            "pixels": len(fit.support),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(pd.concat(map(trial, range(5))).groupby(level=0, sort=False).agg(["mean", "std"]).round(1))
