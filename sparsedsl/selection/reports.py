"""What the results of many solves share: one warning, one short table, and a stored state's version."""

import html
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ConvergenceWarning, ModelError, warn

UNFINISHED = ("max_iter", "time_limit", "stalled", "interrupted")


class WarningOnce:
    """Holds warnings back, then gives each once. Messages put in its list replace the solves' ConvergenceWarnings."""

    def __enter__(self) -> list[str]:
        self.summaries: list[str] = []
        self.holder = warnings.catch_warnings(record=True, action="always")
        self.caught = self.holder.__enter__()
        return self.summaries

    def __exit__(self, *error: Any) -> None:
        self.holder.__exit__(*error)
        if error[0] is not None:
            return
        for category, message in dict.fromkeys((item.category, str(item.message)) for item in self.caught):
            if not issubclass(category, ConvergenceWarning):
                warn(message, category)
            elif not self.summaries:
                self.summaries.append(message)
        if message := " ".join(self.summaries).strip():
            warn(message, ConvergenceWarning)


def unfinished(statuses: Sequence[str], total: int, where: str) -> str:
    return (
        f"{len(statuses):,} of {total:,} fits stopped early ({', '.join(sorted(set(statuses)))}): {where}. "
        "Raise max_iter or time_limit, or loosen tol."
    )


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


def _as_text(text: str) -> str:
    """A notebook would typeset what lies between two dollar signs of one element."""
    return html.escape(text).replace("$", "<span>$</span>")


def check_version(result: Any, state: Mapping[str, Any], latest: int) -> None:
    if state["version"] > latest:
        raise ModelError(
            f"This {type(result).__name__} was stored by a later release of sparsedsl. Upgrade to open it."
        )
