"""Intervals that stay valid after selection."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..atoms.opaque import Opaque
from ..compiler.model import Model
from ..errors import ModelError, counted, some
from ..language.constraints import Constraint
from ..language.scalars import Parameter
from ..language.terms import Linear, Sum, Term, leaves
from ..losses.squared import SquaredLoss
from ..options import as_number, generator
from ..problem.fit import Fit, import_pandas
from ..problem.functions import solve
from ..problem.problem import Params, Problem
from ..problem.sensitivity.derivative import coef_change
from ..problem.sensitivity.linearised import Linearised
from ..problem.sensitivity.system import System
from .cross_validation import cross_validate
from .halves import PURPOSE, Fission, Halves, RowHalves
from .identification import identification
from .levels import find_parameter
from .reports import Record
from .variants import data_matrix

_MOST_PRINTED = 12


def infer(
    objective: Term,
    lam: Parameter | str | None = None,
    constraints: Iterable[Constraint] = (),
    *,
    level: float = 0.95,
    seed: Any = 0,
    sigma: float | None = None,
    params: Params = None,
    **as_cross_validate: Any,
) -> "Inference":
    """Select on half of the data's information, and refit without the penalties on the other half.

    The intervals are for the best coefficients within the zeros, ties and active constraints that were selected.

    Args:
        lam: a parameter to choose by cross-validation, on the selecting half.
        seed: for the split. Fix it before you look: trying several and keeping one voids the intervals.
        sigma: the noise's standard deviation, for a squared loss with no X. By default it comes from y's differences.
        as_cross_validate: the options of `cross_validate`, or without `lam` those of `solve`.
    """
    if (share := as_number(level)) is None or not 0 < share < 1:
        raise ModelError(f"level must be above 0 and below 1, such as 0.95, not {level!r}.")
    if as_cross_validate.get("groups") is not None or as_cross_validate.get("warm_start") is not None:
        raise ModelError(
            "infer takes no groups= and no warm_start=. Its rows must be independent, and its halves unseen."
        )
    problem = Problem(objective, constraints)
    lam = None if lam is None else find_parameter(problem.compiled.model, lam, "lam")
    varied = {
        own: 1.0
        for own in problem.compiled.model.parameters
        if own is lam or _is_in(own, as_cross_validate.get("grid"))
    }
    model = (whole := problem.at(params, varied)).compiled.model
    values = {key: value for key, value in model.values({**(params or {}), **varied}).items() if key not in varied}
    halves = _halves(whole, sigma, generator(seed).spawn(1)[0])
    selecting = Sum([(own, halves.first if term is model.losses[0] else term) for own, term in leaves(model.objective)])
    bounds, known = model.constraints, Model(selecting, model.constraints).parameters
    options = {"params": {key: value for key, value in values.items() if key in known}, **as_cross_validate}
    fit = (
        solve(selecting, bounds, **options)
        if lam is None
        else cross_validate(selecting, lam, bounds, seed=seed, **options).best
    )
    with np.errstate(all="ignore"):
        return _intervals(fit, halves, share)


def _is_in(parameter: Parameter, grid: Any) -> bool:
    return isinstance(grid, dict) and (parameter in grid or parameter.name in grid)


def _halves(problem: Problem, sigma: float | None, rng: np.random.Generator) -> Halves:
    model, parts = problem.compiled.model, Linearised(problem, PURPOSE).parts
    if len(model.losses) > 1:
        raise PURPOSE.refusal("the model has several losses")
    if any(isinstance(term, Linear) for _, term in leaves(model.objective)):
        raise PURPOSE.refusal("a linear term may hold the data, which cannot be split")
    if curved := [type(part.piece.source).__name__ for part in parts if isinstance(part.piece.function, Opaque)]:
        raise PURPOSE.refusal(f"{some(curved)} does not say which zeros and ties it selects")
    if data_matrix(loss := model.losses[0]) is not None:
        if sigma is not None:
            raise ModelError(
                "sigma is for a loss with no X. Here the rows are split, and show the noise. Leave it out."
            )
        return RowHalves(loss, rng)
    if type(loss) is not SquaredLoss:
        raise PURPOSE.refusal(
            f"{type(loss).__name__} has no X whose rows could be split, and fission needs SquaredLoss"
        )
    return Fission(loss, model, sigma, rng)


def _intervals(fit: Fit, halves: Halves, level: float) -> "Inference":
    from scipy.stats import t as student

    problem = fit.origin_for("infer").problem
    local = Linearised(problem, PURPOSE).at(fit)
    system = System(local.form, halves.weights(local), sp.vstack(local.face.held, format="csr"), [], PURPOSE)
    is_unknown = system.undetermined(change := coef_change(problem.compiled, local.x))
    identified: Callable[[Array], Array] = np.asarray
    if is_unknown.any() and (found := identification(problem.compiled.model.losses[0], system, change)):
        identified, is_unknown = found, np.zeros(1, bool)
    if is_unknown.any() and isinstance(halves, RowHalves):  # under a mask, they are entries that were never seen
        raise PURPOSE._replace(remedy="Raise the penalty, or drop columns that repeat others").refusal(
            "the second half of the data does not determine all the selected coefficients"
        )
    estimate, errors, freedom = fit.coef.ravel(), np.zeros(fit.coef.size), np.inf
    if system.rank:
        step, root, freedom = halves.estimate(system, local.z)
        moves = np.column_stack([change(direction) for direction in system.directions().T])
        estimate, errors = identified(estimate + moves @ step), np.linalg.norm(identified(moves) @ root, axis=1)
    estimate = np.where((fit.coef.ravel() != 0) & ~is_unknown, estimate, np.nan)
    errors = np.where(errors > 0, errors, np.nan)  # a constraint has fixed the others
    reach, p_value = student.ppf((1 + level) / 2, freedom) * errors, 2 * student.sf(np.abs(estimate) / errors, freedom)
    arrays = (own.reshape(fit.coef.shape) for own in (estimate, estimate - reach, estimate + reach, p_value))
    return Inference(fit, *arrays, level, halves.method)  # type: ignore[call-arg, arg-type]


@dataclass(repr=False, eq=False)
class Inference(Record):
    """`fit` is the one that selected. The arrays have `coef`'s shape, and are NaN where it is zero.

    Each interval holds its own coefficient with the probability `level`. The p-value is two-sided, for zero.
    A coefficient that a constraint fixes has an estimate alone.
    """

    fit: Fit
    estimate: Array
    lower: Array
    upper: Array
    p_value: Array
    level: float
    method: str

    def name_of(self, place: int) -> tuple[Any, ...]:
        pairs = zip(np.unravel_index(place, self.estimate.shape), self.fit.axis_labels, strict=True)
        return tuple(int(index) if labels is None else labels[int(index)] for index, labels in pairs)

    def to_pandas(self) -> Any:
        """A DataFrame with one row for each selected coefficient."""
        pandas, places = import_pandas(), np.flatnonzero(~np.isnan(self.estimate))
        names = [own[0] if len(own) == 1 else own for own in map(self.name_of, places.tolist())]
        columns = {name: getattr(self, name).flat[places] for name in ("estimate", "lower", "upper", "p_value")}
        return pandas.DataFrame(columns, pandas.Index(names))

    def plot(self, ax: Any = None) -> Any:
        """The estimates and their intervals. It returns the axes."""
        from ..plot import plot_inference

        return plot_inference(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        """Tied coefficients share a row."""
        places = np.flatnonzero(~np.isnan(self.estimate))
        _, firsts, counts = np.unique(
            np.c_[self.estimate.flat[places], self.fit.coef.flat[places]].astype(np.float32),
            axis=0,
            return_index=True,
            return_counts=True,
        )
        shown = np.argsort(self.p_value.flat[places[firsts]], kind="stable")[:_MOST_PRINTED]
        rows: list[Sequence[str]] = [("", "estimate", "lower", "upper", "p")]
        for place, count in sorted(zip(places[firsts[shown]].tolist(), counts[shown].tolist(), strict=True)):
            name = ", ".join(map(str, self.name_of(place))) + f" and {count - 1:,} tied" * (count > 1)
            numbers = (f"{own.flat[place]:.4g}" for own in (self.estimate, self.lower, self.upper))
            rows.append((name, *numbers, f"{self.p_value.flat[place]:.2g}"))
        title = (
            f"{100 * self.level:g}% intervals, each for the best coefficient within the selected zeros and ties: "
            f"{counted(len(firsts), 'value')}, {self.method}"
        )
        return title + f". The {_MOST_PRINTED} clearest are shown" * (len(firsts) > _MOST_PRINTED), rows
