"""Filling in missing pixels with a flat dictionary and with one whose atoms form a tree.

The photographs ship inside scikit-image; the missing pixels are drawn at random. Training, validation and test
patches come from different photographs, and are centred and scaled to length 1 while whole. The error is 100 times a
patch's squared error. The picture is saved in the current directory.
"""

import functools

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from skimage import color, data
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import normalize

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning, inpaint, sparse_encode

SEEDS, MISSING = range(3), (0.5, 0.9)
LEARNING_LEVELS, CODING_LEVELS = (0.03, 0.1), (0.012, 0.03, 0.06)
tree = nx.disjoint_union_all([nx.balanced_tree(2, 2, nx.DiGraph)] * 10)  # an atom is used only if its parent is
penalties = {"flat": 2 * sd.L1(), "hierarchical": sd.GroupNorm(tree)}


def patches(names: list[str], count: int, seed: int) -> np.ndarray:
    images = [getattr(data, name)() for name in names]
    greys = [color.rgb2gray(image) if image.ndim == 3 else image / 255 for image in images]
    rows = np.concatenate([extract_patches_2d(grey, (8, 8), max_patches=count, random_state=seed) for grey in greys])
    rows = rows.reshape(len(rows), 64)
    rows = rows[rows.std(axis=1) > 0.02]  # scaling up a flat patch would leave only the sensor's noise
    return normalize(rows - rows.mean(axis=1, keepdims=True))


def error(rows: np.ndarray, missing: float, atoms: np.ndarray, penalty: object, seed: int) -> float:
    seen = np.random.default_rng(seed).random(rows.shape) >= missing
    fitted = sparse_encode(rows, atoms, penalty, mask=seen, tol=1e-2) @ atoms
    return 100 * np.square(np.where(seen, 0, fitted - rows)).sum(axis=1).mean()


@functools.cache
def learnt(name: str, level: float, seed: int) -> np.ndarray:
    rows = patches(["astronaut", "coffee", "brick"], 5000, seed)
    return DictionaryLearning(len(tree), level * penalties[name], max_iter=1, random_state=seed).fit(rows).components_


validation, photograph = patches(["rocket", "coins"], 400, 0), data.camera()[100:164, 200:264] / 255
tests = [patches(["camera", "chelsea"], 800, seed) for seed in SEEDS]
figure = Figure(figsize=(10, 7), layout="constrained")
grid = figure.subplots(2, 3, subplot_kw={"xticks": [], "yticks": []})
print(f"{'dictionary':14}{'missing':>8}{'learning lam':>14}{'coding lam':>12}{'test error':>14}{'patch mean':>12}")
for column, (name, penalty) in enumerate(penalties.items(), 1):
    for axes, missing in zip(grid, MISSING, strict=True):
        trials = [(level, lam) for level in LEARNING_LEVELS for lam in CODING_LEVELS]
        level, lam = min(trials, key=lambda t: error(validation, missing, learnt(name, t[0], 0), t[1] * penalty, 99))
        errors = [error(tests[s], missing, learnt(name, level, s), lam * penalty, s) for s in SEEDS]
        result = f"{np.mean(errors):.1f} ± {np.std(errors, ddof=1):.1f}"
        plain = np.mean([error(tests[s], missing, np.zeros((1, 64)), sd.L1(), s) for s in SEEDS])
        print(f"{name:14}{missing:8.0%}{level:14g}{lam:12g}{result:>14}{plain:12.1f}")

        mask = np.random.default_rng(0).random(photograph.shape) >= missing
        filled = inpaint(photograph, mask, lam * penalty, dictionary=learnt(name, level, 0), stride=2)
        for place, title, picture in ((0, f"{missing:.0%} missing", photograph * mask), (column, name, filled)):
            axes[place].imshow(picture, cmap="gray", vmin=0, vmax=1)
            axes[place].set_title(title)
figure.savefig("inpainting.png")
print("\nSaved inpainting.png")
