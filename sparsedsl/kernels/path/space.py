"""All that the loop remembers. It lies in arrays, so that the loop can return between two steps and go on.

Each row of x in the working set has a *place*, and its entries are `place * outputs + output`. The places come in three
nested stretches from 0: the `free` rows, the `known` rows on which steps are taken, and all that are `held`.
"""

from typing import NamedTuple

import numba
import numpy as np

from ...arrays import Array

# The rows of `Space.table`, each with a value an entry. They move with their places.
(
    POINT,  # the best x so far
    BASE,  # the centre of the quadratic model
    GRADIENT,  # the loss's, at BASE
    TRIAL,  # the model's minimiser, as far as it has been found
    L1,
    RIDGE,
    LOWER,
    UPPER,
    JOINT,  # 1 where a group reaches the entry
    ALWAYS,  # 1 where zero is no resting place
    SIZE,  # of the column's entries before centring, which sets their rounding errors
    DIAGONAL,  # of the Hessian
    SHARE,  # of a block's largest eigenvalue in its trace, at its first entry; 0 until it is known
    MEMBER,  # 1 + the entry's position in the Cholesky factor, or 0
    WORK,
    MOVE,
    ANSWERS,  # from here on, each point's x and its gradient; in a free row, the move after which that gradient holds
) = range(17)

# The rows of `Space.samples`, each with a value an output and sample, one output after another.
PREDICTION, THETA, CURVATURE = 0, 1, 2  # the curvature has two: the diagonal, and the shares that couple it

# How many earlier points a start is extrapolated from.
HISTORY = 3
# How many sweeps Anderson acceleration combines.
MEMORY = 8

STARTING, STEPPING, EVALUATING, EVALUATED = range(4)
DONE, PAUSED, NO_ROOM, DUAL_STEP, LOSS = range(5)
OPEN, SOLVED, STALLED, OUT_OF_STEPS = range(4)


def _record(integers: str, reals: str, flags: str = "") -> np.dtype:
    kinds = (integers, np.int64), (reals, np.float64), (flags, np.bool_)
    fields = [(name, kind) for names, kind in kinds for name in names.split()]
    return np.dtype((np.record if numba.config.DISABLE_JIT else np.void, fields), align=True)  # attributes are slow


STATE = _record(
    "samples outputs width free known held built diagonals members point end left phase steps idle slow failures "
    "most_rounds rows_at_once explicit_size implicit_size implicit_room stride listed factor_need seed patience "
    "horizon wanted local constraints",
    "l1 groups ridge tol atol objective loss squares linear room size offset_size steepness moved_cost penalty gap "
    "least_gap digit rounding shrink damping caution jitter least_jitter reduction first_reduction nearly work "
    "pause_at step_work step_cost dual_cost sweeps sweep_cost row_cost product_share hessian_waste factor_waste "
    "most_entries gauge excess augmented violation feasibility per_move slope_unit curvature_unit model_rounding "
    "least_rough_pivot",
    "is_quadratic is_rough is_proven has_newton trusts_start is_explicit has_factor is_factor_old is_guess has_fallen "
    "has_sparse_gram is_exact asks_for_loss",
)
"""
width:        the outputs that one Hessian spans: 1 where they share it.
built:        the places in the Hessian.
local:        the first of the table's last rows, which hold the correlations within each short block.
members:      the entries in its Cholesky factor.
l1, groups, ridge: the multiples of those parts of the penalty at the present point.
gauge:        the dual norm of the gradient, or 1 if that is more.
excess:       during continuation, the factor by which l1 and groups exceed the point's own; else 1.
constraints:  how many samples, the last ones, are those of `multipliers.py`. `augmented` is their part of the loss.
feasibility:  the violation that is allowed.
is_exact:     whether the Hessian is found in double precision. It is from the first sign that single is too coarse.
per_move:     scales the implicit model's predictions. Its curvature is in `curvature_unit`, or 0 if unrounded.
squares, linear, room, size: see `losses.py`.
work:         a count of effort, in units of about a nanosecond. Choices of method rest on it, and never on a clock.
step_cost:    the usual work of the loop's own steps. Past `dual_cost`, it asks for steps on the dual.
sweeps:       how many the last step needed that had no factor.
"""

REPORT = _record(
    "status iterations most_steps",
    "l1 groups ridge own latest earlier earliest loss objective gap rounding shrink violation",
)
"""One a point. `own` to `earliest` are the shares of its own answer and of the three before it in its start."""


class Space(NamedTuple):
    table: Array
    rows: Array  # each place's row of the penalty
    places: Array  # and the reverse
    samples: Array
    frozen: Array  # the curvature that the model has
    image: Array  # see `image.py`
    implicit: Array
    panel: Array  # vectors over the samples, whose products with the columns are wanted
    by_output: Array  # such products
    small: Array  # room for small systems
    hessian: Array  # row (place * width + output) * width + other output, column other place
    factor: Array  # upper, by rows
    order: Array  # the blocks to sweep, and the factor's entries
    memory: Array  # the last sweeps' results, steps and images
    implicit_memory: Array
    limits: Array  # of the constraints
