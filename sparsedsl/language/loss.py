"""The protocol that built-in losses and users' own share."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..arrays import EPS, Array, Shape, read_only
from ..errors import ModelError, needing, plain, some
from ..storage.client_budget import is_dask_array
from ..storage.columns import are_constant
from ..storage.deferred import Deferred, Weights
from ..storage.design import Design, Ones
from ..storage.labels import Labels, aligned, column_labels, in_order, leading, row_index
from ..storage.reading import as_design, as_finite, as_plain
from ..structure.axis import Axis
from ..structure.builders import factors_of
from . import formula
from .by_blocks import blockwise, deferred_offset, deferred_targets, deferred_weights
from .data_term import DataTerm, RowSum
from .deferred_sum import DeferredSum
from .expressions import Expression, Variable, as_expression, constant_expression, matched, multiplied
from .formula import PRODUCT, TIGHT, Formula
from .linear_maps import Product
from .operand import Operand
from .scalars import Scalar
from .terms import Term

_DATA = (
    *("linear_predictor", "y_expression", "own_coef", "intercept", "encoded_y", "given_weights", "entry_mask"),
    *("data_term", "variable_labels", "row_labels", "output_labels", "row_trials", "table_encoding"),
)
_OF_THE_DATA = "classes", "notation", "takes_mean", "is_standardized"


class Loss(Term):
    """The weighted mean or sum of `value(z, y)`, where `z = X @ coef + intercept + offset`.

    `X` is a data matrix, None for the identity, or an affine expression that is z itself. `sample_weight` has one
    non-negative weight a row, and the intercept is unpenalised. `standardize` lets penalties see `scale * coef`;
    `reduction` is "mean" or "sum"; and groups may refer to X's columns by `feature_names`. Penalties with no
    expression leave the columns in `unpenalized` alone.

    A subclass defines `value(z, y)`, entry by entry on n x k arrays, and may add:

    - `gradient(z, y)`, for the proximal solver, and `curvature(z, y)`, for the coordinate solver;
    - `prox(v, step, y)`, the minimiser of `step * value(z, y) + (z - v)^2 / 2`, for the splitting solver. `step` is
      a positive array that broadcasts to v. With a gradient and a curvature, Newton's method stands in for it;
    - `conjugate(u, y)`, the supremum of `u * z - value(z, y)`, for a duality gap;
    - `slopes(y)`, a pair of one shape: the least and the greatest slope of `value` in each entry of z, with 0 between
      them. The conjugate is infinite outside, so the gap's dual point is kept inside;
    - `best_shift(z, weights, y)`, the constants, one a column, whose adding to z about minimises the weighted loss;
    - `to_cvxpy(z, y)`, for `verify` and the fallback;
    - `to_program(program, z, y, weights)`, which adds the weighted loss of the rows z to a `sparsedsl.atoms.Program`.
      With it the interior solver takes a loss that has kinks;
    - `encode(y)` and `predict(z, classes)`, where y is not plain numbers.
    """

    is_quadratic = False
    """True if `curvature` does not depend on z."""

    is_nonnegative = False
    """True if `value` is never negative, which bounds the gap before a dual point is found."""

    is_piecewise = False
    """True if `value` is linear on whole stretches of z, so that `curvature` is 0 there."""

    has_asymptotes = False
    """True if `value` falls for ever towards each limit of `slopes` that is 0, so solves check for a minimiser."""

    has_dispersion = False
    """True if `value` is half a deviance whose dispersion is unknown, so that AIC and BIC must estimate it."""

    couples_outputs = False
    """True if `value` and `conjugate` give one number a row, and do not change when a row of z is shifted.

    `curvature` then returns `(d, s)`, for the Hessian of sum(d * (z - s @ z)^2) / 2 in each row. Each row of `s`
    is non-negative and adds up to 1.
    """

    notation: tuple[str, str] | None = None
    """How one row's loss prints, as text and as LaTeX, with `<z>` for the prediction."""

    intercept: Variable | None = None
    """The unpenalised intercept of a short-form loss, or None."""

    classes: Array | None = None

    own_coef: Variable | None = None
    predicts_rows = True  # whether z has a part for each row of the data
    has_cutpoints = False  # whether y holds the ranks of `classes`, between which cutpoints stand for an intercept
    # The order of the rows and of the outputs, for labelled inputs that come later.
    row_labels: Labels = None
    output_labels: Labels = None
    y_expression: Expression | None = None  # where parameters stand for it
    _responses: tuple[str, ...] = ("y",)  # the left side of its formula
    table_encoding: dict[str, Any] | None = None  # how a formula has read the table
    _stand_ins: Sequence[float] = (0.0, 1.0)  # for their values, until they have some
    entry_mask: Any = None  # flags for the entries of y that are observed
    row_trials: Array | None = None  # how many observations each row stands for. The sample weights hold them too

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        intercept: bool = True,
        standardize: bool = False,
        reduction: str | None = None,
        feature_names: Sequence[str] | None = None,
        unpenalized: Any = None,
    ) -> None:
        if type(self).value is Loss.value:
            raise ModelError(f"{type(self).__name__} must define value(self, z, y).")
        if isinstance(y, Expression):
            if not y.is_data:
                raise ModelError("The prediction comes first, then the data: write Loss(X @ w, y).")
            self.y_expression, y = y, y.data_value({}, self._stand_ins)
        shift, offset = (as_expression(offset), None) if isinstance(offset, Expression | Scalar) else (None, offset)
        if not isinstance(reduction, str | None) or reduction not in (None, "mean", "sum"):
            raise ModelError(f"reduction is 'mean' or 'sum', not {reduction!r}.")
        for name, flag in (("intercept", intercept), ("standardize", standardize)):
            if not isinstance(flag, bool | np.bool_):
                raise ModelError(f"{name} is True or False, not {flag!r}.")
        y, sample_weight, offset = self._aligned(X, {"y": y, "sample_weight": sample_weight, "offset": offset})
        targets: Any = deferred_targets(self, X, y) if is_dask_array(y) else None
        if targets is None:
            targets = self.read_targets(X, y)
        else:
            sample_weight, offset = deferred_weights(X, sample_weight), deferred_offset(X, offset, targets.shape)
        if not targets.size:
            raise ModelError(f"y has shape {targets.shape}, so there is nothing to fit.")
        shape, rows = targets.shape, len(targets) if targets.ndim else 1
        self.encoded_y = targets.reshape(rows, -1)
        self.takes_mean = (reduction or ("sum" if X is None else "mean")) == "mean"
        self.given_weights = checked_weights(sample_weight, rows)
        outputs = self.classes.tolist() if self.couples_outputs and self.classes is not None else column_labels(y, "y")
        self.output_labels, offset = outputs, in_order(offset, "offset", columns=outputs, reference="the outputs")
        self.is_standardized = bool(standardize)
        if isinstance(X, Expression | None) and standardize:
            raise ModelError("standardize=True needs a data matrix. Scale the columns yourself, or pass Loss(X, y).")
        if isinstance(X, Expression):
            z = self._explicit(X, shape, feature_names, outputs)
        elif X is None:
            index = row_index(y)
            labels = feature_labels(feature_names, None if index is None else list(index), rows)
            z = self.own_coef = _coefficients(shape, labels, outputs)
        else:
            design = as_design(X, weights=unloaded_weights(self) if standardize else None)
            z = self._short(design, shape, intercept, feature_names, outputs)
        if unpenalized is not None:
            self.coef.unpenalized = _unpenalized_rows(unpenalized, self.coef)
        self.linear_predictor = z if offset is None else _with_offset(z, offset)
        if shift is not None:
            if not shift.is_data:
                raise ModelError("offset is data. To add a variable, write the prediction out: Loss(X @ w + b, y).")
            self.linear_predictor = z + shift.reshape(as_offset(np.zeros(shift.shape), shape).shape)

    @classmethod
    def from_formula(
        cls, formula: str, table: Any, *, context: Mapping[str, Any] | None = None, **options: Any
    ) -> Self:
        """The loss of a formula such as "y ~ bs(age, df=5) + site * diet" on a pandas, Polars or Arrow table.

        Factors keep all their levels, and `standardize` defaults to True. An option with one value a row may be a
        column's name, or an expression such as "log(exposure)". `unpenalized` may list terms. `context` has any
        further names that the formula uses. A formula is Python code, so take none from someone you do not trust.
        """
        with needing("formulas"):
            from ..storage.model_frame import as_one, model_frame
        if "feature_names" in options:
            raise ModelError("A formula names its columns itself. Leave feature_names out.")
        X, responses, has_intercept, options, record = model_frame(formula, table, options, context or {})
        if len(responses) != len(cls._responses) and not (len(cls._responses) == 1 and responses):
            wanted = f"{' + '.join(cls._responses)} ~ a + b".strip()
            raise ModelError(f"{cls.__name__} takes a formula such as {wanted!r}, not {formula!r}.")
        terms = record["X"]["names"]
        defaults: dict[str, Any] = {"feature_names": [name for own in terms.values() for name in own]}
        defaults |= {"standardize": True} if cls._responses else {}
        defaults |= {"intercept": False} if cls._responses and not has_intercept else {}
        if options.get("unpenalized") is not None:
            options["unpenalized"] = [c for key in _listed(options["unpenalized"]) for c in _columns_of(key, terms)]
        given = [as_one(responses)] if len(cls._responses) == 1 else [values for _, values in responses]
        loss = cls(X, *given, **defaults | options)
        loss.table_encoding = record
        return loss

    @property
    def terms(self) -> dict[str, list[str]]:
        """Each term of the formula, with the names of its columns. It serves as `groups`."""
        if self.table_encoding is None:
            raise ModelError(
                f"Only a loss from {type(self).__name__}.from_formula has terms. List the groups yourself."
            )
        return {term: list(names) for term, names in self.table_encoding["X"]["names"].items()}

    def _aligned(self, X: Any, inputs: dict[str, Any]) -> Sequence[Any]:
        """The inputs that have one row a sample, y first, in X's order."""
        rows = X.labels_on(0) if isinstance(X, Expression) else row_index(X, "X")
        items = aligned({"X": None, **inputs}, rows)[1:] if rows is not None else aligned(inputs)
        indexes = [rows, *map(row_index, items)]
        self.row_labels = None if (first := leading(indexes)) is None else indexes[first]
        return items

    def read_targets(self, X: Any, y: Any) -> Array:
        return np.asarray(self.encode(y), float)

    def _explicit(self, z: Expression, shape: Shape, names: Any, outputs: Any) -> Expression:
        if z.shape != shape:
            raise ModelError(f"{z} has shape {z.shape}, but this y needs predictions of shape {shape}.")
        self.variable_labels: dict[Variable, tuple[Any, Any]] = {}
        z = self._facing_y(z, outputs)
        for variable, chain in z.parts:
            if len(chain) == 1 and isinstance(product := chain[0], Product) and variable.ndim:
                labels = product.design.labels
                self.variable_labels[variable] = labels, outputs if variable.shape[1:] == shape[1:] else None
            elif not chain and variable.shape == shape:
                self.variable_labels[variable] = None, outputs
        if names is not None:
            if len(self.variable_labels) != 1:
                raise ModelError("feature_names needs exactly one variable that a matrix multiplies, as in X @ w.")
            ((variable, (labels, outputs)),) = self.variable_labels.items()
            self.variable_labels[variable] = feature_labels(names, labels, variable.shape[0]), outputs
            claims = {key: claim for key, claim in z.claims.items() if (key[0].uid, key[1]) != (variable.uid, 0)}
        else:
            claims = dict(z.claims)
        # Without labels of its own, z stays in the targets' order wherever it is evaluated.
        return Expression(z.shape, z.parts, z.constant, z.text).knowing((), claims) if claims or z.claims else z

    def _facing_y(self, z: Expression, outputs: Labels) -> Expression:
        """z with its outputs in y's order, and with what y's labels say about its variables."""
        if self.row_labels is None and outputs is None:
            return z
        if z.ndim == 2 and z.shape[1] > 1:
            z = z.ordered(1, outputs, str(z), "y")
        y = constant_expression(np.zeros(z.shape), (self.row_labels, outputs)[: z.ndim])
        (facing, _), labels, claims = matched([z, y])
        return facing.retitled(z.text).knowing(labels, claims) if claims else facing

    def _short(self, design: Design, shape: Shape, intercept: bool, names: Any, outputs: Any) -> Expression:
        n, p = design.shape
        if len(shape) not in (1, 2) or shape[0] != n:
            raise ModelError(f"X has {n} rows, but y has shape {shape}. Give one value or one row of y for each.")
        self.own_coef = _coefficients((p, *shape[1:]), feature_labels(names, design.labels, p), outputs)
        if self.is_standardized and design.is_operator:
            raise ModelError(
                "standardize=True needs X's columns, and a LinearOperator is only applied. Scale it yourself."
            )
        if self.is_standardized:
            self.own_coef.column_scale = column_scales(design, unloaded_weights(self))
        z = multiplied(design, self.own_coef, "X")
        if not intercept:
            return z
        self.intercept = Variable(shape[1:], "intercept")
        self.intercept.axis_labels = (outputs,)
        parts = (*z.parts, (self.intercept, (Product(Ones(n), math.prod(shape[1:])),)))
        return Expression(shape, parts, None, _plus(z, "intercept"))

    @property
    def coef(self) -> Variable:
        """The coefficients of a short-form loss, on the original scale."""
        if self.own_coef is None:
            raise ModelError("This loss was given an expression, so it has no coef of its own. Use your Variable.")
        return self.own_coef

    @property
    def scale(self) -> Array:
        """What penalties multiply each row of `coef` by: the columns' deviations if standardised, else ones."""
        return np.ones(self.coef.shape[:1]) if self.coef.column_scale is None else self.coef.column_scale

    @blockwise()
    def encode(self, y: Any) -> Array:
        """The targets as numbers, in the shape of z. A classifier also sets `self.classes` here."""
        return as_finite(y, "y")

    def value(self, z: Array, y: Array) -> Array:
        """The loss of each prediction."""
        raise NotImplementedError

    @staticmethod
    def predict(z: Array, classes: Array | None) -> Array:
        """What a fit predicts from z."""
        return z

    @staticmethod
    def for_predicting(z: Array, cutpoints: Callable[[], Array]) -> Array:
        # What `predict` and `predict_proba` take. Only a loss that has cutpoints asks for them.
        return z

    def given_labels(self, y: Array) -> Array:
        # A classifier's labels, from what `encode` made of them.
        return self.predict(y - 0.5, self.classes)

    def distance_term(self, targets: Array, level: float) -> RowSum | None:
        # The loss on other targets, each with the weight `level`, if it is half the squared distance to them.
        return None

    def data_term(self) -> DataTerm:
        if isinstance(self.encoded_y, Deferred):
            weights = unloaded_weights(self).reshape(-1, 1)
            return DeferredSum(self, self.encoded_y, weights / weights.sum() if self.takes_mean else weights)
        return RowSum(self, self.encoded_y, self._row_weights())

    def start_point(self) -> dict[Variable, Array]:
        # For variables that cannot start at zero.
        return {}

    def for_one_output(self, term: RowSum, offset: Array | None) -> "Loss":
        # This short-form loss with variables of its own, and with a data term and an offset of one column.
        twin, (_, (product,)) = copy.copy(self), self.linear_predictor.parts[0]
        assert isinstance(product, Product)
        twin.encoded_y, twin.data_term = term.targets, lambda: term  # type: ignore[method-assign]
        z = twin._short(product.design, term.shape[:1], self.intercept is not None, None, None)
        twin.coef.axis_labels, twin.coef.unpenalized = (self.coef.axis_labels[0], None), self.coef.unpenalized
        twin.linear_predictor = z if offset is None else z + offset[:, 0]
        return twin

    def without_data(self) -> "Loss":
        # The formulas alone, which are small enough to send to a worker.
        twin = copy.copy(self)
        for name in _DATA:
            vars(twin).pop(name, None)
        return twin

    def plain_settings(self) -> dict[str, Any] | None:
        # What its formulas depend on, if that is plain numbers and words.
        own = {name: value for name, value in vars(self.without_data()).items() if name not in _OF_THE_DATA}
        is_plain = all(isinstance(value, bool | int | float | str | None) for value in own.values())
        return own | {"has_classes": self.classes is not None} if is_plain else None

    def _row_weights(self) -> Array:
        """One column of sample weights, with the divisor in."""
        rows = len(self.encoded_y)
        if self.given_weights is None:
            return np.full((rows, 1), 1 / rows if self.takes_mean else 1.0)
        return self.given_weights[:, None] / (self.given_weights.sum() if self.takes_mean else 1.0)

    def formula_given(self, default: Operand | None) -> Formula:
        z = self.linear_predictor.as_formula()
        if self.notation is None:
            row = formula.fill("<f>(<z>, y)", r"<f>\left(<z>, y\right)", f=formula.name(type(self).__name__), z=z)
        else:
            row = formula.fill(*self.notation, z=z.bracketed(TIGHT))
        word = ("weighted_" if self.given_weights is not None else "") + ("mean" if self.takes_mean else "sum")
        return formula.fill("<f>(<x>)", r"<f>\left[<x>\right]", PRODUCT, f=formula.name(word), x=row)


def _listed(keys: Any) -> list[Any]:
    keys = as_plain(keys, "unpenalized")
    return [plain(key) for key in keys] if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _columns_of(key: Any, terms: Mapping[str, list[str]]) -> list[Any]:
    """Of a term, whatever its spaces and the order of its factors. Any other key stands for itself."""

    def spelling(term: str) -> frozenset[str]:
        return factors_of("".join(term.split()))

    if not isinstance(key, str) or key in terms or any(key in names for names in terms.values()):
        return terms.get(key, [key])
    for term, names in terms.items():
        if spelling(term) == spelling(key):
            return names
    raise ModelError(f"unpenalized has {key!r}, which is no term or column. The terms are {some(terms, 10)}.")


def _unpenalized_rows(keys: Any, coef: Variable) -> Array | None:
    keys, labels = _listed(keys), coef.labels_on(0)
    flags = np.zeros(coef.shape[:1] or 1, bool)
    if len(keys) == len(flags) and all(isinstance(key, bool) for key in keys):
        keys = np.flatnonzero(keys).tolist()
    flags[Axis(len(flags), None if labels is None else list(labels)).required(keys, "unpenalized")] = True
    return read_only(flags) if flags.any() else None


def as_offset(offset: Any, shape: Shape) -> Array:
    """An array that broadcasts to the predictions' shape."""
    values = as_finite(offset, "offset")
    if values.shape not in ((), shape, shape[:1], (*shape[:1], 1)):
        raise ModelError(f"offset has shape {values.shape}. Give a scalar, one value a row, or shape {shape}.")
    return values if values.shape in ((), shape) else values.reshape(-1, *[1] * (len(shape) - 1))


def _with_offset(z: Expression, offset: Any) -> Expression:
    if isinstance(offset, Deferred):
        return Expression(z.shape, z.parts, offset.reshape(-1), _plus(z, "offset"))  # type: ignore[arg-type]
    return (z + as_offset(offset, z.shape)).retitled(_plus(z, "offset"))


def _plus(z: Expression, name: str) -> Formula:
    return formula.binary(z.as_formula(), "+", formula.name(name))


def _coefficients(shape: Shape, features: Any, outputs: Any) -> Variable:
    coef = Variable(shape, "coef")
    coef.axis_labels = features, outputs
    return coef


def feature_labels(names: Any, default: Sequence[Any] | None, count: int) -> Sequence[Any] | None:
    if names is None:
        return default
    labels = [] if isinstance(names, str | set) or not hasattr(names, "__iter__") else [plain(name) for name in names]
    if len(labels) != count or not all(isinstance(label, str) for label in labels) or len(set(labels)) < count:
        raise ModelError(f"feature_names must be a sequence of {count} different strings, one a feature.")
    return labels


def checked_weights(weights: Any, rows: int) -> Any:
    if weights is None:
        return None
    values: Any = weights if isinstance(weights, Weights) else as_finite(weights, "sample_weight")
    if values.shape not in ((), (rows,), (rows, 1)):
        raise ModelError(f"sample_weight has shape {values.shape}, but there are {rows} rows. Give one weight a row.")
    if values.min() < 0 or not values.any():
        raise ModelError("sample_weight must not be negative, and at least one weight must be positive.")
    return values if isinstance(values, Weights) else np.broadcast_to(values.ravel(), rows).copy()


def sample_weights(loss: Loss) -> Array:
    return np.ones(len(loss.encoded_y)) if loss.given_weights is None else np.asarray(loss.given_weights)


def unloaded_weights(loss: Loss) -> Any:
    """`sample_weights`, left on the workers where y is."""
    if loss.given_weights is not None:
        return loss.given_weights
    return Weights.even(loss.encoded_y) if isinstance(loss.encoded_y, Deferred) else np.ones(len(loss.encoded_y))


def observations(loss: Loss) -> Array:
    """How many each row stands for: 0 if it has no weight."""
    return (sample_weights(loss) > 0) * (1.0 if loss.row_trials is None else loss.row_trials)


def observation_count(loss: Loss) -> float:
    weights = unloaded_weights(loss)
    return weights.count if isinstance(weights, Weights) else observations(loss).sum()


def column_scales(design: Design, weights: Array) -> Array:
    """What standardising multiplies by, for rows with these weights."""
    means, deviations = design.moments(weights / weights.sum())
    return scale_from(deviations, means, design.precision)


def scale_from(deviations: Array, means: Array | float = 0.0, precision: float = EPS) -> Array:
    """A column that is constant, up to rounding, is left as it is."""
    return read_only(np.where(are_constant(means, deviations, precision), 1.0, deviations))
