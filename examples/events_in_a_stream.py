"""Unusual motion in a video, scored by the cost of coding it while the dictionary keeps learning.

The video is simulated from scikit-image's photograph of gravel. A window is four neighbouring patches in two
frames, described by their motion. They usually slide together in one of two directions, which slowly turn. In an
event they slide backwards, or one goes the other usual way. The picture is saved in the current directory.
"""

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates
from skimage import data
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import sparsedsl as sd
from sparsedsl.coding import EventDetector

OPENING, LENGTH, SEEDS = 30, 160, range(3)
GRAVEL, NEIGHBOURS = data.gravel() / 255, [(0, 1), (0, 2), (1, 3), (2, 3)]


def motion(frames: np.ndarray) -> np.ndarray:
    """How well each of 25 shifts carries the middle of one frame into the next."""
    errors = np.square(sliding_window_view(frames[1], (8, 8)) - frames[0, 2:-2, 2:-2]).mean(axis=(2, 3)).ravel()
    return errors**-1 / np.linalg.norm(errors**-1)


def video(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng, (frame, row, column) = np.random.default_rng(seed), np.indices((2, 12, 12))
    kinds = np.where(np.arange(LENGTH) < OPENING, 0, rng.choice(3, LENGTH, p=[0.9, 0.05, 0.05]))
    windows = np.empty((LENGTH, 4, 25))
    for t, kind in enumerate(kinds):
        way, corner = rng.integers(2), rng.uniform(20, 470, 2)
        for patch in range(4):
            angle = np.pi / 2 * (t / LENGTH + (way ^ (kind == 2 and patch == 0)) + 2 * (kind == 1))
            down, across = corner + 8 * np.array(divmod(patch, 2))
            places = [down + row + 1.5 * frame * np.sin(angle), across + column + 1.5 * frame * np.cos(angle)]
            windows[t, patch] = motion(map_coordinates(GRAVEL, places, order=1) + rng.normal(0, 0.02, frame.shape))
    return windows, kinds[OPENING:] > 0


def costs(name: str, setting: tuple[float, ...], windows: np.ndarray, seed: int) -> np.ndarray:
    opening, rest = windows[:OPENING], windows[OPENING:]
    if name == "PCA, fixed":
        pca = PCA(setting[0]).fit(opening.reshape(OPENING, -1))
        rest = rest.reshape(len(rest), -1)
        return np.square(rest - pca.inverse_transform(pca.transform(rest))).sum(axis=1)
    lam, smoothness = setting
    model = EventDetector(6, lam * sd.L1(), graph=NEIGHBOURS, smoothness=smoothness, forgetting=8, tol=1e-3)
    model.set_params(random_state=seed).fit(opening)
    return -model.score_samples(rest) if "fixed" in name else model.watch(rest)


settings = {
    "PCA, fixed": [(2,), (5,), (10,)],
    "tied, fixed": [(0.03, 1), (0.2, 1)],
    "untied, online": [(0.03, 0), (0.2, 0)],
    "tied, online": [(0.03, 1), (0.2, 1)],
}
(validation, truth), tests = video(99), [video(seed) for seed in SEEDS]
figure = Figure(figsize=(10, 8), layout="constrained")
print(f"{'':16}{'setting':>12}{'area under ROC':>18}")
for (name, choices), axes in zip(settings.items(), figure.subplots(4, sharex=True), strict=True):
    best = max(choices, key=lambda setting: roc_auc_score(truth, costs(name, setting, validation, 99)))
    found = [costs(name, best, windows, seed) for seed, (windows, _) in enumerate(tests)]
    areas = [roc_auc_score(events, cost) for (_, events), cost in zip(tests, found, strict=True)]
    print(f"{name:16}{best!s:>12}{np.mean(areas):11.2f} ± {np.std(areas, ddof=1):.2f}")
    axes.plot(found[0], color="grey")
    axes.plot(np.flatnonzero(tests[0][1]), found[0][tests[0][1]], "o", color="crimson", label="event")
    axes.set(title=name, ylabel="cost")
axes.set_xlabel("window")
axes.legend()
figure.savefig("events_in_a_stream.png")
print("\nSaved events_in_a_stream.png")
