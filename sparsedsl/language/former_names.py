"""The names that attributes have in earlier releases' pickles."""

from typing import Any

# By class. A table applies to a state that has its first name, so the attributes of users' subclasses stay theirs.
_FORMER = {
    "Expression": [
        {"_text": "text", "_parts": "parts", "_constant": "constant", "_id": "uid", "_positions": "positions"},
        {"_labels": "axis_labels"},
        {"_claims": "claims"},
    ],
    "Variable": [
        {"_scale": "column_scale"},
        {"_unpenalized": "unpenalized"},
        {"_is_symmetric": "is_symmetric", "_is_precision": "is_precision"},
    ],
    "Loss": [
        {"_z": "linear_predictor", "_targets": "encoded_y", "_sample_weight": "given_weights", "_coef": "own_coef"}
        | {"_intercept": "intercept", "_labels": "variable_labels", "_is_mean": "takes_mean"}
        | {"_standardize": "is_standardized"},
        {"_row_labels": "row_labels", "_output_labels": "output_labels", "_y": "y_expression", "_trials": "row_trials"}
        | {"_encoding": "table_encoding"},
    ],
    "SquaredLoss": [{"_mask": "entry_mask"}],
    "LogisticLoss": [{"_has_proportions": "has_proportions"}],
    "QuantileLoss": [{"_quantile": "quantile_level"}],
    "CoxLoss": [{"_events": "event_flags"}],
    "Sum": [{"_children": "children"}],
    "Concave": [{"_term": "wrapped_term"}],
    "Constraint": [{"_id": "uid"}],
    "NormCone": [{"_id": "uid"}],
    "Semidefinite": [{"_id": "uid"}],
}


class Renamed:
    """Opens pickles whose attributes had other names."""

    def __setstate__(self, state: Any) -> None:
        state, slots = state if isinstance(state, tuple) else (state, {})
        for own in type(self).__mro__:
            for table in _FORMER.get(own.__name__, ()) if own.__module__.startswith("sparsedsl.") else ():
                if (first := next(iter(table))) in state and table[first] not in state:
                    state = {table.get(name, name): value for name, value in state.items()}
        vars(self).update(state)
        for name, value in slots.items():
            setattr(self, name, value)
