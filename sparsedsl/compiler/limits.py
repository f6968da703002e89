"""Placing the bounds on counts in x."""

import numpy as np

from ..atoms.counts import Count
from ..errors import ModelError
from ..form.limit import Limit
from .layout import Layout
from .model import Model


def placed_limits(model: Model, layout: Layout) -> list[Limit]:
    limits = []
    for piece in model.pieces:
        if not isinstance(piece.function, Count):
            continue
        name = type(piece.source).__name__
        if piece.price not in model.counts:
            raise ModelError(
                f"{name} is a count, which is not convex. It can only stand alone in a constraint, with no multiplier: "
                f"solve(loss, [{name}(...) <= k]). In the objective, use a norm such as L1 or GroupNorm."
            )
        if (placement := layout.placement(piece.expression)) is None:
            raise ModelError(
                f"{name} counts distinct entries of variables that have no latent groups, and {piece.expression} is "
                "not such. Make what you count a Variable, and write the rest of the model in terms of it."
            )
        limits.append(Limit(piece.function, piece.function.units(placement.positions), model.counts[piece.price]))
    if limits and model.budgets:
        raise ModelError("No solver bounds both a count and another term. Move that term into the objective.")
    if limits and model.nonconvex:
        raise ModelError(f"No solver bounds a count under {model.nonconvex[0].function.name}. Use a convex loss.")
    if len(limits) > 1 and np.bincount(np.concatenate([limit.positions.ravel() for limit in limits])).max() > 1:
        raise ModelError("Two counts share an entry, and no solver takes that. Keep one, or count separate entries.")
    return limits
