"""What the benchmarks share: the machine in words, and reading and summing up results."""

import json
import platform
import re
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from onstage_protos.runtime.processes import available_cores

ONSTAGE = [sys.executable, "-m", "onstage"]


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{available_cores()} cores of {model[1] if model else platform.machine()}"


def megabytes(pid: int) -> float:
    """Of a process and its children, with shared pages counted once."""
    family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return sum(process.memory_full_info().pss for process in family) / 1e6


def read_curve(path: Path) -> list[dict]:
    """The whole lines so far of a JSON Lines file that may still be growing."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def spread(values: Iterable[float], form: str = ",.0f") -> str:
    """`median (least to most)`, or one figure where they are all alike."""
    values = list(values)
    median, least, most = (f"{pick(values):{form}}" for pick in (statistics.median, min, max))
    return median if least == most else f"{median} ({least} to {most})"
