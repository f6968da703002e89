"""Codes of rows over a fixed dictionary."""

from typing import Any

import numpy as np

from .. import LogisticLoss, Loss, ModelError, PoissonLoss, SquaredLoss, solve_each
from ..arrays import Array
from ..errors import some
from ..language.constraints import Constraint
from ..language.terms import Term
from ..selection.each import Solutions
from ..storage.labels import column_labels, in_order, labels_of
from ..storage.reading import as_array, as_finite, as_real


class _Bits(LogisticLoss):
    """Rows may all be 0, or all be 1, and still have codes."""

    def encode(self, y: Any) -> Array:
        return y if np.isin(y, (0, 1)).all() else super().encode(y)


_LOSSES: dict[str, type[Loss]] = {"squared": SquaredLoss, "poisson": PoissonLoss, "logistic": _Bits}


def sparse_encode(
    X: Any,
    dictionary: Any,
    penalty: Any,
    *,
    mask: Any = None,
    loss: str = "squared",
    tol: float = 1e-6,
    n_threads: int | None = None,
) -> Array:
    """For each row x, the code a that minimises `|x - a @ dictionary|^2 / 2 + penalty(a)`. One row a code.

    Args:
        dictionary: one row an atom.
        penalty: a sum of penalties without an expression, a bound such as `L0() <= k`, or a list of both.
        mask: of X's shape, True where X is observed. Other entries may be NaN.
        loss: "squared", "poisson" (log link) or "logistic" (0 and 1, or two other labels), summed over a row.
        tol: each row's gap is at most this share of its objective.
    """
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise ModelError(f"loss must be one of {some(_LOSSES)}, not {loss!r}.")
    rows, observed = observed_rows(X, mask)
    atoms = _atoms_for(X, dictionary, rows.shape[1])
    if loss == "poisson" and (rows < 0).any():
        row, column = np.argwhere(rows < 0)[0]
        raise ModelError(f"X holds {rows[row, column]:g} in row {row}, column {column}. Counts must not be negative.")
    if loss == "logistic" and observed is not None and observed.any():
        rows = np.where(observed, rows, rows[observed][0])  # a filler must not be a third label
    if not len(rows):
        return np.zeros((0, len(atoms)))
    found = solutions(rows, atoms, penalty, observed, _LOSSES[loss], tol=tol, n_threads=n_threads)
    return np.ascontiguousarray(found.coef.T)


def solutions(
    rows: Array, atoms: Array, penalty: Any, observed: Array | None, loss: type[Loss] = SquaredLoss, **options: Any
) -> Solutions:
    """For checked rows and atoms. The options are those of `solve_each`."""
    parts = list(penalty) if isinstance(penalty, list | tuple) else [penalty]
    if not all(isinstance(part, Term | Constraint) for part in parts):
        raise ModelError(f"penalty must be a sum of penalties, such as 0.1 * L1(), or L0() <= k, not {penalty!r}.")
    fit = loss(atoms.T, rows.T, intercept=False, reduction="sum")
    objective = sum((part for part in parts if isinstance(part, Term)), fit)
    constraints = [part for part in parts if isinstance(part, Constraint)]
    return solve_each(objective, constraints, mask=None if observed is None else observed.T, **options)


def observed_rows(X: Any, mask: Any) -> tuple[Array, Array | None]:
    """X as float64, with 0 where the mask is False, and the mask as booleans."""
    rows = as_real(np.ma.getdata(X) if mask is not None and np.ma.isMaskedArray(X) else X, "X")
    if rows.ndim != 2 or not rows.shape[1]:
        raise ModelError(f"X must be a matrix with one row a signal, not of shape {rows.shape}. For one, pass x[None].")
    observed = None if mask is None else as_array(in_order(mask, "mask", *labels_of(X, "X")), "mask")
    if observed is not None:
        if observed.shape != rows.shape or (observed.dtype != bool and not np.isin(observed, (0, 1)).all()):
            raise ModelError(f"mask must be True or False for each entry of X, in shape {rows.shape}.")
        observed = observed.astype(bool)
        rows = np.where(observed, rows, 0.0)
    return as_finite(rows, "X", "Drop such rows, or leave the entries out with mask=~np.isnan(X)."), observed


def _atoms_for(X: Any, dictionary: Any, width: int) -> Array:
    atoms = as_finite(in_order(dictionary, "dictionary", columns=column_labels(X, "X")), "dictionary")
    if atoms.ndim != 2 or atoms.shape[1] != width or not len(atoms):
        hint = " Transpose it." if atoms.ndim == 2 and len(atoms) == width else ""
        raise ModelError(
            f"dictionary has shape {atoms.shape}, but it needs one row an atom and X's {width} columns.{hint}"
        )
    return atoms
