"""The manual's code runs, and formulas print as it shows them."""

import re
from pathlib import Path

import numpy as np
import pytest
from common import X4, Y4
from matplotlib import pyplot
from test_public_names import PUBLIC

import sparsedsl as sd
from sparsedsl.certificate.gap import Certificate
from sparsedsl.language import formula

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page.read_text("utf-8") for page in sorted(ROOT.glob("docs/**/*.md"))}
PAGES["README.md"] = (ROOT / "README.md").read_text("utf-8")
CODE = {name: "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)) for name, text in PAGES.items()}


def run(page):
    names = {"__name__": Path(page).stem}
    pyplot.switch_backend("agg")
    exec(compile(CODE[page], page + " (its code alone)", "exec"), names)
    pyplot.close("all")
    return names


@pytest.mark.parametrize("page", [page for page, code in CODE.items() if code])
def test_a_page_runs(page):
    """The pages hold their own assertions."""
    run(page)


def test_the_reference_has_every_public_name_once():
    listed = re.findall(r"^::: (\S+)", "\n".join(PAGES.values()), re.M)
    assert sorted(listed) == sorted(f"{module}.{name}" for module, names in PUBLIC.items() for name in names.split())


def test_the_navigation_has_every_page_once():
    listed = re.findall(r'"(\S+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(f"docs/{page}" for page in listed) == sorted(set(PAGES) - {"README.md"})


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"])
def test_a_page_outside_the_manual_links_to_headings_that_exist(name):
    """The manual's build checks only its own links."""
    page = ROOT / name
    links = re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8"))
    assert links
    for target, anchor in links:
        headings = re.findall(r"^#+ (.+)", (page.parent / target).read_text("utf-8"), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_derivation_by_hand_is_the_certificate():
    page = run("docs/certificate.md")
    problem = sd.Problem(sd.SquaredLoss(page["X"], page["y"]) + page["norm"])
    certificate = Certificate(problem.compiled.form({}, []))
    coef = page["fit"].coef.round(1)
    bound = certificate.evaluate(np.append(coef, 2.0)[:, None]).bound
    assert 0 < bound < 0.999 * page["fit"].objective
    assert bound == pytest.approx(page["lower_bound"](coef, 2.0), rel=1e-9)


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
