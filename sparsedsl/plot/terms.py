"""One term of a formula, as its contribution to z."""

from itertools import product
from typing import Any

import numpy as np

from ..errors import ModelError, some
from .drawing import AS_TEXT, COLOURS, GREY, axes, label, legend, name_ticks
from .results import Fit

_POINTS = 200
_MOST_CURVES = 100


def draw_term(fit: Fit, term: str, ax: Any) -> Any:
    """A curve along its one numeric column, for each level of its factors; or else its coefficients by level."""
    from ..storage.encoding import encoded
    from ..storage.tables import Table

    if fit.predictor is None or fit.predictor.record is None:
        raise ModelError("term= is for a loss that from_formula made. Leave it out.")
    encoding = fit.predictor.record["X"]
    alone = [name for name, reads in encoding["reads"].items() if reads == [term]]
    if not (terms := [term] if term in encoding["terms"] else alone):
        raise ModelError(
            f"{term!r} is neither a term nor a column that has one. The terms are {some(encoding['terms'])}."
        )
    names, place = (
        [name for own in terms for name in encoding["names"][own]],
        {n: i for i, n in enumerate(fit.axis_labels[0] or ())},
    )
    coef, reads = fit.coef[[place[name] for name in names]].reshape(len(names), -1), encoding["reads"][terms[0]]
    factors = {text for own in terms for text, _ in encoding["terms"][own]} & encoding["levels"].keys()
    levels = {name: encoding["levels"][text] for name in reads for text in (name, f"C({name})") if text in factors}
    along, ax = [name for name in reads if name not in levels], axes(ax)
    is_curve = len(along) == 1 and encoding["columns"][along[0]] is not None and len(levels) == len(factors)
    outputs = [()] if coef.shape[1] == 1 else [(own,) for own in fit.axis_labels[1] or range(coef.shape[1])]
    if is_curve and np.prod([len(own) for own in levels.values()]) <= _MOST_CURVES:
        low, high = encoding["columns"][along[0]]
        x, cells = np.linspace(low, high, _POINTS), list(product(*levels.values()))
        grid = {name: [cell[i] for cell in cells for _ in x] for i, name in enumerate(levels)}
        values = encoded(encoding, Table(grid | {along[0]: np.tile(x, len(cells))}), terms) @ coef
        curves, marks = values.reshape(len(cells), _POINTS, -1).transpose(0, 2, 1).reshape(-1, _POINTS), {}
        titles = [cell + output for cell in cells for output in outputs]
        ax.set_xlabel(label(along[0]), **AS_TEXT)
    else:
        x, curves, titles, marks = np.arange(len(names)), coef.T, outputs, {"marker": "o", "linestyle": "none"}
        name_ticks(ax.xaxis, next(iter(levels.values())) if len(levels) == len(reads) == len(terms) == 1 else names)
        ax.set_xlabel(label(term), **AS_TEXT)
    styles = [{"color": COLOURS[i] if len(curves) <= len(COLOURS) else GREY, **marks} for i in range(len(curves))]
    ax.plot(x[[0, -1]], [0, 0], color="black", linewidth=0.5)
    for curve, style in zip(curves, styles, strict=True):
        ax.plot(x, curve, **style)
    if 1 < len(curves) <= len(COLOURS):
        legend(ax, [(", ".join(map(label, title)), style) for title, style in zip(titles, styles, strict=True)])
    ax.set_ylabel("contribution to z")
    return ax
