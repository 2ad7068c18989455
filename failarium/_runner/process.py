"""One process tree, from its start until none of it is left."""

import errno
import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Protocol, TypeAlias

from failarium._model import test_report
from failarium._model.outcome import Problem
from failarium._runner.output import Output
from failarium._runner.strays import sweep
from failarium._runner.watchdog import watching
from failarium._util import cancel
from failarium._util.blob import CHUNK

LINGER_SECONDS = 0.1
"""How long the command's children may go on writing once it has exited, as `tee` would."""

_LAST_WORDS_SECONDS = 2.0

Process: TypeAlias = "subprocess.Popen[bytes]"


class Attendant(Protocol):
    """A user who is at the program's streams, and says by Ctrl-C when it hangs."""

    is_interrupted: bool
    """Whether Ctrl-C was the last thing that they pressed."""

    def started(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> AbstractContextManager[Process]: ...

    def interrupt(self) -> bool:
        """Note a Ctrl-C, and return whether the program may take it as a key and go on."""


def execute(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: Path | None,
    user: Attendant | None,
    stdout: Output,
    stderr: Output,
    timeout: float,
    max_output: int,
) -> int | Problem:
    """Run `argv` and return its exit code, or why it has none. Nothing it started survives."""
    marker = marker_in(env)
    try:
        with watching(marker) as name_leader, ExitStack() as stack:
            try:
                started = user.started(argv, cwd, env) if user else start(argv, cwd, env, stdin)
                process = stack.enter_context(started)
            except OSError as error:
                return unstarted(argv[0], error.errno or 0)
            name_leader(process.pid)
            return finish(process, marker, stdout, stderr, user or timeout, max_output)
    except KeyboardInterrupt:  # It may have come before the process's id was known.
        sweep(None, marker, [])
        raise


def marker_in(env: Mapping[str, str]) -> str:
    """A variable by which to know a run's processes. No two runs at once share this path."""
    return f"{test_report.VARIABLE}={env[test_report.VARIABLE]}"


def start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    stdin: Path | int | None,
    descriptors: Sequence[int] = (),
) -> Process:
    """`stdin` may be a descriptor, which is then closed here."""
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


def unstarted(program: str, code: int) -> Problem:
    return Problem("spawn", f"cannot run {os.path.basename(program)!r}: {os.strerror(code)}")


def finish(
    process: Process,
    marker: str | None,
    stdout: Output,
    stderr: Output,
    limit: float | Attendant,
    max_output: int,
) -> int | Problem:
    """See `process` to its end. `marker` is a variable by which to find strays, if any can be."""
    with process, ExitStack() as stack:
        assert process.stdout is not None and process.stderr is not None  # noqa: PT018
        pipes = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
        stack.callback(kill_tree, process, marker, list(pipes))
        exit_event = None
        with suppress(AttributeError, OSError):  # Linux alone can wait on a process like on a pipe
            stack.callback(os.close, exit_event := os.pidfd_open(process.pid))
        watch = Watch(lambda: process.poll() is not None, exit_event, pipes, max_output, stack)
        problem = (
            watch.wait(limit)
            if isinstance(limit, int | float)
            else watch.wait_with(limit, process.pid)
        )
    return problem or process.returncode


class Watch:
    """Copies output until the command ends, wakes the moment it does, and needs no thread."""

    def __init__(
        self,
        has_ended: Callable[[], bool],
        exit_event: int | None,
        pipes: Mapping[int, Output],
        max_output: int,
        stack: ExitStack,
    ) -> None:
        """`exit_event` is a descriptor that becomes readable when the command ends."""
        self._has_ended, self._max_output = has_ended, max_output
        self._open = dict(pipes)
        self._selector = stack.enter_context(selectors.PollSelector())
        for descriptor in pipes:
            self._selector.register(descriptor, selectors.EVENT_READ)
        self._poll_seconds = 0.002
        if exit_event is not None:
            self._selector.register(exit_event, selectors.EVENT_READ)
            self._poll_seconds = cancel.POLL_SECONDS

    def wait(self, timeout: float) -> Problem | None:
        deadline, running = time.monotonic() + timeout, True
        while running or self._open:
            cancel.check()
            if running and self._has_ended():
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

    def wait_with(self, user: Attendant, leader: int) -> Problem | None:
        """Wait with no time limit. A run that ends on Ctrl-C was a hang."""
        hang = Problem("timeout", "stopped by Ctrl-C")
        while True:
            try:
                return self.wait(math.inf) or (hang if user.is_interrupted else None)
            except KeyboardInterrupt:
                may_go_on = user.interrupt()
                with suppress(KeyboardInterrupt, ProcessLookupError):
                    os.killpg(leader, signal.SIGINT)
                    if may_go_on:
                        continue
                    self.wait(_LAST_WORDS_SECONDS)  # Its traceback says where it hung.
                return hang

    def _copy(self, descriptor: int) -> int:
        """Copy what is ready, and return that stream's size so far."""
        output = self._open.get(descriptor)
        if output is not None and (chunk := read(descriptor)):
            output.write(chunk)
            return output.size
        self._selector.unregister(descriptor)
        self._open.pop(descriptor, None)
        return 0


def read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, CHUNK)
    except OSError as error:
        if error.errno != errno.EIO:  # By this a terminal says that its other end was closed.
            raise
        return b""


def kill_tree(process: Process, marker: str | None, pipes: list[int]) -> None:
    """SIGKILL, which nothing can ignore, to the command's group and to all that left the group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if marker is not None:
        sweep(process.pid, marker, pipes)
