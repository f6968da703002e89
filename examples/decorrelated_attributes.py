"""Can attribute classifiers ignore what merely came along with their attribute in training?

Each image is two handwritten digits side by side (Alpaydin and Kaynak, from the UCI repository, as scikit-learn ships
them). The pairing is simulated: in training, nine pairs in ten show one number twice, while in validation and test
the two are independent. Each digit has three attributes. One group for each side lets a side's attributes share
pixels, and makes the two sides compete for them (Jayaraman, Sha and Grauman 2014).
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import sparsedsl as sd

IMAGES, DIGITS = load_digits(return_X_y=True)
ATTRIBUTES = np.column_stack([DIGITS % 2, DIGITS >= 5, np.isin(DIGITS, (0, 6, 8, 9))])
LEVELS = np.geomspace(0.1, 1e-4, 12)
SIDES = {"left": [0, 1, 2], "right": [3, 4, 5]}
PENALTIES = {
    "ridge": sd.Ridge(),
    "lasso": sd.L1(),
    "all share": sd.L21(),
    "decorrelated": sd.GroupNorm(SIDES, axis=1),
}


def pairs(pool: np.ndarray, alike: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    partners = [rng.choice(pool[DIGITS[pool] == DIGITS[i]] if rng.random() < alike else pool) for i in pool]
    return np.c_[IMAGES[pool], IMAGES[partners]] / 16, np.c_[ATTRIBUTES[pool], ATTRIBUTES[partners]]


def error(fit: sd.Fit, X: np.ndarray, A: np.ndarray) -> float:
    return 100 * np.mean(fit.predict(X) != A)


def trial(seed: int, levels: np.ndarray = LEVELS) -> pd.DataFrame:
    rng, lam, rows = np.random.default_rng(seed), sd.Parameter("lam"), {}
    pools = np.split(rng.permutation(len(DIGITS)), [600, 1000])
    train, validation, test = (pairs(pool, alike, rng) for pool, alike in zip(pools, (0.9, 0, 0), strict=True))
    for name, penalty in PENALTIES.items():
        fits = sd.path(sd.LogisticLoss(*train) + lam * penalty, lam, values=levels, tol=1e-4)
        fit = min(fits, key=lambda fit: error(fit, *validation))
        wrong_side = np.abs(fit.coef[:64, 3:]).sum() + np.abs(fit.coef[64:, :3]).sum()
        rows[name] = {
            "test error %": error(fit, *test),
            "weight on the wrong side %": 100 * wrong_side / np.abs(fit.coef).sum(),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(pd.concat(map(trial, range(5))).groupby(level=0, sort=False).agg(["mean", "std"]).round(1))
