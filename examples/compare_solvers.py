"""Every solver that applies to one lasso: how fast each converges, and how sparse its answer is.

The data are simulated: 400 samples of 120 correlated features, of which 10 have an effect. The picture is written to
compare_solvers.png, or to the path that is given.
"""

import sys
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import sparsedsl as sd


def compare() -> Any:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 120)) + 0.7 * rng.standard_normal((400, 1))
    y = X[:, ::12] @ rng.choice([-1.0, 1.0], 10) + rng.standard_normal(400)
    return sd.cross_check(sd.SquaredLoss(X, y) + 0.08 * sd.L1())


def picture(check: Any) -> Figure:
    figure = Figure((13, 5), layout="constrained")
    convergence, sparsity = figure.subplots(1, 2)
    check.plot(convergence, x="iterations")
    convergence.set_title("Convergence")

    # Sizes span many decades, so that a speck shows, and differs from an exact zero, which is blank.
    sizes = np.ma.masked_equal([np.abs(fit.coef) for fit in check.values()], 0)
    image = sparsity.imshow(sizes, norm="log", vmin=1e-10, aspect="auto", interpolation="nearest", cmap="viridis_r")
    sparsity.set_yticks(range(len(check)), [f"{name} ({len(fit.support)})" for name, fit in check.items()])
    sparsity.set(xlabel="feature", title="Non-zero coefficients, and their count")
    figure.colorbar(image, label="magnitude")
    return figure


if __name__ == "__main__":
    check = compare()
    print(check)
    picture(check).savefig(sys.argv[1] if len(sys.argv) > 1 else "compare_solvers.png", dpi=110)
