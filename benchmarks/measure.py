"""What the benchmarks share: the cost of a command and of a function, and printing figures."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

MIB = 1 << 20

Figure = tuple[str, float, float | None]
"""A label, what was measured, and the most that it may be."""


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def failarium(*arguments: object) -> Cost:
    """Run the CLI, which must succeed, and give its time and its peak resident memory."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "failarium", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - started, peak / MIB)


def medians_ms(*functions: Callable[[], object], repeats: int) -> list[float]:
    """Each function's median time. They take turns, so that a busy moment weighs on all alike."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats):
        for function, taken in zip(functions, times, strict=True):
            started = time.perf_counter()
            function()
            taken.append(1000 * (time.perf_counter() - started))
    return [statistics.median(taken) for taken in times]


def report(figures: Iterable[Figure], *, digits: int = 1) -> int:
    """Print each figure as it comes. Return the exit status: 1 if any is past its bound."""
    missed = False
    for label, value, bound in figures:
        limit = "" if bound is None else f"  (at most {bound:,.1f})"
        print(f"{label:<56}{value:>12,.{digits}f}{limit}", flush=True)
        missed |= bound is not None and value > bound
    return int(missed)
