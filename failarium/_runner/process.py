"""One process tree, from its start until none of it is left."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeAlias

from failarium._model.manifest import ROOT_VARIABLE
from failarium._model.outcome import Problem
from failarium._runner.output import Output
from failarium._util import cancel
from failarium._util.blob import CHUNK

LINGER_SECONDS = 0.1
"""How long the command's children may go on writing once it has exited, as `tee` would."""
_SWEEPS = 20
_FEW_PROCESSES = 64

Process: TypeAlias = "subprocess.Popen[bytes]"


def execute(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: Path | None,
    stdout: Output,
    stderr: Output,
    timeout: float,
    max_output: int,
) -> int | Problem:
    """Run `argv` and return its exit code, or why it has none. Nothing it started survives."""
    marker = f"{ROOT_VARIABLE}={env[ROOT_VARIABLE]}"
    try:
        try:
            process = start(argv, cwd, env, stdin)
        except OSError as error:
            return unstarted(argv[0], error.errno or 0)
        return finish(process, marker, stdout, stderr, timeout, max_output)
    except KeyboardInterrupt:  # It may have come before the process's id was known.
        _sweep(None, marker, [])
        raise


def start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    stdin: Path | None,
    descriptors: Sequence[int] = (),
) -> Process:
    with open(stdin or os.devnull, "rb", buffering=0) as source:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            pass_fds=descriptors,
        )


def unstarted(program: str, errno: int) -> Problem:
    return Problem("spawn", f"cannot run {os.path.basename(program)!r}: {os.strerror(errno)}")


def finish(
    process: Process,
    marker: str | None,
    stdout: Output,
    stderr: Output,
    timeout: float,
    max_output: int,
) -> int | Problem:
    """See `process` to its end. `marker` is a variable by which to find strays, if any can be."""
    with process, ExitStack() as stack:
        assert process.stdout is not None and process.stderr is not None  # noqa: PT018
        pipes = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
        stack.callback(_kill_tree, process, marker, list(pipes))
        tree = _Watch(process, pipes, max_output, stack)
        problem = tree.wait(timeout)
    return problem or process.returncode


class _Watch:
    """Copies output until the command ends, wakes the moment it does, and needs no thread."""

    def __init__(
        self,
        process: Process,
        pipes: Mapping[int, Output],
        max_output: int,
        stack: ExitStack,
    ) -> None:
        self._process, self._max_output = process, max_output
        self._open = dict(pipes)
        self._selector = stack.enter_context(selectors.PollSelector())
        for descriptor in pipes:
            self._selector.register(descriptor, selectors.EVENT_READ)
        self._poll_seconds = 0.002
        with suppress(AttributeError, OSError):  # Linux alone can wait on a process like on a pipe
            stack.callback(os.close, exit_event := os.pidfd_open(process.pid))
            self._selector.register(exit_event, selectors.EVENT_READ)
            self._poll_seconds = cancel.POLL_SECONDS

    def wait(self, timeout: float) -> Problem | None:
        deadline, running = time.monotonic() + timeout, True
        while running or self._open:
            cancel.check()
            if running and self._process.poll() is not None:
                deadline, running = time.monotonic() + LINGER_SECONDS, False
                continue
            left = deadline - time.monotonic()
            # Even with no time left, take what has already been written.
            for key, _ in self._selector.select(max(0, min(left, self._poll_seconds))):
                if self._copy(key.fd) > self._max_output:
                    limit = f"{self._max_output:,} bytes"
                    return Problem("overflow", f"the output passed the limit of {limit}")
            if left <= 0:
                return Problem("timeout", f"timed out after {timeout:g} s") if running else None
        return None

    def _copy(self, descriptor: int) -> int:
        """Copy what is ready, and return that stream's size so far."""
        output = self._open.get(descriptor)
        if output is not None and (chunk := os.read(descriptor, CHUNK)):
            output.write(chunk)
            return output.size
        self._selector.unregister(descriptor)
        self._open.pop(descriptor, None)
        return 0


def _kill_tree(process: Process, marker: str | None, pipes: list[int]) -> None:
    """SIGKILL, which nothing can ignore, to the command's group and to all that left the group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if marker is not None:
        _sweep(process.pid, marker, pipes)


def _sweep(leader: int | None, marker: str, pipes: list[int]) -> None:
    for _ in range(_SWEEPS):  # a stray may fork while it is being found
        strays = list(_strays(leader, os.fsencode(marker), pipes))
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
