"""Which of a model's variables make predictions, and for which columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..arrays import Array
from ..compiler.layout import plain_design
from ..compiler.model import Model
from ..errors import ModelError, some
from ..language.loss import Loss, as_offset
from ..storage.design import Identity, Ones
from ..storage.reading import as_design, as_frame, check_same_rows


@dataclass(frozen=True)
class Predictor:
    """It holds the ids of variables and the loss's class, and no training data."""

    loss: type[Loss]
    coef: int
    intercept: int | None
    columns: Sequence[Any] | None
    takes_matrix: bool

    def decision_function(self, values: dict[int, Array], X: Any, offset: Any) -> Array:
        check_same_rows({"X": X, "offset": offset})
        z = coef = values[self.coef]
        if (X is not None) != self.takes_matrix:
            raise ModelError(
                f"This model was fitted {'with' if self.takes_matrix else 'without'} a matrix X. Pass the same."
            )
        if self.takes_matrix:
            design = as_design(self._in_training_order(X))
            if design.shape[1] != len(coef):
                raise ModelError(f"X has {design.shape[1]} columns, but the model was fitted on {len(coef)}.")
            z = design.times(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])
        z = z + (0.0 if self.intercept is None else values[self.intercept].ravel())
        return z if offset is None else z + as_offset(offset, z.shape)

    def _in_training_order(self, X: Any) -> Any:
        frame = as_frame(X, "X")
        if frame is None or self.columns is None or list(frame.columns) == list(self.columns):
            return X
        place = {label: position for position, label in enumerate(frame.columns)}
        if missing := [label for label in self.columns if label not in place]:
            raise ModelError(f"X lacks the columns {some(missing)}. To match columns by position, pass an array.")
        return frame[:, [place[label] for label in self.columns]].to_native()


def predictor_of(model: Model) -> Predictor | None:
    """None unless one loss is `X @ w`, with or without an intercept."""
    losses = [loss for loss in model.losses if loss._coef is not None] or model.losses
    if len(losses) != 1:
        return None
    loss = losses[0]
    n, k = loss._targets.shape
    designs = [(variable, plain_design(chain, n, k)) for variable, chain in loss._z._parts]
    ones = [variable for variable, design in designs if isinstance(design, Ones)]
    others = [(variable, design) for variable, design in designs if not isinstance(design, Ones)]
    if len(others) != 1 or len(ones) > 1 or others[0][1] is None or not others[0][0].ndim:
        return None
    coef, design = others[0]
    columns = model.domain(coef).names(0)
    return Predictor(type(loss), coef._id, ones[0]._id if ones else None, columns, not isinstance(design, Identity))
