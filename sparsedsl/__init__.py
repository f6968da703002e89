"""A modelling language for structured sparsity, with compiled solvers and certified answers."""

from . import moved  # noqa: F401
from .bridge.method import register_cvxpy
from .bridge.problem import from_cvxpy
from .checks.losses import check_loss
from .checks.penalties import check_penalty
from .errors import ConvergenceWarning, ModelError, SolveError
from .language import numpy_functions, parameters  # noqa: F401
from .language.concave import Concave
from .language.expressions import Variable, matmul
from .language.functions import diff, hstack, vstack
from .language.loss import Loss
from .language.penalty import Penalty
from .language.scalars import Parameter
from .losses.augmented import AugmentedMultinomialLoss
from .losses.cox import CoxLoss
from .losses.gamma import GammaLoss
from .losses.hinge import HingeLoss, SquaredHingeLoss
from .losses.huber import HuberLoss
from .losses.logistic import LogisticLoss
from .losses.multinomial import MultinomialLoss
from .losses.negative_binomial import NegativeBinomialLoss
from .losses.ordinal import OrdinalLoss
from .losses.poisson import PoissonLoss
from .losses.precision import PrecisionLoss
from .losses.quantile import QuantileLoss
from .losses.squared import SquaredLoss
from .losses.tweedie import TweedieLoss
from .penalties.concave import MCP, SCAD, LogSum, Power
from .penalties.cone import NormCone
from .penalties.counts import L0, GraphL0, GroupL0
from .penalties.differences import Fused, Laplacian, TotalVariation, TrendFilter
from .penalties.entropy import RelativeEntropy
from .penalties.entrywise import L1, Box, NonNegative, Ridge
from .penalties.exclusive import ExclusiveLasso
from .penalties.latent import LatentGroupNorm
from .penalties.maximum import MaxPenalty
from .penalties.monotone import Monotone
from .penalties.norms import L21, GroupNorm, Norm
from .penalties.nuclear import NuclearNorm
from .penalties.semidefinite import Semidefinite
from .penalties.separable import EntryPenalty, GroupPenalty
from .penalties.simplex import Simplex
from .penalties.sorted_l1 import SortedL1
from .problem.certify import certify
from .problem.fit import Fit
from .problem.functions import explain, prox, solve, value
from .problem.plan import Plan
from .problem.problem import Problem
from .selection.comparison import cross_check
from .selection.cross_validation import CrossValidation, cross_validate
from .selection.each import solve_each
from .selection.inference import Inference, infer
from .selection.largest import lambda_max
from .selection.paths import Path, path
from .selection.subsampling import Stability, stability
from .selection.tuning import Tuning, tune
from .size_limits import limits
from .storage.files import OnDisk
from .structure.builders import chain_graph, contiguous_groups, correlation_graph, hierarchy_groups
from .structure.taxonomy import semantic_relatedness
from .structure.trees import cluster_tree, linkage_tree, taxonomy_tree

__version__ = "0.2.0"

__all__ = [
    "L0",
    "L1",
    "L21",
    "MCP",
    "SCAD",
    "AugmentedMultinomialLoss",
    "Box",
    "Concave",
    "ConvergenceWarning",
    "CoxLoss",
    "CrossValidation",
    "EntryPenalty",
    "ExclusiveLasso",
    "Fit",
    "Fused",
    "GammaLoss",
    "GraphL0",
    "GroupL0",
    "GroupNorm",
    "GroupPenalty",
    "HingeLoss",
    "HuberLoss",
    "Inference",
    "Laplacian",
    "LatentGroupNorm",
    "LogSum",
    "LogisticLoss",
    "Loss",
    "MaxPenalty",
    "ModelError",
    "Monotone",
    "MultinomialLoss",
    "NegativeBinomialLoss",
    "NonNegative",
    "Norm",
    "NormCone",
    "NuclearNorm",
    "OnDisk",
    "OrdinalLoss",
    "Parameter",
    "Path",
    "Penalty",
    "Plan",
    "PoissonLoss",
    "Power",
    "PrecisionLoss",
    "Problem",
    "QuantileLoss",
    "RelativeEntropy",
    "Ridge",
    "Semidefinite",
    "Simplex",
    "SolveError",
    "SortedL1",
    "SquaredHingeLoss",
    "SquaredLoss",
    "Stability",
    "TotalVariation",
    "TrendFilter",
    "Tuning",
    "TweedieLoss",
    "Variable",
    "certify",
    "chain_graph",
    "check_loss",
    "check_penalty",
    "cluster_tree",
    "contiguous_groups",
    "correlation_graph",
    "cross_check",
    "cross_validate",
    "diff",
    "explain",
    "from_cvxpy",
    "hierarchy_groups",
    "hstack",
    "infer",
    "lambda_max",
    "limits",
    "linkage_tree",
    "matmul",
    "path",
    "prox",
    "register_cvxpy",
    "semantic_relatedness",
    "solve",
    "solve_each",
    "stability",
    "taxonomy_tree",
    "tune",
    "value",
    "vstack",
]
