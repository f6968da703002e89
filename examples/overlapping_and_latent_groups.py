"""Two penalties for pathways that share genes, and the supports that they give.

The data are simulated: ten pathways of eight genes, each sharing three with the next. Two pathways have an effect.
"""

import numpy as np

import sparsedsl as sd

rng = np.random.default_rng(0)
pathways = {f"P{i}": range(5 * i, 5 * i + 8) for i in range(10)}
X = rng.standard_normal((150, 53))
truth = np.zeros(53)
truth[[*pathways["P2"], *pathways["P7"]]] = rng.choice([-1, 1], 16)
loss = sd.SquaredLoss(X, X @ truth + rng.standard_normal(150))

# GroupNorm zeroes whole pathways: to keep a shared gene, it must keep every pathway that holds it.
# LatentGroupNorm keeps whole pathways: a shared gene needs only one of them.
print("true genes:", np.flatnonzero(truth).tolist())
for penalty in (sd.GroupNorm(pathways), sd.LatentGroupNorm(pathways)):
    fit = sd.solve(loss + 0.7 * penalty)
    print(f"\n{type(penalty).__name__} ({fit.status}) keeps the genes {fit.support}")
    print(fit.groups().query("norm > 0").to_string(index=False))
