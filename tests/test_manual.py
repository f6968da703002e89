"""The manual's code runs, and formulas print as it shows them."""

import re
from pathlib import Path

import numpy as np
import pytest
from common import X4, Y4

import sparsedsl as sd
from sparsedsl.language import formula

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "language",
        "constraints",
        "penalties",
        "structures",
        "solving",
        "solvers",
        "classical-solvers",
        "selection",
        "large-data",
        "multitask",
        "taxonomy",
        "extending",
        "tutorial",
        "cross-checks",
        "cvxpy",
        "greedy",
        "coding",
    ],
)
def test_a_page_runs(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (DOCS / f"{page}.md").read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {"__name__": page})


def test_an_enclosed_argument_has_one_pair_of_brackets():
    loss, w = sd.LogisticLoss(X4, Y4 > 10), sd.Variable(2, "w")
    assert repr(loss) == "mean(log(1 + exp(X @ coef + intercept)) - y * (X @ coef + intercept))"
    assert r"e^{X \, \mathrm{coef} + \mathrm{intercept}}" in loss._repr_latex_()
    assert repr(sd.L1(w - np.ones(2))) == "|w - c|_1"
    assert r"\left(" not in sd.L1(w - np.ones(2))._repr_latex_()


def test_brackets_that_mean_something_stay():
    total = formula.binary(formula.name("a"), "+", formula.name("b"))
    assert formula.fill("f(<x>)", "", x=formula.binary(total, "*", total)).text == "f((a + b) * (a + b))"
    assert formula.fill("f(<x>)", "", x=formula.name("(a)")).text == "f((a))"
