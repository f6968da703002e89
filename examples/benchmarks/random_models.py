"""Count how many seeded, ill-conditioned random models end optimal, and compare each with hand-written cvxpy.

python examples/benchmarks/random_models.py
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import oracle_hard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=30_000, help="the first seed")
    parser.add_argument("--time-limit", type=float, default=20.0, help="seconds for each model")
    asked = parser.parse_args()
    outcomes: Counter[tuple[str, str]] = Counter()
    faults, matched = Counter(dict.fromkeys(["crash", "false gap", "false objective"], 0)), 0
    for seed in range(asked.first, asked.first + asked.count):
        model = oracle_hard.hard_model(seed)
        trial = oracle_hard.trial(model, time_limit=asked.time_limit)
        outcomes[trial.kind, trial.status] += 1
        faults.update(trial.faults.keys())
        matched += trial.is_matched
        fit = trial.fit
        effort = f"{fit.plan.solver}, {fit.iterations} steps, {fit.objective:.6e}, gap {fit.gap:.0e}" if fit else ""
        print(seed, f"{trial.kind}: {trial.status}", effort, model.names, trial.faults or "", flush=True)
    for (kind, status), count in sorted(outcomes.items()):
        print(f"{count:5} {kind}: {status}")
    print(f"cvxpy came within 1e-5 of the objective in {matched}. Faults: {dict(faults)}")


if __name__ == "__main__":
    main()
