"""The compile cache and imports, each in processes of its own."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sparsedsl

NOTICE = "compiling kernels"
FIT = """
import numpy as np, scipy.sparse as sp, sparsedsl as sd
rng = np.random.default_rng({seed})
X = rng.standard_normal((40, {size} * 6)).astype("{kind}", order="{order}")
X.flags.writeable = {seed} == 0
fit = sd.solve(sd.SquaredLoss(X, X[:, 0] + X[:, 1]) + {lam} * sd.GroupNorm({size}))
print(fit.status)
"""
PROX = "import numpy as np, sparsedsl as sd; print(sd.prox(sd.L1(), np.array([3.0]))[0])"
OUTSIDE = """
from typing import NamedTuple
class Scale(NamedTuple):
    factor: float
    def block_prox(self, block, at, size, v, step):
        v[0] = v[0] * self.factor + {shift}
"""
USE_OUTSIDE = """
import numpy as np, outside
from sparsedsl.kernels.blocks import Scalars, prox_blocks
V = np.ones((1, 1))
prox_blocks(outside.Scale(2.0), Scalars(1), V, np.ones(1), np.ones(1))
print(V[0, 0])
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package with an empty cache, which scripts in its folder import."""
    shutil.copytree(
        Path(sparsedsl.__file__).parent, tmp_path / "sparsedsl", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def run(folder, script, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


def test_only_the_first_process_compiles(install):
    status, said = run(install, FIT.format(seed=0, size=2, kind="f8", order="C", lam=0.1))
    assert status == "optimal" and said.count(NOTICE) == 1 and len(said.splitlines()) == 1
    assert run(install, FIT.format(seed=1, size=30, kind="f4", order="F", lam=0.001)) == ("optimal", "")


def test_editing_a_stage_in_another_file_recompiles(install):
    assert run(install, PROX)[0] == "2.0"
    stages = install / "sparsedsl" / "kernels" / "stages.py"
    stages.write_text(stages.read_text().replace("threshold = step *", "threshold = 2 * step *"))
    assert run(install, PROX)[0] == "1.0"


def test_a_kind_from_outside_can_change_and_go_away(install):
    for shift in (1, 5):
        (install / "outside.py").write_text(OUTSIDE.format(shift=shift))
        assert run(install, USE_OUTSIDE)[0] == f"{2.0 + shift}"
    (install / "outside.py").unlink()
    assert run(install, PROX)[0] == "2.0"


def test_an_install_that_cannot_be_written_to_and_a_cache_that_is_shared(install):
    # A file in the folder's place stops even a user whom permissions do not.
    (install / "sparsedsl" / "kernels" / "__pycache__").touch()
    (install / "blocked").touch()
    assert run(install, PROX, HOME=str(install / "blocked"), XDG_CACHE_HOME=str(install / "blocked"))[0] == "2.0"
    home = {"HOME": str(install / "home"), "XDG_CACHE_HOME": str(install / "home")}
    with ThreadPoolExecutor(2) as pool:  # two processes fill the user's empty cache together
        answers, said = zip(*pool.map(lambda _: run(install, PROX, **home), range(2)), strict=True)
    assert answers == ("2.0", "2.0") and NOTICE in "".join(said)
    assert run(install, PROX, **home) == ("2.0", "")


def test_a_damaged_cache_is_mended(install):
    run(install, PROX)
    for pattern in "*.nbi", "*.nbc":
        for file in install.rglob(pattern):
            os.truncate(file, file.stat().st_size // 2)
        assert run(install, PROX)[0] == "2.0"
    assert run(install, PROX) == ("2.0", "")


@pytest.mark.skipif(sys.platform != "linux", reason="A limit on the size of files stands in for a full disk.")
def test_a_cache_that_cannot_be_saved(install):
    assert run(install, f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); {PROX}")[0] == "2.0"


def test_kernels_run_as_python_when_numba_is_told_not_to_compile(install):
    assert run(install, PROX, NUMBA_DISABLE_JIT="1") == ("2.0", "")
    script = FIT.format(seed=0, size=2, kind="f8", order="C", lam=0.1)
    assert run(install, script, NUMBA_DISABLE_JIT="1")[0] == "optimal"


def test_importing_leaves_the_heavy_packages_alone(install):
    heavy = "('cvxpy', 'sklearn', 'matplotlib', 'pandas', 'narwhals', 'tqdm')"
    assert run(install, f"import sys, sparsedsl; print([m for m in {heavy} if m in sys.modules])")[0] == "[]"


def test_kernels_keep_to_the_threads_that_joblib_gives_a_worker(install):
    script = "from sparsedsl.kernels.threads import thread_count; print(thread_count(1e18))"
    assert run(install, script, NUMBA_NUM_THREADS="1")[0] == "1"
