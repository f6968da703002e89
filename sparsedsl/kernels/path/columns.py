"""What the loop asks of the working set's columns, by place."""

from typing import Any

from ...arrays import Array
from ..jit import dispatched

LONGEST_MOVE = 1e18


@dispatched
def span(self: Any, place: int) -> Any:
    """The first of a column's stored entries, and their count."""


@dispatched
def stored(self: Any, at: Any, number: int) -> Any:
    """The sample and the value of an entry of the span that starts at `at`."""


@dispatched
def rounded_span(self: Any, place: int) -> Any:
    """As `span`, for `rounded`."""


@dispatched
def rounded(self: Any, at: Any, number: int) -> Any:
    """As `stored`, over the column's `unit`: one entry, or `LANES` in single precision. Proofs never read these."""


@dispatched
def scaled(self: Any, value: Any, move: float) -> Any:
    """`rounded` entries times a move, cut short where a step without curvature would overflow single precision."""


@dispatched
def nothing(self: Any) -> Any:
    """Zero, in the form that `rounded` gives."""


@dispatched
def unit(self: Any, place: int) -> Any:
    """Of a column's `rounded` entries."""


@dispatched
def sweep_passes(self: Any) -> Any:
    """The cost of a sweep over the `rounded` entries, in passes."""


@dispatched
def pass_cost(self: Any, count: int) -> Any:
    """Of reading the first columns once."""


@dispatched
def swap_columns(self: Any, one: int, other: int) -> None:
    """Exchange two places."""


@dispatched
def times(self: Any, count: int, table: Array, row: int, k: int, out: Array) -> None:
    """Write the product of the first columns with a row of the table at the start of `out`, output by output."""


@dispatched
def transposed_times(self: Any, count: int, vectors: Array, at: int, number: int, out: Array, top: int) -> None:
    """Write the first columns' products with `number` vectors from the flat position `at`, in rows from `top`."""


@dispatched
def rough_products(self: Any, count: int, vectors: Array, number: int, out: Array, top: int) -> None:
    """As `transposed_times` for the first rows of `vectors`, with the `rounded` entries."""


@dispatched
def sparse_gram(self: Any, weights: Array, at: int, start: int, stop: int, held: int, out: Array) -> Any:
    """Write the rows from `start` to `stop` of the Gram matrix under `weights[at]`, up to its diagonal.

    Return False, having done nothing, where products with dense vectors are quicker.
    """
