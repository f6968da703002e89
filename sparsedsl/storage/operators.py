"""Testing a LinearOperator, whose entries cannot be read. A gap is only as true as its adjoint."""

from typing import Any

import numpy as np

from ..arrays import Array, inner
from ..errors import ModelError
from .design import matrix_shape

_DOUBLE, _SINGLE = 1e-9, 1e-4  # the mismatch that is put down to rounding, in each precision


def checked_operator(operator: Any, what: str = "X") -> Any:
    """The same operator, if on random vectors it is real and finite, and its `rmatvec` is its adjoint."""
    (n, p), rng = matrix_shape(operator.shape, what), np.random.default_rng(0)
    v, u = rng.uniform(-2, 2, (p, 1)), rng.uniform(-2, 2, (n, 1))
    image, adjoint = _applied(operator, "matmat", v, what), _applied(operator, "rmatmat", u, what)
    is_single = any(getattr(own, "dtype", None) in (np.float16, np.float32) for own in (operator, image, adjoint))
    image, adjoint = image.astype(float), adjoint.astype(float)
    forwards, backwards = inner(u, image), inner(v, adjoint)
    allowed = (_SINGLE if is_single else _DOUBLE) * np.sqrt(inner(image, image) + inner(adjoint, adjoint))
    if abs(forwards - backwards) > allowed:
        raise ModelError(
            f"{what} is a LinearOperator whose rmatvec is not the adjoint of its matvec: for random u and v, "
            f"u @ matvec(v) is {forwards:.10g} and rmatvec(u) @ v is {backwards:.10g}. Make rmatvec "
            "multiply by the transpose, with the same scaling and boundaries. If it rounds to float32, give that dtype."
        )
    return operator


def _applied(operator: Any, method: str, operand: Array, what: str) -> Array:
    name = method.replace("matmat", "matvec")
    try:
        result = np.asarray(getattr(operator, method)(operand.copy()))
    except Exception as error:
        raise ModelError(
            f"{what} is a LinearOperator whose {name} raised {type(error).__name__}: {error}. It needs a matvec and "
            "its adjoint rmatvec, and each must take both a vector and a matrix of one column."
        ) from error
    if result.dtype.kind not in "biuf":
        raise ModelError(
            f"{what} must hold real numbers, but its {name} returns {result.dtype}. Stack the real and imaginary parts "
            "of a complex operator and of y, or return the real part if the other is only rounding."
        )
    if not np.isfinite(result).all():
        raise ModelError(f"{what} is a LinearOperator whose {name} returns NaN or inf. Its entries must be finite.")
    return result
