"""Pictures of paths, selections and fits. Each takes and returns a matplotlib axes. They need the `plot` extra."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install sparsedsl's `plot` extra.") from error

from .fits import plot_fit
from .selection import plot_cross_validation, plot_path, plot_stability

__all__ = ["plot_cross_validation", "plot_fit", "plot_path", "plot_stability"]
