"""Markdown for the docs: tables, figures, and the machine that they come from."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path


def processor() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    named = platform.system() == "Linux" and re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", *packages))
    limit = f" (OMP_NUM_THREADS={os.environ['OMP_NUM_THREADS']})" if "OMP_NUM_THREADS" in os.environ else ""
    hardware = f"{os.cpu_count()} cores of {processor()}{limit}"
    print(f"{hardware}, {platform.system()}; Python {platform.python_version()}, {versions}.", flush=True)


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def figure(value: float, digits: int = 3) -> str:
    """Rounded to significant digits, with no exponent."""
    rounded = f"{value:.{digits - 1}e}"
    return f"{float(rounded):,.{max(0, digits - 1 - int(rounded.split('e')[1]))}f}"
