"""glum's and adelie's side of families.py."""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np


def by_glum(data: dict[str, np.ndarray], family: str) -> Callable[[float], np.ndarray]:
    import glum

    def path(tol: float) -> np.ndarray:
        distribution = "gamma" if family == "gamma" else glum.TweedieDistribution(1.5)
        options = {
            "alpha_search": True,
            "alpha": list(data["levels"]),
            "l1_ratio": 1,
            "gradient_tol": tol,
            "max_iter": 500,
        }
        model = glum.GeneralizedLinearRegressor(family=distribution, link="log", **options).fit(data["X"], data["y"])
        return np.column_stack([model.intercept_path_, model.coef_path_])

    return path


def by_adelie(data: dict[str, np.ndarray]) -> Callable[[float], np.ndarray]:
    import adelie

    def path(tol: float) -> np.ndarray:
        glm = adelie.glm.cox(
            data["entry"], data["y"], data["event"], strata=data["strata"].astype(int), tie_method="breslow"
        )
        options = {"tol": tol, "irls_tol": min(tol, 1e-5), "progress_bar": False, "early_exit": False}
        fit = adelie.grpnet(data["X"], glm, lmda_path=data["levels"], intercept=False, **options)
        return np.column_stack([fit.intercepts, fit.betas.toarray()])

    return path


def main(folder: str, family: str) -> None:
    warnings.simplefilter("ignore")
    data = {file.name: np.fromfile(file) for file in Path(folder).iterdir()}
    data["X"] = data["X"].reshape(len(data["y"]), -1, order="F")
    path = by_adelie(data) if family == "cox" else by_glum(data, family)
    print("ready", flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        rows = path(float(line))
        seconds = time.perf_counter() - started
        rows.tofile(Path(folder, "path"))
        print(seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
