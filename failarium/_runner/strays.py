"""Finding and killing the processes of a run that have left its process group."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_SWEEPS = 20
_FEW_PROCESSES = 64


def sweep(leader: int | None, marker: str, pipes: list[int], *, spare: int | None = None) -> None:
    """`spare` has the run's variables too, and may seem younger once process ids wrap round."""
    for _ in range(_SWEEPS):  # a stray may fork while it is being found
        strays = [pid for pid in _strays(leader, os.fsencode(marker), pipes) if pid != spare]
        if not strays:
            return
        for pid in strays:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)


def _strays(leader: int | None, marker: bytes, pipes: list[int]) -> Iterator[int]:
    """Living processes that are in the run's session, have its variables or write to its pipes."""
    try:
        newest = int(Path("/proc/loadavg").read_bytes().split()[-1])
    except (OSError, ValueError):  # not Linux: the process group is all that can be reached
        return
    recent: Iterable[int]
    if leader is not None and 0 <= newest - leader <= _FEW_PROCESSES:
        recent = range(leader + 1, newest + 1)
    else:  # ids have wrapped round, or listing is quicker
        living = map(int, filter(str.isdigit, os.listdir("/proc")))
        recent = [p for p in living if leader is None or newest < leader or leader < p <= newest]
    outputs = {f"pipe:[{os.fstat(descriptor).st_ino}]" for descriptor in pipes}
    for pid in recent:
        with suppress(OSError):
            os.readlink(f"/proc/{pid}/exe")  # which a zombie no longer has
            with open(f"/proc/{pid}/environ", "rb") as file:
                variables = file.read().split(b"\0")
            if (
                marker in variables
                or os.getsid(pid) == leader
                or any(os.readlink(f"/proc/{pid}/fd/{fd}") in outputs for fd in (1, 2))
            ):
                yield pid
