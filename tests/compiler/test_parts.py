"""Hierarchical image coding and the event detector, whose samples are made of parts."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from common import close
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.coding import EventDetector, HierarchicalCoding

RNG = np.random.default_rng(0)
SAMPLES = RNG.standard_normal((20, 1, 6)) + 0.5 * RNG.standard_normal((20, 4, 6))
RAGGED = [sample[: 1 + place % 4] for place, sample in enumerate(SAMPLES)]


class OwnNorm(sd.Penalty):
    def value(self, x):
        return np.linalg.norm(x)

    def prox(self, v, step):
        return v * max(0, 1 - step / max(np.linalg.norm(v), 1e-300))

    def dual_norm(self, v):
        return np.linalg.norm(v)


PENALTIES = [
    (0.4 * sd.GroupNorm(4), lambda a: 0.4 * (cp.norm(a[:4]) + cp.norm(a[4:]))),
    (0.2 * sd.L1() + 0.1 * sd.Fused(), lambda a: 0.2 * cp.norm1(a) + 0.1 * cp.norm1(cp.diff(a))),
    (0.3 * OwnNorm(), lambda a: 0.3 * cp.norm(a)),
]


@pytest.mark.parametrize(("penalty", "written"), PENALTIES)
def test_hierarchical_codes_match_cvxpy(penalty, written):
    model = HierarchicalCoding(8, penalty, gamma=0.3, rho=0.05, max_iter=2, transform_tol=1e-10, random_state=0)
    image, theta, S = SAMPLES[0], cp.Variable(8), cp.Variable((4, 8))
    loss = cp.sum_squares(image - S @ model.fit(SAMPLES[:5]).components_) / 2
    goal = loss + 0.3 * cp.sum_squares(S - cp.vstack([theta] * 4)) + 0.05 * cp.sum(cp.abs(S)) + written(theta)
    optimum = cp.Problem(cp.Minimize(goal)).solve(cp.CLARABEL)
    close(-model.score([image]), optimum)
    theta.value, S.value = model.transform([image])[0], model.part_codes([image])[0]
    close(goal.value, optimum)


@pytest.mark.parametrize("images", [SAMPLES, RAGGED], ids=["array", "ragged"])
def test_hierarchical_fitting_never_raises_its_objective(images):
    model = HierarchicalCoding(8, 0.4 * sd.GroupNorm(2), max_iter=30, tol=0, random_state=0).fit(images)
    assert model.n_iter_ == 30 and np.diff(model.objectives_).max() < 0
    assert 0.99 * model.objectives_[-1] < -model.score(images) <= model.objectives_[-1] * (1 + 1e-6)
    assert np.linalg.norm(model.components_, axis=1).max() <= 1 + 1e-12
    pairs = model.transform(images[:8]).reshape(-1, 2) == 0
    assert pairs.any() and not pairs.all() and (pairs[:, 0] == pairs[:, 1]).all()


def test_hierarchical_coding_recovers_planted_atoms():
    rng = np.random.default_rng(0)
    atoms = np.linalg.qr(rng.standard_normal((12, 6)))[0].T
    codes = np.eye(6)[rng.integers(6, size=150)][:, None] * rng.normal(2, 0.3, (150, 4, 1))
    images = codes @ atoms + 0.05 * rng.standard_normal((150, 4, 12))
    model = HierarchicalCoding(8, 0.2 * sd.GroupNorm(2), rho=0.3, tol=1e-5, random_state=0).fit(images)
    assert np.abs(atoms @ model.components_.T).max(axis=1).min() > 0.98


@pytest.mark.parametrize(("penalty", "written"), PENALTIES)
def test_a_window_costs_what_cvxpy_finds(penalty, written):
    edges = [(0, 1), (0, 2), (2, 3), (1, 3)]
    model = EventDetector(8, penalty, graph=edges, smoothness=0.7, tol=1e-9, random_state=0).fit(SAMPLES[:3])
    window, A = SAMPLES[-1], cp.Variable((4, 8))
    goal = cp.sum_squares(window - A @ model.components_) / 2 + sum(written(A[j]) for j in range(4))
    goal += 0.7 * sum(cp.sum_squares(A[u] - A[v]) for u, v in edges) / 2
    optimum = cp.Problem(cp.Minimize(goal)).solve(cp.CLARABEL)
    close(model.score_samples([window]), [-optimum])
    close(model.watch([window]), [optimum])
    assert -model.score_samples([window])[0] < optimum


def stream(atoms, windows, rng):
    """Each window's patches are one atom, in noise."""
    return 3 * atoms[rng.integers(len(atoms), size=windows), None] + 0.05 * rng.standard_normal((windows, 3, 12))


def test_events_stand_out_and_fade_as_they_repeat():
    rng = np.random.default_rng(0)
    usual, new = np.eye(12)[:3], 0.3 * np.eye(12)[:1] + 0.95 * np.eye(12)[3:4]
    model = EventDetector(5, 0.3 * sd.L1(), smoothness=0.5, random_state=0).fit(stream(usual, 40, rng))
    mixed = usual[None] * 3  # usual patches, which never meet in one window
    assert model.predict(np.r_[stream(new, 1, rng), mixed, mixed[:, [0, 0, 0]]]).tolist() == [-1, -1, 1]
    held, kept = model.components_, model.components_.copy()
    costs = model.watch(stream(new, 70, rng))
    assert costs[0] > -3 * model.offset_ and costs[-5:].max() < costs[0] / 3
    close(held, kept, 0)
    # The old patterns have paused and are not forgotten. Only the tie made their mixture unusual.
    assert model.set_params(smoothness=0).score_samples(mixed)[0] > 1.1 * model.offset_


def test_a_stream_may_be_cut_anywhere_and_stored():
    whole = EventDetector(8, 0.2 * sd.L1(), random_state=0).fit(RAGGED[:8])
    cut = pickle.loads(pickle.dumps(whole))
    costs = whole.watch(RAGGED[8:])
    close(cut.partial_fit(RAGGED[8:11]).watch(RAGGED[11:]), costs[3:], 1e-12)
    close(cut.components_, whole.components_, 1e-12)


@pytest.mark.parametrize(
    "estimator",
    [HierarchicalCoding(2, 0.1 * sd.GroupNorm(2), max_iter=2, transform_tol=0.5), EventDetector(2, 0.1 * sd.L1())],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_estimator_checks(estimator):
    in_sample = dict.fromkeys(["check_outliers_train", "check_outliers_fit_predict"], "contamination is of new windows")
    results = check_estimator(estimator, on_skip=None, expected_failed_checks=in_sample)
    assert [result["status"] for result in results].count("passed") > 40


def test_contamination_is_the_share_of_new_windows_that_are_flagged():
    windows = np.random.default_rng(0).normal(size=(1040, 30))
    detector = EventDetector(10, 0.3 * sd.L1(), contamination=0.1, random_state=0).fit(windows[:40])
    assert 0.02 < np.mean(detector.predict(windows[40:]) < 0) < 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HierarchicalCoding(4, 0.1).fit(SAMPLES), "sum of sparsedsl penalties"),
        (lambda: HierarchicalCoding(4, sd.L1(), gamma=0).fit(SAMPLES), "gamma must"),
        (lambda: HierarchicalCoding(4, sd.L1()).fit([SAMPLES[0], SAMPLES[0].T]), "Sample 1 has shape"),
        (lambda: HierarchicalCoding(4, sd.L1()).fit(SAMPLES * np.nan), "nan"),
        (lambda: EventDetector(4, sd.L0() <= 2).fit(SAMPLES), "sum of sparsedsl penalties"),
        (lambda: EventDetector(4, sd.L1(), contamination=0.9).fit(SAMPLES), "at most 0.5"),
        (lambda: EventDetector(4, sd.L1(), graph=[(0, 9)]).fit(SAMPLES), "9"),
        (lambda: EventDetector(4, sd.L1()).fit(SAMPLES[:2]).watch(SAMPLES[..., :3]), "3 features"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(sd.ModelError, match=message):
        call()
