"""A tree over 1,000 classes, fitted across separate hosts: its bytes and memory, and its answer under faults.

The scheduler, the client and each worker get a network namespace, private files and an empty kernel cache. X is larger
than the memory that any of them may use. It needs Linux, root and iproute2, and takes some minutes and 5 GB.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from harness.namespaces import Network
from harness.report import figure, print_head, print_machine, print_row

WORKERS, SCHEDULER = 4, "tcp://10.0.0.1:8786"
PATIENCE = 12  # seconds of silence after which Dask gives a connection up; its default is 30
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    # Under Dask's own setting glibc gives each temporary array back to the system, and the next one faults it in.
    "MALLOC_TRIM_THRESHOLD_": "64000000",
    "MALLOC_MMAP_THRESHOLD_": "16000000",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": f"{PATIENCE}s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
FULL_ROWS, FULL_COLUMNS, CORES, BYTES_PER_SECOND = 1_200_000, 21_000, 16, 1.25e9


@dataclass
class Run:
    """`sent` and `work` have each pass's bytes and workers' CPU seconds, by its kind."""

    rows: int
    sent: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    work: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    peaks: Counter[str] = field(default_factory=Counter)
    client_seconds: float = 0.0
    answer: dict[str, Any] = field(default_factory=dict)


class Cluster:
    def __init__(self, network: Network, rows: int, given: argparse.Namespace) -> None:
        self.network, self.given, self.workers = network, given, []
        self._dask("scheduler", "scheduler", "--dashboard-address", "127.0.0.1:0")
        for _ in range(WORKERS):
            self.add_worker()
        script = Path(__file__).resolve().parent / "harness" / "taxonomy_client.py"
        command = [sys.executable, "-P", str(script), SCHEDULER, str(rows), str(given.columns), str(WORKERS)]
        network.start("client", command, ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=given.log)

    def _dask(self, host: str, *arguments: str) -> None:
        command = [sys.executable, "-m", "dask", *arguments, "--host", self.network.next_address, "--no-dashboard"]
        self.network.start(host, command, ENVIRONMENT, stdout=self.given.log, stderr=self.given.log)

    def add_worker(self) -> None:
        self.workers.append(name := f"worker{len(self.workers)}")
        self._dask(name, "worker", SCHEDULER, "--nthreads", "1", "--memory-limit", str(self.given.memory))

    def cut(self, host: str, seconds: float) -> None:
        self.network.plug(host, False)
        time.sleep(seconds)
        self.network.plug(host, True)


Faults = dict[int, tuple[str, Callable[[Cluster], None]]]  # by the number of the pass that each strikes
SURVIVED: Faults = {
    7: ("a worker is killed", lambda cluster: cluster.network.kill("worker0")),
    8: ("a worker is added", Cluster.add_worker),
    11: ("a worker's link is cut briefly", lambda cluster: cluster.cut("worker1", PATIENCE / 2)),
    14: ("a worker's link is cut until it is given up", lambda cluster: cluster.cut("worker2", 2.5 * PATIENCE)),
    15: ("a worker is added", Cluster.add_worker),
    18: ("the client's link is cut until it is given up", lambda cluster: cluster.cut("client", 2.5 * PATIENCE)),
}
FATAL: Faults = {3: ("the client's link is cut for good", lambda cluster: cluster.network.plug("client", False))}


def run(rows: int, faults: Faults, given: argparse.Namespace) -> Run:
    found, started = Run(rows), time.perf_counter()
    print(f"\n{rows:,} x {given.columns:,}, {8 * rows * given.columns:,} bytes", flush=True)
    with Network() as network:
        cluster, sent, work, number = Cluster(network, rows, given), 0, 0.0, 0
        client = network.processes["client"]
        for number, event in enumerate(map(json.loads, client.stdout), 1):
            usage = {host: network.usage(host) for host in network.processes}
            found.peaks |= Counter({host: peak for host, (_, peak) in usage.items()})
            before, (sent, work) = (sent, work), (network.bytes_sent(), sum(usage[w][0] for w in cluster.workers))
            if (kind := event["kind"]) == "end":
                found.answer, found.client_seconds = event, usage["client"][0]
                break
            if kind != "start":
                found.sent[kind].append(sent - before[0])
                found.work[kind] += work - before[1]
            print(kind, sent - before[0], "bytes", file=given.log, flush=True)
            print(file=client.stdin, flush=True)
            if number in faults:
                time.sleep(0.3)  # the pass is under way
                print(f"  pass {number}: {faults[number][0]}", flush=True)
                faults[number][1](cluster)
    check(bool(found.answer), "The client died. Run again with --log to see why.")
    check(number > max(faults, default=0), "The fit ended before the last fault.")
    check(max(found.peaks.values()) <= given.memory, f"A host took more than --memory: {dict(found.peaks)}.")
    told = {name: value for name, value in found.answer.items() if name not in ("kind", "places", "coef")}
    print(f"  {told} after {number - 2} passes and {time.perf_counter() - started:.0f} s", flush=True)
    return found


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def print_costs(runs: list[Run]) -> None:
    kinds = {"whole": "all columns", "window": "the working set", "other": "no gradient"}
    print_head("Rows", *(f"Passes with {name}" for name in kinds.values()), "All bytes", "Client's peak", "A worker's")
    for own in runs:
        passes = (f"{len(own.sent[kind])} of {figure(median(own.sent[kind]) / 1e6)} MB" for kind in kinds)
        worker = max(peak for host, peak in own.peaks.items() if host.startswith("worker"))
        totals = sum(map(sum, own.sent.values())), own.peaks["client"], worker
        print_row(f"{own.rows:,}", *passes, *(f"{size / 1e6:,.0f} MB" for size in totals))


def print_projection(own: Run, columns: int) -> None:
    """The same passes, and the same share of the columns in the working set. One link carries all the bytes."""
    wider = {kind: 1.0 if kind == "other" else FULL_COLUMNS / columns for kind in own.sent}
    work = sum(own.work[kind] * wider[kind] for kind in wider) * FULL_ROWS / own.rows
    client = own.client_seconds * FULL_COLUMNS / columns
    print(
        f"\nMeasured CPU seconds: {sum(own.work.values()):.0f} on the workers, {own.client_seconds:.0f} on the client."
    )
    print(f"A projection to {FULL_ROWS:,} x {FULL_COLUMNS:,}, on machines of {CORES} cores:")
    print_head("Machines", "Bytes", "Workers, s", "Network, s", "Client, s", "In all, s")
    for machines in (10, 100):
        # A sum leaves each worker once, and the total goes on from the scheduler to the client.
        sent = sum(sum(own.sent[kind]) * wider[kind] for kind in wider) * (machines + 1) / (WORKERS + 1)
        seconds = work / (machines * CORES), sent / BYTES_PER_SECOND, client
        print_row(str(machines), f"{figure(sent / 1e9, 2)} GB", *(figure(s, 2) for s in (*seconds, sum(seconds))))


def compare(calm: dict[str, Any], troubled: dict[str, Any]) -> None:
    check(calm["status"] == troubled["status"] == "optimal", "A fit did not end optimal.")
    check(calm["places"] == troubled["places"], "The faults changed the zeros.")
    apart = abs(calm["objective"] - troubled["objective"])
    check(apart <= max(calm["gap"], troubled["gap"]), "The faults changed the objective by more than the gap.")
    moved = max(abs(a - b) for a, b in zip(calm["coef"], troubled["coef"], strict=True))
    print(f"  the same {len(calm['coef']):,} non-zeros, within {moved:.1e}; the objectives are {apart:.1e} apart")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 50_000], help="multiples of 2,500")
    parser.add_argument("--columns", type=int, default=2500)
    parser.add_argument("--memory", type=int, default=900_000_000, help="bytes for each host")
    parser.add_argument("--log", default=os.devnull, help="a file for the hosts' own messages")
    parser.add_argument("--no-faults", action="store_true")
    given = parser.parse_args()
    check(sys.platform == "linux" and os.geteuid() == 0 and bool(shutil.which("ip")), "It needs root and iproute2.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the namespaces are deleted
    print_machine("dask")
    with Path(given.log).open("a") as given.log:
        runs = [run(rows, {}, given) for rows in given.rows]
        print_costs(runs)
        print_projection(runs[-1], given.columns)
        if not given.no_faults:
            compare(runs[-1].answer, run(given.rows[-1], SURVIVED, given).answer)
            ended = run(given.rows[0], FATAL, given).answer["status"]
            check(ended.startswith("ConnectionError"), "The cut went unnoticed.")


if __name__ == "__main__":
    main()
