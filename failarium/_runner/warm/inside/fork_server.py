"""The launcher's loop. It takes orders on standard input, which is a socket, and answers in lines.

("load", cwd, env)   import what the runs noted; answers "ready", or "unfit" and why
("run", cwd, env)    comes with three descriptors; answers "pid" and, later, "exit"
a byte, in a run     kill what is left of it; answers "ready", "unloaded", or "stale" and why
"""

from __future__ import annotations

import array
import ast
import atexit
import contextlib
import gc
import marshal
import os
import random
import select
import shutil
import signal
import socket
import sys
import warnings
from typing import Any, Iterator  # noqa: UP035

from . import preloading
from .revealing import Revealer, is_in

_POLL_SECONDS = 0.003
_SANDBOX_PID = 2
"""The launcher's, in a sandbox. Only its first process comes before it."""


def serve(at_start: set[str], scratch: str, *, is_sandboxed: bool) -> None:
    """Return only in a run. `at_start` names the modules that Python had loaded before us."""
    launcher = os.getpid()
    try:
        ForkServer(at_start, scratch, is_sandboxed=is_sandboxed).serve()
    finally:
        if os.getpid() == launcher:  # Or Python would go on to run the program here.
            os._exit(0)


class ForkServer:
    def __init__(self, at_start: set[str], scratch: str, *, is_sandboxed: bool) -> None:
        if is_sandboxed and os.getpid() != _SANDBOX_PID:
            raise RuntimeError("cleaning up a sandbox would reach other processes")
        self._scratch, self._is_sandboxed = scratch, is_sandboxed
        self._imports, self._stale, self._spool = (
            f"{scratch}/notes/{name}" for name in ("imports", "stale", "printed")
        )
        self._channel = socket.socket(fileno=os.dup(0))
        with open(os.devnull, "r+b") as nothing:
            for descriptor in (0, 1, 2):
                os.dup2(nothing.fileno(), descriptor)
        own = preloading.ImportStep("the launcher")
        own.modules = {name: m for name, m in sys.modules.items() if name not in at_start}
        own.sought = {name.partition(".")[0] for name in own.modules}
        self._steps = [own]
        self._noted: dict[str, dict[bytes, bytes | None]] = {}
        """The modules to load, each with the variables that the program had set by then."""
        self._packages: set[str] = set()
        self._is_untested = False
        """Whether no run has been made since the last load."""
        self._unseeded: set[random.Random] = set()
        self._furniture = set(self._sandbox_files(set())) if is_sandboxed else set()

    def serve(self) -> None:
        self._say("ready")
        while True:
            order, cwd, env, streams = self._next_order()
            os.chdir(cwd)
            preloading.set_variables(env)
            if order == "load":
                self._say(self._load(env))
                self._is_untested = True
                continue
            with warnings.catch_warnings():  # of the threads of native code, such as OpenBLAS
                warnings.simplefilter("ignore")
                pid = os.fork()
            if pid == 0:
                return self._become_the_run(streams)
            for descriptor in streams:
                os.close(descriptor)
            self._is_untested = False
            self._see_out(pid)

    def _next_order(self) -> tuple[str, bytes, dict[bytes, bytes], list[int]]:
        streams = array.array("i")
        _, attached, _, _ = self._channel.recvmsg(1, socket.CMSG_SPACE(3 * streams.itemsize))
        for _, _, data in attached:
            streams.frombytes(data)
        with self._channel.makefile("rb") as orders:
            order, cwd, env = marshal.load(orders)
        return order, cwd, env, list(streams)

    def _say(self, line: str) -> None:
        self._channel.sendall(f"{' '.join(line.split())}\n".encode(errors="replace"))

    def _load(self, env: dict[bytes, bytes]) -> str:
        path, shared = list(sys.path), preloading.shared_descriptors()
        sys.path[:] = installed = [entry for entry in path if not is_in(self._scratch, entry)]
        gc.disable()  # Imports make little garbage, and looking for it takes a fifth of their time.
        with preloading.noting_generators(self._unseeded):
            for name, changes in self._noted.items():
                if name not in sys.modules:
                    preloading.set_variables(env)
                    preloading.apply(changes)
                    self._steps.append(preloading.load(name, self._spool))
                    if preloading.threads() > 1:
                        return f"unfit importing {name} starts a thread"
                    if preloading.shared_descriptors() - shared:
                        return f"unfit importing {name} leaves a connection or a file open"
        self._noted.clear()
        sys.path[:] = path + [entry for entry in sys.path if entry not in installed]
        gc.freeze()  # A collection in a run would touch, and so copy, every page.
        gc.enable()
        return "ready"

    def _become_the_run(self, streams: list[int]) -> None:
        os.setsid()
        self._channel.close()
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        _reopen_stdin()
        for entry in list(sys.path_importer_cache):
            if f"{entry}/".startswith(f"{self._scratch}/"):
                del sys.path_importer_cache[entry]
        for generator in self._unseeded:  # The `random` module sees to its own.
            generator.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        revealer = Revealer(self._steps, self._scratch, self._imports, self._stale)
        revealer.install(watches_patches=self._is_untested)
        _AT_EXIT.append(revealer.drop_preloaded)
        # A frozen object that refers to itself is never freed, and nor is what it holds.
        self._steps.append(self._steps)  # type: ignore[arg-type]
        gc.freeze()

    def _see_out(self, pid: int) -> None:
        self._say(f"pid {pid}")
        is_running = True
        while is_running and not select.select([self._channel], [], [], _POLL_SECONDS)[0]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                is_running, is_killed = False, os.WIFSIGNALED(status)
                self._say(f"exit {-os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)}")
        self._channel.recv(1)
        # In a sandbox, -1 is every process but its first and this one.
        for target in (-1 if self._is_sandboxed else -pid, *[pid] * is_running):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)
        if is_running:
            os.waitpid(pid, 0)
        for path in list(self._sandbox_files(self._furniture)) if self._is_sandboxed else ():
            if path not in self._furniture:
                (shutil.rmtree if _is_folder(path) else os.unlink)(path)
        self._say(self._report())

    def _report(self) -> str:
        if os.path.exists(self._stale):
            with open(self._stale) as file:
                return f"stale {file.read()}"
        with contextlib.suppress(OSError, SyntaxError), open(self._imports) as file:
            for name, changes in map(ast.literal_eval, file):
                self._noted.setdefault(name, changes)
        packages = {name.partition(".")[0] for name in self._noted} - self._packages
        self._packages |= packages
        return f"unloaded {' '.join(sorted(packages))}" if packages else "ready"

    def _sandbox_files(self, furniture: set[str]) -> Iterator[str]:
        """What is in a sandbox's folders in memory, which would otherwise outlast a run."""
        waiting = ["/tmp", "/dev", os.path.realpath(os.path.expanduser("~"))]
        while waiting:
            folder = waiting.pop()
            if folder != "/" and _is_folder(folder) and os.access(folder, os.W_OK):
                for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                    yield path
                    if (path in furniture or not furniture) and not os.path.ismount(path):
                        waiting.append(path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _reopen_stdin() -> None:
    """The old object remembers that it was a socket, in which nobody can seek."""
    old: Any = sys.stdin
    new: Any = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    new.buffer.raw.name = old.name
    sys.stdin = sys.__stdin__ = new  # type: ignore[misc]


_AT_EXIT: list[Any] = []


@atexit.register
def _spare_the_preloaded_modules() -> None:
    """Taking them apart would be most of a short run. Registered first, this is called last."""
    for drop in _AT_EXIT:
        drop()
