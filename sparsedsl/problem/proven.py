"""Points of a path, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ..arrays import Array
from ..language.scalars import Sweep
from ..solvers.path.answers import Answers
from .fit import Fit, Origin, used_rows
from .problem import Problem


@dataclass(frozen=True)
class Proven:
    """Consecutive optimal or stationary points of a sweep, as arrays. A `Fit` is built when it is asked for."""

    problem: Problem
    sweep: Sweep
    answers: Answers
    solver: str
    tolerances: tuple[float, float]
    seconds: float  # for each
    status: str = "optimal"

    @property
    def gaps(self) -> Array:
        return self.answers.gaps

    def __len__(self) -> int:
        return len(self.answers.gaps)

    def predictions(self, samples: Array) -> Array:
        """Of some rows of the stacked losses, by point, row and output."""
        layout, answers = self.problem.compiled.layout, self.answers
        count, used, k = answers.x.shape
        product = layout.design.part(samples, answers.rows) @ answers.x.transpose(1, 0, 2).reshape(used, -1)
        z = product.reshape(len(samples), count, k).transpose(1, 0, 2)
        return z if layout.offset is None else z + layout.offset[samples]

    def support_sizes(self) -> Iterator[int]:
        """`len(fit.support)` for each point in turn."""
        compiled = self.problem.compiled
        main = compiled.model.default("fit.coef is ambiguous")
        for number in range(len(self)):
            yield len(used_rows(compiled.point(self.answers.point(number))[main]))

    def fit(self, number: int) -> Fit:
        problem, answers, (tol, atol) = self.problem, self.answers, self.tolerances
        values, objective = self.sweep[answers.first + number % len(self)], float(answers.objectives[number])
        origin = Origin(problem, values, problem.point_of(answers.point(number)), tol * abs(objective) + atol)
        iterations, gap = int(answers.iterations[number]), float(answers.gaps[number])
        record = {"iterations": iterations, "seconds": self.seconds, "objective": objective, "gap": gap}
        report = {
            "violation": float(answers.violations[number]),
            "status": self.status,
            "history": [record],
            "solver_name": self.solver,
        }
        return Fit(origin, partial(problem.plan_at, values), **record, **report)


def count_of(found: Fit | Proven) -> int:
    return len(found) if isinstance(found, Proven) else 1


def fits_of(found: Fit | Proven) -> Iterator[Fit]:
    """Each is built when it is reached."""
    return map(found.fit, range(len(found))) if isinstance(found, Proven) else iter([found])
