"""Twelve models of public data. Each level leaves an answer that is partly sparse or partly fused."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
from scipy.stats import zscore

import sparsedsl as sd

from .stored_data import Arrays

Model = tuple[Any, ...]  # the objective, then any constraints


@dataclass
class Analysis:
    title: str
    file: str
    model: Callable[[Arrays], Model]


def pathways(norm: Any, level: float, l1: float, p53: Arrays) -> Model:
    genes = [p53["group_indices"][start:stop] for start, stop in pairwise(p53["group_indptr"])]
    objective = sd.LogisticLoss(p53["X"], p53["y"], standardize=True) + level * norm(genes, weights="sqrt_size")
    return (objective + l1 * sd.L1() if l1 else objective,)


def transcript_tree(mice: Arrays) -> Model:
    transcripts = zscore(mice["Y"])
    clusters = sd.GroupNorm(sd.cluster_tree(transcripts), axis=1)
    return (sd.SquaredLoss(1.0 * mice["X"], transcripts) + 0.3 * clusters,)


def transcript_graph(mice: Arrays) -> Model:
    transcripts = zscore(mice["Y"])
    fusion = sd.Fused(sd.correlation_graph(transcripts, 0.6), axis=1)
    return (sd.SquaredLoss(1.0 * mice["X"], transcripts) + 0.15 * sd.L1() + 0.05 * fusion,)


def log_contrast(gut: Arrays) -> Model:
    taxa = np.flatnonzero(gut["parent"] >= 0)
    lineages = sd.GroupNorm(nx.DiGraph(np.column_stack([gut["parent"][taxa], taxa]).tolist()))
    misfit = sd.SquaredLoss(np.log1p(gut["X"], dtype=float), gut["y"])
    return misfit + 200 * lineages, misfit.coef.sum() == 0


def county_effects(counties: Arrays) -> Model:
    local, effects = (sd.Variable((size,)) for size in counties["X"].shape)
    misfit = sd.SquaredLoss(counties["X"] @ effects + local, counties["y"])
    return (misfit + 2e-5 * sd.Fused(counties["edges"], local),)


def time_courses(yeast: Arrays) -> Model:
    return (sd.SquaredLoss(yeast["X"], yeast["Y"]) + 0.04 * sd.L21() + 0.005 * sd.Fused(axis=1),)


def one_array(tumour: Arrays) -> Model:
    return (sd.SquaredLoss(None, tumour["y"], reduction="mean") + 1e-4 * sd.L1() + 2e-3 * sd.Fused(),)


def shared_breakpoints(arrays: Arrays) -> Model:
    ratios, jumps = arrays["Y"], sd.Fused(sd.chain_graph(arrays["chromosome"]), joint=True)
    return (sd.SquaredLoss(None, ratios, mask=np.isfinite(ratios), reduction="mean") + 4e-4 * jumps,)


def tumour_types(khan: Arrays) -> Model:
    expression, types = (khan[key][khan["train"]] for key in ("X", "y"))
    return (sd.MultinomialLoss(expression, types) + 0.05 * sd.L21(),)


def splice_sites(sites: Arrays) -> Model:
    positions = sd.GroupNorm(sites["groups"], weights="sqrt_size")
    return (sd.LogisticLoss(1.0 * sites["X"], sites["y"]) + 0.02 * positions,)


def lower_quartile(strains: Arrays) -> Model:
    return (sd.QuantileLoss(strains["X"], strains["y"], quantile=0.25, standardize=True) + 0.07 * sd.L1(),)


ANALYSES = {
    "overlapping": Analysis("Overlapping pathways", "p53_pathways", partial(pathways, sd.GroupNorm, 0.007, 0.005)),
    "latent": Analysis("Latent pathways", "p53_pathways", partial(pathways, sd.LatentGroupNorm, 0.05, 0)),
    "tree": Analysis("Tree on transcripts", "mice_eqtl", transcript_tree),
    "graph": Analysis("Signed graph on transcripts", "mice_eqtl", transcript_graph),
    "taxonomy": Analysis("Log-contrasts under a taxonomy", "microbiome_scd14", log_contrast),
    "counties": Analysis("Fused counties with covariates", "us_counties_1980", county_effects),
    "yeast": Analysis("Selected and fused time courses", "yeast_cell_cycle", time_courses),
    "chain": Analysis("One copy-number array", "cgh_gbm", one_array),
    "arrays": Analysis("Breakpoints shared by four arrays", "cgh_arrays", shared_breakpoints),
    "multinomial": Analysis("Genes for four tumour types", "khan", tumour_types),
    "splice": Analysis("Groups of splice-site dummies", "splice", splice_sites),
    "quantile": Analysis("Quantile lasso", "riboflavin", lower_quartile),
}
