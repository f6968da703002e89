"""check_penalty and check_loss: they pass every built-in term, and catch each kind of mistake."""

import re

import cvxpy as cp
import numpy as np
import oracle
import oracle_losses
import pytest
from common import X4, Y4
from own_terms import AllButFirst, Ball, Berhu, Expectile, Jumps, Lengths, Overshoot, Taxicab, variant

import sparsedsl as sd


@pytest.mark.parametrize("make", oracle.EVERYTHING["penalties"])
def test_built_in_penalties_pass(make):
    twin = make(np.random.default_rng(0), 6, 3)
    sd.check_penalty(twin.on(sd.Variable((6, 3))), (6, 3), trials=10)


@pytest.mark.parametrize("make", oracle.EVERYTHING["losses"])
def test_built_in_losses_pass(make):
    rng, outputs = np.random.default_rng(0), {**oracle.OUTPUTS, **oracle_losses.OUTPUTS}.get(make, (2,))[-1]
    kind, y, options, _ = make(rng, rng.standard_normal((9, outputs)))
    sd.check_loss(kind(None, y, intercept=False, **options), trials=8)


def dual_of_taxicab(factor):
    return lambda self, v: factor * np.abs(v).max()


RIGHT = [
    Overshoot(),
    Taxicab(),
    Ball(),
    Berhu(0.5),
    Lengths([0, 0, 0, 1, 1, 2]),
    Jumps(),
    variant(Jumps, radius=3, maximum=lambda self, u: np.abs(u).sum())(),
    variant(Overshoot, prox=None)(),
    variant(Ball, prox=None, conjugate=None)(),
    variant(Taxicab, prox=None, dual_norm=dual_of_taxicab(1))(),
    variant(Taxicab, prox=lambda self, v, step: v - step * np.clip(v / step, -1, 1))(),  # it leaves specks
]


@pytest.mark.parametrize("penalty", RIGHT, ids=lambda penalty: type(penalty).__name__)
def test_a_right_penalty_passes(penalty):
    for seed in range(2):
        sd.check_penalty(penalty, 6, seed=seed, trials=15)


def hard_threshold(self, v, step):
    return v * (np.abs(v) > step)


WRONG_PENALTIES = [
    ("prox is wrong", Overshoot, {"prox": lambda self, v, step: Overshoot.prox(self, v, 1.01 * step)}),
    ("prox is wrong", Overshoot, {"prox": lambda self, v, step: Overshoot.prox(self, v, 1.0)}),
    ("prox is wrong", Taxicab, {"prox": hard_threshold}),
    ("prox is wrong", Taxicab, {"prox": lambda self, v, step: np.maximum(v - step, 0)}),
    ("prox is wrong", Ball, {"prox": lambda self, v, step: v / max(1, 1.2 * np.linalg.norm(v))}),
    ("prox returns a point where", Ball, {"prox": lambda self, v, step: np.clip(v, -1, 1)}),
    ("prox returned NaN", Ball, {"prox": lambda self, v, step: v / np.linalg.norm(v) * min(1, np.linalg.norm(v))}),
    ("value is not convex", Overshoot, {"value": lambda self, x: np.sqrt(np.abs(x)).sum()}),
    ("value is not convex", Overshoot, {"value": lambda self, x: np.minimum(np.abs(x), 3).sum()}),
    ("value is not convex", Overshoot, {"value": lambda self, x: np.sum(x**2) - 1.05 * x[0] ** 2}),
    ("conjugate is wrong", Overshoot, {"conjugate": lambda self, v: 1.01 * Overshoot.conjugate(self, v)}),
    ("conjugate is wrong", Overshoot, {"conjugate": lambda self, v: Overshoot.conjugate(self, 2 * v) / 2}),
    ("conjugate is too small", Overshoot, {"conjugate": lambda self, v: np.abs(v).sum()}),
    ("conjugate is wrong", Overshoot, {"prox": None, "conjugate": lambda self, v: Overshoot.conjugate(self, v) + 1}),
    ("dual_norm is too small", Taxicab, {"dual_norm": dual_of_taxicab(0.99)}),
    ("dual_norm is wrong", Taxicab, {"dual_norm": dual_of_taxicab(1.01)}),
    ("dual_norm is wrong", Taxicab, {"prox": None, "dual_norm": lambda self, v: np.linalg.norm(v)}),
    ("is_norm is for norms", Overshoot, {"is_norm": True}),
    ("is_norm is for norms", Taxicab, {"value": lambda self, x: x @ x / 2, "prox": lambda self, v, t: v / (1 + t)}),
    ("is_norm is for norms", AllButFirst, {}),
    ("to_cvxpy is not", Overshoot, {"to_cvxpy": lambda self, x: cp.sum(cp.pos(x - 1))}),
    ("to_cvxpy is not", Taxicab, {"prox": None, "to_cvxpy": lambda self, x: 1.001 * cp.norm1(x)}),
    ("to_cvxpy is not", Ball, {"to_cvxpy": lambda self, x: [cp.norm1(x) <= 1]}),
    ("to_cvxpy gave a form", Taxicab, {"to_cvxpy": lambda self, x: cp.sum(cp.sqrt(cp.square(x)))}),
    ("project is not", Jumps, {"project": lambda self, a: a / max(1, np.abs(a).max())}),
    ("maximum is not", Jumps, {"maximum": lambda self, u: np.linalg.norm(u)}),
    ("radius is 1", Jumps, {"radius": 1}),
    ("maximum_to_cvxpy is not", Jumps, {"maximum_to_cvxpy": lambda self, u: cp.norm(u)}),
]  # fmt: skip


@pytest.mark.parametrize("said, base, members", WRONG_PENALTIES)
def test_a_mistake_in_a_penalty_is_named(said, base, members):
    with pytest.raises(AssertionError, match=rf"^Mine\.{said}"):
        sd.check_penalty(variant(base, **members)(), 6)


def test_a_wrong_kernel_is_named():
    wrong = variant(Lengths, group_prox=staticmethod(lambda v, step: v / (1 + step)))
    with pytest.raises(AssertionError, match=r"^Mine\.group_prox is wrong"):
        sd.check_penalty(wrong(3), 30)


def test_the_counter_example_is_small_true_and_repeatable():
    wrong, messages = variant(Overshoot, prox=lambda self, v, step: Overshoot.prox(self, v, 1.1 * step))(), set()
    for _ in range(2):
        with pytest.raises(AssertionError) as caught:
            sd.check_penalty(wrong, 12)
        messages.add(str(caught.value))
    (message,) = messages
    shown = dict(re.findall(r"^    (.*) = (.*)$", message, re.MULTILINE))
    v, other = (np.array(shown[name].strip("[]").split(","), float) for name in ("v", "other point"))
    step = float(shown["step"])
    assert np.count_nonzero(v) == 1 and float(f"{v.sum():.2g}") == v.sum() and float(f"{step:.1g}") == step
    costs = [step * wrong.value(x) + np.sum((x - v) ** 2) / 2 for x in (other, wrong.prox(v, step))]
    assert costs[0] < costs[1]


def scaled(method, factor):
    return {method: lambda self, *arguments: factor * getattr(Expectile, method)(self, *arguments)}


WRONG_LOSSES = [
    ("gradient is wrong", scaled("gradient", 1.001)),
    ("gradient is wrong", {"gradient": lambda self, z, y: Expectile.gradient(self, z, y) / len(z)}),
    ("curvature is wrong", scaled("curvature", 1.01)),
    ("curvature is wrong", {"curvature": lambda self, z, y: np.where(z > y, 4.0, 1.0)}),
    ("prox is wrong", {"prox": lambda self, v, step, y: y + (v - y) / (1 + step)}),
    ("conjugate is wrong", {"conjugate": lambda self, u, y: u**2 / np.where(u < 0, 8.0, 2.0)}),
    ("to_cvxpy is not", scaled("to_cvxpy", 2)),
    ("value is not convex", {"value": lambda self, z, y: np.log1p((z - y) ** 2)}),
    ("is_nonnegative is wrong", {"value": lambda self, z, y: Expectile.value(self, z, y) - 1}),
    ("is_quadratic is wrong", {"is_quadratic": True}),
    ("slopes is wrong", {"slopes": lambda self, y: (-1.0, 1.0)}),
]


@pytest.mark.parametrize("said, members", WRONG_LOSSES)
def test_a_mistake_in_a_loss_is_named(said, members):
    with pytest.raises(AssertionError, match=rf"^Mine\.{said}"):
        sd.check_loss(variant(Expectile, **members)(X4, Y4))


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_a_right_loss_passes_in_any_units(unit):
    sd.check_loss(Expectile(X4, unit * Y4), trials=10)


def test_a_loss_with_an_array_of_its_own_passes():
    sizes = np.arange(1.0, 5)[:, None]
    members = {"value": lambda self, z, y: sizes * (z - y) ** 2 / 2, "gradient": lambda self, z, y: sizes * (z - y)}
    sd.check_loss(variant(sd.Loss, **members)(X4, Y4), trials=10)


def test_the_built_in_terms_that_are_not_convex_fail():
    with pytest.raises(AssertionError, match="not convex"):
        sd.check_loss(sd.AugmentedMultinomialLoss(X4, [0, 1, 2, 0], 0.7 * np.eye(3) + 0.3))


@pytest.mark.parametrize(
    "call, said",
    [
        (lambda: sd.check_penalty(Overshoot, 3), "Call it"),
        (lambda: sd.check_penalty(Overshoot()), "needs the argument's shape"),
        (lambda: sd.check_penalty(Overshoot(sd.Variable(4)), 3), r"shape \(4,\)"),
        (lambda: sd.check_penalty(Expectile(X4, Y4), 3), "check_loss"),
        (lambda: sd.check_penalty(Overshoot(), 3, trials=0), "trials"),
        (lambda: sd.check_loss(Expectile), "Give it data"),
    ],
)
def test_a_wrong_call(call, said):
    with pytest.raises(sd.ModelError, match=said):
        call()
