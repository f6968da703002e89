"""Hosts on one Linux machine, as network namespaces joined by a bridge in one more. It needs root and iproute2."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import psutil

# A host reads the installed code and writes nowhere but in a folder that only it sees.
_ISOLATE = """set -e
for folder in "$1" "$2" "$(dirname "$HOME")"; do mount --bind "$folder" "$folder" -o ro; done
mount -o remount,bind,ro /
mount -t tmpfs tmpfs "$HOME"
mount -t tmpfs tmpfs /dev/shm
cd "$HOME"
shift 2
exec "$@"
"""


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Network:
    """Leaving it ends every process that it started, and deletes its namespaces."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            self._undo = undo
            self._home = self._undo.enter_context(tempfile.TemporaryDirectory())
            self._switch = self._namespace("switch")
            ip("-n", self._switch, "link", "add", "bridge0", "up", "type", "bridge")
            self.processes: dict[str, subprocess.Popen[str]] = {}
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _namespace(self, host: str) -> str:
        ip("netns", "add", name := f"sparsedsl-{os.getpid()}-{host}")
        self._undo.callback(ip, "netns", "delete", name)
        return name

    @property
    def next_address(self) -> str:
        return f"10.0.0.{len(self.processes) + 1}"

    def start(self, host: str, command: list[str], environment: dict[str, str], **streams: Any) -> None:
        """A new host at `next_address`, with an empty kernel cache."""
        name = self._namespace(host)
        ip("-n", self._switch, "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", name)
        ip("-n", self._switch, "link", "set", host, "up", "master", "bridge0")
        ip("-n", name, "address", "add", f"{self.next_address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            ip("-n", name, "link", "set", link, "up")
        private = dict.fromkeys(("HOME", "TMPDIR", "NUMBA_CACHE_DIR"), self._home)
        code = [sys.prefix, str(Path(__file__).resolve().parents[3])]
        self.processes[host] = subprocess.Popen(
            ["ip", "netns", "exec", name, "unshare", "--mount", "sh", "-c", _ISOLATE, "sh", *code, *command],
            env=os.environ | private | environment,
            start_new_session=True,
            text=True,
            **streams,
        )
        self._undo.callback(self.kill, host)

    def kill(self, host: str) -> None:
        if (process := self.processes[host]).returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def plug(self, host: str, is_in: bool) -> None:
        """Off the bridge, its packets vanish, and neither side is told."""
        ip("-n", self._switch, "link", "set", host, *(("master", "bridge0") if is_in else ("nomaster",)))

    def bytes_sent(self) -> int:
        """By all the hosts so far, headers included."""
        links = json.loads(ip("-n", self._switch, "-json", "-statistics", "link"))
        return sum(link["stats64"]["rx"]["bytes"] for link in links if link["ifname"] in self.processes)

    def usage(self, host: str) -> tuple[float, int]:
        """The CPU seconds of a host's live processes, and the largest peak resident set among them."""
        seconds, peak = 0.0, 0
        if self.processes[host].returncode is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):  # it may end meanwhile
                for own in (first := psutil.Process(self.processes[host].pid), *first.children(recursive=True)):
                    seconds += sum(own.cpu_times()[:2])
                    status = Path(f"/proc/{own.pid}/status").read_text()
                    peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
        return seconds, peak
