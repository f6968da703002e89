"""A graphical lasso path beside R's glasso and scikit-learn, and matrix completion beside soft-impute.

Each peer gets its loosest setting at which it is within 1e-6, relative, of the optimum. That is the gap that sparsedsl
proves. The path needs `--data`, and `Rscript` with glasso.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from harness.measure import timed
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, decades
from harness.stored_data import add_data_option, load
from sklearn.covariance import graphical_lasso

import sparsedsl as sd

LAM = sd.Parameter("lam")


def graphical_path(X: np.ndarray, genes: int = 1000, points: int = 5) -> None:
    X = X[:, np.argsort(-X.var(axis=0))[:genes]]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    S, model = X.T @ X / len(X), sd.PrecisionLoss(X) + LAM * sd.L1()
    levels = sd.lambda_max(model, LAM) * np.geomspace(1, 0.5, points)
    ours, path = timed(lambda: sd.path(sd.PrecisionLoss(X) + LAM * sd.L1(), LAM, values=levels), 3)
    assert all(fit.status == "optimal" for fit in path)
    best = [fit.objective for fit in sd.path(model, LAM, values=levels, tol=1e-9)]

    def is_accurate(T: np.ndarray, point: int) -> bool:
        T = (T + T.T) / 2
        value = np.vdot(S, T) - np.linalg.slogdet(T)[1] + levels[point] * (np.abs(T).sum() - T.trace())
        return value - best[point] <= ACCURACY * abs(best[point])

    def glasso() -> float:
        with tempfile.TemporaryDirectory() as folder:
            S.tofile(Path(folder, "S")), levels.tofile(Path(folder, "levels"))
            for threshold in decades(3, 8):
                command = ["Rscript", Path(__file__).parent / "comparison" / "glasso_path.R", folder, str(threshold)]
                seconds = float(subprocess.check_output(command))
                if all(map(is_accurate, np.fromfile(Path(folder, "path")).reshape(-1, genes, genes), range(points))):
                    return seconds
        return np.inf

    name = f"Graphical lasso path, {genes:,} genes, {points} points"
    print_row(name, figure(ours), "glasso", figure(theirs := glasso()), figure(theirs / ours))
    # scikit-learn is timed on one sweep at each level, which is less than it needs.
    floor = sum(timed(lambda own=own: graphical_lasso(S + 0.1 * np.eye(genes), own, max_iter=1))[0] for own in levels)
    print_row(name, figure(ours), "scikit-learn, for one sweep at each point", figure(floor), figure(floor / ours))


def soft_impute(seen: sp.csr_array, lam: float, goal: float) -> float:
    """The seconds to the goal. Each step is one round of warm-started subspace iteration on sparse plus low rank."""
    (m, n), rng, residuals = seen.shape, np.random.default_rng(0), seen.copy()
    rows, left, right = np.repeat(np.arange(m), np.diff(seen.indptr)), np.zeros((m, 0)), np.zeros((n, 0))
    basis, started = rng.standard_normal((n, 15)), time.perf_counter()
    while True:
        sketch = np.linalg.qr(residuals @ basis + left @ (right.T @ basis)).Q
        basis, values, turn = np.linalg.svd(residuals.T @ sketch + right @ (left.T @ sketch), full_matrices=False)
        rank = np.count_nonzero(values > lam)
        left, right = sketch @ turn[:rank].T * (values[:rank] - lam), basis[:, :rank]
        residuals.data = seen.data - np.einsum("ij,ij->i", left.take(rows, axis=0), right.take(seen.indices, axis=0))
        if residuals.data @ residuals.data / 2 + lam * (values[:rank] - lam).sum() <= goal:
            return time.perf_counter() - started


def completion(lam: float, size: int = 2000, rank: int = 10) -> None:
    rng = np.random.default_rng(0)
    Y = rng.standard_normal((size, rank)) @ rng.standard_normal((rank, size)) + 0.5 * rng.standard_normal((size, size))
    mask = rng.random(Y.shape) < 0.05
    ours, fit = timed(lambda: sd.solve(sd.SquaredLoss(None, Y, mask=mask, reduction="sum") + lam * sd.NuclearNorm()), 3)
    assert fit.status == "optimal"
    theirs = soft_impute(sp.csr_array(Y * mask), lam, (fit.objective - fit.gap) * (1 + ACCURACY))
    name = f"Completing {size:,} x {size:,} of rank {rank} from 5%, lam = {lam}"
    print_row(name, figure(ours), "Soft-impute, with a partial SVD", figure(theirs), figure(theirs / ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser, required=False)
    options = parser.parse_args()
    print_machine()
    print_head("Model", "sparsedsl, s", "Peer", "Peer, s", "Times as fast")
    for lam in (40, 15):
        completion(lam)
    if (arrays := load(options.data, "riboflavin")) is not None:
        graphical_path(arrays["X"].astype(float))


if __name__ == "__main__":
    main()
