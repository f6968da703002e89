"""Putting parameters' values where they stand for data: in constants, a loss's y, and a penalty's weights."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import ModelError
from ..storage.labels import in_order, labels_of
from ..storage.reading import as_finite
from ..structure.weights import EntryValues, GroupWeights
from .constraints import AffineConstraint, Budget, Constraint
from .expressions import Expression, Given, added, constant_expression, matmul
from .linear_maps import Chain, Mix, through
from .loss import Loss
from .penalty import Penalty
from .scalars import Multiplier, Parameter, Values
from .terms import Linear, Sum, Term, leaves


def data_parameters(objective: Term, constraints: Sequence[Constraint]) -> list[Parameter]:
    """Beside a linear term, bounds on terms count too, since those become sets."""
    budgets = [own for own in constraints if isinstance(own, Budget)]
    terms = [term for total in (objective, *(own.term for own in budgets)) for _, term in leaves(total)]
    found = [parameter for own in (*terms, *constraints) for parameter in _parameters_in(own)]
    if budgets and any(isinstance(term, Linear) for term in terms):
        found += [parameter for own in budgets if own.bound.symbol for parameter in own.bound.symbol.parameters]
    return list(dict.fromkeys(found))


def holds_parameters(holder: Term | Constraint | Expression) -> bool:
    return next(_parameters_in(holder), None) is not None


def _parameters_in(holder: Any) -> Iterator[Parameter]:
    for own in [holder] if isinstance(holder, Expression) else _attributes(holder).values():
        if isinstance(own, EntryValues | GroupWeights):
            yield from () if own.source is None else own.source.data_parameters()
        elif isinstance(own, Expression):
            yield from own.data_parameters()
        elif isinstance(own, Term):
            yield from (parameter for _, term in leaves(own) for parameter in _parameters_in(term))


def _attributes(holder: Any) -> dict[str, Any]:
    return {name: own for name, own in vars(holder).items() if name != "as_written"}


class Binding:
    """Copies of terms and constraints at these values. A parameter that has none gets a stand-in of its shape."""

    def __init__(self, values: Values, parameters: Sequence[Parameter]) -> None:
        self.values, self.parameters, self._known = values, set(parameters), dict[int, Term]()

    def total(self, total: Term) -> Term:
        return Sum([(multiplier, self._term(term)) for multiplier, term in leaves(total)])

    def constraint(self, written: Constraint) -> Constraint:
        if isinstance(written, Budget):
            return self._budget(copy.copy(written))
        if not isinstance(written, AffineConstraint) or not holds_parameters(written):
            return written
        left, relation, right = written.left, written.relation, written.right
        if left.is_data and isinstance(right, Expression):
            left, relation, right = right, {"<=": ">=", ">=": "<="}.get(relation, relation), left
        if isinstance(right, Expression):  # a side that is all data may hold labels and infinities
            right = right.data_value(self.values, 0.0) if right.is_data else self._expression(right)
        twin = self._expression(left).compared(relation, right)
        twin.uid, twin.is_flipped = written.uid, written.left.is_data
        return twin

    def _budget(self, twin: Budget) -> Budget:
        terms, symbol = list(leaves(self.total(twin.term))), twin.bound.symbol
        if symbol is not None and symbol.parameters <= self.parameters:
            twin.bound = Multiplier(twin.bound.factor * symbol.data_value(self.values, 1.0))
        for multiplier, term in list(terms):
            if isinstance(term, Linear) and not term.x.parts and not (multiplier.symbol or twin.bound.symbol):
                twin.bound = Multiplier(twin.bound.factor - multiplier.factor * term.x.value_at({}).item())
                terms.remove((multiplier, term))
        twin.term = Sum(terms) if len(terms) > 1 or isinstance(twin.term, Sum) else terms[0][1]
        return twin

    def _term(self, term: Term) -> Term:
        """A term that is written twice stays one object."""
        if id(term) not in self._known:
            rule: Any = (
                self._loss if isinstance(term, Loss) else self._linear if isinstance(term, Linear) else self._copy
            )
            self._known[id(term)] = rule(term) if holds_parameters(term) else term
        return self._known[id(term)]

    def _linear(self, term: Linear) -> Linear:
        x = self._expression(term.x)
        if term.weights is None:
            return Linear(x)
        return Linear(matmul(term.weights.data_value(self.values, 0.0), x).retitled(term.as_formula()))

    def _copy(self, penalty: Any) -> Any:
        twin = copy.copy(penalty)
        for name, own in _attributes(penalty).items():
            if isinstance(own, EntryValues | GroupWeights) and own.source is not None:
                setattr(twin, name, own.at(self.values))
            elif isinstance(own, Expression | Penalty):
                setattr(twin, name, self._copy(own) if isinstance(own, Penalty) else self._expression(own))
            elif isinstance(own, Sum):
                setattr(twin, name, self.total(own))
        twin.as_written = penalty
        return twin

    def _loss(self, loss: Loss) -> Loss:
        twin, labels = copy.copy(loss), (loss.row_labels, None if loss.couples_outputs else loss.output_labels)
        twin.linear_predictor, twin.y_expression = self._expression(loss.linear_predictor, labels), None
        if loss.y_expression is not None and all(
            parameter in self.values for parameter in loss.y_expression.data_parameters()
        ):
            targets = twin.read_targets(None, in_order(loss.y_expression.data_value(self.values, 0.0), "y", *labels))
            has_other_classes = loss.couples_outputs and not np.array_equal(twin.classes, loss.classes)  # type: ignore[arg-type]
            if targets.shape != loss.linear_predictor.shape or has_other_classes:
                raise ModelError(
                    f"The value of {loss.y_expression} has other classes than the model was made for. Give the "
                    "parameter a default value with the same classes."
                )
            twin.encoded_y = targets.reshape(loss.encoded_y.shape)
        return twin

    def _expression(self, x: Expression, labels: Sequence[Any] = (None, None)) -> Expression:
        """`labels` are those that the axes have, where the expression does not know them."""
        if not (given := [(own, chain) for own, chain in x.parts if isinstance(own, Given)]):
            return x
        parts = tuple(part for part in x.parts if not isinstance(part[0], Given))
        claims = {key: claim for key, claim in x.claims.items() if not isinstance(key[0], Given)}
        terms = [Expression(x.shape, parts, x.constant, x.text).knowing(x.axis_labels, claims)]
        for own, chain in given:
            is_alongside = own.shape == x.shape and _is_multiple(chain)
            claimed = [getattr(x.claims.get((own, axis)), "labels", None) for axis in (0, 1)]
            wanted = [
                c if c is not None or not is_alongside else other for c, other in zip(claimed, labels, strict=True)
            ]
            value = in_order(own.source.data_value(self.values, 0.0), str(own), wanted[0], wanted[1], str(x))
            mapped = through(chain, "apply", as_finite(value, f"The parameter {own}").ravel()).reshape(x.shape)
            terms.append(constant_expression(mapped, labels_of(value, str(own)) if is_alongside else ()))
        return added(terms, x.text)


def _is_multiple(chain: Chain) -> bool:
    if len(chain) != 1 or not isinstance(chain[0], Mix):
        return not chain
    rows, columns, values = chain[0].entries()
    return np.array_equal(rows, columns) and len(np.unique(values)) == 1
