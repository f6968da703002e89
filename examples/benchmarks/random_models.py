"""Count how many seeded random models end optimal, and compare each with hand-written cvxpy.

PYTHONPATH=tests python examples/benchmarks/random_models.py --count 500
"""

import argparse
from collections import Counter

import oracle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--time-limit", type=float, default=60.0, help="seconds for each model")
    asked = parser.parse_args()
    outcomes: Counter[tuple[str, str]] = Counter()
    faults = Counter(dict.fromkeys(["crash", "false gap", "inexact"], 0))
    for seed in range(asked.first, asked.first + asked.count):
        trial = oracle.trial(oracle.random_model(seed, **oracle.EVERYTHING), time_limit=asked.time_limit)
        outcomes[trial.kind, trial.status] += 1
        faults.update(trial.faults.keys())
        effort = f"{trial.fit.plan.solver} {trial.fit.iterations} steps {trial.fit.seconds:.1f}s" if trial.fit else ""
        print(seed, f"{trial.kind}: {trial.status}", effort, trial.model.names, trial.faults or "", flush=True)
    for (kind, status), count in sorted(outcomes.items()):
        print(f"{count:5} {kind}: {status}")
    print("Faults:", dict(faults))


if __name__ == "__main__":
    main()
