"""What a sequence of solves carries from each to the next."""

from typing import Any


class Trail:
    """`state` is whatever the solver keeps between forms of one structure."""

    state: Any = None
    low_rank: Any = None  # that solver's own, since it hands over to another
