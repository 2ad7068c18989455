"""One launcher, seen from outside: its folders, its process, and the orders that it is given."""

import marshal
import os
import secrets
import shutil
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from failarium._model.outcome import Problem
from failarium._runner import environment, process, workspace
from failarium._runner.output import Output
from failarium._runner.sandbox import bubblewrap
from failarium._runner.sandbox.mounts import View
from failarium._runner.strays import sweep
from failarium._runner.warm.commands import runs_sitecustomize
from failarium._runner.warm.inside import sitecustomize
from failarium._runner.watchdog import watching
from failarium._wire.http_connection import readable

_ANSWER_SECONDS = 30.0
"""For what takes a launcher no time: to start, to fork, to clean up."""
_LONGEST_LINE = 1 << 16
_MARSHAL_VERSION = 2
"""One that every Python reads."""


class NotWarm(Exception):  # noqa: N818
    """The run must be made cold. The message says why."""


class NotPython(NotWarm):
    """The command is none that a launcher can hold up."""


class Stale(NotWarm):
    """What was preloaded does not hold for this run. The launcher is good for others."""


class Launcher:
    """It makes one run at a time. Its process starts with the first."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.scratch = self._stack.enter_context(workspace.scratch())
        self.token = secrets.token_hex(16)
        self.is_loading = False
        """Whether the next run is only to import what earlier ones did, and start no program."""
        self.unloaded: set[str] = set()
        """The top-level modules that the latest run was the first to import."""
        self._box: bubblewrap.Sandbox | None = None
        self._listener: socket.socket | None = None
        self._channel, self._theirs = map(self._stack.enter_context, socket.socketpair())
        self._heard = b""
        self._has_started = False
        self._pid: int | None = None

    def close(self) -> None:
        self._stack.close()

    def listener(self, view: View | None) -> socket.socket:
        """A socket for one run's proxy, which is always at the same address."""
        if self._listener is None:
            if view:
                made = bubblewrap.made(view, self.scratch, os.dup(self._theirs.fileno()))
                # A sandbox dies with the thread that made it, and a job's thread ends with its run.
                keeper = self._stack.enter_context(ThreadPoolExecutor(1))
                self._box = keeper.submit(self._stack.enter_context, made).result()
                self._stack.callback(self._box.kill)
            listener = self._box.listener if self._box else socket.create_server(("127.0.0.1", 0))
            self._listener = self._stack.enter_context(listener)
            listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        with suppress(OSError):  # An earlier run may have died before it was answered.
            while True:
                self._listener.accept()[0].close()
        return self._listener.dup()

    def execute(
        self,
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
        """As `process.execute`, in a fork."""
        program = environment.locate(argv[0], cwd, env)
        if program is None:
            raise Stale(f"there is no {argv[0]}")
        if not runs_sitecustomize(program, argv[1:]):
            raise NotPython
        if not self._has_started:
            self._start(argv, cwd, env)
        if self.is_loading:
            self._order("load", cwd, env, [])
            self._expect("ready", seconds=max(timeout, _ANSWER_SECONDS))
            return 0
        with ExitStack() as stack:
            pipes = dict(zip(self._fork(cwd, env, stdin, stack), (stdout, stderr), strict=True))
            pid = self._number("pid")
            watch = process.Watch(self._has_said, self._channel.fileno(), pipes, max_output, stack)
            ending = watch.wait(timeout) or self._number("exit")
            self._channel.sendall(b"\0")
            word, rest = self._expect("ready", "unloaded", "stale", "exit")
            if word == "exit":  # It ended just as it was being stopped.
                word, rest = self._expect("ready", "unloaded", "stale")
            if self._box is None:  # A sandbox's process ids mean other processes out here.
                sweep(pid, process.marker_in(env), list(pipes), spare=self._pid)
        if word == "stale":
            raise Stale(rest)
        self.unloaded = set(rest.split())
        return ending

    def _start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        self._has_started, site = True, self.scratch / "site"
        shutil.copytree(Path(sitecustomize.__file__).parent, site / sitecustomize.PACKAGE)
        shutil.copy(sitecustomize.__file__, site)
        path = os.pathsep.join(filter(None, [str(site), env.get("PYTHONPATH")]))
        env = {**env, "PYTHONPATH": path}
        if self._box:
            self._box.start(argv, cwd, {**env, sitecustomize.SANDBOXED: "1"})
        else:
            name_leader = self._stack.enter_context(watching(process.marker_in(env)))
            started = process.start(argv, cwd, env, os.dup(self._theirs.fileno()))
            self._stack.enter_context(started)
            self._stack.callback(process.kill_tree, started, process.marker_in(env), [])
            self._pid = started.pid
            name_leader(started.pid)
        self._theirs.close()
        try:
            self._expect("ready")
        except NotWarm:  # If the command cannot be run at all, a cold run will say why.
            raise NotPython from None

    def _fork(
        self, cwd: Path, env: Mapping[str, str], stdin: Path | None, stack: ExitStack
    ) -> list[int]:
        """Order a run, and return our ends of its standard output and error."""
        with ExitStack() as theirs:
            source = theirs.enter_context(open(stdin or os.devnull, "rb", buffering=0))
            pipes = [os.pipe(), os.pipe()]
            for reading, writing in pipes:
                stack.callback(os.close, reading)
                theirs.callback(os.close, writing)
            self._order("run", cwd, env, [source.fileno(), *(writing for _, writing in pipes)])
        return [reading for reading, _ in pipes]

    def _order(self, order: str, cwd: Path, env: Mapping[str, str], streams: list[int]) -> None:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self._channel.settimeout(_ANSWER_SECONDS)
        socket.send_fds(self._channel, [b"\0"], streams)
        self._channel.sendall(marshal.dumps((order, bytes(cwd), variables), _MARSHAL_VERSION))

    def _has_said(self) -> bool:
        """Whether a whole line has come from the launcher."""
        if b"\n" not in self._heard and readable([self._channel], 0):
            chunk = self._channel.recv(_LONGEST_LINE)
            self._heard += chunk
            if not chunk or len(self._heard) > _LONGEST_LINE:
                raise NotWarm("the process that holds the imports has died")
        return b"\n" in self._heard

    def _expect(self, *words: str, seconds: float = _ANSWER_SECONDS) -> tuple[str, str]:
        """The launcher's next line, as its first word and the rest."""
        with ExitStack() as stack:
            if process.Watch(self._has_said, self._channel.fileno(), {}, 0, stack).wait(seconds):
                raise NotWarm("the process that holds the imports does not answer")
        line, _, self._heard = self._heard.partition(b"\n")
        word, _, rest = line.decode(errors="replace").partition(" ")
        if word not in words:
            raise NotWarm(rest)
        return word, rest

    def _number(self, word: str) -> int:
        try:
            return int(self._expect(word)[1])
        except ValueError as error:
            raise NotWarm(str(error)) from None
