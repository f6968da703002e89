"""The multi-task, taxonomy and pruning scripts run, on one seed and a coarse grid, and beat a guess."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp


def script(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.mark.parametrize("name", ["decorrelated_attributes", "exclusive_lasso"])
def test_penalties_on_digits(name):
    assert (script(name)["trial"](0, [0.005])["test error %"] < 30).all()


def test_tasks_gain_from_each_other():
    errors, _ = script("shared_features_and_task_groups")["simulated"](0, [0.1])
    assert max(errors["MTFL"], errors["GO-MTL"]) < errors["alone"]


def test_taxonomy_classifiers_on_a_file_of_counts(tmp_path):
    rng, y, names = np.random.default_rng(0), np.arange(120) % 3, ["a.b", "a.c", "d"]
    X = sp.csr_array(rng.poisson(0.2 + 4 * (np.arange(12) % 3 == y[:, None])))
    arrays = {f"X_{name}": getattr(X, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "counts.npz", y=y, class_names=names, **arrays)
    example = script("taxonomy_classifiers")
    assert (example["trial"](0, *example["read"](tmp_path / "counts.npz"), 10, levels=1)["top-1 %"] < 20).all()


def test_pruning_keeps_the_errors_low():
    example = script("prune_a_layer")
    table = example["chosen"](example["trial"](0, levels=3))
    assert (table["test error %"] < 8).all() and table["kept %"].min() < 30
