"""The sizes past which a step is refused or done another way, and the wording of those refusals."""

from dataclasses import dataclass

from .errors import ModelError
from .options import non_negative


@dataclass(slots=True, eq=False)
class Limits:
    memory: float = 8e9
    factor_rows: float = 5000
    budgets: float = 200
    term_columns: float = 100_000

    def __setattr__(self, name: str, value: float) -> None:
        object.__setattr__(self, name, non_negative(f"limits.{name}", value))


limits = Limits()
"""The limits on size, for the whole process. Assign to an attribute to change it; `math.inf` lifts it.

Attributes:
    memory: the bytes that one step may need, where that grows faster than its input.
    factor_rows: the rows of a dense matrix that is factorised or diagonalised.
    budgets: the constraints `term <= t` whose prices one solve searches for.
    term_columns: the columns of one interaction in a formula.
"""

_UNITS = {"factor_rows": "rows", "budgets": "budgets", "term_columns": "columns"}


def why_too_large(name: str, need: float, what: str, remedy: str) -> str | None:
    """If `what` needs more than the limit of this name: two sentences, without the last full stop."""
    if need <= (limit := getattr(limits, name)):
        return None
    if name == "memory":
        amount, most = f"about {_in_bytes(need)}", _in_bytes(limit)
    else:
        amount, most = f"{need:,.0f} {_UNITS[name]}", f"{limit:,.0f}"
    return f"{what} needs {amount}, and the limit is {most}. {remedy}, or raise sparsedsl.limits.{name}"


def check_size(name: str, need: float, what: str, remedy: str) -> None:
    if reason := why_too_large(name, need, what, remedy):
        raise ModelError(reason + ".")


def _in_bytes(size: float) -> str:
    unit, name = next(((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB")) if size >= unit), (1e3, "kB"))
    return f"{size / unit:,.1f}".removesuffix(".0") + f" {name}"
