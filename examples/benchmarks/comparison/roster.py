"""Each peer's name and settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness.search import decades

from . import baselines, packages
from .task import Solve, Task


@dataclass
class Peer:
    prepare: Callable[[Task], Solve]
    title: str  # {} takes the version of `package`
    package: str
    settings: Sequence[Any]  # from the quickest to the most accurate
    needs_numpy1: bool = False


STEPS = np.geomspace(10, 20_000, 35).astype(int).tolist()
EXACT = [None]

PEERS = {
    peer.prepare.__name__: peer
    for peer in (
        Peer(packages.adelie, "adelie {}", "adelie", decades(3, 16), needs_numpy1=True),
        Peer(packages.adelie_gram, "adelie {}, on a Gram matrix", "adelie", decades(3, 16), needs_numpy1=True),
        Peer(packages.sklearn, "scikit-learn {}", "scikit-learn", decades(1, 12)),
        Peer(packages.lars, "LARS in scikit-learn {}", "scikit-learn", EXACT),
        Peer(packages.liblinear, "liblinear in scikit-learn {}", "scikit-learn", decades(1, 10)),
        Peer(packages.skglm, "skglm {}", "skglm", decades(1, 10)),
        Peer(packages.spams_tree, "SPAMS {}", "spams-bin", STEPS),
        Peer(packages.spams_lars, "SPAMS {}", "spams-bin", EXACT),
        Peer(packages.prox_tv, "prox_tv {}", "prox_tv", EXACT),
        Peer(packages.cut_pursuit, "pycut-pursuit {}", "pycut-pursuit", decades(1, 14), needs_numpy1=True),
        Peer(packages.scs, "SCS {} through cvxpy", "scs", decades(2, 10)),
        Peer(packages.clarabel, "Clarabel {} through cvxpy", "clarabel", decades(4, 10)),
        Peer(baselines.fista_on_spams, "FISTA on the prox of SPAMS {}", "spams-bin", STEPS),
        Peer(baselines.smoothing, "Smoothing, in NumPy {}", "numpy", range(8, 32)),
    )
}
