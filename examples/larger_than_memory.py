"""One model on simulated genotypes: as int8, in a file, on a cluster and as a stream. It needs the `dask` extra too."""

import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client

import sparsedsl as sd
from sparsedsl.sklearn import SparseRegressor

rng = np.random.default_rng(0)
genotypes = rng.integers(0, 3, (2000, 2000), np.int8)
trait = genotypes[:, 40:50] @ rng.standard_normal(10) + rng.standard_normal(2000)
GENES, LAM = sd.GroupNorm(10), 0.4  # ten variants each


def fit_on(storage: str, X: Any) -> sd.Fit:
    fit = sd.solve(sd.SquaredLoss(X, trait, standardize=True) + LAM * GENES)
    print(f"{storage:10}objective {fit.objective:.6f}, gap {fit.gap:.0e}, genes {fit.active_groups}")
    return fit


fit_on("int8", genotypes)

with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "genotypes.npy"), genotypes)
    on_disk = sd.OnDisk(np.load(Path(folder, "genotypes.npy"), mmap_mode="r"), memory=4e6)
    fit_on("on disk", on_disk)
    print(f"{'':10}in {on_disk.passes:.0f} passes")

with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):  # or your own
    fit = fit_on("cluster", da.from_array(genotypes, chunks=(500, -1)))

model = SparseRegressor(GENES, alpha=LAM, standardize=True)
for rows in np.tile(np.arange(2000).reshape(10, -1), (3, 1)):
    model.partial_fit(genotypes[rows], trait[rows])
print(f"{'stream':10}no certificate, genes {np.unique(np.flatnonzero(model.coef_) // 10).tolist()}")
