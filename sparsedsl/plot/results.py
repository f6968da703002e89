"""What the pictures read of each result. The results call the pictures, so they are known here by shape alone."""

from collections.abc import Iterator
from typing import Any, Protocol

from ..arrays import Array
from ..compiler.model import Model
from ..language.expressions import Point


class Origin(Protocol):
    @property
    def model(self) -> Model: ...
    @property
    def point(self) -> Point: ...


class Fit(Protocol):
    objective: float
    gap: float
    violation: float
    history: list[dict[str, float]]
    main_id: int | None
    axis_labels: list[Any]

    @property
    def coef(self) -> Array: ...
    @property
    def active_groups(self) -> list[Any]: ...
    @property
    def predictor(self) -> Any: ...
    @property
    def origin(self) -> Origin | None: ...
    def origin_for(self, what: str) -> Origin: ...


class Path(Protocol):
    parameter: str
    values: Array

    def __getitem__(self, index: int) -> Fit: ...
    def __iter__(self) -> Iterator[Fit]: ...


class CrossValidation(Protocol):
    parameter: str
    all_values: Array
    best_value: float
    one_se_value: float

    @property
    def mean(self) -> Array: ...
    @property
    def std_error(self) -> Array: ...
    @property
    def grid_axes(self) -> list[tuple[str, Array, float]]: ...
    @property
    def best_setting(self) -> tuple[int, ...]: ...


class Stability(Protocol):
    features: Array
    feature_names: list[Any]
    groups: dict[Any, float]
    resamples: int


class Tuning(Protocol):
    losses: Array


class Inference(Protocol):
    estimate: Array
    lower: Array
    upper: Array
    p_value: Array
    level: float

    def name_of(self, place: int) -> tuple[Any, ...]: ...
