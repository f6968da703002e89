"""A user's table as formulaic reads it: checked pandas columns, made only for those that a formula names."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ModelError, some
from .labels import as_frame, ordered_levels, row_index
from .reading import as_array


class Table(Mapping[str, Any]):
    """`used` has the columns that have been read."""

    def __init__(self, data: Any, what: str = "The table") -> None:
        if isinstance(data, dict):
            data = pd.DataFrame(data, [0] if all(map(np.isscalar, data.values())) else None)
        self.frame, self.what = as_frame(data, what), what
        if self.frame is None:
            raise ModelError(f"{what} must be a pandas, Polars or Arrow table, not a {type(data).__name__}.")
        self.rows, self.index = len(self.frame), row_index(data)
        self.names, self.used = {str(name): place for place, name in enumerate(self.frame.columns)}, dict[str, Any]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: Any) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        """For a formula's arithmetic, in which integers would overflow."""
        if name not in self.names:
            raise KeyError(name)
        column = self.column(name)
        return column.astype(float) if column.dtype.kind in "iu" and column.abs().max() < 2**53 else column

    def column(self, name: str) -> Any:
        """A Series with the default index. Text is categorical, with only the levels that occur."""
        if name not in self.used:
            self.used[name] = self._checked(name, self._series(name))
        return self.used[name]

    def require(self, names: Sequence[str]) -> None:
        for name in (name for name in names if name not in self.names):
            close = difflib.get_close_matches(name, list(self.names), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {some(self.names, 10)}."
            raise ModelError(f"{self.what} has no column {name!r}. {hint}")

    def labelled(self, values: Any) -> Any:
        """With the rows' own index, if they have one."""
        return values if self.index is None else pd.Series(values).set_axis(self.index)

    def _series(self, name: str) -> Any:
        native = self.frame[:, self.names[name]].to_native()
        if isinstance(native, pd.Series) and not isinstance(native.dtype, pd.ArrowDtype):
            return native.reset_index(drop=True)
        values, levels = as_array(native, name), ordered_levels(native, name)
        return pd.Series(values if levels is None else pd.Categorical(values, levels, ordered=True))

    def _checked(self, name: str, column: Any) -> Any:
        for row in np.flatnonzero(column.isna())[:1]:
            raise ModelError(f"The column {name!r} has a missing value in row {row}. Drop or impute such rows.")
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_unused_categories() if not column.value_counts(sort=False).all() else column
        if column.dtype == object and all(isinstance(value, Real | Decimal | np.bool_) for value in column):
            column = column.infer_objects()
            column = column.astype(float) if column.dtype == object else column
        if column.dtype.kind in "biuf":
            whole = np.uint64 if column.dtype.kind == "u" and (column >= 2**63).any() else np.int64
            return column.astype({"b": bool, "f": float}.get(column.dtype.kind, whole))
        return column if column.dtype.kind in "mM" else column.astype("category")
