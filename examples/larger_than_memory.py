"""One model on genotypes held as int8, and on the same genotypes in a file."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import sparsedsl as sd

rng = np.random.default_rng(0)
genotypes = rng.integers(0, 3, (500, 10_000), np.int8)
trait = genotypes[:, 40:50] @ rng.standard_normal(10) + rng.standard_normal(500)


def model(X: Any) -> Any:
    """Genes of ten variants each."""
    return sd.SquaredLoss(X, trait, standardize=True) + 0.4 * sd.GroupNorm(10)


fit = sd.solve(model(genotypes))
print(f"int8:    objective {fit.objective:.6f}, genes {fit.active_groups}")

with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "genotypes.npy"), genotypes)
    X = sd.OnDisk(np.load(Path(folder, "genotypes.npy"), mmap_mode="r"), memory=2e6)
    fit = sd.solve(model(X))
    print(f"on disk: objective {fit.objective:.6f}, genes {fit.active_groups}, in {X.passes:.0f} passes")
