"""Which kinds of measurement tell malignant tumours from benign ones?

The Wisconsin diagnostic data (Wolberg, Street and Mangasarian; CC BY 4.0), as scikit-learn ships it: ten
measurements of cell nuclei, with three statistics of each.
"""

import networkx as nx
from sklearn.datasets import load_breast_cancer

import sparsedsl as sd

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
kinds = {
    "Size": ["radius", "perimeter", "area"],
    "Shape": ["smoothness", "compactness", "concavity", "concave points", "symmetry", "fractal dimension"],
    "Texture": ["texture"],
}
statistics = {m: [f"mean {m}", f"{m} error", f"worst {m}"] for measurements in kinds.values() for m in measurements}
tree = nx.DiGraph(kinds | statistics)  # every node is a group: the columns below it

fit = sd.solve(sd.LogisticLoss(X, y, standardize=True) + 0.02 * sd.GroupNorm(tree))

print(fit.plan, end="\n\n")
for kind, measurements in kinds.items():
    for measurement in measurements:
        if measurement in fit.active_groups:
            print(f"{kind} > {measurement}: {', '.join(c for c in statistics[measurement] if c in fit.support)}")
print(f"\n{fit.status}: objective {fit.objective:.6f}, at most {fit.gap:.0e} above the optimum")
print(fit.verify())
