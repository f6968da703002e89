"""The examples run, and their solves end optimal."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    "name",
    ["copy_number_segmentation", "graph_guided_fused_lasso", "larger_than_memory", "overlapping_and_latent_groups"],
)
def test_an_example(name):
    assert runpy.run_path(str(EXAMPLES / f"{name}.py"))["fit"].status == "optimal"
