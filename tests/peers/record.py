"""Stores a peer's coefficients on data.csv. With its Python: python record.py adelie|glum|skglm|spams"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
DATA = np.loadtxt(HERE / "data.csv", delimiter=",", skiprows=1)
X, Y = np.asfortranarray(DATA[:, :6]), DATA[:, 6:8].copy()
y, label, kind = DATA[:, 6].copy(), DATA[:, 8].copy(), DATA[:, 9].astype(int)
STARTS = np.array([0, 3, 5])
GROUP_WEIGHTS = np.array([1, 0.5, 3])
FACTORS = np.array([1, 2, 0, 1, 3, 0.5])


def adelie():
    import adelie as ad

    def fit(glm, lmda, **options):
        path = lmda * np.geomspace(10, 1, 8)
        options |= {"tol": 1e-16, "irls_tol": 1e-14, "early_exit": False, "progress_bar": False}
        return ad.grpnet(X, glm, lmda_path=path, **options).betas.toarray()[-1].reshape(6, -1).squeeze()

    return version("adelie"), {
        "group_lasso": fit(ad.glm.gaussian(y), 0.2, groups=STARTS),
        "elastic_net": fit(ad.glm.gaussian(y), 0.2, groups=STARTS, penalty=GROUP_WEIGHTS, alpha=0.4),
        "binomial": fit(ad.glm.binomial(label), 0.03, groups=STARTS),
        "multigaussian": fit(ad.glm.multigaussian(Y), 0.1, groups=STARTS),
        "multinomial": fit(ad.glm.multinomial(np.eye(3)[kind]), 0.01),
    }


def skglm():
    import skglm as sk

    starts, members = np.array([*STARTS, 6], np.int32), np.arange(6, dtype=np.int32)
    # Equal feature weights, since the prox of skglm 0.5 looks them up by group.
    sparse_group = sk.penalties.WeightedL1GroupL2(0.1, GROUP_WEIGHTS, np.full(6, 0.5), starts, members)
    solver = sk.solvers.GroupBCD(tol=1e-12, ws_strategy="fixpoint", fit_intercept=False)
    return version("skglm"), {
        "weighted_lasso": sk.WeightedLasso(0.2, FACTORS, tol=1e-12).fit(X, y).coef_,
        "elastic_net": sk.ElasticNet(0.2, 0.4, tol=1e-12).fit(X, y).coef_,
        "group_lasso": sk.GroupLasso([3, 2, 1], 0.2, tol=1e-12).fit(X, y).coef_,
        "sparse_group": solver.solve(X, y, sk.datafits.QuadraticGroup(starts, members), sparse_group)[0],
        "logistic": sk.SparseLogisticRegression(0.05, tol=1e-10, max_iter=200).fit(X, label).coef_[0],
        "multi_task": sk.MultiTaskLasso(0.2, tol=1e-12).fit(X, Y).coef_.T,
    }


def glum():
    import glum as gl

    def fit(family, target, **options):
        model = gl.GeneralizedLinearRegressor(
            family=family, link="log", alpha=0.05, l1_ratio=0.4, gradient_tol=1e-10, **options
        )
        return model.fit(X, target).coef_

    amount = np.exp(y / 3)
    return version("glum"), {
        "gamma": fit("gamma", amount),
        "tweedie": fit(gl.TweedieDistribution(1.3), np.floor(amount), scale_predictors=True),
        "negative_binomial": fit(gl.NegativeBinomialDistribution(0.5), np.floor(amount)),
    }


def spams():
    import scipy.sparse as sp
    import spams as sm

    def fit(function, target, *tree, loss="square", **options):
        target, start = np.asfortranarray(target[:, None]), np.zeros((6, 1), order="F")
        return function(target, X, start, *tree, loss=loss, max_it=20_000, it0=10**6, ista=True, **options)[:, 0]

    # The root owns 0, 1 and 2; its child owns 3 and 4; and that one's child owns 5.
    tree = {
        "eta_g": GROUP_WEIGHTS,
        "groups": sp.csc_matrix(np.eye(3, k=-1, dtype=bool)),
        "own_variables": STARTS.astype(np.int32),
        "N_own_variables": np.array([3, 2, 1], np.int32),
    }
    return version("spams-bin"), {
        "elastic_net": fit(sm.fistaFlat, y, regul="elastic-net", lambda1=8, lambda2=4),
        "sparse_group": fit(sm.fistaFlat, y, regul="sparse-group-lasso-l2", size_group=2, lambda1=8, lambda2=4),
        "tree_l2": fit(sm.fistaTree, y, tree, regul="tree-l2", lambda1=8),
        "tree_linf": fit(sm.fistaTree, y, tree, regul="tree-linf", lambda1=8),
        "logistic": fit(sm.fistaFlat, 2 * label - 1, loss="logistic", regul="l1", lambda1=0.05),
    }


if __name__ == "__main__":
    peer = sys.argv[1]
    release, answers = {"adelie": adelie, "glum": glum, "skglm": skglm, "spams": spams}[peer]()
    lines = ",\n".join(f'    "{name}": {json.dumps(coef.round(8).tolist())}' for name, coef in answers.items())
    (HERE / f"{peer}.json").write_text(f'{{\n  "version": "{release}",\n  "answers": {{\n{lines}\n  }}\n}}\n')
