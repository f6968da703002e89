"""Pictures of paths, selections and fits. Each takes and returns a matplotlib axes. They need the `plot` extra."""

from ..errors import needing

with needing("plot"):
    import matplotlib  # noqa: F401

from .fits import plot_fit
from .selection import plot_cross_validation, plot_inference, plot_path, plot_stability, plot_tuning

__all__ = ["plot_cross_validation", "plot_fit", "plot_inference", "plot_path", "plot_stability", "plot_tuning"]
