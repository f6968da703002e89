"""cvxpy's variables, parameters, constants and affine expressions, as ours."""

import math
import operator
from collections.abc import Callable, Hashable
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError
from ..language.expressions import Variable
from ..language.linear_maps import Mix, Product
from ..language.scalars import Parameter, Scalar
from ..storage.design import Design
from ..storage.reading import as_design, as_real
from .affine import Affine, Part, added, compact, joined
from .nodes import BILINEAR, LINEAR, REARRANGING, dense, jacobian, kind, sources, unknown

_ARITHMETIC = {"add": operator.add, "multiply": operator.mul, "divide": operator.truediv}


class Reader:
    """One reading of a problem. `variables` and `parameters` are ours, by the id of cvxpy's.

    `frozen` has each cvxpy parameter whose value went into the model's data, with a copy of that value.
    """

    def __init__(self, variables: dict[int, Variable], parameters: dict[int, Parameter]) -> None:
        self.variables, self.parameters = dict(variables), parameters
        self.pending: list[Any] = []  # cvxpy constraints that bound the variables which `bounding` has added
        self._kept: list[Any] = []  # nodes that the problem does not hold, whose ids must stay theirs
        self.frozen: dict[int, tuple[Any, Any]] = {}
        self._affine: dict[int, Affine] = {}
        self._is_affine: dict[int, bool] = {}
        self._designs: dict[Hashable, list[tuple[Any, Design]]] = {}

    def bounding(self, shape: tuple[int, ...], constraints: Callable[[Any], list[Any]]) -> Any:
        """A new cvxpy variable, under the constraints that a function gives for it."""
        import cvxpy as cp

        variable = cp.Variable(shape)
        self.variables[variable.id] = Variable(shape, f"bound_{len(self.variables)}")
        self.pending += (own := constraints(variable))
        self._kept += [variable, *own]
        return variable

    def matrix(self, node: Any) -> Any:
        """A constant's value, which stays sparse if it is."""
        for parameter in node.parameters():
            if parameter.value is None:
                raise ModelError(f"The cvxpy parameter {parameter.name()} has no value. Set its .value first.")
            if parameter.id not in self.frozen:
                self.frozen[parameter.id] = (
                    parameter,
                    parameter.value.copy() if parameter.ndim else float(parameter.value),
                )
        if node.is_complex():
            raise unknown(node, "It is complex. Write out its real and imaginary parts")
        value = node.value
        value = value if sp.issparse(value) else as_real(value, "A cvxpy constant")
        return value.copy() if node.parameters() else value  # a fit must outlast a change in place

    def array(self, node: Any, may_be_infinite: bool = False) -> Array:
        values = dense(self.matrix(node)).astype(float, copy=False).reshape(node.shape)
        if (np.isnan(values) if may_be_infinite else ~np.isfinite(values)).any():
            raise ModelError(f"A cvxpy constant of shape {node.shape} holds NaN or inf. Drop or impute such entries.")
        return values

    def scalar(self, node: Any) -> Scalar | float | None:
        """Of a constant that repeats one number: arithmetic on our parameters where it is arithmetic on cvxpy's."""
        name = kind(node)
        if name in ("promote", "broadcast_to", "reshape"):
            return self.scalar(node.args[0])
        if not node.parameters():
            return float(value) if not (value := compact(self.array(node))).ndim else None
        if name in ("parameter", "callbackparam"):
            return self.parameters.get(node.id)
        if name not in (*_ARITHMETIC, "negate", "power"):
            return None
        operands: list[Any] = [self.scalar(argument) for argument in node.args]
        if any(operand is None for operand in operands):
            return None
        if name == "power":
            return operands[0] ** self.exponent(node)
        return -operands[0] if name == "negate" else reduce(_ARITHMETIC[name], operands)

    def exponent(self, power: Any) -> float:
        return float(self.array(power.p))

    def is_affine(self, node: Any) -> bool:
        """Stricter than cvxpy's test, which passes `0 * norm(w)`."""
        if id(node) not in self._is_affine:
            name = kind(node)
            if node.is_constant() or name == "variable":
                return True
            self._kept.append(node)
            is_linear = name in LINEAR and (name not in BILINEAR or self.varying(node) is not None)
            self._is_affine[id(node)] = is_linear and all(map(self.is_affine, node.args))
        return self._is_affine[id(node)]

    @staticmethod
    def varying(node: Any) -> int | None:
        """Which of its arguments an atom is linear in, if only one is not constant."""
        places = [place for place, argument in enumerate(node.args) if not argument.is_constant()]
        return places[0] if len(places) == 1 and (kind(node), places[0]) != ("divide", 1) else None

    def factor(self, node: Any, place: int) -> Array:
        """By what an entrywise product or quotient multiplies its varying argument."""
        other = self.array(node.args[1 - place])
        if kind(node) == "divide" and not other.all():
            raise unknown(node, "It divides by zero")
        return np.broadcast_to(1 / other if kind(node) == "divide" else other, node.shape)

    def jacobian(self, node: Any, place: int) -> Any:
        return jacobian(node, place, [None if i == place else self.matrix(a) for i, a in enumerate(node.args)])

    def affine(self, node: Any) -> Affine:
        if id(node) not in self._affine:
            self._kept.append(node)
            self._affine[id(node)] = self._read(node)
        return self._affine[id(node)]

    def _read(self, node: Any) -> Affine:
        name, shape = kind(node), node.shape
        if node.is_constant():
            return Affine(shape, (), compact(self.array(node)) if node.size else np.zeros(()))
        if name == "variable":
            return Affine(shape, (Part(self.variables[node.id]),))
        if name == "add":
            return added([self.affine(argument) for argument in node.args], shape)
        if name in REARRANGING:
            pieces, positions = [self.affine(argument) for argument in node.args], sources(node)
            picked = (pieces[0] if len(pieces) == 1 else joined(pieces)).gathered(np.maximum(positions, 0))
            return picked.scaled(1.0 * (positions.ravel() >= 0)) if positions.min() < 0 else picked
        place = self.varying(node)
        assert place is not None
        x = self.affine(node.args[place])
        if name == "negate":
            return x.scaled(-1.0)
        if name in ("multiply", "divide"):
            return x.broadcast(shape).scaled(compact(self.factor(node, place)))
        if name == "matmul" and all(argument.ndim in (1, 2) for argument in node.args):
            matrix = self.matrix(node.args[1 - place])
            return (self._times(matrix, x) if place else self._times(matrix.T, x.transposed()).transposed()).reshaped(
                shape
            )
        return x.mapped(Mix(self.jacobian(node, place)), shape)

    def _times(self, matrix: Any, x: Affine) -> Affine:
        rows = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
        shape = (rows.shape[0], *x.shape[1:])
        if rows.shape[1] == 1 and (dense(rows) == 1).all():  # how cvxpy and its users broadcast an intercept
            return x.broadcast(shape)
        return x.mapped(Product(self.design(rows), math.prod(x.shape[1:])), shape)

    def design(self, matrix: Any) -> Design:
        """One design for equal matrices, so that `X @ w` is the same map wherever it is written."""
        sample = matrix.nnz if sp.issparse(matrix) else matrix[0].tobytes()
        alike = self._designs.setdefault((matrix.shape, sample), [])
        for other, design in alike:
            if are_equal(matrix, other):
                return design
        alike.append((matrix, as_design(matrix, "A cvxpy matrix")))
        return alike[-1][1]


def are_equal(a: Any, b: Any) -> bool:
    if sp.issparse(a) and sp.issparse(b):
        return not (a != b).nnz
    return a is b or bool(np.array_equal(a, b))
