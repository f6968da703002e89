"""One peer on one task, in the peer's own interpreter: `python -m comparison.worker FOLDER`.

Compiled code cannot be interrupted, so at the cap an alarm ends the process. What is known by then is saved before
each run.
"""

import json
import pickle
import signal
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from harness.search import Run, attempt, loosest_accurate, repeated, worst_excess

from .roster import PEERS
from .task import Task


def search(folder: Path, task: Task, name: str, start: Any, best: np.ndarray, cap: float) -> None:
    peer, runs, lowest = PEERS[name], [], best.copy()
    solve = peer.prepare(task)

    def save(verdict: str, seconds: float) -> None:
        title, tried = peer.title.format(version(peer.package)), [list(vars(run).values()) for run in runs]
        outcome = {"title": title, "verdict": verdict, "seconds": seconds, "runs": tried, "lowest": lowest.tolist()}
        (folder / "outcome.json").write_text(json.dumps(outcome))

    def excess(answers: Any) -> float:
        signal.setitimer(signal.ITIMER_REAL, 0)
        objectives = task.objectives(answers)
        np.fmin(lowest, objectives, out=lowest)
        return worst_excess(objectives, best)

    def run_at(setting: Any) -> Run:
        if not any(run.is_accurate for run in runs):
            left, longest = cap - sum(run.seconds for run in runs), max((run.seconds for run in runs), default=0)
            # An unfinished run bounds the time only if no looser setting could have been accurate.
            save("over" if runs or setting == peer.settings[0] else "unknown", max(left, longest))
            if left <= longest:
                sys.exit()
            signal.setitimer(signal.ITIMER_REAL, left)
        runs.append(attempt(solve, excess, setting))
        return runs[-1]

    run = loosest_accurate(run_at, peer.settings, start)
    save(*(("accurate", repeated(solve, run).seconds) if run.is_accurate else ("inaccurate", run.seconds)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # loose settings stop early on purpose
    place = Path(sys.argv[1])
    search(place, **pickle.loads((place / "job.pickle").read_bytes()))
