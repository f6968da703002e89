"""lambda_max: the level at which a path starts."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Differences, GroupNorms, Magnitudes
from ..atoms.entrywise import Slopes
from ..atoms.latent import LatentNorms
from ..atoms.opaque import Opaque
from ..compiler.model import Model, Piece
from ..errors import ConvergenceWarning, ModelError, warn
from ..language.constraints import Constraint
from ..language.loss import observation_count
from ..language.scalars import Parameter, Values
from ..language.terms import Term
from ..options import as_number, positive_count
from ..problem.fit import Fit
from ..problem.problem import Params, Problem
from .levels import find_parameter, fixed_values
from .notices import WarningOnce
from .threshold import MARGIN, NoLambdaMax, Search, Threshold, is_scaled
from .variants import boosted

_LEVELS = np.array([0.3, 1.0, 7.0])  # at which multipliers are tried, to see how they grow
_LOG_RANGE = 50.0


def lambda_max(
    objective: Term, lam: Parameter | str, constraints: Iterable[Constraint] = (), *, params: Params = None
) -> float:
    """The least `lam` at which every norm that it scales is zero, with all else fitted.

    It is never below the true value, and within 0.1% of it. With no finite value it raises `ModelError`.
    """
    problem = Problem(objective, constraints)
    lam = find_parameter(problem.compiled.model, lam, "lam")
    fixed = fixed_values(problem.compiled.model, params, [lam])
    return _largest(problem.at(fixed, {lam: 1.0}), lam, fixed)[0]


def default_values(
    problem: Problem, lam: Parameter, settings: Sequence[Mapping[Any, Any]], num: Any, min_ratio: Any
) -> tuple[list[Array], Fit]:
    """For each setting, a geometric grid down from its lambda_max; and the fit at the largest of those.

    A setting that has no lambda_max starts from that largest one.
    """
    count = positive_count("num", num)
    ratio = _default_ratio(problem.compiled.model) if min_ratio is None else as_number(min_ratio)
    if ratio is None or not 0 < ratio <= 1:
        raise ModelError(f"min_ratio must be above 0 and at most 1, not {min_ratio!r}. To reach 0, pass values=.")
    found, refusals = {}, []
    for number, params in enumerate(settings):
        try:
            found[number] = _largest(problem, lam, params)
        except NoLambdaMax as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    largest = max(found.values(), key=lambda pair: pair[0])
    tops = [found.get(number, largest)[0] or 1.0 for number in range(len(settings))]
    return [top * np.geomspace(1, ratio, count) for top in tops], largest[1]


def _default_ratio(model: Model) -> float:
    rows = max(map(observation_count, model.losses), default=0)
    intercepts = {loss.intercept for loss in model.losses}
    features = sum(v.shape[0] for v in model.variables if v.ndim and v not in intercepts)
    return 1e-2 if rows < features else 1e-3


def _largest(problem: Problem, lam: Parameter, params: Mapping[Any, Any]) -> tuple[float, Fit]:
    model = (problem := problem.unwrapped()).compiled.model
    model.require_convex("lambda_max", "Pass values= to path or cross_validate.")
    problem.solver_name = (
        "cvxpy" if problem.solver_name == "cvxpy" else "auto"
    )  # it takes more digits than some solvers give
    values = model.values({**params, lam: 1.0})

    def growth(piece: Piece) -> Array:
        return np.array([piece.multiplier.evaluate({**values, lam: level}) for level in _LEVELS])

    scaled = [piece for piece in model.pieces if is_scaled(piece, lam) and growth(piece).any()]
    norms = [piece for piece in scaled if piece.price is None and _is_norm(piece, bool(problem.compiled.merged.folded))]
    if not norms:
        raise NoLambdaMax(f"{lam.name!r} scales no norm in the objective")
    if any((np.diff(growth(piece)) <= 0).any() for piece in norms):
        raise NoLambdaMax(f"a norm's multiplier does not grow with {lam.name!r}")
    bounds = [budget.bound.symbol for budget in model.budgets.values() if budget.bound.symbol is not None]
    is_linear = all(np.allclose(own := growth(piece), own[1] * _LEVELS, rtol=1e-12, atol=0) for piece in norms)
    with WarningOnce():  # a search asks for more digits than it needs, and judges by itself what it got
        if is_linear and len(norms) == len(scaled) and not any(lam in bound.parameters for bound in bounds):
            found = Search(problem, values, lam).threshold()
        else:
            found = _where_boost_is_one(problem, norms, lambda level: model.values({**params, lam: level}))
    if found.doubt:
        warn(
            f"lambda_max may be off by more than 0.1%: {found.doubt}. To choose a grid, pass values=.",
            ConvergenceWarning,
        )
    return float(found.level * (1 + found.margin)), found.fit


def _is_norm(piece: Piece, are_slopes_norms: bool) -> bool:
    function = piece.function
    if isinstance(function, Slopes):
        return are_slopes_norms
    return isinstance(function, Magnitudes | GroupNorms | Differences | LatentNorms) or (
        isinstance(function, Opaque) and function.vanishes(piece.expression.shape)
    )


def _where_boost_is_one(problem: Problem, norms: Sequence[Piece], values_at: Callable[[float], Values]) -> Threshold:
    """For a level that changes other terms too, or the norms out of proportion.

    At each level, a search finds the factor by which the norms fall short. The answer is where that is 1.
    """
    boost = Parameter("boost")
    problem = boosted(problem, norms, boost)

    @functools.cache
    def at(log_level: float) -> Threshold:
        return Search(problem, values_at(math.exp(log_level)), boost).threshold()

    def shortfall(log_level: float) -> float:
        return math.log(at(log_level).level or 1e-9)

    if not at(0.0).level:
        return at(0.0)
    last, step = 0.0, shortfall(0.0)
    while abs(shortfall(root := last + step)) > 1e-10:
        if shortfall(root) * shortfall(last) < 0:
            from scipy.optimize import brentq

            root = brentq(shortfall, last, root, xtol=5e-5)
            return replace(at(root), level=math.exp(root), margin=MARGIN)
        if root < -_LOG_RANGE:
            return replace(at(root), level=0.0)
        if root > _LOG_RANGE:
            raise NoLambdaMax("the terms that grow with the norms keep them from zero")
        least = 1e-4 if last == 0 else 2 * abs(step)
        last, step = root, math.copysign(min(max(2 * abs(shortfall(root)), least), 10), step)
    return replace(at(root), level=math.exp(root))
