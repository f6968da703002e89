"""Where does a tumour gain or lose DNA? The fused lasso along each chromosome.

The data are simulated: noisy log ratios at 300 probes on each of three chromosomes, with two gains and a loss.
"""

import numpy as np

import sparsedsl as sd

rng = np.random.default_rng(0)
chromosome = np.repeat([1, 2, 3], 300)
truth = np.zeros(900)
truth[100:160], truth[300:380], truth[750:780] = 0.6, -1.0, 1.0
ratios = truth + 0.2 * rng.standard_normal(900)

probes = sd.chain_graph(chromosome)  # no edge joins two chromosomes
fit = sd.solve(sd.SquaredLoss(None, ratios) + 0.3 * sd.L1() + 1.5 * sd.Fused(probes))
labels, levels = fit.segments(), fit.refit().coef  # the same segments and zeros, without the shrinkage

for label in np.unique(labels[fit.coef != 0]):
    first, last = np.flatnonzero(labels == label)[[0, -1]]
    print(f"chromosome {chromosome[first]}, probes {first}-{last}: {levels[first]:+.2f} (truly {truth[first]:+.1f})")
print(fit)
