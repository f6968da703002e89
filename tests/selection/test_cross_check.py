"""Every solver on one model."""

import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from common import X4, Y4, close
from matplotlib.figure import Figure

import sparsedsl as sd
from sparsedsl.problem.ladder import LADDER

LASSO = sd.SquaredLoss(X4, Y4) + 1.5 * sd.L1()  # its minimum is 3.875, at (1.5, 0)


@pytest.fixture(scope="module")
def check():
    with warnings.catch_warnings(action="error"):
        return sd.cross_check(LASSO)


def test_every_solver_is_run_or_explained(check):
    assert check.ok and not check.failures
    assert {*check, *check.skipped} == {*LADDER, "gradient descent"}
    assert {"coordinate", "proximal", "gradient descent", "splitting", "cvxpy"} <= set(check)
    for fit in check.values():
        assert -1e-12 <= fit.objective - 3.875 <= fit.gap
    close(check["coordinate"].coef, [1.5, 0])
    with pytest.raises(KeyError, match="cannot solve"):
        check["direct"]


def test_the_table(check):
    frame = check.to_pandas()
    assert list(frame.index) == list(check)
    assert frame.loc["coordinate", ["status", "support"]].tolist() == ["optimal", 1]
    assert "solvers agree" in repr(check) and "3.875" in repr(check) and "<td>coordinate</td>" in check._repr_html_()
    assert repr(pickle.loads(pickle.dumps(check))) == repr(check)


@pytest.mark.parametrize(("x", "y"), [("seconds", "error"), ("iterations", "gap")])
def test_the_plot_has_a_curve_a_solver(check, x, y):
    ax = check.plot(Figure().subplots(), x=x, y=y)
    assert [line.get_label() for line in ax.lines] == list(check)
    assert ax.lines[0].get_xdata()[-1] == max(getattr(check[next(iter(check))], x), x == "iterations")


def test_constraints_parameters_and_a_choice_of_solvers():
    loss = sd.SquaredLoss(X4, Y4)
    names = ["proximal", "splitting", "cvxpy"]
    check = sd.cross_check(loss, [sd.L1() <= sd.Parameter("t")], params={"t": 2}, solvers=names)
    assert check.ok and list(check) == names
    close([fit.objective for fit in check.values()], 1, 1e-5)


class Magnitudes(sd.Penalty):
    def value(self, x):
        return np.abs(x).sum()

    def prox(self, v, step):
        return v - np.clip(v, -step, step)

    def dual_norm(self, v):
        return np.abs(v).max()

    def to_cvxpy(self, x):
        raise RuntimeError("<b>unfinished</b>")


def test_a_failure_is_a_row():
    check = sd.cross_check(sd.SquaredLoss(X4, Y4) + 1.5 * Magnitudes(), solvers=["proximal", "cvxpy"])
    assert list(check) == ["proximal"] and "Magnitudes.to_cvxpy raised" in check.failures["cvxpy"]
    assert check.to_pandas().loc["cvxpy", "status"] == "failed"
    assert "failed" in repr(check) and "<b>" not in check._repr_html_()


def test_a_wrong_penalty_is_a_disagreement():
    class Inconsistent(sd.Penalty):
        value = Magnitudes.value

        def prox(self, v, step):
            return v - np.clip(v, -2 * step, 2 * step)

        def to_cvxpy(self, x):
            import cvxpy as cp

            return cp.norm1(x)

    check = sd.cross_check(sd.SquaredLoss(X4, Y4) + 0.5 * Inconsistent(), solvers=["proximal", "cvxpy"])
    assert not check.ok and "DISAGREE" in repr(check) and "cvxpy reaches 1.75" in check.disagreements[0]


def test_an_infeasible_model_raises():
    loss = sd.SquaredLoss(X4, Y4)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.cross_check(loss, [loss.coef >= 2, loss.coef.sum() <= 1])


@pytest.mark.parametrize(
    "options", [{"solvers": ["fast"]}, {"solvers": []}, {"solvers": "direct"}, {"tol": -1}, {"seed": "a"}]
)
def test_mistakes(options):
    with pytest.raises(sd.ModelError):
        sd.cross_check(LASSO, **options)


def test_the_example_shows_which_solvers_give_exact_zeros():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_solvers.py"))
    check = example["compare"]()
    assert check.ok and not check.failures
    assert check["lars"].support == check["saga"].support == check["coordinate"].support
    assert len(check["rda"].support) < len(check["sgd"].support)
    assert example["picture"](check).axes[1].images[0].get_array().shape == (len(check), 120)
