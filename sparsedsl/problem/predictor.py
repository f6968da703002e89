"""Which of a model's variables make predictions, and for which columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.layout import plain_design
from ..compiler.model import Model
from ..errors import ModelError, needing, some, warn
from ..language.expressions import Point
from ..language.loss import Loss, as_offset
from ..language.profiled import ProfiledTerm
from ..losses.precision import PrecisionLoss
from ..storage.design import Identity, Ones
from ..storage.labels import Labels, aligned, as_frame, in_order, order_of
from ..storage.reading import as_design, as_real


@dataclass(frozen=True)
class Predictor:
    """It holds the ids of variables and the loss's class, and no training data."""

    loss: type[Loss]
    coef: int
    intercept: int | None
    columns: Sequence[Any] | None
    takes_matrix: bool
    needs_offset: bool = False
    record: dict[str, Any] | None = None  # how a formula has read its table

    def from_table(self, X: Any, option: str, given: Any) -> Any:
        """X, its offset or its strata, as the formula reads them. Where it does not, what was `given` stands."""
        is_table = isinstance(X, dict) or as_frame(X, "X") is not None
        if not (is_table and option in (self.record or ())) or (option != "X" and given is not None):
            return given
        with needing("formulas"):
            from ..storage.model_frame import new_rows
        return new_rows(self.record or {}, X, option)

    def decision_function(self, values: dict[int, Array], X: Any, offset: Any, outputs: Labels) -> Array:
        offset = self.from_table(X, "offset", offset)
        if self.needs_offset and offset is None:
            raise ModelError(
                "This model was fitted with an offset, so pass the new rows' own with offset=, or offset=0 for none. "
                "In cross_validate, a metric(fit, X, y, offset) is given it."
            )
        if (X is not None) != self.takes_matrix:
            raise ModelError(
                f"This model was fitted {'with' if self.takes_matrix else 'without'} a matrix X. Pass the same."
            )
        X, offset = aligned({"X": X, "offset": offset})
        X = self.from_table(X, "X", X)
        offset = in_order(offset, "offset", None if self.takes_matrix else self.columns, outputs, "the fit")
        z = coef = values[self.coef]
        if self.takes_matrix:
            z = self._times(X, coef)
        z = z + (0.0 if self.intercept is None else values[self.intercept].ravel())
        return z if offset is None else z + as_offset(offset, z.shape)

    def _times(self, X: Any, coef: Array) -> Array:
        if _is_blank(X, len(coef)):
            return np.zeros((X.shape[0], *coef.shape[1:]))
        design = as_design(in_training_order(X, self.columns))
        if design.shape[1] != len(coef):
            raise ModelError(f"X has {design.shape[1]} columns, but the model was fitted on {len(coef)}.")
        return design.times(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])


def in_training_order(X: Any, columns: Labels) -> Any:
    """Where both have labels. Further columns are dropped."""
    frame = as_frame(X, "X")
    if frame is None or (order := order_of(frame.columns, columns, "X", "the fit")) is None:
        return X
    _warn_of_unseen_levels(frame, columns)
    return frame[:, order.tolist()].to_native()


def _warn_of_unseen_levels(frame: Any, columns: Sequence[Any]) -> None:
    """Dummies are named like `factor_level`. Only the names tell a new one from any other further column."""
    known = {name for name in columns if isinstance(name, str)}
    flags = {name for name, kind in frame.schema.items() if kind.is_numeric() or kind.is_boolean()}
    for name in (name for name in frame.columns if isinstance(name, str) and name in flags and name not in known):
        prefixes = [name[: end + 1] for end in range(len(name))[::-1] if not name[end].isalnum()]
        levels = next(filter(None, ([own for own in known if own.startswith(prefix)] for prefix in prefixes)), [])
        if levels:
            table = as_real(frame.select([name, *levels]).to_native(), "X")
            if table[:, 0].any() and np.isin(table, (0, 1)).all() and table.sum(axis=1).max() == 1:
                warn(
                    f"X has the column {name!r}, which looks like a level that the fit never saw. Its rows are scored "
                    f"as having none of {some(sorted(levels))}. Leave out those rows, or that column."
                )


def _is_blank(X: Any, width: int) -> bool:
    """A block with no rows, or the single zero with which Dask's `map_blocks` finds the type of a result."""
    shape = getattr(X, "shape", None)
    return shape == (0, width) or (shape == (1, 1) and isinstance(X, np.ndarray) and X.item() == 0)


def predictor_of(model: Model) -> Predictor | None:
    """None unless one loss is `X @ w`, with or without an intercept."""
    losses = [loss for loss in model.losses if loss.own_coef is not None] or model.losses
    if len(losses) != 1 or isinstance(losses[0], PrecisionLoss):
        return None
    loss = losses[0]
    n, k = loss.encoded_y.shape
    designs = [(variable, plain_design(chain, n, k)) for variable, chain in loss.linear_predictor.parts]
    ones = [variable for variable, design in designs if isinstance(design, Ones)]
    others = [(variable, design) for variable, design in designs if not isinstance(design, Ones)]
    if len(others) != 1 or len(ones) > 1 or others[0][1] is None or not others[0][0].ndim:
        return None
    coef, design = others[0]
    columns = model.domain(coef).names(0)
    intercept, takes_matrix = ones[0].uid if ones else None, not isinstance(design, Identity)
    # Where the prediction is z itself the class adds nothing, and a stored fit need not depend on it.
    kind = Loss if type(loss).predict is Loss.predict and not hasattr(loss, "predict_proba") else type(loss)
    return Predictor(kind, coef.uid, intercept, columns, takes_matrix, has_offset(loss), loss.table_encoding)


def nuisance_of(model: Model, point: Point) -> dict[str, Any]:
    """Of the one loss that fits anything by itself: cutpoints, or a baseline hazard."""
    pieces = list({id(p.source): p for p in model.pieces if isinstance(p.function, ProfiledTerm)}.values())
    with np.errstate(all="ignore"):
        return pieces[0].function.nuisance(pieces[0].argument(point)) if len(pieces) == 1 else {}


def has_offset(loss: Loss) -> bool:
    """From `offset=`, or from a constant in an explicit prediction, where `sum()` may have left a 0."""
    constant = loss.linear_predictor.constant
    return constant is not None and (loss.own_coef is not None or bool(constant.any()))
