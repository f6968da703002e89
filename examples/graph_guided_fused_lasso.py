"""Which markers drive a set of correlated traits? The graph-guided fused lasso (Kim, Sohn and Xing 2009).

The data are simulated: twelve traits in three modules, each module driven by three of forty markers.
"""

import numpy as np

import sparsedsl as sd

rng = np.random.default_rng(0)
X = rng.binomial(2, 0.4, (100, 40))
truth = np.zeros((40, 12))
for module in range(3):
    truth[3 * module : 3 * module + 3, 4 * module : 4 * module + 4] = [0.8, 0.8, 0.8, -0.8]
Y = X @ truth + rng.standard_normal((100, 12))

graph = sd.correlation_graph(Y, 0.3)  # a negative correlation fuses coefficients of opposite sign
loss = sd.SquaredLoss(X, Y)
fits = {
    "lasso": sd.solve(loss + 0.15 * sd.L1()),
    "graph-guided": sd.solve(loss + 0.12 * sd.L1() + 0.1 * sd.Fused(graph, axis=1)),
}

print(fits["graph-guided"].plan, end="\n\n")
for name, fit in fits.items():
    found, error = fit.coef != 0, np.linalg.norm(fit.refit().coef - truth)
    print(
        f"{name}: {found[truth != 0].sum()} of 36 effects and {found[truth == 0].sum()} false ones; "
        f"error {error:.2f} after refitting ({fit.status})"
    )
