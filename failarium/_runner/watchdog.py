"""Ending a run when Failarium is killed, and so cannot end it itself.

Nothing can catch SIGKILL. But a killed process's pipes are closed, and a shell that waits on one
notices. It kills the run's process group, and then runs this module for those that left the group.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from failarium._runner.strays import sweep

_SCRIPT = 'read leader; read _; kill -9 -"$leader"; exec "$@" "$leader"'


@contextmanager
def watching(marker: str) -> Iterator[Callable[[int], None]]:
    """Guard the run whose processes have the variable `marker`. Gives a way to name its leader."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "sh", sys.executable, "-m", __name__, marker],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        bufsize=0,
        start_new_session=True,  # or a signal to our whole group would take it too
    ) as shell:

        def name(leader: int) -> None:
            assert shell.stdin
            os.write(shell.stdin.fileno(), b"%d\n" % leader)

        try:
            yield name
        finally:
            shell.kill()


if __name__ == "__main__":
    sweep(int(sys.argv[2]) if sys.argv[2] else None, sys.argv[1], [])
