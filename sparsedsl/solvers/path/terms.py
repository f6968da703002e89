"""A form's loss and penalty as the compiled loop takes them."""

from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...kernels.blocks import Grouped
from ...kernels.erased import Erased, erase
from ...kernels.path import losses
from ...kernels.path.entrywise import Entrywise
from ...kernels.path.euclidean import EuclideanBlocks
from ...kernels.path.grouped import Blocks
from ...kernels.path.space import CURVATURE, PREDICTION, THETA
from ...kernels.stages import Then
from ...kernels.tree_stages import Euclidean
from ...language.data_term import DataTerm


class NumPyLoss:
    """A loss that is known by its methods, with a diagonal Hessian. The loop returns for each evaluation."""

    coupling = losses.Diagonal()
    stand_in = losses.EntryLoss(coupling, np.empty((0, 0)), 0, 0.0, 0.0)  # so that it is not compiled again

    def __init__(self, loss: DataTerm, offset: Array | None) -> None:
        self.loss, self.offset = loss, offset

    def evaluate(self, samples: Array, state: Any) -> None:
        loss, (n, k) = self.loss, self.loss.shape
        by_output = samples.reshape(len(samples), k, -1)[:, :, :n]  # without the constraints' samples
        z = by_output[PREDICTION].T + (0.0 if self.offset is None else self.offset)
        state["loss"] = value = loss.value(z) if loss.largest(z) < np.inf else np.inf  # a flat step can overflow
        state["size"], state["room"] = abs(value), np.inf
        if np.isfinite(value):
            by_output[THETA], by_output[CURVATURE] = loss.gradient(z).T, loss.curvature(z).diagonal.T


def loss_kind(form: Form) -> Any:
    """None if the loop cannot follow the way in which the loss couples its predictions."""
    loss = form.loss
    if (kind := loss.compiled()) is None:
        return NumPyLoss(loss, form.offset) if loss.curvature(np.zeros(loss.shape)).is_diagonal else None
    if form.offset is not None:
        kind.data[losses.OFFSET].reshape(loss.shape[::-1])[:] += form.offset.T
    return kind


def padded(loss: Any, outputs: int, count: int) -> Any:
    """With so many more samples, which have no weight."""
    if not count or isinstance(loss, NumPyLoss):
        return loss
    data = np.pad(loss.data.reshape(len(loss.data), outputs, -1), [(0, 0), (0, 0), (0, count)])
    return loss._replace(data=data.reshape(len(data), -1))


def penalty_kind(penalty: Regulariser) -> Any:
    if penalty.is_entrywise:
        return Entrywise()
    blocks, (count, k), stages = penalty.blocks, penalty.shape, penalty.group_stages
    starts, rows = (
        (blocks.starts, blocks.rows) if isinstance(blocks, Grouped) else (np.arange(count + 1), np.arange(count))
    )
    size = int(penalty.heights.max()) * k
    lists = np.arange(len(starts) - 1), np.empty(size, np.uint64), np.empty(size, np.int64)
    if len(stages) == 1 and isinstance(stages[0], Euclidean):
        groups = int((stages[0].spans[:, 1] - stages[0].spans[:, 0]).max())
        return EuclideanBlocks(stages[0], starts, rows, *lists, np.empty((4, max(size, groups + 1))))
    return Blocks(erase(reduce(Then, stages), size), starts, rows, *lists, np.empty((4, size)))


def explained(kind: Any) -> AbstractContextManager[None]:
    """For kernels that take the penalty's kind, in which a user's function may fail."""
    return kind.stage.explaining() if isinstance(getattr(kind, "stage", None), Erased) else nullcontext()


def on_whole_blocks(kind: Any, rows: Array) -> Any:
    """The kind on some rows, which are numbered as they come. They cut through no block."""
    numbers = np.full(len(kind.rows), -1)
    numbers[rows] = np.arange(len(rows))
    own = numbers[kind.rows]
    held = (own[kind.starts[:-1]] >= 0).nonzero()[0]
    assert (kind.starts[held + 1] - kind.starts[held]).sum() == len(rows)
    return kind._replace(rows=own, held=held)


def entry_table(penalty: Regulariser) -> Array:
    """The rows from L1 to ALWAYS of the loop's table, for all of x. It has one column if the outputs are alike."""
    (lower, upper), restless = penalty.bounds or (-np.inf, np.inf), ~penalty.covered
    if penalty.bounds is not None:
        restless = restless & (lower != 0) & (upper != 0) | (lower > 0) | (upper < 0)
    weights = (0.0 if own is None else own for own in (penalty.l1, penalty.ridge))
    rows = *weights, lower, upper, penalty.joint, restless | penalty.needed[:, None]
    table = np.empty((len(rows), *np.broadcast(*rows).shape))
    for number, own in enumerate(rows):
        table[number] = own
    return table


def has_known_conjugate(penalty: Regulariser, projected: Array) -> bool:
    """Whether the loop can bound the conjugate, once the dual point is orthogonal to the `projected` rows."""
    if not all(placed.atom.has("dual_norm") for placed in penalty.opaque):
        return False
    unbounded = penalty.unpenalised
    if penalty.bounds is not None:
        unbounded = unbounded & (np.isinf(penalty.bounds[0]) | np.isinf(penalty.bounds[1]))
    return np.count_nonzero(unbounded) == np.count_nonzero(unbounded[projected])
