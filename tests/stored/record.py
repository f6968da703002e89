"""Store what users pickle, with its answers, for later releases to open: `python record.py NAME FUNCTION ...`.

Each release that changes a pickled state, or adds a class, adds a file. No file is ever made again.
"""

import contextlib
import gzip
import pickle
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

import sparsedsl as sd

X = np.sin(np.arange(1.0, 181) ** 2).reshape(30, 6)
Y = X @ [2, 2, 0, 0, -1, 0] + 0.3 * np.cos(np.arange(30.0) ** 2)
OUTPUTS, COUNTS = np.c_[Y, Y + X[:, 2], -Y], np.rint(3 * X**2)
LABELS, THREE = np.where(Y > 0, "yes", "no"), np.array(["a", "b", "c"])[np.digitize(Y, [-1, 1])]
TABLE = {"amount": np.maximum(Y, 0), "a": X[:, 0], "kind": np.where(X[:, 1] > 0, "yes", "no"), "years": 2 + X[:, 2]}
TREE = nx.DiGraph([("all", "left"), ("all", "right"), *(("left" if j < 3 else "right", j) for j in range(6))])


def of_the_first_release():
    from sparsedsl import sklearn

    loss, lam, w = sd.SquaredLoss(X, Y, feature_names=list("uvwxyz")), sd.Parameter("lam", 0.1), sd.Variable(6, "w")
    losses = [
        *(kind(X, Y) for kind in (sd.SquaredLoss, sd.HuberLoss, sd.QuantileLoss)),
        *(kind(X, LABELS) for kind in (sd.LogisticLoss, sd.HingeLoss, sd.SquaredHingeLoss)),
        *(sd.MultinomialLoss(X, THREE), sd.PoissonLoss(X, COUNTS[:, 0]), sd.CoxLoss(X, np.exp(Y), COUNTS[:, 0] > 0)),
    ]
    penalties = [
        *(sd.L1(weights=np.arange(6.0)), sd.Norm(2), sd.GroupNorm(TREE), sd.GroupNorm(2), sd.GroupNorm(list("aabbcc"))),
        *(sd.LatentGroupNorm([[0, 1, 2], [2, 3, 4, 5]]), sd.ExclusiveLasso(3), sd.Fused(), sd.TrendFilter(1)),
        *(sd.Fused(nx.cycle_graph(6)), sd.Laplacian([(0, 1)]), sd.TotalVariation(), sd.SortedL1(np.arange(6.0)[::-1])),
        *(sd.NonNegative(), sd.Box(-1, 1), sd.Simplex()),
    ]
    for own in losses:
        yield f"Fit of {type(own).__name__}", sd.solve(own + 0.1 * sd.Ridge())
    yield "Fit of a tree", sd.solve(loss + 0.1 * sd.GroupNorm(TREE))
    yield "Fit of a chain", sd.solve(loss + 0.1 * sd.Fused())
    yield "Path", sd.path(loss + lam * sd.L1(), lam, num=4)
    yield "CrossValidation", sd.cross_validate(loss + lam * sd.L1(), lam, num=4, cv=2)
    yield "Stability", sd.stability(loss + 0.1 * sd.L1(), resamples=3, seed=0)
    yield "Plan", sd.explain(loss + 0.1 * sd.L1())
    yield "SparseRegressor", sklearn.SparseRegressor(sd.L1() + sd.GroupNorm(TREE), 0.05).fit(X, Y)
    yield "SparseClassifier", sklearn.SparseClassifier().fit(X, THREE)
    yield "SparseRegressorCV", sklearn.SparseRegressorCV(alphas=3, cv=2).fit(X, Y)
    yield "SparseClassifierCV", sklearn.SparseClassifierCV(alphas=3, eps=0.1, cv=2).fit(X, LABELS)
    yield "every loss", [own + 0.1 * sd.Ridge() for own in losses]
    yield "every penalty", [loss + 0.1 * own for own in penalties]
    yield "a matrix", [sd.SquaredLoss(X, OUTPUTS, standardize=True) + 0.1 * sd.L21() + lam / 2 * sd.NuclearNorm()]
    yield "an expression", [sd.SquaredLoss(sp.csr_array(X) @ w + 1, Y) + lam * sd.L1(sd.diff(2 * w[1:]))]
    solved = sd.Problem(loss + lam * sd.GroupNorm(TREE) + 0.1 * sd.Fused(), [sd.L1() <= 3, loss.coef >= -1])
    solved.solve()
    yield "Problem", solved


def added_in_the_second():
    from sparsedsl import coding, multitask, sklearn

    loss, atoms = sd.SquaredLoss(X, Y), (3, 0.1 * sd.L1())
    for solver, penalty in (("lars", sd.L1()), ("newton", sd.Ridge()), ("saga", sd.L1()), ("irls", sd.L1())):
        yield f"Fit by {solver}", sd.solve(loss + 0.1 * penalty, solver=solver)
    yield "Fit by omp", sd.solve(loss, [sd.L0() <= 2], solver="omp")
    related = sd.AugmentedMultinomialLoss(X, THREE, 0.9 * np.eye(3) + 0.1)
    yield "Fit of AugmentedMultinomialLoss", sd.solve(related + 0.1 * sd.Ridge())
    yield "Problem with GroupL0", sd.Problem(loss, [sd.GroupL0(2) <= 1])
    yield "Problem with GraphL0", sd.Problem(loss, [sd.GraphL0(nx.path_graph(6)) <= 2])
    yield "CrossCheck", sd.cross_check(loss + 0.1 * sd.L1(), solvers=["coordinate", "lars"])
    yield "Solutions", sd.solve_each(sd.SquaredLoss(X, OUTPUTS) + 0.1 * sd.L1())
    yield "RDA under way", sklearn.SparseRegressor(alpha=0.1, standardize=True).partial_fit(X, Y)
    yield "SGD under way", sklearn.SparseClassifier(solver="sgd").partial_fit(X, LABELS, ["no", "yes"])
    yield "DictionaryLearning under way", coding.DictionaryLearning(*atoms, random_state=0).partial_fit(X)
    yield "EventDetector", coding.EventDetector(*atoms, random_state=0).fit(X)
    yield "HierarchicalCoding", coding.HierarchicalCoding(*atoms, max_iter=2, random_state=0).fit(X)
    yield "LocalityCoding", coding.LocalityCoding(4, n_neighbors=2, random_state=0).fit(X)
    yield "SparseTopicalCoding", coding.SparseTopicalCoding(2, random_state=0).fit(COUNTS)
    yield "MTFLRegressor", multitask.MTFLRegressor().fit(X, OUTPUTS)
    yield "MTFLClassifier", multitask.MTFLClassifier(0.1).fit(X, OUTPUTS > 0)
    yield "GOMTLRegressor", multitask.GOMTLRegressor(2, tol=1e-3).fit(X, OUTPUTS)
    yield "GOMTLClassifier", multitask.GOMTLClassifier(2, tol=1e-3).fit(X, OUTPUTS > 0)


def with_labels_and_options():
    import pandas as pd

    from sparsedsl import sklearn

    frame, lam, mix = pd.DataFrame(X, range(100, 130), list("uvwxyz")), sd.Parameter("lam", 0.1), sd.Parameter("mix")
    y, outputs = pd.Series(Y, frame.index), pd.DataFrame(OUTPUTS, frame.index, list("pqr"))
    loss, numbered, w = sd.SquaredLoss(frame, y), frame.set_axis(range(10, 70, 10), axis=1), sd.Variable(6, "w")
    exposed, latent = sd.PoissonLoss(frame, COUNTS[:, 0], offset=Y / 10), {"a": list("uvw"), "b": list("wxyz")}
    risk = pd.Series(pd.Categorical.from_codes((Y > 0).astype(int), ["low", "high"], ordered=True), frame.index)
    yield "Fit with an offset", sd.solve(exposed + 0.1 * sd.L1())
    yield "Fit of frames", sd.solve(sd.SquaredLoss(frame, outputs) + 0.1 * sd.L21())
    yield "Fit of numbered columns", sd.solve(sd.SquaredLoss(numbered, y) + 0.1 * sd.GroupNorm(2))
    yield "Fit of ordered labels", sd.solve(sd.LogisticLoss(frame, risk) + 0.1 * sd.L1())
    yield "Path with an offset", sd.path(exposed + lam * sd.L1(), lam, num=3)
    net = lam * (mix * sd.L1() + (1 - mix) * sd.Ridge())
    yield "CrossValidation with a grid", sd.cross_validate(loss + net, lam, num=3, cv=2, grid={mix: [0.5, 1]})
    yield "CrossValidation of Cox", sd.cross_validate(sd.CoxLoss(X, np.exp(Y), Y > -1) + lam * sd.L1(), lam, num=3)
    yield "Stability of groups", sd.stability(loss + lam * sd.GroupNorm(2), resamples=3, seed=0)
    yield "Stability of latent groups", sd.stability(loss + 0.1 * sd.LatentGroupNorm(latent), resamples=3, seed=0)
    yield "Verification", sd.solve(loss + 0.1 * sd.L1()).verify()
    yield "SparseClassifier by default", sklearn.SparseClassifier().fit(X, LABELS)
    yield "SparseRegressorCV with a grid", sklearn.SparseRegressorCV(net / lam, 3, cv=2, grid={"mix": [1]}).fit(X, Y)
    yield "RDA with no intercept under way", sklearn.SparseRegressor(alpha=0.1, fit_intercept=False).partial_fit(X, Y)
    structures = [
        *(sd.L1(weights={"u": 3.0}), sd.L1(weights=pd.Series(np.arange(6.0), list("zyxwvu")))),
        *(sd.GroupNorm(pd.Series(list("aabbcc"), frame.columns)), sd.GroupNorm(sd.cluster_tree(frame))),
        *(sd.Fused(sd.correlation_graph(frame, 0.1)), sd.Fused(sd.chain_graph(list("aaabbb")))),
        sd.LatentGroupNorm(latent),
    ]
    for number, penalty in enumerate(structures):
        yield f"Problem with labels, {number}", sd.Problem(loss + 0.1 * penalty)
    yield "Problem with an offset", sd.Problem(exposed + 0.1 * sd.L1())
    yield "Problem with a mask", sd.Problem(sd.SquaredLoss(None, outputs, mask=X[:, :3] > -0.5) + sd.NuclearNorm())
    yield "Problem with a frame inside", sd.Problem(sd.SquaredLoss(sd.matmul(frame, w) + 1, y) + 0.1 * sd.L1(w))
    yield "Problem with numbered columns", sd.Problem(sd.SquaredLoss(numbered, y) + sd.GroupNorm([[0, 1], [2, 3]]))
    yield "Problem with equalities", sd.Problem(sd.L1(w), [X[:3] @ w == Y[:3]])


def with_orders_and_positions():
    loss, image = sd.SquaredLoss(X, Y), sd.SquaredLoss(None, X.reshape(10, 6, 3))
    yield "Problem with a chain's order", sd.Problem(loss + sd.Monotone())
    yield "Problem with a partial order", sd.Problem(loss + sd.Monotone(nx.DiGraph([(0, 2), (1, 2)])))
    yield "Problem with positions", sd.Problem(loss + 0.1 * sd.TrendFilter(1, positions=[0, 1, 5, 3, 8, 9]))
    yield "Problem with channels", sd.Problem(image + 0.1 * sd.TotalVariation(isotropic=True, channel_axis=-1))


def with_linear_terms_and_cones():
    w, T, y = sd.Variable(6, "w"), sd.Variable((2, 2), "T", symmetric=True), sd.Parameter("y", Y, shape=(30,))
    loss, weights = sd.SquaredLoss(X, Y), sd.Parameter("weights", np.ones(6), shape=(6,))
    yield "Fit with multipliers", sd.solve(loss, [loss.coef.sum() == 0, sd.L1() <= 2])
    yield "Fit with the identity link", sd.solve(sd.PoissonLoss(X, COUNTS[:, 0], link="identity") + 0.1 * sd.L1())
    yield "Stability of edges", sd.stability(sd.PrecisionLoss(X) + 0.1 * sd.L1(), resamples=3, seed=0)
    yield "Problem with a linear term", sd.Problem(Y[:6] @ w, [sd.Norm(2, w) <= 1 + w[0] / 2])
    yield "Problem with arrays", sd.Problem(sd.SquaredLoss(X, y) + 0.1 * sd.L1(weights=weights))
    yield "Problem with a given constant", sd.Problem(sd.L1(X @ w - y) + weights @ w, [sd.L1(w) <= 3])
    yield "Problem with cones", sd.Problem(sd.SquaredLoss(X @ w, Y) + sd.NormCone(w[:4].reshape(2, 2), w[4:], ord=1))
    yield "Problem with a semidefinite matrix", sd.Problem(sd.Ridge(T - X[:2, :2]) + sd.Semidefinite(T))
    yield "Problem with an entropy", sd.Problem(sd.RelativeEntropy(w, reference=2), [w.sum() == 1])
    yield "Problem with the identity link", sd.Problem(sd.PoissonLoss(X, COUNTS[:, 0], link="identity") + sd.L1())
    yield "Problem with a precision matrix", sd.Problem(sd.PrecisionLoss(X) + 0.1 * sd.L1())
    yield "Problem with a covariance", sd.Problem(sd.PrecisionLoss.from_covariance(X.T @ X) + sd.L1())


def beyond_the_convex_fit():
    loss, lam = sd.SquaredLoss(X, Y), sd.Parameter("lam", 0.3)
    for wrapped in (sd.MCP(lam * sd.L1()), sd.SCAD(lam * sd.Fused()), sd.Power(sd.L1(), 0.5), sd.LogSum(sd.L1(), 1)):
        yield f"Problem with {type(wrapped).__name__}", sd.Problem(loss + wrapped)
    yield "Path of MCP", sd.path(loss + sd.MCP(lam * sd.L1()), lam, num=3)
    yield "Tuning", sd.tune(loss + lam * sd.L1(), [lam], cv=2, trials=3)
    yield "Inference", sd.infer(sd.SquaredLoss(np.tile(X, (3, 1)), np.tile(Y, 3)) + lam * sd.L1())
    yield "Stability with its fraction", sd.stability(loss + lam * sd.L1(), resamples=3, seed=0)


def from_tables():
    from sparsedsl.sklearn import SparseClassifierCV

    lam, time, grades = sd.Parameter("lam", 0.05), np.ceil(np.exp(Y / 3)), np.digitize(Y, [-1, 1])
    loss = sd.TweedieLoss.from_formula("amount ~ bs(a, df=4) + kind", TABLE, offset="log(years)", unpenalized=["kind"])
    objective = loss + lam * sd.GroupNorm(loss.terms, orthonormalize=True)
    cox = sd.CoxLoss(X, time, X[:, 0] < 1, strata=LABELS, entry=time - 3, ties="efron")
    yield "Problem from a table", sd.Problem(objective)
    yield "Fit from a table", sd.solve(objective)
    yield "Problem with strata", sd.Problem(cox + lam * sd.L1())
    yield "Fit with a baseline", sd.solve(sd.CoxLoss(X, time, X[:, 0] < 1, ties="efron") + lam * sd.L1())
    yield "Fit with cutpoints", sd.solve(sd.OrdinalLoss(X, grades) + lam * sd.L1())
    yield (
        "CrossValidation with blends",
        sd.cross_validate(sd.GammaLoss(X, time) + lam * sd.L1(), lam, cv=2, num=3, relax=True),
    )
    yield (
        "SparseClassifierCV of grades",
        SparseClassifierCV(alphas=3, cv=2, loss="ordinal", rule="one_se").fit(X, grades),
    )
    losses = (
        sd.GammaLoss(X, time),
        sd.NegativeBinomialLoss(X, time),
        sd.OrdinalLoss(X, grades),
        sd.LogisticLoss(X, grades, trials=2),
    )
    yield "Objectives of the further families", [own + 0.05 * sd.L1() for own in losses]


def answers(thing):
    """What it tells through its public interface, as plain values. A stored file lacks those added after it."""
    if isinstance(thing, list):
        return {i: sd.solve(objective, tol=1e-8).objective for i, objective in enumerate(thing)}
    if isinstance(thing, sd.Problem):
        return {"objective": thing.solve(tol=1e-8).objective}
    found = {}
    for name in _ATTRIBUTES:
        if (value := getattr(thing, name, None)) is not None and not callable(value):
            found[name] = answers(value) if name in _NESTED else value
    for name in ("predict", "decision_function", "transform"):
        if hasattr(thing, name):
            found[name] = getattr(thing, name)(TABLE if "kind[no]" in getattr(thing, "support", ()) else COUNTS)
    with contextlib.suppress(AttributeError, sd.ModelError):
        found["survival"] = thing.survival(X, [1, 3])
    if isinstance(thing, sd.Path):
        found["last"] = answers(thing[-1])
    return found


_NESTED = ("best", "one_se", "fit_", "knots", "cross_validation_", "reference")
_ATTRIBUTES = (
    *("coef", "intercept", "objective", "gap", "status", "support", "active_groups", "classes", "knots", "solver"),
    *("values", "coefs", "gaps", "losses", "best", "best_value", "features", "ok", "statuses"),
    *("one_se_value", "objectives", "violation", "reference", "best_loss", "estimate", "p_value", "fraction"),
    *("one_se", "predictions", "best_blend", "cutpoints_"),
    *("coef_", "intercept_", "classes_", "alpha_", "components_", "fit_", "cross_validation_"),
)


def going_on(estimator):
    """What it has learnt after another batch."""
    estimator.partial_fit(X[:10], *((LABELS[:10], ["no", "yes"]) if is_classifier(estimator) else (Y[:10],)))
    return estimator.coef_ if hasattr(estimator, "coef_") else estimator.components_


if __name__ == "__main__":
    things = [thing for name in sys.argv[2:] for thing in globals()[name]()]
    stored = {name: (pickle.dumps(thing), answers(thing)) for name, thing in things}
    for name, thing in things:
        if name.endswith("under way"):
            stored[name][1]["going on"] = going_on(thing)
    Path(__file__).with_name(f"{sys.argv[1]}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
