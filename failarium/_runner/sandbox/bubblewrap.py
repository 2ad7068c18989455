"""A run under bubblewrap: its own mounts, processes and network, and no way out but the proxy.

Nothing of a case reaches bubblewrap's arguments or variables. The sandbox is made first, and only
then is its first process, `init_process`, told what to run.
"""

import errno
import marshal
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from failarium._model.outcome import Problem
from failarium._runner import process, workspace
from failarium._runner.output import Output
from failarium._runner.sandbox import init_process, seccomp
from failarium._runner.sandbox.mounts import PATHS_VARIABLE, View
from failarium._util.errors import FailariumError

_CONFINEMENT = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--as-pid-1", "--chdir", "/"),
)
_START_SECONDS = 60
_STOP_SECONDS = 10
_REPORT = re.compile(rb"(exit|errno) (-?\d{1,3})\n")


class Sandbox:
    """One that has been made, and waits for its one program."""

    def __init__(self, bwrap: process.Process, channel: socket.socket, handed: list[int]) -> None:
        self._bwrap, self._channel = bwrap, channel
        self.listener = socket.socket(fileno=handed[0])
        """Listens on the sandbox's own loopback. Whatever accepts on it is all the network."""
        self._first = handed[1]

    def execute(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdout: Output,
        stderr: Output,
        timeout: float,
        max_output: int,
    ) -> int | Problem:
        """Run `argv` and return its exit code, or why it has none, once the sandbox is empty."""
        self.start(argv, cwd, env)
        try:
            ending = process.finish(self._bwrap, None, stdout, stderr, timeout, max_output)
        finally:
            self.kill()
        if isinstance(ending, Problem) and ending.kind == "overflow":
            return ending
        with suppress(OSError):
            self._channel.setblocking(False)
            if report := _REPORT.match(self._channel.recv(64)):
                number = int(report[2])
                return number if report[1] == b"exit" else _unstarted(argv[0], number)
        return ending if isinstance(ending, Problem) else Problem("spawn", "the sandbox was killed")

    def start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        words = list(map(os.fsencode, argv))
        self._channel.sendall(marshal.dumps((words, bytes(cwd), variables, process.LINGER_SECONDS)))
        self._channel.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.listener.close()
        os.close(self._first)

    def kill(self) -> None:
        """End every process. The kernel lets the first one die only after all the others."""
        with suppress(
            AttributeError, OSError
        ):  # It has been killed with its group, if it stayed in.
            signal.pidfd_send_signal(self._first, signal.SIGKILL)
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(OSError):
            while time.monotonic() < deadline:
                with open(os.open("stat", os.O_RDONLY, dir_fd=self._first), "rb") as status:
                    if status.read().rpartition(b") ")[2].startswith(b"Z"):
                        return
                time.sleep(0.001)


@contextmanager
def made(view: View, scratch: Path, stdin: Path | int | None) -> Iterator[Sandbox]:
    """A sandbox that shows `view`, and the run's `scratch` folder to read."""
    command = [*_bubblewrap(), "--proc", "/proc", "--dev", "/dev", *view.arguments()]
    for option, folder in [("--ro-bind", scratch), *(("--bind", folder) for folder in view.own)]:
        command += [option, str(folder), str(folder)]
    # Root needs no capability to change the kernel's settings in /proc.
    command += ["--remount-ro", "/proc", "--remount-ro", "/"]
    with ExitStack() as stack:
        channel, theirs = socket.socketpair()
        stack.enter_context(channel)
        with theirs, open(scratch / "seccomp", "w+b", buffering=0) as rules:
            passed = [theirs.fileno()]
            if program := seccomp.program():
                os.pwrite(rules.fileno(), program, 0)
                passed.append(rules.fileno())
                command += ["--seccomp", str(rules.fileno())]
            command += ["--", sys.executable, "-I", "-S", init_process.__file__]
            env = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
            bwrap = process.start([*command, str(passed[0])], Path("/"), env, stdin, passed)
        stack.enter_context(bwrap)
        stack.callback(bwrap.kill)
        channel.settimeout(_START_SECONDS)
        if not (handed := socket.recv_fds(channel, 16, 2)[1]):
            said = bwrap.communicate()[1].decode(errors="replace").strip().splitlines() or [""]
            raise _unavailable(f"bubblewrap cannot make a sandbox here ({said[-1]})")
        for descriptor in handed:
            os.set_inheritable(descriptor, False)
        stack.callback((sandbox := Sandbox(bwrap, channel, handed)).close)
        yield sandbox


def obstacle() -> str | None:
    """Why this machine cannot isolate a run, found by trying. None if it can."""
    try:
        with workspace.scratch() as scratch, made(View(), scratch, None):
            return None
    except (FailariumError, OSError) as error:
        return str(error)


def _bubblewrap() -> list[str]:
    if sys.platform != "linux":
        raise _unavailable("it needs Linux")
    if (program := shutil.which("bwrap")) is None:
        raise _unavailable("bubblewrap is not installed (there is no `bwrap` on PATH)")
    program = os.path.abspath(program)
    return [program, *_CONFINEMENT, *_newer_options(program)]


@cache
def _newer_options(program: str) -> tuple[str, ...]:
    """Nested user namespaces open much of the kernel. Bubblewrap 0.8 can deny them."""
    option, usage = "--disable-userns", subprocess.run([program, "--help"], capture_output=True)
    setuid = os.stat(program).st_mode & 0o4000  # then it refuses the option
    return (option,) if option.encode() in usage.stdout and not setuid else ()


def _unstarted(program: str, code: int) -> Problem:
    hint = f" in the sandbox; {PATHS_VARIABLE} can show it a folder" * (code == errno.ENOENT)
    return Problem("spawn", process.unstarted(program, code).message + hint)


def _unavailable(why: str) -> FailariumError:
    return FailariumError(f"isolation is not available: {why}", code="unavailable")
