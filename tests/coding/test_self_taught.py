"""The example of self-taught learning, at a small size."""

import runpy
from pathlib import Path

import numpy as np
from skimage import data


def test_pooled_codes_from_a_texture_tell_faces_from_backgrounds():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "self_taught_learning.py"))
    learnt = example["encoders"](example["patches_of"](data.gravel()[:100, :100] / 255), 24, [0.3])["learnt atoms"]
    scores = example["compare"](data.lfw_subset(), np.arange(200) < 100, {"codes": learnt}, [10], splits=2)
    assert scores["codes"].shape == (1, 2) and scores["codes"].min() > 80  # guessing gives 50
