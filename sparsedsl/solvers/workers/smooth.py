"""The part of the DataTerm protocol that the terms of this package leave out."""

from typing import Any, NoReturn

from ...arrays import Array
from ...language.curvature import Curvature
from ...language.data_term import DataTerm


class ScaledLoss(DataTerm):
    """It is made from a form that is already scaled, and lasts for one solve. `has` says what else it offers."""

    def admitted(self, theta: Array) -> Array:
        return theta

    def curvature(self, z: Array) -> Curvature:
        self._lacks("curvature")

    def conjugate(self, theta: Array) -> float:
        self._lacks("conjugate")

    def scaled(self, factor: float) -> DataTerm:
        self._lacks("scaled")

    def to_cvxpy(self, z: Any) -> Any:
        self._lacks("to_cvxpy")

    def _lacks(self, method: str) -> NoReturn:
        raise TypeError(f"{type(self).__name__} has no {method}")
