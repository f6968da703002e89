"""X on a device. array-api-strict's second device refuses every implicit transfer."""

import pickle

import array_api_strict as xp
import numpy as np
import pytest
from common import close
from storage_models import COLUMNS, MODELS, ROWS, check_against_memory, data, in_memory, model

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseRegressor
from sparsedsl.storage import device

X, Y, LABELS, WEIGHTS = data()


def sent(values, dtype=None, name="device1"):
    return xp.asarray(np.array(values, dtype), device=xp.Device(name))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1"])
@pytest.mark.parametrize("name", MODELS)
def test_the_answer_is_that_in_memory(name, dtype):
    there = sent(X, dtype)
    fit = check_against_memory(name, there)
    assert type(fit.coef) is np.ndarray
    assert xp.all(there == sent(X, dtype))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_on_a_gpu(library, name):
    module = pytest.importorskip(library)
    if not module.cuda.is_available():
        pytest.skip("there is no GPU")
    options = {"device": "cuda", "requires_grad": True} if library == "torch" else {}
    there = module.asarray(X.astype("f4"), **options)
    fit = check_against_memory(name, there)
    close(fit.decision_function(there), fit.decision_function(X), 1e-10)


def test_a_path_moves_no_column_and_widens_only_tiles(monkeypatch):
    moved, widened, to_host, astype = [], [], device.to_host, xp.astype
    monkeypatch.setattr(device, "to_host", lambda array: moved.append(array.shape) or to_host(array))
    monkeypatch.setattr(xp, "astype", lambda array, *a, **k: widened.append(array.size) or astype(array, *a, **k))
    copied, columns = [], device.DeviceDesign.columns
    monkeypatch.setattr(device.DeviceDesign, "columns", lambda own, some: copied.extend(some) or columns(own, some))
    lam = sd.Parameter("lam")
    ours, theirs = (
        sd.path(sd.SquaredLoss(own, Y) + lam * sd.L1(), lam, num=12, min_ratio=0.05, tol=1e-9)
        for own in (sent(X, "f4"), X)
    )
    close(ours.coefs, theirs.coefs, 1e-4)
    assert not copied
    assert max(widened) <= X.size // 4
    assert max(np.prod(shape) for shape in moved) < X.size // 4


@pytest.mark.parametrize(
    ("loss", "solver"),
    [
        (lambda X: sd.HingeLoss(X, LABELS > 0, sample_weight=WEIGHTS, standardize=True), "auto"),
        (lambda X: sd.QuantileLoss(X, Y, quantile=0.3, offset=LABELS), "auto"),
        (lambda X: sd.SquaredLoss(X, np.c_[Y, LABELS], sample_weight=WEIGHTS), "primal_dual"),
    ],
)
def test_primal_dual_steps_leave_the_rows_on_the_device(monkeypatch, loss, solver):
    expected, moved = sd.solve(loss(X[:, :6]) + 0.02 * sd.L1() + 0.1 * sd.Ridge()), []
    objective = loss(sent(X[:, :6])) + 0.02 * sd.L1() + 0.1 * sd.Ridge()
    for name in ("from_dlpack", "asarray"):  # to the host, and to the device
        module = np if name == "from_dlpack" else xp
        move = getattr(module, name)
        monkeypatch.setattr(module, name, lambda own, move=move, **how: moved.append(own.shape) or move(own, **how))
    fit = sd.solve(objective, solver=solver, tol=1e-4)
    assert (fit.plan.solver, fit.status) == ("primal_dual", "optimal")
    assert -expected.gap <= fit.objective - expected.objective <= fit.gap
    assert len(moved) > 2 * fit.iterations and sum(ROWS in shape for shape in moved) < 0.15 * len(moved)


def test_the_gap_is_true_for_float32_with_large_means():
    rng = np.random.default_rng(1)
    narrow = (1e4 + rng.standard_normal((500, 30))).astype("f4")
    y = narrow[:, 0] - narrow[:, 1] + rng.standard_normal(500)
    centred = narrow - narrow.mean(axis=0, dtype=float)
    w = np.linalg.solve(centred.T @ centred / 500 + 0.1 * np.eye(30), centred.T @ y / 500)
    optimum = np.mean((y - y.mean() - centred @ w) ** 2) / 2 + 0.05 * w @ w
    fit = sd.solve(sd.SquaredLoss(sent(narrow), y) + 0.1 * sd.Ridge(), tol=1e-9)
    assert fit.status == "optimal"
    assert -1e-11 <= fit.objective - optimum <= fit.gap + 1e-11


@pytest.mark.parametrize(
    "make",
    [
        lambda X: sd.LogisticLoss(X[:, :8], LABELS > 0) + 0.01 * sd.L1(),
        lambda X: sd.SquaredLoss(X[:, :1], Y) + 0.01 * sd.L1(),
        lambda X: sd.SquaredLoss(X[:, :20], np.c_[Y, LABELS], intercept=False) + 0.1 * sd.L21(),
        lambda X: sd.SquaredLoss(X[:, :40], Y) + 0.2 * sd.LatentGroupNorm([range(25), range(15, 40)]),
        lambda X: sd.SquaredLoss(sd.matmul(X, w := sd.Variable(COLUMNS)), Y) + 0.2 * sd.L1(w),
        lambda X: sd.SquaredLoss((w := sd.Variable(COLUMNS)) @ X.T, Y) + 0.2 * sd.L1(w),
    ],
)
def test_other_models(make):
    ours, theirs = (sd.solve(make(own), tol=1e-8) for own in (sent(X, "f4"), X))
    assert ours.status == "optimal"
    close(ours.objective, theirs.objective, 2e-8 * theirs.objective)


def test_targets_weights_and_new_rows_on_the_device():
    there = sent(X > 0)
    ours = sd.solve(sd.MultinomialLoss(there, sent(LABELS), sample_weight=sent(WEIGHTS)) + 0.03 * sd.L21(), tol=1e-9)
    theirs = sd.solve(sd.MultinomialLoss(X > 0, LABELS, sample_weight=WEIGHTS) + 0.03 * sd.L21(), tol=1e-9)
    close(ours.objective, theirs.objective, 1e-8)
    close(pickle.loads(pickle.dumps(ours)).decision_function(there), (X > 0) @ ours.coef + ours.intercept, 1e-12)


@pytest.mark.parametrize("estimator, y", [(SparseRegressor(alpha=0.2), Y), (SparseClassifier(alpha=0.05), LABELS)])
def test_the_estimators(estimator, y):
    expected = estimator.set_params(tol=1e-10).fit(X, y, WEIGHTS).predict(X)
    close(estimator.fit(sent(X), sent(y), sent(WEIGHTS)).predict(sent(X)), expected, 1e-3)


def test_cross_validation():
    lam = sd.Parameter("lam")
    ours, theirs = (
        sd.cross_validate(
            sd.SquaredLoss(own, Y, standardize=True) + lam * sd.L1(), lam, cv=2, values=[1, 0.3], tol=1e-10
        )
        for own in (sent(X), X)
    )
    close(ours.losses, theirs.losses, 1e-4)


def test_bad_input():
    spoilt = X.astype("f4")
    spoilt[ROWS - 2, 17] = np.nan
    for matrix, message in [
        (sent(spoilt), f"nan in row {ROWS - 2}, column 17"),
        (sent(X, "f4", "no_float64"), "has no float64"),
        (sent(X, complex), "real numbers"),
        (sent(X[:, 0]), "reshape"),
    ]:
        with pytest.raises(sd.ModelError, match=message):
            sd.SquaredLoss(matrix, Y)


@pytest.mark.parametrize("solver", ["saga", "cvxpy"])
def test_a_solver_that_needs_all_of_x_refuses(solver):
    with pytest.raises(sd.ModelError, match=r"on the device .* move it there yourself"):
        sd.solve(model("lasso", sent(X)), solver=solver)


def test_a_tensor_in_the_hosts_memory_is_an_array():
    fit = sd.solve(model("lasso", sent(X, name="CPU_DEVICE")), solver="cvxpy")
    close(fit.objective, in_memory("lasso").objective, 1e-5)
