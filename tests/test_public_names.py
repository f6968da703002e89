"""Every name in an `__all__` is a promise for good, so the lists change only together with this file."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import sparsedsl
from sparsedsl.problem.settings import Settings

PUBLIC = {
    "sparsedsl": """
        Variable Parameter diff hstack vstack matmul OnDisk
        Loss SquaredLoss LogisticLoss MultinomialLoss HingeLoss SquaredHingeLoss HuberLoss QuantileLoss PoissonLoss
        GammaLoss TweedieLoss NegativeBinomialLoss OrdinalLoss CoxLoss PrecisionLoss AugmentedMultinomialLoss
        Penalty EntryPenalty GroupPenalty MaxPenalty check_penalty check_loss
        L1 Ridge Norm L21 GroupNorm LatentGroupNorm ExclusiveLasso Fused Laplacian TotalVariation TrendFilter Monotone
        RelativeEntropy NormCone Semidefinite NuclearNorm SortedL1 NonNegative Box Simplex L0 GroupL0 GraphL0
        Concave MCP SCAD Power LogSum tune Tuning infer Inference
        linkage_tree cluster_tree taxonomy_tree correlation_graph chain_graph contiguous_groups semantic_relatedness
        hierarchy_groups
        solve solve_each Problem Fit explain Plan value prox certify cross_check
        lambda_max path Path cross_validate CrossValidation stability Stability
        limits from_cvxpy register_cvxpy ModelError SolveError ConvergenceWarning
    """,
    "sparsedsl.atoms": """
        Bounds Composed Cones Count Differences Edges GraphCount GroupCount GroupNorms IndexSets LatentNorms Magnitudes
        Program Squares
    """,
    "sparsedsl.coding": """
        sparse_encode DictionaryLearning denoise inpaint locality_encode LocalityCoding pyramid_pool
        SparseTopicalCoding HierarchicalCoding EventDetector
    """,
    "sparsedsl.metrics": "top_k_error hierarchical_error",
    "sparsedsl.multitask": "MTFLRegressor MTFLClassifier GOMTLRegressor GOMTLClassifier",
    "sparsedsl.plot": "plot_fit plot_path plot_cross_validation plot_stability plot_tuning plot_inference",
    "sparsedsl.sklearn": "SparseRegressor SparseClassifier SparseRegressorCV SparseClassifierCV",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_its_promised_names_and_no_others(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [exported for exported in module.__all__ if not getattr(module, exported).__doc__] == []


def test_no_other_module_makes_promises():
    root = Path(sparsedsl.__file__).parent
    promising = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        for file in root.rglob("*.py")
        if "__all__" in (text := file.read_text("utf-8"))
        and any(isinstance(node, ast.Name) and node.id == "__all__" for node in ast.walk(ast.parse(text)))
    }
    assert promising == set(PUBLIC)


def test_every_way_to_solve_has_the_same_options():
    """Each spells them out, so that editors and the reference show them."""

    def options(function, *left_out):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in left_out}

    assert options(sparsedsl.solve, "solver") == options(sparsedsl.Problem.solve)
    assert options(sparsedsl.Problem.solve, "params", "warm_start") == options(Settings)
