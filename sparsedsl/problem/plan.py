"""What the compiler found and chose."""

import textwrap
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Plan:
    """What the compiler made of a model: the `structure` that it found, and its `rewrites`. It prints as a report.

    `solver` is the chosen solver's name, and `rejected` gives each other solver's reason.
    `unlocks` says what each method that a user's own penalty or loss lacks would give.
    """

    formula: str
    structure: list[str]
    rewrites: list[str]
    solver: str
    method: str
    rejected: dict[str, str]
    unlocks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        sections = {
            "model": self.formula.splitlines(),
            "structure": self.structure,
            "rewrites": self.rewrites,
            "solver": [f"{self.solver}: {self.method}"],
            "not chosen": [
                f"{', '.join(name for name, own in self.rejected.items() if own == reason)}: {reason}"
                for reason in dict.fromkeys(self.rejected.values())
            ],
            "could add": list(self.unlocks),
        }
        return "\n".join(
            textwrap.fill(line, 110, initial_indent=f"{'' if i else title:12}", subsequent_indent=" " * 14)
            for title, lines in sections.items()
            for i, line in enumerate(lines)
        )
