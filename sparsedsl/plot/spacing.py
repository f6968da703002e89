"""Labels that keep clear of each other. They decide when they are drawn, since only then is the axes' size known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter
from matplotlib.transforms import Bbox

_HEIGHT, _GAP = 1.13, 0.4  # of a line of text, and between labels in one line, in font sizes


class SpacedTicks(Formatter):
    """Another formatter's labels, less those that would touch another. `weights`, one a tick, say which to keep."""

    def __init__(self, ruler: Any, weights: Any = None) -> None:
        self.inner, self.weights = ruler.get_major_formatter(), weights
        ruler.set_major_formatter(self)

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.inner(x, pos)

    def format_data_short(self, value: float) -> str:
        return self.inner.format_data_short(value)

    def get_offset(self) -> str:
        return self.inner.get_offset()

    def format_ticks(self, values: Any) -> list[str]:
        ruler: Any = self.axis
        texts, sample, is_x = (
            self.inner.format_ticks(values),
            ruler.get_major_ticks(1)[0].label1,
            ruler.axis_name == "x",
        )
        (low, high), font = ruler.get_transform().transform(ruler.get_view_interval()), sample.get_fontproperties()
        shares = (ruler.get_transform().transform(np.asarray(values, float)) - low) / (high - low)
        places = shares * ruler.axes.bbox.size[0 if is_x else 1] * 72 / ruler.axes.figure.dpi
        sizes = np.full(len(texts), _HEIGHT * font.get_size_in_points())
        if is_x and not sample.get_rotation():
            are_formulas = [sample.get_parse_math() and text.startswith("$") for text in texts]
            pairs = zip(texts, are_formulas, strict=True)
            sizes = _GAP * sizes + [text_to_path.get_text_width_height_descent(t, font, math)[0] for t, math in pairs]
        weights = self.weights if np.shape(self.weights) == (len(texts),) else np.zeros(len(texts))
        kept = np.zeros(len(texts), bool)
        for i in np.argsort(-weights, kind="stable"):
            touches = np.abs(places - places[i]) < (sizes + sizes[i]) / 2
            kept[i] = bool(texts[i]) and abs(shares[i] - 0.5) < 0.5 + 1e-9 and not (kept & touches).any()
        return [text if is_kept else "" for text, is_kept in zip(texts, kept, strict=True)]


class SpacedLabel(Annotation):
    """At the first of its `places` that is clear of the `earlier` labels, and hidden if none is.

    A place is an offset in points, with a horizontal and a vertical alignment. A label that the layout makes no
    room for must also lie within its axes.
    """

    def __init__(
        self, text: str, point: Any, places: Sequence[Any], earlier: Sequence["SpacedLabel"], **style: Any
    ) -> None:
        super().__init__(text, point, places[0][0], textcoords="offset points", clip_on=False, **style)
        self.set(ha=places[0][1], va=places[0][2])
        self.places, self.earlier, self.room = places, list(earlier), Bbox.null()

    def draw(self, renderer: Any) -> None:
        frame: Any = self.axes and self.axes.bbox
        taken = [label.room for label in self.earlier if label.get_visible()]
        for offset, across, up in self.places:
            self.set(visible=True, position=offset, ha=across, va=up)
            self.room = self.get_window_extent(renderer).padded(renderer.points_to_pixels(0.5))
            is_within = self.get_in_layout() or all(frame.contains(*corner) for corner in self.room.get_points())
            if is_within and not self.room.count_overlaps(taken):
                super().draw(renderer)
                return
        self.set_visible(False)
