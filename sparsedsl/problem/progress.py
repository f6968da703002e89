"""A progress line for long solves."""

from typing import Any

_QUIET_SECONDS = 2.0


class ProgressLine:
    """`wanted=None` shows it once the work is long, and only in a terminal or a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self.wanted, self.bar = wanted, None

    def show(self, record: dict[str, Any]) -> None:
        if self.bar is None and (self.wanted or (self.wanted is None and record["seconds"] > _QUIET_SECONDS)):
            from tqdm.auto import tqdm

            self.bar = tqdm(desc="solving", disable=False if self.wanted else None, leave=bool(self.wanted))
        if self.bar is not None:
            self.bar.set_postfix(objective=record["objective"], gap=record["gap"], refresh=False)
            self.bar.update(record["iterations"] - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
