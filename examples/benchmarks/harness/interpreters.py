"""The environments of other packages. ../README.md shows how to make them."""

import argparse
import shutil
from functools import partial
from pathlib import Path


def executable(text: str) -> str:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program. Give the path of a Python interpreter.")
    return str(Path(found).absolute())  # resolving its link would leave the environment


def add_interpreter_options(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=executable, metavar="PATH")
    add("--peer-python", help="a Python with cvxpy, scikit-learn, skglm, spams-bin and prox_tv")
    add("--numpy1-python", help="a Python with NumPy 1, adelie and pycut-pursuit")
