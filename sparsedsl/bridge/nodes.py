"""What a node of a cvxpy expression is, and how its linear atoms move entries about.

Atoms are told apart by their names, since releases of cvxpy export different classes.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets, read_only
from ..errors import ModelError
from ..language.linear_maps import Gather

_ALIASES = {
    "addexpression": "add",
    "negexpression": "negate",
    "mulexpression": "matmul",
    "divexpression": "divide",
    "huberatom": "huber",
    "pnormapprox": "pnorm",
    "powerapprox": "power",
}
# Each entry of their value is one entry of an argument, or zero.
REARRANGING = {
    *("index", "special_index", "reshape", "transpose", "promote", "broadcast_to", "conj", "real"),
    *("hstack", "vstack", "concatenate", "diag_vec", "diag_mat", "upper_tri", "nonneg_wrap", "nonpos_wrap"),
    *("psd_wrap", "symmetric_wrap"),
}
BILINEAR = {"multiply", "divide", "matmul", "kron", "conv", "convolve"}
LINEAR = REARRANGING | BILINEAR | {"add", "negate", "sum", "cumsum", "trace"}
_LONGEST = 120
_OWN_TERM = "Write it as a sparsedsl.Penalty with its prox, or solve with cvxpy"
_INSTEAD = {
    "sigma_max": "Bound it by a variable t, with bmat([[t * I, X], [X.T, t * I]]) >> 0",
    "lambda_max": "Bound it by a variable t, with t * I - X >> 0",
    "matrixfrac": "Bound it by a variable t, with bmat([[P, x], [x.T, t]]) >> 0",
    "tr_inv": "Minimise trace(Y), with bmat([[X, I], [I, Y]]) >> 0",
    "geo_mean": "Maximise sum(log(x)), which has the same maximiser",
    "geomean": "Maximise sum(log(x)), which has the same maximiser",
    "geomeanapprox": "Maximise sum(log(x)), which has the same maximiser",
    "pnorm": "Use a norm with p >= 1",
    "xexp": "Write exp(x) or entr(x) in its place",
}


def kind(node: Any) -> str:
    """A user's own subclass has no kind, since it may compute anything."""
    name = type(node).__name__.lower()
    return _ALIASES.get(name, name) if type(node).__module__.startswith("cvxpy.") else ""


def is_symmetric(variable: Any) -> bool:
    return any(variable.attributes[name] for name in ("symmetric", "PSD", "NSD")) and variable.ndim == 2


def unknown(node: Any, reason: str = "") -> ModelError:
    reason = reason or f"It is none of the terms that sparsedsl has. {_INSTEAD.get(kind(node), _OWN_TERM)}"
    text = " ".join(str(node).split())
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"
    name = kind(node) or type(node).__name__
    return ModelError(f"sparsedsl does not recognise this cvxpy {name}: {text}. {reason}.")


@lru_cache(maxsize=4)
def _numbered(shape: Shape) -> Array:
    return read_only(np.arange(1.0, math.prod(shape) + 1).reshape(shape))


def sources(node: Any) -> Array:
    """Each entry's position among a rearranging atom's arguments, flat in C order and end to end; -1 for a zero.

    The atom itself moves numbered entries, so its Fortran order needs no thought here.
    """
    starts = offsets([argument.size for argument in node.args])
    numbers = [
        _numbered(a.shape) + start if start else _numbered(a.shape) for a, start in zip(node.args, starts, strict=False)
    ]
    return dense(node.numeric(numbers)).reshape(node.shape).astype(np.int64) - 1


def reduced_axes(node: Any) -> tuple[int, ...]:
    axis, count = getattr(node, "axis", None), node.args[0].ndim
    return tuple(range(count)) if axis is None else tuple(int(a) % count for a in np.atleast_1d(axis))


def spread(node: Any, values: Array) -> Array:
    """For an atom that reduces along axes: the value of each argument's entry is that of the entry it goes into."""
    shape, axes = node.args[0].shape, reduced_axes(node)
    return np.broadcast_to(values.reshape([1 if i in axes else size for i, size in enumerate(shape)]), shape)


def jacobian(node: Any, place: int, arguments: list[Any]) -> Any:
    """The sparse matrix, in C order, of an atom that is linear in one argument. The others are given."""
    import cvxpy as cp

    if kind(node) == "sum":
        return Gather(spread(node, np.arange(node.size)).ravel(), node.size).matrix.T.tocsr()
    if kind(node) == "trace" and node.args[0].ndim == 2:
        return sp.csr_array(np.eye(node.args[0].shape[0]).reshape(1, -1))
    probe = cp.Variable(node.args[place].shape)
    probe.value = np.random.default_rng(0).standard_normal(probe.shape)
    copy = node.copy([probe if i == place else cp.Constant(value) for i, value in enumerate(arguments)])
    try:
        gradient = copy.grad[probe]
        matrix = sp.csr_array(gradient if sp.issparse(gradient) else np.reshape(gradient, (probe.size, node.size)))
        rows, columns = (np.arange(e.size).reshape(e.shape, order="F").ravel() for e in (node, probe))
        matrix = matrix.T.tocsr()[rows][:, columns]
    except Exception as error:
        raise unknown(node, "cvxpy gives no matrix for it. Write it as a matrix times the variable") from error
    expected = dense(copy.value).ravel()
    if np.abs(matrix @ np.ravel(probe.value) - expected).max() > 1e-10 * np.abs(expected).max():
        raise unknown(node, "cvxpy's matrix for it does not match its value. Write it as a matrix times the variable")
    return matrix


def dense(value: Any) -> Array:
    return np.asarray(value.toarray() if sp.issparse(value) else value)
