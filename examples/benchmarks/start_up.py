"""How long a whole process takes to solve a small model: the first time ever, and once the kernels are cached.

The second is compared with a script that imports numpy, scipy.sparse and networkx and calls one cached numba
function. With --skglm-python, the first is compared with a process that fits one lasso in skglm.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sparsedsl

DATA = """
import sys
import numpy as np
seed = int(sys.argv[1])
rng = np.random.default_rng(seed)
X = rng.standard_normal((100 + seed, 8 * (5 + seed)))
y = X[:, :4].sum(axis=1) + rng.standard_normal(len(X))
lam = 0.1 / (1 + seed)
"""
SOLVE = """
import networkx as nx, sparsedsl as sd
p = X.shape[1]
tree = nx.DiGraph([(f"block {{j // 8}}", f"pair {{j // 2}}") for j in range(p)])
tree.add_edges_from((f"pair {{j // 2}}", j) for j in range(p))
assert sd.solve(sd.SquaredLoss(X, y) + lam * {penalty}).status == "optimal"
"""
FLOOR = """
import networkx, numba, scipy.sparse
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(y)
"""
SKGLM = """
from skglm import Lasso
Lasso(alpha=lam).fit(X, y)
"""
PENALTIES = {"lasso": "sd.L1()", "tree": "sd.GroupNorm(tree)"}


class Script:
    """A script with a kernel cache of its own, which starts empty."""

    def __init__(self, folder: Path, name: str, source: str, python: str = sys.executable) -> None:
        self.python, self.path = python, folder / f"time_{name}.py"
        self.path.write_text(DATA + source)
        self.environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"cache_{name}")}

    def run(self, seed: int) -> tuple[float, bool]:
        """The seconds that it took, and whether sparsedsl compiled anything."""
        started = time.perf_counter()
        done = subprocess.run([self.python, self.path, str(seed)], env=self.environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - started, "compiling kernels" in done.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="cached runs, each with other data, groups and lam")
    parser.add_argument("--skglm-python", metavar="PATH", help="a Python that has skglm")
    parser.add_argument("--models", nargs="+", choices=PENALTIES, default=list(PENALTIES))
    options = parser.parse_args()
    compileall.compile_dir(Path(sparsedsl.__file__).parent, quiet=1)  # as pip has done for the other packages
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        floor = Script(folder, "floor", FLOOR)
        floor.run(0)
        peer = Script(folder, "skglm", SKGLM, options.skglm_python).run(0)[0] if options.skglm_python else None
        for name in options.models:
            script = Script(folder, name, SOLVE.format(penalty=PENALTIES[name]))
            first, _ = script.run(0)
            against = "" if peer is None else f", {first / peer:.2f} times skglm's first lasso ({peer:.2f} s)"
            print(f"{name}, first run: {first:.2f} s{against}")
            runs = [(*script.run(seed), floor.run(seed)[0]) for seed in range(1, options.repeats + 1)]
            ours, compiled, least = zip(*runs, strict=True)
            cached, base = statistics.median(ours), statistics.median(least)
            print(
                f"{name}, cached: {cached:.2f} s, {cached / base:.2f} times the bare imports ({base:.2f} s); "
                f"{sum(compiled)} of {len(runs)} runs compiled"
            )


if __name__ == "__main__":
    main()
