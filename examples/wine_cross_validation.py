"""Which kinds of chemical analysis tell three cultivars of wine apart?

The Wine data (Forina and others, from the UCI repository), as scikit-learn ships it: 13 measurements of 178 wines.
The picture is saved in the current directory.
"""

import networkx as nx
from matplotlib.figure import Figure
from sklearn.datasets import load_wine

import sparsedsl as sd

X, y = load_wine(return_X_y=True, as_frame=True)
tree = nx.DiGraph(
    {
        "phenols": ["total_phenols", "flavanoids", "nonflavanoid_phenols", "proanthocyanins"],
        "minerals": ["ash", "alcalinity_of_ash", "magnesium"],
        "optical": ["color_intensity", "hue", "od280/od315_of_diluted_wines"],
        "organic": ["alcohol", "malic_acid", "proline"],
    }
)

# joint=True keeps or drops a measurement for all three cultivars at once.
lam = sd.Parameter("lam")
objective = sd.MultinomialLoss(X, y, standardize=True) + lam * sd.GroupNorm(tree, joint=True)

result = sd.cross_validate(objective, lam, num=20)
fit = sd.solve(objective, params={lam: result.one_se_value})
print(result, end="\n\n")
print(fit.to_pandas().loc[fit.support].round(3))

figure = Figure(figsize=(16, 5), layout="constrained")
left, middle, right = figure.subplots(1, 3)
sd.path(objective, lam, values=result.values).plot(left).set_title("Path")
result.plot(middle).set_title("Cross-validation")
fit.plot(right).set_title("The simplest fit within one standard error")
figure.savefig("wine_cross_validation.png")
print("\nSaved wine_cross_validation.png")
