"""y, weights and offsets as Dask arrays beside a Dask X. The same arrays in memory give the expected answers."""

import pickle

import cloudpickle
import dask
import dask.array as da
import networkx as nx
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

import sparsedsl as sd
from sparsedsl.solvers import tuning
from sparsedsl.storage import deferred
from sparsedsl.storage.cluster import DaskDesign

RNG = np.random.default_rng(2)
X = RNG.standard_normal((240, 8)) * np.geomspace(0.3, 3, 8) + 2
SCORES = (X[:, [0, 3, 7]] - 2) / X[:, [0, 3, 7]].std(axis=0)
Y = SCORES @ [1, -1, 0.5] + RNG.standard_normal(240)
COUNTS, AMOUNTS = RNG.poisson(np.exp(Y / 2)), np.exp(Y / 2)
TWO = np.where(Y > 0, "yes", "no")
THREE = np.array(["b", "a", "ccc"])[np.argmax(2 * SCORES + RNG.gumbel(size=(240, 3)), axis=1)]
THREE[:130][THREE[:130] == "a"] = "b"  # the first blocks lack a class
EXTRAS = {"sample_weight": RNG.uniform(0, 2, 240) * (np.arange(240) >= 70), "offset": 0.3 * RNG.standard_normal(240)}
LAM = sd.Parameter("lam")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def no_loading(monkeypatch):
    """Neither y nor columns nor predictions may come to the client."""

    def refuse(*_):
        pytest.fail("The client loaded an entry for each row.")

    monkeypatch.setattr(deferred, "gathered", refuse)
    monkeypatch.setattr("sparsedsl.storage.reading.gathered", refuse)
    for name in ("times", "transposed_times", "columns"):
        monkeypatch.setattr(DaskDesign, name, refuse)


def both(loss, y, **options):
    """The loss on Dask arrays, each in uneven chunks of its own, and in memory."""
    heights = iter([(1, 99, 0, 140), (50, 70, 120), 240, 110])
    arrays = {"X": X, "y": y} | {name: own for name, own in options.items() if isinstance(own, np.ndarray)}
    lazy = {name: da.from_array(own, chunks=(next(heights), 2)[: own.ndim]) for name, own in arrays.items()}
    return loss(**options | lazy), loss(**options | arrays)


def assert_agree(fit, expected):
    assert fit.status == expected.status == "optimal"
    assert fit.objective == pytest.approx(expected.objective, rel=3e-6)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=2e-2)


LOSSES = {
    "squared": (sd.SquaredLoss, Y + 1e3),
    "outputs": (sd.SquaredLoss, np.c_[Y, SCORES]),
    "huber": (sd.HuberLoss, 10 * Y + 300),
    "logistic": (sd.LogisticLoss, TWO),
    "tasks": (sd.LogisticLoss, np.c_[Y, SCORES] + RNG.standard_normal((240, 4)) > 0),
    "proportions": (sd.LogisticLoss, np.where(np.arange(240) < 50, Y > 0, 1 / (1 + np.exp(-Y)))),
    "multinomial": (sd.MultinomialLoss, THREE),
    "objects": (sd.MultinomialLoss, THREE.astype(object)[:, None]),
    "squared hinge": (sd.SquaredHingeLoss, TWO),
    "squared hinge of three": (sd.SquaredHingeLoss, THREE),
    "poisson": (sd.PoissonLoss, 100 * COUNTS + 1),
    "negative binomial": (sd.NegativeBinomialLoss, COUNTS),
    "gamma": (sd.GammaLoss, AMOUNTS.astype(np.float32)),
    "tweedie": (sd.TweedieLoss, AMOUNTS * (COUNTS > 0)),
}


@pytest.mark.parametrize("options", [{}, EXTRAS | {"standardize": True}], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_matches_memory_and_loads_nothing(no_loading, name, options):
    ours, theirs = both(*LOSSES[name], **options)
    np.testing.assert_array_equal(ours.classes, theirs.classes)
    np.testing.assert_allclose(ours.scale, theirs.scale, rtol=1e-12)
    top = sd.lambda_max(theirs + LAM * sd.L1(), LAM)
    assert sd.lambda_max(ours + LAM * sd.L1(), LAM) == pytest.approx(top, rel=1e-3)
    fit, expected = (sd.solve(loss + top / 10 * sd.L1()) for loss in (ours, theirs))
    assert fit.plan.solver == "workers" and repr(ours) == repr(theirs)
    assert_agree(fit, expected)


MODELS = {
    "tree": lambda loss: (loss + LAM * sd.GroupNorm(nx.DiGraph([(0, "a"), (0, 1), (1, "b"), (1, "ccc")]), axis=1), []),
    "overlap": lambda loss: (loss + LAM * sd.GroupNorm([[0, 1, 2], [2, 3, 4], range(4, 8)], joint=True), []),
    "latent": lambda loss: (3 * loss + LAM * sd.LatentGroupNorm([range(5), range(3, 8)]), []),
    "equality": lambda loss: (loss + LAM * sd.L1(), [loss.coef[0] == 2 * loss.coef[3]]),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_path_loads_nothing(no_loading, model):
    models = (MODELS[model](loss) for loss in both(sd.MultinomialLoss, THREE, **EXTRAS))
    ours, theirs = (sd.path(objective, LAM, sets, num=3, min_ratio=0.2) for objective, sets in models)
    np.testing.assert_allclose(ours.values, theirs.values, rtol=1e-3)
    np.testing.assert_allclose([fit.objective for fit in ours], [fit.objective for fit in theirs], rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "sum", "sample_weight": EXTRAS["sample_weight"][:, None]},
        {"intercept": False},
        {"offset": 0.1 * SCORES},
    ],
)
def test_other_options_load_nothing(no_loading, monkeypatch, options):
    monkeypatch.setattr(tuning, "MOST_SENT_UNKNOWNS", 0)
    losses = both(sd.MultinomialLoss, THREE, **options)
    assert_agree(
        *(
            sd.solve(loss + 0.05 * sd.L1() + 0.05 * sd.Ridge(), solver=name)
            for loss, name in zip(losses, ("workers", "auto"), strict=True)
        )
    )


def test_a_start_inside_bounds_loads_nothing(no_loading):
    losses = both(sd.PoissonLoss, COUNTS, **EXTRAS)
    assert_agree(*(sd.solve(loss + 0.05 * sd.L1(), [loss.coef >= 0.1]) for loss in losses))


class LogCosh(sd.Loss):
    def value(self, z, y):
        assert type(y) is np.ndarray
        return np.logaddexp(z - y, y - z)

    def gradient(self, z, y):
        return np.tanh(z - y)


def test_a_users_loss_loads_nothing_and_is_still_checked(no_loading):
    class Wavy(LogCosh):
        def value(self, z, y):
            return np.sqrt(np.abs(z - y))

    fit, expected = (sd.solve(loss + 0.1 * sd.L1()) for loss in both(LogCosh, Y, **EXTRAS))
    assert fit.plan.solver == "workers" and fit.objective == pytest.approx(expected.objective, rel=1e-6)
    with pytest.raises(sd.ModelError, match="Wavy is not convex"):
        sd.Problem(both(Wavy, Y)[0] + sd.L1())


def test_a_users_encode_sees_all_of_y():
    class Ranked(sd.SquaredLoss):
        def encode(self, y):
            return super().encode(y).argsort().argsort() / len(y)

    assert_agree(*(sd.solve(loss + 0.01 * sd.L1()) for loss in both(Ranked, Y, **EXTRAS)))


@pytest.mark.filterwarnings("ignore:The solver works on more than")
@pytest.mark.parametrize("solver", ["coordinate", "proximal", "splitting", "primal_dual", "smoothing"])
@pytest.mark.parametrize("name", ["outputs", "logistic", "multinomial"])
def test_other_solvers_load_what_they_need(name, solver):
    ours, theirs = both(*LOSSES[name], standardize=True, **EXTRAS)
    expected = sd.solve(theirs + 0.1 * sd.L1()).objective
    assert sd.solve(ours + 0.1 * sd.L1(), solver=solver, tol=1e-2).objective == pytest.approx(expected, rel=1e-2)


OTHERS = {
    "mask": lambda: (both(sd.SquaredLoss, np.where(Y > 2, np.nan, Y), mask=Y <= 2), lambda loss: []),
    "trials": lambda: (both(sd.LogisticLoss, COUNTS, trials=COUNTS + 2), lambda loss: []),
    "scalars": lambda: (both(sd.PoissonLoss, COUNTS, offset=0.5, sample_weight=2.0), lambda loss: []),
    "ordinal": lambda: (both(sd.OrdinalLoss, np.minimum(COUNTS, 2), **EXTRAS), lambda loss: []),
    "unpenalised": lambda: (both(sd.LogisticLoss, TWO, unpenalized=[0, 1], **EXTRAS), lambda loss: []),
    "budget": lambda: (both(sd.LogisticLoss, TWO, **EXTRAS), lambda loss: [sd.L1() <= 1]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_models_that_need_rows_on_the_client(name):
    losses, constraints = OTHERS[name]()
    assert_agree(*(sd.solve(loss + 0.05 * sd.L1(), constraints(loss)) for loss in losses))


def test_weights_in_memory_beside_a_deferred_y():
    loss = sd.LogisticLoss(da.from_array(X, chunks=(100, -1)), da.from_array(TWO, chunks=70), **EXTRAS)
    assert_agree(*(sd.solve(own + 0.05 * sd.L1()) for own in (loss, sd.LogisticLoss(X, TWO, **EXTRAS))))


def test_choosing_a_level():
    def metric(fit, X, y, offset, sample_weight):
        assert type(y) is type(offset) is type(sample_weight) is np.ndarray
        return np.average(fit.predict(X, offset=offset) != y, weights=sample_weight)

    objectives = [loss + LAM * sd.L1() for loss in both(sd.LogisticLoss, TWO, standardize=True, **EXTRAS)]
    for options in ({"cv": 2}, {"cv": StratifiedKFold(2), "metric": metric}):
        ours, theirs = (sd.cross_validate(own, LAM, values=[0.1, 0.05], n_jobs=1, **options) for own in objectives)
        np.testing.assert_allclose(ours.losses, theirs.losses, rtol=1e-3)
    ours, theirs = (sd.path(own, LAM, values=[0.2, 0.1]).criterion("bic") for own in objectives)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_pickles_hold_the_recipe_and_not_what_was_loaded():
    rng = da.random.default_rng(0)
    tall = rng.standard_normal((20_000, 2), chunks=(10_000, -1))
    loss = sd.LogisticLoss(tall, tall[:, 0] + rng.standard_normal(20_000) > 0, offset=tall[:, 1])
    problem = sd.Problem(loss + 0.05 * sd.L1())
    fit = problem.solve()
    assert sd.certify(loss + 0.05 * sd.L1(), (fit.coef, fit.intercept)).objective == pytest.approx(
        fit.objective
    )  # it loads y
    stored = cloudpickle.dumps(problem)
    assert len(stored) < 8 * 20_000
    assert_agree(pickle.loads(stored).solve(), pickle.loads(pickle.dumps(fit)))


def test_separated_classes_are_still_noticed():
    ours, _ = both(sd.LogisticLoss, X[:, 0] > 2, unpenalized=[0])
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(ours + 0.1 * sd.L1())
    ours, _ = both(sd.MultinomialLoss, THREE, sample_weight=1.0 * (THREE != "a"))
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(ours + 0.1 * sd.L1())


def test_targets_past_the_budget_are_fitted_and_never_loaded():
    with dask.config.set({"sparsedsl.memory": 2000}):
        pairs = [both(*LOSSES[name]) for name in ("multinomial", "outputs")]
    for ours, theirs in pairs:
        assert_agree(*(sd.solve(loss + 0.1 * sd.L1()) for loss in (ours, theirs)))
        with pytest.raises(sd.ModelError, match=r"too large.*sparsedsl\.memory"):
            sd.cross_validate(ours + LAM * sd.L1(), LAM, values=[0.1])


def spoilt(values, bad):
    """In two late blocks."""
    values = values.astype(object if bad is None or isinstance(bad, str) else float)
    values[[117, 203]] = bad
    return values


BAD = {
    "nan": (sd.SquaredLoss, spoilt(Y, np.nan), {}),
    "inf in a matrix": (sd.HuberLoss, np.c_[Y, Y, spoilt(Y, np.inf)], {}),
    "text": (sd.SquaredLoss, TWO, {}),
    "negative count": (sd.PoissonLoss, spoilt(COUNTS, -2), {}),
    "zero amount": (sd.GammaLoss, spoilt(AMOUNTS, 0), {}),
    "no label": (sd.MultinomialLoss, spoilt(THREE, None), {}),
    "nan label": (sd.LogisticLoss, spoilt(Y > 0, np.nan), {}),
    "one class": (sd.MultinomialLoss, np.full(240, "a"), {}),
    "three classes": (sd.LogisticLoss, THREE, {}),
    "proportions": (sd.MultinomialLoss, np.r_[Y[1:] > 0, 0.5], {}),
    "one-hot": (sd.MultinomialLoss, np.c_[Y > 0, Y <= 0], {}),
    "short y": (sd.SquaredLoss, Y[:200], {}),
    "nan weight": (sd.SquaredLoss, Y, {"sample_weight": spoilt(AMOUNTS, np.nan)}),
    "negative weight": (sd.SquaredLoss, Y, {"sample_weight": spoilt(AMOUNTS, -1)}),
    "no weight": (sd.SquaredLoss, Y, {"sample_weight": np.zeros(240)}),
    "wide weights": (sd.SquaredLoss, Y, {"sample_weight": np.ones((240, 2))}),
    "inf offset": (sd.LogisticLoss, TWO, {"offset": spoilt(Y, -np.inf)}),
    "wide offset": (sd.MultinomialLoss, THREE, {"offset": np.ones((240, 2))}),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gets_the_same_error(name):
    loss, y, options = BAD[name]
    arrays = {"X": X, "y": y} | options
    with pytest.raises(sd.ModelError) as expected:
        loss(**arrays)
    with pytest.raises(sd.ModelError) as found:
        loss(**{key: da.from_array(own, chunks=(50, 2)[: own.ndim]) for key, own in arrays.items()})
    assert str(found.value) == str(expected.value)


def test_chunks_that_are_unknown_or_untrue():
    array, y = da.from_array(X, chunks=(100, -1)), da.from_array(Y, chunks=100)
    assert_agree(*(sd.solve(own + 0.1 * sd.L1()) for own in (sd.SquaredLoss(array, y[y > -99]), sd.SquaredLoss(X, Y))))
    with pytest.raises(sd.ModelError, match=r"block of y at row \d+.*y\.chunks says"):
        sd.SquaredLoss(array, y.map_blocks(lambda block: block[1:]))
