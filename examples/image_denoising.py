"""Denoising a photograph with a dictionary learnt from the noisy picture itself, beside three plainer methods.

The photographs ship inside scikit-image; the noise is simulated. Each method's level is chosen on another
photograph. The picture is saved in the current directory.
"""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import sparsedsl as sd
from sparsedsl.coding import denoise

NOISE, SEEDS = 20, range(3)
waves = np.cos(np.outer(np.arange(12), np.arange(8) + 0.5) * np.pi / 12)
waves /= np.linalg.norm(waves, axis=1, keepdims=True)
COSINES = np.kron(waves, waves)


def total_variation(noisy: np.ndarray, lam: float) -> np.ndarray:
    return sd.solve(sd.SquaredLoss(None, noisy) + lam * sd.TotalVariation(), tol=1e-4).coef


def on_patches(**options: object) -> Callable[[np.ndarray, float], np.ndarray]:
    return lambda noisy, lam: denoise(noisy, lam * sd.L1(), refit=True, stride=2, random_state=0, **options)


methods = {
    "Gaussian blur": (gaussian_filter, [0.6, 0.8, 1.0, 1.3]),
    "total variation": (total_variation, [6, 9, 12, 16]),
    "cosine dictionary": (on_patches(dictionary=COSINES), [40, 50, 60, 70]),
    "learnt dictionary": (on_patches(n_atoms=144), [50, 60, 70, 80]),
}


def trial(name: str, level: float, clean: np.ndarray, seed: int) -> tuple[float, np.ndarray]:
    noisy = clean + np.random.default_rng(seed).normal(0, NOISE, clean.shape)
    restored = noisy if name == "noisy" else methods[name][0](noisy, level)
    return peak_signal_noise_ratio(1.0 * clean, restored, data_range=255), restored


validation = data.astronaut()[30:190, 140:300, 1]
tests = {"camera": data.camera()[80:240, 160:320], "brick": data.brick()[:160, :160]}
figure = Figure(figsize=(15, 6.5), layout="constrained")
print(f"{'PSNR in dB':20}{'level':>6}" + "".join(f"{title:>16}" for title in tests))
for name, column in zip(["noisy", *methods], figure.subplots(2, 5).T, strict=True):
    level = max(methods[name][1], key=lambda level: trial(name, level, validation, 99)[0]) if name in methods else 0
    print(f"{name:20}{level:6g}", end="")
    for clean, axes in zip(tests.values(), column, strict=True):
        scores, pictures = zip(*(trial(name, level, clean, seed) for seed in SEEDS), strict=True)
        print(f"{np.mean(scores):9.2f} ± {np.std(scores, ddof=1):.2f}", end="")
        axes.imshow(pictures[0], cmap="gray", vmin=0, vmax=255)
        axes.set(title=f"{name}, {scores[0]:.1f} dB", xticks=[], yticks=[])
    print()
figure.savefig("image_denoising.png")
print("\nSaved image_denoising.png")
