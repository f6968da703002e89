"""The time and the whole process's peak memory for denoising on a graph of a million edges. It needs Linux."""

import resource
import time

import numpy as np
from scipy.spatial import KDTree

import sparsedsl as sd

NODES, EDGES = 250_000, 1_000_000

rng = np.random.default_rng(0)
points = rng.random((NODES, 2))
edges = KDTree(points).query_pairs(np.sqrt(2 * EDGES / np.pi) / NODES * 1.002, output_type="ndarray")
y = np.floor(4 * points).sum(axis=1) + 0.5 * rng.standard_normal(NODES)
for name, sparsity in (("fused", 0.0), ("fused and sparse", 0.5)):
    started = time.perf_counter()
    fit = sd.solve(sd.SquaredLoss(None, y, reduction="sum") + 0.3 * sd.Fused(edges) + sparsity * sd.L1())
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{name}, {len(edges):,} edges: {fit.status} in {seconds:.1f} s; peak so far {peak / 1e6:,.0f} MB")
