"""The seconds of one pass over a gigabyte of float32 in each storage.

A pass is the product X' R behind a gradient, with one column of R for each class. The file is in the system's cache, so
a disk's own speed is not in it.
"""

import argparse
import tempfile
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from harness.measure import timed
from harness.report import figure, print_head, print_machine, print_row

from sparsedsl.storage.reading import as_design


def report(name: str, X: Any, given: argparse.Namespace) -> None:
    design, rng = as_design(X), np.random.default_rng(0)

    def seconds(outputs: int, repeats: int) -> float:
        # A new R each time, since a file remembers its last product. The first pass may compile.
        return timed(lambda: design.transposed_times(rng.random((given.rows, outputs))), repeats)[0]

    print_row(name, figure(seconds(1, 10)), figure(seconds(given.classes, 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=12_000)
    parser.add_argument("--columns", type=int, default=21_000)
    parser.add_argument("--classes", type=int, default=1000)
    given = parser.parse_args()
    shape, many = (given.rows, given.columns), f"{given.classes:,} classes"
    X = np.random.default_rng(0).random(shape, np.float32)
    print_machine("dask")
    print_head("Storage", "One output, s", f"{many}, s")
    report("In memory", X, given)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/X.npy", X)
        report("Memory map", np.load(f"{folder}/X.npy", mmap_mode="r"), given)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        blocks = da.random.default_rng(0).random(shape, np.float32, chunks=(-(-given.rows // 2), -1)).persist()
        wait(blocks)
        report("Two Dask workers", blocks, given)


if __name__ == "__main__":
    main()
