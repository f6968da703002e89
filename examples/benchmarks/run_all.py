"""Run every benchmark script in this folder in turn, at its default size. A failure does not stop the rest."""

import argparse
import subprocess
import sys
from pathlib import Path

from harness.interpreters import add_interpreter_options
from harness.stored_data import add_data_option

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.py")) if not path.samefile(__file__)}

# For each script that takes some of this one's options, its flag for each.
PASSED_ON = {
    "concave": {"--data": "data"},
    "cross_validation": {"--data": "data", "--numpy1-python": "numpy1_python"},
    "families": {"--peer-python": "peer_python", "--numpy1-python": "numpy1_python"},
    "insurance": {"--peer-python": "peer_python"},
    "matrices": {"--data": "data"},
    "ladder": {"--data": "data"},
    "peers": {"--data": "data", "--peer-python": "peer_python", "--numpy1-python": "numpy1_python"},
    "start_up": {"--skglm-python": "peer_python"},
}


def succeeds(name: str, options: argparse.Namespace) -> bool:
    given = {flag: getattr(options, option) for flag, option in PASSED_ON.get(name, {}).items()}
    arguments = [f"{flag}={value}" for flag, value in given.items() if value]
    print(f"\n## {name}.py\n", flush=True)
    return subprocess.run([sys.executable, SCRIPTS[name], *arguments]).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    add_interpreter_options(parser)
    parser.add_argument("--skip", nargs="+", choices=SCRIPTS, default=[], metavar="NAME", help=", ".join(SCRIPTS))
    options = parser.parse_args()
    if options.data is None:
        print("Left out: concave.py, cross_validation.py and ladder.py, which need --data.")
        options.skip += ["concave", "cross_validation", "ladder"]
    if failed := [f"{name}.py" for name in SCRIPTS if name not in options.skip and not succeeds(name, options)]:
        sys.exit(f"\nThese failed: {', '.join(failed)}. README.md in this folder says what each needs.")


if __name__ == "__main__":
    main()
