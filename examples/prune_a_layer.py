"""How much of a trained network's layer can go? (Liu, Wang, Foroosh, Tappen and Pensky 2015)

A network with two hidden layers learns the handwritten digits (Alpaydin and Kaynak, from the UCI repository, as
scikit-learn ships them). Its 128 x 32 middle layer is then refitted to its own outputs on the training images, under L1
to drop weights or L21 to drop whole neurons. The baselines drop the smallest ones, with and without a refit of the
rest. Each keeps its smallest layer that adds at most one point of validation error. The picture is saved in the
current directory.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import sparsedsl as sd

IMAGES, DIGITS = load_digits(return_X_y=True)


def trial(seed: int, levels: int = 16) -> pd.DataFrame:
    """The size and the errors of every pruned layer."""
    train, validation, test = np.split(np.random.default_rng(seed).permutation(len(DIGITS)), [800, 1200])
    network = MLPClassifier((128, 32), learning_rate_init=0.01, random_state=seed).fit(
        IMAGES[train] / 16, DIGITS[train]
    )
    (first, W, last), (first_bias, b, last_bias) = network.coefs_, network.intercepts_
    H = np.maximum(IMAGES / 16 @ first + first_bias, 0)
    loss, lam = sd.SquaredLoss(H[train], H[train] @ W + b), sd.Parameter("lam")

    def refitted(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = sd.solve(loss + 1e-6 * sd.Ridge() + sd.L1(weights=np.where(kept, 0, np.inf)), tol=1e-3)
        return fit.coef, fit.intercept

    layers = {"whole": [(W, b)]}
    neurons = np.broadcast_to(np.linalg.norm(W, axis=1, keepdims=True), W.shape)
    for unit, sizes, penalty in (("weights", np.abs(W), sd.L1()), ("neurons", neurons, sd.L21())):
        masks = [sizes >= np.quantile(sizes, 1 - share) for share in np.geomspace(0.02, 0.9, levels)]
        layers[f"{unit}: magnitude"] = [(W * kept, b) for kept in masks]
        layers[f"{unit}: magnitude, refit"] = list(map(refitted, masks))
        fits = sd.path(loss + lam * penalty, lam, num=levels, min_ratio=0.01, tol=1e-4)[1:]
        layers[f"{unit}: {type(penalty).__name__}, refit"] = [refitted(fit.coef != 0) for fit in fits]
    rows = []
    for name, own in layers.items():
        for coef, bias in own:
            wrong = 100 * ((np.maximum(H @ coef + bias, 0) @ last + last_bias).argmax(axis=1) != DIGITS)
            rows.append((name, 100 * np.mean(coef != 0), wrong[validation].mean(), wrong[test].mean()))
    return pd.DataFrame(rows, columns=["method", "kept %", "validation", "test error %"])


def chosen(layers: pd.DataFrame) -> pd.DataFrame:
    """A method with no layer that is good enough keeps the whole one."""
    good, whole = layers[layers.validation <= layers.validation[0] + 1], layers.iloc[0]
    smallest = good.sort_values("kept %").groupby("method").first().reindex(layers.method.unique())
    return smallest.fillna(whole.drop("method").to_dict()).drop(columns="validation")


if __name__ == "__main__":
    trials = list(map(trial, range(3)))
    print(pd.concat(map(chosen, trials)).groupby(level=0, sort=False).agg(["mean", "std"]).round(1))
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for method, curve in trials[0].groupby("method", sort=False):
        axes.semilogx(curve["kept %"], curve["test error %"], ".-", label=method)
    axes.set(xlabel="weights kept, %", ylabel="test error, %", ylim=(0, 30))
    figure.legend(loc="outside right upper")
    figure.savefig("prune_a_layer.png")
