"""A weighted sum of one compiled function over single entries, or over disjoint groups."""

import inspect
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import is_jitted

from ..arrays import Array, Shape, for_kernel, offsets
from ..errors import ModelError, counted
from ..kernels.own_stages import (
    METHODS,
    EachEntry,
    EachGroup,
    own_kind,
    whole_conjugate,
    whole_dual_norm,
    whole_prox,
    whole_value,
)
from .base import Conic
from .calls import cvxpy_form
from .opaque import Opaque
from .program import Program, Rows


class Functions:
    """A penalty's functions of one "entry" or one "group", with the present values of their parameters."""

    def __init__(self, penalty: Any, unit: str) -> None:
        self.penalty, self.unit, self.name = penalty, unit, type(penalty).__name__
        self.given = {m: f for m in (*METHODS, "to_cvxpy") if (f := getattr(penalty, f"{unit}_{m}", None)) is not None}
        for method, arguments in (("value", "x"), ("prox", "v, step")):
            if method not in self.given:
                raise ModelError(f"{self.name} must define the static method {unit}_{method}({arguments}).")
        self.arguments = {method: self._arguments(method) for method in self.given}
        self.parameters = tuple(self.arguments.get(method, ()) for method in METHODS)
        compiled = {method: (self.label(method), self.given[method]) for method in METHODS if method in self.given}
        self.kind = own_kind(EachEntry if unit == "entry" else EachGroup, compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return Functions, (self.penalty, self.unit)  # another process has yet to make the kind

    def label(self, method: str) -> str:
        return f"{self.name}.{self.unit}_{method}"

    def _arguments(self, method: str) -> tuple[Any, ...]:
        """Those after the first ones are the penalty's attributes of the same names."""
        function, label, count = self.given[method], self.label(method), 2 if method == "prox" else 1
        if not (inspect.isfunction(function) or is_jitted(function)):
            raise ModelError(f"{label} must be a @staticmethod. To use self.width in it, add an argument named width.")
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) < count or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in parameters):
            raise ModelError(f"{label} must take {('x', 'v, step')[count - 1]}, then plain positional parameters.")
        values = []
        for parameter in parameters[count:]:
            if (given := getattr(self.penalty, parameter.name, parameter.default)) is parameter.empty:
                raise ModelError(f"{label} takes {parameter.name}, so {self.name} needs an attribute of that name.")
            value = np.array(given, order="C")
            if value.dtype.kind not in "biuf":
                raise ModelError(f"{label} takes {parameter.name}, which must be a number or an array, not {given!r}.")
            value = value.astype({"b": bool, "f": float}.get(value.dtype.kind, np.int64))
            values.append(value if value.ndim else value.item())
        return tuple(values)


@dataclass(frozen=True, eq=False)
class Separable(Opaque):
    """The flat argument is one group after another, with these `sizes` and positive, finite `weights`."""

    functions: Functions
    sizes: Array
    weights: Array

    def __post_init__(self) -> None:
        penalty = self.functions.penalty
        vars(self).update(penalty=penalty, name=self.functions.name, is_set=penalty.is_set)

    def has(self, method: str) -> bool:
        if method == "dual_norm":
            return bool(self.penalty.is_norm)
        return super().has(method) if method == "to_program" else method in self.functions.given

    def describe(self) -> str:
        parts = (
            counted(len(self.sizes), "disjoint group")
            if self.has_groups
            else counted(len(self.sizes), "entry", "entries")
        )
        return f"{self.name}, compiled, on {parts}"

    def label(self, method: str) -> str:
        return f"{self.name}.is_norm" if method == "dual_norm" else self.functions.label(method)

    @property
    def has_groups(self) -> bool:
        return self.functions.unit == "group"

    @property
    def is_rigid(self) -> bool:
        """Whether its groups mean nothing without all their entries."""
        return self.has_groups and not self.penalty.ignores_zeros

    @cached_property
    def starts(self) -> Array:
        return offsets(self.sizes)

    @cached_property
    def holder(self) -> Array:
        """Each entry's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def keeping(self, groups: Array) -> "Separable":
        return replace(self, sizes=self.sizes[groups], weights=self.weights[groups])

    def on_entries(self, kept: Array) -> "Separable":
        sizes = np.bincount(self.holder[kept], minlength=len(self.sizes))
        assert not self.is_rigid or (sizes % self.sizes == 0).all(), "the entries cut through a group"
        return replace(self, sizes=sizes[sizes > 0], weights=self.weights[sizes > 0])

    def stage(self, places: Array, blocks: Array) -> Any:
        """The kernel, for entries that lie at `places` in block order, where the blocks start at `blocks`."""
        kind, parameters = self.functions.kind, self.functions.parameters
        if not self.has_groups:
            return kind(np.bincount(places, self.weights, blocks[-1]).astype(float), 1.0, parameters)
        block = np.searchsorted(blocks, places[self.starts[:-1]], "right") - 1
        order, of_entry = np.argsort(block, kind="stable"), block[self.holder]
        members = (places - blocks[of_entry])[np.argsort(of_entry, kind="stable")].astype(np.uint32)
        spans, work = offsets(np.bincount(block, minlength=len(blocks) - 1)), np.zeros(self.sizes.max(initial=0))
        return kind(self.weights[order], 1.0, parameters, spans, offsets(self.sizes[order]), members, work)

    @cached_property
    def _fields(self) -> tuple[Any, ...]:
        shared = for_kernel(self.weights), 1.0, self.functions.parameters
        if not self.has_groups:
            return shared
        return *shared, np.array([0, len(self.sizes)]), self.starts, np.arange(self.starts[-1], dtype=np.uint32)

    def _run(self, kernel: Any, method: str, v: Array, *arguments: Any) -> Any:
        """Threads share an atom, so each call has scratch space of its own."""
        stage = self.functions.kind(*self._fields, *[np.empty(v.size)] * self.has_groups)
        try:
            return kernel(stage, for_kernel(v).ravel(), *arguments)
        except (NumbaError, UnsupportedBytecodeError) as error:
            returned = "an array like v" if method == "prox" and self.has_groups else "one number"
            raise ModelError(
                f"{self.label(method)} could not be compiled. It must return {returned}, and use only the Python and "
                f"NumPy that numba supports. numba says:\n{_first_cause(error)}"
            ) from error

    def value(self, x: Array) -> float:
        return self._run(whole_value, "value", x)

    def prox(self, v: Array, step: float) -> Array:
        out = np.array(v, float, order="C")
        self._run(whole_prox, "prox", out, float(step))
        return out

    def conjugate(self, v: Array) -> float:
        return self._run(whole_conjugate, "conjugate", v)

    def dual_norm(self, v: Array) -> float:
        if self.has_groups:
            return self._finite_dual(self._run(whole_dual_norm, "prox", v), v)
        pulls, (up, down) = v.ravel() / self.weights, self._unit_duals
        return float(max(up * pulls.max(initial=0), -down * pulls.min(initial=0)))

    @cached_property
    def _unit_duals(self) -> list[float]:
        one = Separable(self.functions, np.ones(1, np.int64), np.ones(1))
        return [Opaque.dual_by_prox(one, np.array([sign])) for sign in (1.0, -1.0)]

    def compile(self) -> None:
        """Each function by itself, so that a failure is put down to the right one."""
        nothing = self.keeping(np.zeros(0, int))
        nothing.value(nothing.prox(np.zeros(0), 1.0))
        if self.has("conjugate"):
            nothing.conjugate(np.zeros(0))

    @cached_property
    def rests_at_zero(self) -> bool:
        """Whether zero is a minimiser and costs nothing, so that groups at zero can be left out."""
        sizes = np.unique(self.sizes) if self.has_groups else self.sizes[:1]
        sample, zero = Separable(self.functions, sizes, np.ones(len(sizes))), np.zeros(sizes.sum())
        return not sample.prox(zero, 1.0).any() and sample.value(zero) == 0

    def write(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        if not self.has_groups:
            super().write(program, x, (x.shape[0],), weight * self.weights)
            return
        for (start, stop), own in zip(pairwise(self.starts), self.weights, strict=True):
            super().write(program, x[start:stop], (stop - start,), weight * own)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        method, arguments = f"{self.functions.unit}_to_cvxpy", self.functions.arguments.get("to_cvxpy", ())
        parts = [x[start:stop] for start, stop in pairwise(self.starts)] if self.has_groups else [x]
        own = () if self.has_groups else (x.size,)
        forms = [cvxpy_form(self.penalty, part, *arguments, method=method, shape=own) for part in parts]
        if isinstance(forms[0], list):
            return 0, [constraint for form in forms for constraint in form]
        return self.weights @ cp.hstack(forms), []


def _first_cause(error: Exception) -> str:
    """numba reports a failure once for each function that it lies inside. The innermost one says most."""
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()
    start = max((i + 1 for i, line in enumerate(lines) if "Failed in nopython mode" in line), default=0)
    return "\n".join([line.strip() for line in lines[start:] if line.strip()][:6])
