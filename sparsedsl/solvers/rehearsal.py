"""Compiling the kernels that the same kind of model would need with other data, groups or multipliers.

It runs after a solve that had to compile, so that the wait comes once and not again in some later run.
"""

import numpy as np

from ..compiler.form import Form
from ..kernels.jit import has_compiled
from ..structure.forest import as_forest
from ..structure.index_sets import IndexSets
from .batch.solver import Batch
from .certificate import Certificate
from .coordinate import Coordinate
from .monitor import Monitor
from .on_columns import OnColumns
from .polish import boxed_newton
from .quadratic import GramPanels, OnGram
from .sample_space import bounded_move
from .units import units_of
from .working_set import WorkingSet


def rehearse(form: Form, solver: str) -> None:
    if form.penalty.layers:
        forest, _ = as_forest(IndexSets.listed([1, 2], np.array([0, 0, 1])), 2)  # type: ignore[misc]
        forest.path_sums(forest.sizes())
    is_by_size = solver in ("batch", "coordinate") and form.shape[1] == 1  # other data could go to the other
    if (is_by_size or solver in ("coordinate", "proximal")) and not form.penalty.uncompiled and not form.couplings:
        working = WorkingSet(form)
        block = form.penalty.block_of if form.penalty.has_rigid_groups else np.arange(form.shape[0])
        working.hold(np.isin(block, block[[0, form.intercept or 0]]))
        small, penalty = working.form, working.form.penalty
        x = penalty.prox(np.zeros(small.shape), 1.0)
        z = Certificate(small).evaluate(x).z
        boxed_newton(np.eye(1), np.ones(1), np.zeros(1), np.ones(1))
        if is_by_size and not form.design.residence and Batch().refusal(small) is None:
            Batch().run(small, x, Monitor(1.0, None, 1, np.inf))
        if Coordinate().refusal(small) is None:
            curvature = small.loss.curvature(z)
            quadratics = [] if working.columns is None else [OnColumns(working, curvature)]
            if curvature.is_shared and not small.design.is_sparse:
                kinds = (OnGram, GramPanels) if x.shape[1] > 1 else (OnGram,)
                quadratics += [kind(working, np.eye(len(x))) for kind in kinds]  # type: ignore[misc]
            for quadratic in quadratics:
                quadratic.sweep(x, np.arange(1))
            if units_of(form.penalty) and not small.design.is_sparse:
                bounded_move(np.eye(1), np.ones(1), np.ones(1), np.zeros(1))
    has_compiled()
