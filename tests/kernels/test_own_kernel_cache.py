"""Users' kernels on disk. The scripts have no source file, as in a notebook."""

import os
import subprocess
import sys

import numpy as np

import sparsedsl as sd
from sparsedsl.kernels.snapshot import fingerprint

NOTICE = "compiling kernels"
CELL = """
import sparsedsl as sd
FACTOR = {factor}
def shrunk(v, step):
    return v / (1 + FACTOR * step)
class Square(sd.EntryPenalty):
    @staticmethod
    def entry_value(x):
        return FACTOR * x * x / 2
    @staticmethod
    def entry_prox(v, step):
        return shrunk(v, step)
"""
USE = "print(sd.prox(Square(), [12.0])[0])"


def run(folder, script):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-"], input=script, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), NOTICE in done.stderr


def test_a_kernel_is_cached_follows_its_constants_and_can_go_away(tmp_path):
    def script(*factors):
        return "\n".join(CELL.format(factor=factor) + USE for factor in factors)

    assert run(tmp_path, script(1)) == ("6.0", True)
    assert run(tmp_path, "\n\n" + script(1)) == ("6.0", False)
    assert run(tmp_path, script(1, 2, 1)) == ("6.0\n4.0\n6.0", True)
    assert run(tmp_path, "import sparsedsl as sd; print(sd.prox(sd.L1(), [3.0])[0])")[0] == "2.0"


def test_a_constant_that_changes_in_one_process_is_seen():
    scope = {}
    exec(CELL.format(factor=1), scope)
    penalty = scope["Square"]()
    assert penalty.value(np.array([2.0])) == 2
    scope["FACTOR"] = 3
    assert penalty.value(np.array([2.0])) == sd.value(3 * sd.Ridge(), [2.0])


def test_the_fingerprint_follows_all_that_a_function_reaches():
    source = """
import types, numba, numpy as np
TABLE, UNUSED, settings = np.array([{0}, 2.0]), {7}, types.ModuleType("settings")
settings.width = {1}
class Tools:
    depth = {2}
@numba.njit
def jitted(x):
    return x + {3}
def plain(x, shift={4}):
    return jitted(x) + shift if x < 9 else plain(x - 1)
def make(enclosed):
    return lambda x: plain(x) * TABLE[0] * settings.width * Tools.depth * enclosed * np.{6}(x)
function = make({5})
"""

    def tag(changed=None):
        values, scope = [1, 1, 1, 1, 1, 1, "sin", 1], {}
        if changed is not None:
            values[changed] = "cos" if changed == 6 else 2
        exec(source.format(*values), scope)
        return fingerprint(scope["function"])

    assert tag() == tag() == tag(7) and len({tag(), *map(tag, range(7))}) == 8
