"""What the results of many solves share: one short table, and the state that is pickled."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from ..errors import check_version


class Tabular:
    """Prints as a title over a short table, in a terminal and in a notebook."""

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        """The title, and rows of which the first is the header."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([title, *("  " + "  ".join(map(str.rjust, row, widths)) for row in rows)])

    def _repr_html_(self) -> str:
        title, rows = self._table()
        tags = ["th"] + ["td"] * (len(rows) - 1)
        lines = [
            "".join(f"<{tag}>{_as_text(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, rows, strict=True)
        ]
        return f"<p>{_as_text(title)}</p><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


@dataclass(repr=False, eq=False)
class Record(Tabular):
    """A result that is pickled as its fields, with the version of their format."""

    _version: ClassVar[int] = 1

    def __getstate__(self) -> dict[str, Any]:
        return {"version": self._version, **{field.name: getattr(self, field.name) for field in fields(self)}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state["version"], self._version)
        state = self._restored(state)
        vars(self).update({field.name: state[field.name] for field in fields(self)})

    def _restored(self, state: dict[str, Any]) -> dict[str, Any]:
        """The fields, from the state of this version or an earlier one."""
        return state


def _as_text(text: str) -> str:
    """A notebook would typeset what lies between two dollar signs of one element."""
    return html.escape(text).replace("$", "<span>$</span>")
