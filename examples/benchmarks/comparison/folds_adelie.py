"""adelie's side of cross_validation.py."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np


def main(folder: str, family: str) -> None:
    X, y, levels, starts = (np.fromfile(Path(folder, name)) for name in ("X", "y", "levels", "starts"))
    X, glm = X.reshape(len(y), -1, order="F"), getattr(adelie.glm, family)(y)
    model = {"groups": starts.astype(int), "penalty": np.ones(len(starts)), "progress_bar": False, "early_exit": False}
    for line in sys.stdin:
        tol, job = line.split()
        options, started = {**model, "tol": float(tol), "irls_tol": min(float(tol), 1e-5)}, time.perf_counter()
        if job == "path":
            fit = adelie.grpnet(X, glm, lmda_path=levels, **options)
            np.column_stack([fit.intercepts, fit.betas.toarray()]).tofile(Path(folder, "path"))
        else:
            # It takes no levels, so it is given their count and their range.
            adelie.cv_grpnet(X, glm, n_folds=10, min_ratio=levels[-1] / levels[0], seed=0, **options)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
