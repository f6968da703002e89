"""A model solved along a grid of one parameter."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from ..arrays import Array, Shape, read_only
from ..errors import ModelError, check_version, counted, some
from ..kernels.threads import limit_threads
from ..language.constraints import Constraint
from ..language.expressions import Variable
from ..language.profiled import SharedNuisance
from ..language.scalars import Parameter
from ..language.terms import Term
from ..options import checked_threads, is_position
from ..problem.fit import Fit, Origin, Solvable, import_pandas, used_rows
from ..problem.problem import Params, Problem
from ..problem.progress import FitCounter
from ..problem.proven import Proven
from ..problem.sensitivity.faces import Purpose
from ..problem.sensitivity.linearised import Linearised
from ..problem.sequence import solve_sequence
from ..size_limits import check_size
from .criteria import checked_criterion, criterion
from .largest import default_values
from .leave_one_out import leave_one_out
from .levels import checked_values, descending, find_parameter, fixed_values
from .notices import UNFINISHED, WarningOnce, unfinished
from .parallel import run_jobs
from .reports import Tabular

_STATE_VERSION = 1
_REPORTED = ("objective", "gap", "violation", "status", "iterations", "seconds", "history")
_MOST_PRINTED = 6
_FREEDOM = Purpose(
    "Counting degrees of freedom", "The degrees of freedom are not known", "Choose the level with cross_validate"
)

# An array's shape, the flat positions of its non-zeros (None for all), and their values.
Packed = tuple[Shape, Array | None, Array]


def path(
    objective: Term,
    lam: Parameter | str,
    constraints: Iterable[Constraint] = (),
    *,
    values: Any = None,
    num: int = 100,
    min_ratio: float | None = None,
    max_support: int | None = None,
    params: Params = None,
    solver: str = "auto",
    warm_start: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    **as_solve: Any,
) -> "Path":
    """Solve at each value of `lam`. The model is compiled once, and each point has its own gap.

    Args:
        values: they come back in the order given. By default, `num` values fall geometrically from `lambda_max`.
        min_ratio: the last default value over the first; 1e-2 with fewer rows than features, else 1e-3.
        max_support: the path ends, from the largest value down, before the first fit that uses more rows of `coef`.
        as_solve: the options of `solve`. `max_iter` and `time_limit` hold for each point.
    """
    problem, threads = Problem(objective, constraints, solver=solver), checked_threads(n_threads)
    model = problem.compiled.model
    lam = find_parameter(model, lam, "lam", may_be_data=values is not None)
    fixed = fixed_values(model, params, [lam])
    problem = problem if lam in model.data else problem.at(fixed, {lam: 1.0})
    with WarningOnce() as notices:
        if values is None:
            with limit_threads(threads):
                (values,), top = default_values(problem, lam, [fixed], num, min_ratio)
            warm_start = top if warm_start is None else warm_start
        values = checked_values(values, "values")
        order = descending(values)
        sweep = model.sweep(fixed, lam, values[order])

        def job() -> Generator[_Part, None, None]:
            for found in up_to_support(solve_sequence(problem, sweep, warm_start, as_solve), max_support):
                yield found if isinstance(found, Proven) else _Packed.of(found)

        (parts,) = run_jobs([job], 1, threads, FitCounter(progress, "path", len(values)), len)
        solved = [(part, number) for part in parts for number in range(len(part))]
        places = order.argsort()
        values, points = (
            values[places < len(solved)],
            [solved[place] for place in places[places < len(solved)].tolist()],
        )
        if stopped := [i for i, (part, _) in enumerate(points) if part.status in UNFINISHED]:
            where = f"at {lam.name} = {some(float(f'{values[i]:.3g}') for i in stopped)}; see the path's gaps"
            notices.summaries.append(unfinished([points[i][0].status for i in stopped], len(points), where))
    return Path(lam.name, values, points)


def up_to_support(parts: Iterable[Fit | Proven], most: Any) -> Iterator[Fit | Proven]:
    if most is None:
        yield from parts
        return
    if not (is_position(most) and most >= 0):
        raise ModelError(f"max_support is a count of rows of coef, or None for no limit, not {most!r}.")
    for part in parts:
        sizes = part.support_sizes() if isinstance(part, Proven) else [len(used_rows(part.coef))]
        over = next((i for i, size in enumerate(sizes) if size > most), None)
        if over is None:
            yield part
            continue
        if over and isinstance(part, Proven):
            yield replace(part, answers=part.answers.leading(over))
        return


@dataclass(frozen=True)
class _Packed:
    """A fit without its dense arrays. `rebuild` takes the report and the arrays, by their variables' ids."""

    arrays: dict[int, Packed]
    report: dict[str, Any]
    rebuild: Callable[[dict[str, Any], dict[int, Array]], Fit]

    @classmethod
    def of(cls, fit: Fit) -> "_Packed":
        origin, report = fit.origin_for("A path"), {name: getattr(fit, name) for name in _REPORTED}
        return cls(
            _packed_values(fit),
            report,
            partial(_live_fit, replace(origin, point={}, multipliers=None), list(origin.point)),
        )

    def __len__(self) -> int:
        return 1

    @property
    def status(self) -> str:
        return self.report["status"]

    @property
    def gaps(self) -> Sequence[float]:
        return [self.report["gap"]]

    def fit(self, number: int) -> Fit:
        return self.rebuild(self.report, {identity: _unpacked(*packed) for identity, packed in self.arrays.items()})


_Part = Proven | _Packed


def _live_fit(origin: Origin, variables: Sequence[Variable], report: dict[str, Any], arrays: dict[int, Array]) -> Fit:
    point = {variable: arrays[variable.uid] for variable in variables}
    return Fit(replace(origin, point=point), partial(origin.problem.plan_at, origin.values), **report)


def _stored_fit(state: dict[str, Any], arrays: dict[int, Array]) -> Fit:
    fit = Fit.__new__(Fit)
    fit.__setstate__(state | {"_values": arrays})
    return fit


def _packed_values(fit: Fit) -> dict[int, Packed]:
    return {identity: _packed(array) for identity, array in fit.arrays.items()}


def _packed(array: Array) -> Packed:
    flat = array.ravel()
    used = np.flatnonzero(flat != 0)
    return (array.shape, used, flat[used]) if 2 * len(used) < len(flat) else (array.shape, None, flat.copy())


def _unpacked(shape: Shape, used: Array | None, entries: Array) -> Array:
    flat = np.zeros(math.prod(shape))
    flat[slice(None) if used is None else used] = entries
    return flat.reshape(shape)


class Path(Tabular, Sequence[Fit]):
    """A sequence of fits, one for each of `values`. It holds them sparsely, and builds each when it is asked for."""

    def __init__(self, parameter: str, values: Array, points: Sequence[tuple[_Part, int]]) -> None:
        self.parameter, self.values, self._points = parameter, read_only(values), points

    def __len__(self) -> int:
        return len(self._points)

    @overload
    def __getitem__(self, index: int) -> Fit: ...
    @overload
    def __getitem__(self, index: slice) -> "Path": ...
    def __getitem__(self, index: int | slice) -> "Fit | Path":
        if isinstance(index, slice):
            return Path(self.parameter, self.values[index], self._points[index])
        part, number = self._points[index]
        return part.fit(number)

    @cached_property
    def coefs(self) -> Array:
        """One dense array, in which `coefs[i]` is `path[i].coef`."""
        shape = (len(self), *(self[0].coef.shape if self else ()))
        check_size("memory", 8 * math.prod(shape), f"coefs, of shape {shape},", "Take path[i].coef one at a time")
        coefs = np.zeros(shape)
        for i, fit in enumerate(self):
            coefs[i] = fit.coef
        return coefs

    def to_pandas(self) -> Any:
        """A DataFrame of `coefs`, with one row a value. The columns of a matrix have two levels."""
        pandas, labels = import_pandas(), self[0].axis_labels if self else []
        axes = [range(size) if own is None else own for size, own in zip(self.coefs.shape[1:], labels, strict=True)]
        columns = pandas.MultiIndex.from_product(axes) if len(axes) > 1 else next(iter(axes), None)
        table = self.coefs.reshape(len(self), -1 if self else 0)
        return pandas.DataFrame(table, pandas.Index(self.values, name=self.parameter), columns, copy=True)

    @property
    def gaps(self) -> Array:
        """Each fit's bound on `objective - optimum`."""
        return np.array([part.gaps[number] for part, number in self._points])

    @cached_property
    def degrees_of_freedom(self) -> Array:
        """For each fit, the trace of the Jacobian of its predictions in the data. Intercepts and cutpoints count."""
        linearised = Linearised(self._problem(), _FREEDOM)
        with WarningOnce(), np.errstate(all="ignore"):  # its solves only sharpen points whose status is known
            terms = (piece.function for piece in linearised.compiled.model.pieces)
            cuts = sum(term.nuisance_count for term in terms if isinstance(term, SharedNuisance))
            return read_only(np.array([linearised.at(fit).freedom() + cuts for fit in self]))

    def criterion(self, name: str) -> Array:
        """Each fit's "aic" or "bic", up to a constant; or "loo", its approximate leave-one-out mean loss."""
        if (name := checked_criterion(name)) == "loo":
            with WarningOnce(), np.errstate(all="ignore"):
                return leave_one_out(self._problem(), self._points)
        return criterion(name, self._problem(), self, self.degrees_of_freedom)

    def select(self, criterion: str) -> Fit:
        """The fit with the least "aic", "bic" or "loo"."""
        order = descending(self.values)
        return self[int(order[np.argmin(self.criterion(criterion)[order])])]

    def _problem(self) -> Solvable:
        if not self:
            raise ModelError("This slice of a path holds no fit.")
        return self[0].origin_for("Choosing by degrees of freedom").problem

    def plot(self, ax: Any = None) -> Any:
        """Each coefficient against the parameter. It returns the axes."""
        from ..plot import plot_path

        return plot_path(self, ax)

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        statuses = [part.status for part, _ in self._points]
        tally = ", ".join(f"{statuses.count(status):,} {status}" for status in dict.fromkeys(statuses))
        rows: list[Sequence[str]] = [("", self.parameter, "non-zero", "objective", "gap")]
        for i in np.linspace(0, len(self) - 1, min(len(self), _MOST_PRINTED)).round().astype(int).tolist():
            fit = self[i]
            nonzero = sum(map(np.count_nonzero, fit.arrays.values() if fit.main_id is None else [fit.coef]))
            rows.append((f"[{i}]", f"{self.values[i]:.4g}", f"{nonzero:,}", f"{fit.objective:.6g}", f"{fit.gap:.1e}"))
        return f"Path of {counted(len(self), 'fit')} ({tally or 'empty'})", rows

    def __getstate__(self) -> dict[str, Any]:
        points = [(_packed_values(fit), fit.__getstate__() | {"_values": None}) for fit in self]
        return {"version": _STATE_VERSION, "parameter": self.parameter, "values": self.values, "points": points}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state["version"], _STATE_VERSION)
        self.parameter, self.values = state["parameter"], read_only(state["values"])
        self._points = [(_Packed(arrays, report, _stored_fit), 0) for arrays, report in state["points"]]
