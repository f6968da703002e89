"""Feature learning and GO-MTL, against cvxpy and planted tasks."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close
from scipy.linalg import sqrtm, subspace_angles
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.multitask import GOMTLClassifier, GOMTLRegressor, MTFLClassifier, MTFLRegressor
from sparsedsl.multitask.squared_nuclear import SquaredNuclearNorm


def planted(count=4, p=5, rows=14, groups=2, noise=0.3, shared=False, labels=False, seed=0):
    """One X and one y a task, and W, whose column t is a multiple of basis model t % groups."""
    rng = np.random.default_rng(seed)
    W = rng.standard_normal((p, groups))[:, np.arange(count) % groups] * rng.uniform(0.7, 1.5, count)
    Xs = [rng.standard_normal((rows + t % 3, p)) for t in range(count)]
    Xs = [Xs[0]] * count if shared else Xs
    ys = [X @ w + noise * rng.standard_normal(len(X)) for X, w in zip(Xs, W.T, strict=True)]
    return [X + 2 for X in Xs], [1.0 * (y > np.median(y)) for y in ys] if labels else ys, W


def fitted(model, Xs, ys, shared):
    return model.fit(Xs[0], np.column_stack(ys)) if shared else model.fit(Xs, ys)


def total_loss(Xs, ys, W, b, labels):
    zs = [(X @ W[:, t] + b[t], y) for t, (X, y) in enumerate(zip(Xs, ys, strict=True))]
    if labels:
        return sum(cp.sum(cp.logistic(z) - cp.multiply(y, z)) / len(y) for z, y in zs)
    return sum(cp.sum_squares(z - y) / (2 * len(y)) for z, y in zs)


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver=cp.CLARABEL)


class Shifted(sd.Penalty):
    """A user's own: the distance from 0.1, in the 1-norm."""

    def value(self, x):
        return np.abs(x - 0.1).sum()

    def prox(self, v, step):
        return v - np.clip(v - 0.1, -step, step)


@pytest.mark.parametrize(
    ("shared", "labels", "eps"), [(False, False, 0), (True, False, 0.01), (False, True, 1e-4), (True, True, 0)]
)
def test_feature_learning_solves_the_joint_problem_in_w_and_omega(shared, labels, eps):
    Xs, ys, _ = planted(shared=shared, labels=labels)
    kind = MTFLClassifier if labels else MTFLRegressor
    model, rough = (fitted(kind(0.02, eps=eps, tol=tol), Xs, ys, shared) for tol in (1e-9, 0.1))
    W, b, omega = cp.Variable((5, 4)), cp.Variable(4), cp.Variable((5, 5), PSD=True)
    penalty = cp.matrix_frac(cp.hstack([W, np.sqrt(eps) * np.eye(5)]), omega)
    optimum = least(total_loss(Xs, ys, W, b, labels) + 0.02 * penalty, [cp.trace(omega) == 1])
    assert model.objective_ == pytest.approx(optimum, rel=1e-6) and model.dual_gap_ <= 2e-9 * optimum
    close(model.coef_, W.value.T, 2e-3)
    close(model.intercept_, b.value, 1e-2)
    close(model.omega_, omega.value, 2e-3)
    assert 1e-7 < rough.objective_ - optimum <= rough.dual_gap_ <= 0.1 * rough.objective_


@pytest.mark.parametrize("eps", [0, 1e-14, 1e-4, 3.0])
@pytest.mark.parametrize("shape", [(6, 3), (2, 5), (1, 1)])
def test_the_prox_and_the_conjugate_meet_fenchels_equality(eps, shape):
    penalty, rng = SquaredNuclearNorm(eps), np.random.default_rng(1)
    for step in np.geomspace(1e-4, 1e3, 8):
        v, other = rng.standard_normal((2, *shape))
        x = penalty.prox(v, step)
        u = (v - x) / step
        assert penalty.value(x) + penalty.conjugate(u) == pytest.approx(np.vdot(u, x), rel=1e-7, abs=1e-9)
        assert penalty.value(other) + penalty.conjugate(u) >= np.vdot(u, other)
    assert penalty.value(v) == pytest.approx(np.trace(sqrtm(v @ v.T + eps * np.eye(len(v)))).real ** 2, rel=1e-6)


def test_shared_features_are_recovered():
    Xs, ys, W = planted(count=30, p=12, rows=20, noise=0.1)
    model = MTFLRegressor(0.005).fit(Xs, ys)
    assert model.component_weights_[:2].sum() > 0.95 and model.component_weights_.sum() == pytest.approx(1)
    assert np.degrees(subspace_angles(model.components_[:2].T, W[:, :2])).max() < 8
    close(model.components_ @ model.components_.T, np.eye(len(model.components_)))


@pytest.mark.parametrize(
    ("shared", "labels", "penalty", "written"),
    [
        (False, False, None, lambda S: cp.sum(cp.abs(S))),
        (True, False, sd.L21() + 0.5 * sd.L1(), lambda S: cp.sum(cp.norm(S, axis=1)) + cp.sum(cp.abs(S)) / 2),
        (False, False, Shifted(), lambda S: cp.sum(cp.abs(S - 0.1))),
        (False, True, sd.GroupNorm(2, axis=1), lambda S: sum(cp.sum(cp.norm(S[:, j : j + 2], axis=1)) for j in (0, 2))),
        (True, True, None, lambda S: cp.sum(cp.abs(S))),
    ],
)
def test_neither_convex_step_can_improve_on_gomtl(shared, labels, penalty, written):
    Xs, ys, _ = planted(shared=shared, labels=labels)
    kind = GOMTLClassifier if labels else GOMTLRegressor
    model = fitted(kind(2, penalty, mu=0.03, lam=0.02, tol=1e-7), Xs, ys, shared)

    def objective(L, S, b):
        return total_loss(Xs, ys, L @ S, b, labels) + 0.03 * written(S) + 0.02 * cp.sum_squares(L)

    L, S = cp.Constant(model.components_.T), cp.Constant(model.task_weights_.T)
    assert objective(L, S, model.intercept_).value == pytest.approx(model.objective_, rel=1e-10)
    assert least(objective(L, cp.Variable(S.shape), cp.Variable(4))) == pytest.approx(model.objective_, rel=1e-6)
    assert least(objective(cp.Variable(L.shape), S, cp.Variable(4))) == pytest.approx(model.objective_, rel=1e-6)
    assert (np.diff(model.objectives_) <= 0).all() and model.objectives_[-1] < model.objectives_[0]
    close(model.coef_, model.task_weights_ @ model.components_, 1e-12)


@pytest.mark.parametrize("seed", range(2))
def test_task_groups_are_recovered(seed):
    Xs, ys, W = planted(count=18, p=15, rows=12, groups=3, noise=0.2, seed=seed)
    model = GOMTLRegressor(3, mu=0.1, lam=0.1, tol=1e-4).fit(Xs, ys)
    found = np.abs(model.task_weights_).argmax(axis=1).reshape(-1, 3)
    assert (found == found[0]).all() and len(set(found[0])) == 3
    assert (model.task_weights_ == 0).any() and np.linalg.norm(model.coef_ - W.T) < 0.15 * np.linalg.norm(W)


def test_sets_hold_on_s_and_groups_name_tasks():
    Xs, ys, _ = planted(shared=True)
    penalty = sd.NonNegative() + sd.GroupNorm([["a", "b", "c"], ["d"]], weights=[1, np.inf], axis=1)
    model = GOMTLRegressor(2, penalty, tol=1e-3).fit(Xs[0], pd.DataFrame(np.column_stack(ys), columns=list("abcd")))
    assert model.task_weights_.min() == 0 and model.task_weights_.any(axis=1).tolist() == [True, True, True, False]
    assert model.tasks_.tolist() == list("abcd")


@pytest.mark.parametrize("model", [MTFLRegressor(tol=1e-12), GOMTLRegressor(1, mu=0.1, lam=0.1, tol=1e-9)])
def test_every_form_of_the_tasks_gives_one_answer(model):
    Xs, ys, _ = planted(shared=True)
    expected = model.fit(Xs[0], np.column_stack(ys)).predict(Xs[0])
    close(np.column_stack(model.fit(Xs, ys).predict(Xs)), expected, 1e-3)
    order = np.random.default_rng(0).permutation(4 * 14)
    X, y, tasks = np.vstack(Xs)[order], np.concatenate(ys)[order] + 1e6, np.repeat(list("abcd"), 14)[order]
    for form in (pd.DataFrame, sp.csr_matrix):
        close(model.fit(form(X), y, tasks=tasks).predict(form(X), tasks) - 1e6, expected.T.ravel()[order], 2e-3)
    assert model.score(X, y, tasks=tasks) == pytest.approx(model.score(Xs, [own + 1e6 for own in ys]))


def test_a_weight_counts_as_copies_within_its_task():
    Xs, ys, _ = planted()
    counts = [np.arange(len(y)) % 3 for y in ys]
    copies = [[np.repeat(own, count, axis=0) for own, count in zip(data, counts, strict=True)] for data in (Xs, ys)]
    close(MTFLRegressor(tol=1e-12).fit(Xs, ys, counts).coef_, MTFLRegressor(tol=1e-12).fit(*copies).coef_, 1e-5)


def test_labels_and_probabilities():
    Xs, ys, _ = planted(labels=True, rows=30)
    words = [np.where(y, "yes", "no") for y in ys]
    model = MTFLClassifier().fit(Xs, words)
    assert model.classes_.tolist() == ["no", "yes"] and model.score(Xs, words) > 0.9
    z = Xs[1] @ model.coef_[1] + model.intercept_[1]
    close(model.predict_proba(Xs)[1][:, 1], 1 / (1 + np.exp(-z)))
    close(model.predict_proba(Xs[1])[:, 1], 1 / (1 + np.exp(-z)))
    assert (model.predict(Xs[1])[:, 1] == np.where(z > 0, "yes", "no")).all()
    assert MTFLClassifier(loss="hinge", tol=1e-3).fit(Xs, words).score(Xs, words) > 0.9


def test_a_grid_search_routes_the_tasks():
    import sklearn

    Xs, ys, _ = planted(rows=20)
    tasks = np.repeat(np.arange(4), [len(y) for y in ys])
    with sklearn.config_context(enable_metadata_routing=True):
        model = MTFLRegressor().set_fit_request(tasks=True).set_score_request(tasks=True)
        search = GridSearchCV(model, {"gamma": [100, 1e-3]}, cv=KFold(2, shuffle=True, random_state=0))
        search.fit(np.vstack(Xs), np.concatenate(ys), tasks=tasks)
    assert search.best_params_ == {"gamma": 1e-3} and search.best_score_ > 0.5


@pytest.mark.filterwarnings("ignore:The objective was still falling")
@pytest.mark.parametrize(
    "estimator",
    [
        MTFLRegressor(),
        MTFLClassifier(),
        GOMTLRegressor(tol=1e-15, max_iter=1),
        GOMTLClassifier(tol=1e-15, max_iter=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_estimator_checks(estimator):
    statuses = [result["status"] for result in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") > 40


def test_a_pickle_has_a_version_and_no_training_data():
    Xs, ys, _ = planted(rows=500)
    model = GOMTLRegressor(2, tol=1e-2).fit(Xs, ys)
    stored = pickle.dumps(model)
    assert len(stored) < 4000
    close(pickle.loads(stored).predict(Xs[0]), model.predict(Xs[0]), 0)
    with pytest.raises(sd.ModelError, match="later release"):
        GOMTLRegressor().__setstate__(model.__getstate__() | {"_state_version": 99})


def test_early_stops_and_one_sided_tasks_warn_once():
    Xs, ys, _ = planted(labels=True)
    for model, data, words in [
        (MTFLClassifier(max_iter=2), ys, "Raise max_iter"),
        (GOMTLClassifier(max_iter=1), ys, "still falling"),
        (GOMTLClassifier(2, tol=1e-3), [np.ones(len(ys[0])), *ys[1:]], "no minimiser"),
    ]:
        with pytest.warns(sd.ConvergenceWarning, match=words) as caught:
            model.fit(Xs, data)
        assert len(caught) == 1


XS, YS, _ = planted()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: MTFLRegressor(0).fit(XS, YS), "gamma must be"),
        (lambda: MTFLRegressor(eps=-1).fit(XS, YS), "eps must be"),
        (lambda: MTFLRegressor(loss="logistic").fit(XS, YS), "loss must be"),
        (lambda: MTFLRegressor(loss=sd.LogisticLoss).fit(XS, [y > 0 for y in YS]), "for a classifier"),
        (lambda: MTFLRegressor().fit(XS, YS[:3]), "as many arrays"),
        (lambda: MTFLRegressor().fit(XS, YS[::-1]), "Task 1 has 15 rows"),
        (lambda: MTFLRegressor().fit(XS, YS, tasks=[0]), "leave tasks= out"),
        (lambda: MTFLRegressor().fit(XS[0], YS[0], tasks=[0, 1]), "each row its task"),
        (lambda: MTFLRegressor().fit(XS[0], YS[0], tasks=[np.nan] * 14), "missing label"),
        (lambda: MTFLRegressor().fit(XS[0], XS[0], tasks=[0] * 14), "one value a row"),
        (lambda: MTFLRegressor().fit(XS[0], YS[0], [0, 1] * 7, [0, 1] * 7), "no row with weight"),
        (lambda: MTFLRegressor().fit(XS, YS).predict(XS[:2]), "there are 4 tasks"),
        (lambda: MTFLRegressor().fit(XS, YS).predict(XS[0], [7] * 14), "7 were not fitted"),
        (lambda: MTFLClassifier().fit(XS, [np.arange(len(y)) % 3 for y in YS]), "share two labels"),
        (lambda: GOMTLRegressor(0).fit(XS, YS), "n_components must be"),
        (lambda: GOMTLRegressor(lam=0).fit(XS, YS), "lam must be"),
        (lambda: GOMTLRegressor(penalty=sd.L1(sd.Variable(2))).fit(XS, YS), "without an expression"),
        (lambda: GOMTLRegressor(10**6).fit(XS, YS), "the limit is"),
    ],
)
def test_mistakes(call, words):
    with pytest.raises(sd.ModelError, match=words):
        call()


def test_an_ordinal_loss_is_refused():
    with pytest.raises(sd.ModelError, match="cutpoints"):
        MTFLClassifier(loss="ordinal").fit(XS[0], XS[0][:, 0] > 0)


def test_designs_of_different_widths_and_an_unfitted_omega():
    with pytest.raises(ValueError, match="4 features"):
        MTFLRegressor().fit([XS[0], XS[1][:, 1:]], YS[:2])
    with pytest.raises(NotFittedError):
        MTFLRegressor().omega_  # noqa: B018
