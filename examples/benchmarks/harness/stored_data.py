"""Public data sets that cannot be shipped. ../README.md gives each file's keys and source."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

Arrays = dict[str, Any]


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder. Give the folder that holds the .npz files.")
    return Path(text)


def add_data_option(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    about = "a folder of .npz files, which examples/benchmarks/README.md lists"
    parser.add_argument("--data", type=folder, metavar="PATH", required=required, help=about)


def load(data: Path | None, name: str) -> Arrays | None:
    """None if the file is not there."""
    if data is None or not (data / f"{name}.npz").exists():
        return None
    with np.load(data / f"{name}.npz") as file:
        return dict(file)


def left_out(what: str, name: str) -> str:
    return f"Left out: {what}, which needs {name}.npz in the folder given by --data."


def word_counts(arrays: Arrays) -> sp.csr_array:
    parts = arrays["X_data"].astype(float), arrays["X_indices"], arrays["X_indptr"]
    return sp.csr_array(parts, shape=tuple(arrays["X_shape"]))
