"""Starting a run at another time, through libfaketime. The clock then runs on as usual."""

import glob
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from failarium._runner import workspace
from failarium._util.errors import FailariumError

_PLACES = ("lib*/faketime", "lib/*/faketime", "lib*/libfaketime", "lib*")
_LIBRARY = "libfaketimeMT.so.1"

_RENAMED = {
    # Version 0.9.10 shifts a deadline on the monotonic clock even when that clock is left alone,
    # which makes Python's `time.sleep` raise. Under another name, the hook is never called.
    b"clock_nanosleep\0": b"Clock_nanosleep\0",
    # A fixed offset needs no shared memory, and a killed run would leave it in /dev/shm for good.
    # Given a name that is not valid, the library does without.
    b"/faketime_sem_": b"/faketime/sem_",
}
"""What is changed in each run's copy of the library, which has no setting for either."""


def variables(start: int, env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """What to add to `env` for the time to be `start` now. The library is put in `folder`."""
    if (why := obstacle()) is not None:
        raise FailariumError(why, code="unavailable")
    return _preload(_library(), start, env, folder)


def obstacle() -> str | None:
    """Why this machine cannot set a run's clock, found by trying. None if it can."""
    if not (library := _library()):
        return "the clock cannot be set: it needs Linux and libfaketime (the package `faketime`)"
    return None if _works(library) else f"the clock cannot be set: {library} does not load"


def _library() -> str:
    wrapper = shutil.which("faketime")
    if wrapper is None or sys.platform != "linux":
        return ""
    prefix = glob.escape(str(Path(wrapper).resolve().parents[1]))
    found = (path for place in _PLACES for path in glob.glob(f"{prefix}/{place}/{_LIBRARY}"))
    return next(found, "")


@cache
def _works(library: str) -> bool:
    """The loader passes over a library that it cannot use, and the run would get the real time."""
    with workspace.scratch() as folder:
        env = {**os.environ, **_preload(library, 86_400, {}, folder)}
        command = [sys.executable, "-I", "-S", "-c", "import time; assert time.time() < 1e6"]
        return subprocess.run(command, env=env, capture_output=True).returncode == 0


def _preload(library: str, start: int, env: Mapping[str, str], folder: Path) -> dict[str, str]:
    code = Path(library).read_bytes()
    for name, other in _RENAMED.items():
        code = code.replace(name, other)
    (copy := folder / _LIBRARY).write_bytes(code)
    return {
        "LD_PRELOAD": ":".join(filter(None, [str(copy), env.get("LD_PRELOAD")])),
        "FAKETIME": f"{start - int(time.time()):+d}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",  # or timed waits on locks never end
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }
