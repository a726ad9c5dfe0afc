"""Timing contenders side by side, and printing the result."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from os import cpu_count
from pathlib import Path
from typing import Any

from tabulate import tabulate


def median_seconds(
    contenders: dict[str, Callable[[Any], Any]],
    inputs: Sequence[Any],
    wait: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Each contender's median over the inputs, after two that warm up.

    They take turns, so that a change in the machine's load falls on all alike.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for item in inputs:
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender(item)
            wait()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[2:]) for name, seconds in times.items()}


def memory_mb(field: str, process: int | str = "self") -> float:
    """A process's VmRSS or VmHWM, its peak. 0 once it has ended."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(match[1]) * 1024 / 1e6 if match else 0


def mean_and_deviation(values: Sequence[float], digits: int = 1) -> str:
    """Return the mean of some runs as text, with their standard deviation if there are several."""
    mean = f"{statistics.mean(values):.{digits}f}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else mean


def print_table(title: str, rows: Sequence[dict[str, Any]]) -> None:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"\n{title} ({cpu_count()} cores of {name[1] if name else platform.machine()})\n")
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True), flush=True)
