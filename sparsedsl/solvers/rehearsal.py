"""Compiling the kernels that the same kind of model would need with other data, groups or multipliers.

It runs after a solve that had to compile, so that the wait comes once and not again in some later run.
"""

import numpy as np

from ..compiler.form import Form
from ..kernels.descent import sweep
from ..kernels.jit import has_compiled
from ..structure.forest import as_forest
from ..structure.index_sets import IndexSets
from .certificate import Certificate
from .coordinate import Coordinate
from .polish import boxed_newton
from .quadratic import quadratic_at
from .working_set import WorkingSet


def rehearse(form: Form, solver: str) -> None:
    if form.penalty.layers:
        forest, _ = as_forest(IndexSets.listed([1, 2], np.array([0, 0, 1])), 2)  # type: ignore[misc]
        forest.path_sums(forest.sizes())
    if solver in ("coordinate", "proximal") and not form.penalty.opaque and not form.couplings:
        working = WorkingSet(form)
        working.hold(np.isin(np.arange(form.shape[0]), (0, form.intercept or 0)))
        small, penalty = working.form, working.form.penalty
        x = penalty.prox(np.zeros(small.shape), 1.0)
        z = Certificate(small).evaluate(x).z
        boxed_newton(np.eye(1), np.ones(1), np.zeros(1), np.ones(1))
        for allow_gram in (False, True) if Coordinate().refusal(small) is None else ():
            quadratic = quadratic_at(working, z, allow_gram)
            sweep(
                quadratic.kernel, penalty.kernel, penalty.blocks, quadratic.local, x, x, np.arange(0), penalty.scratch
            )
    has_compiled()
