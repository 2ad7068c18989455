"""A run on the user's own standard streams, of which a copy is kept.

The program must see a terminal wherever the user has one. Each such stream gets a pseudo-terminal
of its own, so that output, errors and the echo of what is typed can still be told apart. The user's
terminal then only passes keys on, and the program's does the echoing and the editing of lines.
"""

import array
import fcntl
import os
import re
import select
import stat
import subprocess
import termios
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from failarium._redact.secrets import placeholder
from failarium._runner import process
from failarium._runner.line_editing import edited
from failarium._util import cancel, limits
from failarium._util.blob import CHUNK, Blob, Spool

_STDIN = 0
_INPUT_FLAGS, _OUTPUT_FLAGS, _LOCAL_FLAGS, _SPECIAL_KEYS = 0, 1, 3, 6
"""Places in the list that `termios.tcgetattr` gives."""
_TO_SCREEN = os.O_WRONLY | os.O_NOCTTY
PASSWORD = "typed"
"""The name in the placeholder of a hidden password."""


class Console:
    """The user's folder and standard streams, for one run."""

    def __init__(self, root: Path, *, stdout: int = 1) -> None:
        self.root = root
        self.outputs = stdout, 2
        self.stdin: Blob | None = None
        """After the run, the input that the program read."""
        self.status: int | None = None
        """After the run, the program's exit code."""
        self.in_terminal = any(map(os.isatty, (_STDIN, *self.outputs)))
        self.reads_a_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self.is_interrupted = False
        self.on_password: Callable[[str], object] = len
        """Is given each hidden password, before the program is."""
        self._typed: bytearray | None = None
        self._hidden = b""
        self._terminals: list[tuple[int, int]] = []
        """Each of the user's terminals, with the one that stands for it."""

    def show(self, descriptor: int, chunk: bytes) -> None:
        self._pass_sizes_on()
        with suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
            stream.write(chunk)  # If its reader has left, the run is still worth keeping.

    def interrupt(self) -> bool:
        """A prompt may take Ctrl-C to clear its line. A second one in a row ends the run."""
        is_first, self.is_interrupted = not self.is_interrupted, True
        if self._typed is not None:
            self._typed += b"\x03"
        return is_first and self._typed is not None

    @contextmanager
    def started(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> Iterator[process.Process]:
        with ExitStack() as stack:
            stdin = stack.enter_context(self._input())
            with ExitStack() as ours:
                pipes = [self._output(descriptor) for descriptor in self.outputs]
                readers = [stack.enter_context(open(read, "rb", 0)) for read, _ in pipes]
                for _, write in pipes:
                    ours.callback(os.close, write)
                self._pass_sizes_on()
                take_terminal = partial(fcntl.ioctl, _STDIN, termios.TIOCSCTTY, 0)
                child = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=stdin,
                    stdout=pipes[0][1],
                    stderr=pipes[1][1],
                    start_new_session=True,
                    preexec_fn=take_terminal if os.isatty(stdin) else None,
                )
            child.stdout, child.stderr = readers
            try:
                yield child
            finally:
                self.status = child.returncode

    def _output(self, descriptor: int) -> tuple[int, int]:
        if not os.isatty(descriptor):
            return os.pipe()
        master, slave = os.openpty()
        modes = termios.tcgetattr(slave)
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The user's terminal will do that.
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        self._terminals.append((descriptor, master))
        return master, slave

    def _pass_sizes_on(self) -> None:
        for real, master in self._terminals:
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(master, termios.tcgetwinsize(real))

    @contextmanager
    def _input(self) -> Iterator[int]:
        """What the program is to read from. Afterwards, `stdin` has as much as it did read."""
        mode = os.fstat(_STDIN).st_mode
        if self.reads_a_file:
            start = os.lseek(_STDIN, 0, os.SEEK_CUR)
            yield _STDIN
            end = os.lseek(_STDIN, 0, os.SEEK_CUR)
            places = range(start, end, CHUNK)
            self._keep(Spool().add(os.pread(_STDIN, min(CHUNK, end - at), at) for at in places))
        elif os.isatty(_STDIN) and _is_ours(_STDIN):
            with self._keyboard() as slave:
                yield slave
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            with self._pipe() as read:
                yield read
        else:
            with open(os.devnull, "rb") as nothing:
                yield nothing.fileno()

    def _keep(self, given: Blob, unread: int = 0) -> None:
        size = min(given.size - unread, limits.FILE_BYTES)
        pieces = (given.read(at, min(at + CHUNK, size)) for at in range(0, size, CHUNK))
        self.stdin = Spool().add(pieces) if size > 0 else None

    @contextmanager
    def _pipe(self) -> Iterator[int]:
        read, write = os.pipe()
        spool = Spool()

        def relay(over: threading.Event) -> None:
            with open(write, "wb", buffering=0) as pipe:
                while not over.is_set():
                    # So little always fits into a pipe that has room, and so never blocks.
                    if _ready([], [write]) and _ready([_STDIN], []):
                        if not (chunk := os.read(_STDIN, select.PIPE_BUF)):
                            return
                        pipe.write(chunk)
                        spool.write(chunk)

        with open(read, "rb", buffering=0):
            with _in_thread(relay):
                yield read
            self._keep(spool.cut(), _unread(read))

    @contextmanager
    def _keyboard(self) -> Iterator[int]:
        master, slave = os.openpty()
        usual = termios.tcgetattr(_STDIN)
        termios.tcsetattr(slave, termios.TCSANOW, usual)
        self._terminals.append((_STDIN, master))
        os.set_blocking(master, False)
        typed = self._typed = bytearray()

        def relay(over: threading.Event) -> None:
            sources, waiting = [_STDIN, master], b""
            while not over.is_set():
                self._pass_sizes_on()
                ready = _ready(sources, [master] if waiting else [])
                if _STDIN in ready and (keys := process.read(_STDIN)):
                    waiting += keys
                    typed.extend(self._unless_secret(keys, slave))
                    self.is_interrupted = False
                elif _STDIN in ready:
                    sources.remove(_STDIN)
                with suppress(BlockingIOError):
                    waiting = waiting[os.write(master, waiting) :]
                with suppress(OSError):  # the echo, and what is written to /dev/tty
                    os.write(screen, os.read(master, CHUNK))

        with ExitStack() as stack:
            for end in (master, slave, screen := os.open(os.ttyname(_STDIN), _TO_SCREEN)):
                stack.callback(os.close, end)
            with _passing_keys(usual), _in_thread(relay):
                yield slave
            self._keep(Blob.of(edited(bytes(typed))), _unread(slave))

    def _unless_secret(self, keys: bytes, terminal: int) -> bytes:
        """A program that reads a whole line, and hides it as it is typed, asks for a password."""
        flags = termios.tcgetattr(terminal)[_LOCAL_FLAGS]
        if flags & termios.ECHO or not flags & termios.ICANON:
            return keys
        line, *rest = re.split(rb"\r\n?|\n", self._hidden + keys, maxsplit=1)
        self._hidden = b"" if rest else line
        if not rest:
            return b""
        self.on_password(os.fsdecode(edited(line + b"\n")).rstrip("\n"))
        return f"{placeholder(PASSWORD)}\n".encode() + rest[0]


@contextmanager
def _passing_keys(usual: list[Any]) -> Iterator[None]:
    """Have the user's terminal give each key as it is pressed. Ctrl-C still signals us."""
    modes = termios.tcgetattr(_STDIN)
    modes[_INPUT_FLAGS] &= ~termios.ICRNL
    modes[_LOCAL_FLAGS] &= ~(termios.ICANON | termios.ECHO)
    modes[_SPECIAL_KEYS][termios.VMIN], modes[_SPECIAL_KEYS][termios.VTIME] = 1, 0
    termios.tcsetattr(_STDIN, termios.TCSANOW, modes)
    try:
        yield
    finally:
        with suppress(termios.error):  # It may have been closed.
            termios.tcsetattr(_STDIN, termios.TCSANOW, usual)


@contextmanager
def _in_thread(work: Callable[[threading.Event], None]) -> Iterator[None]:
    over = threading.Event()
    thread = threading.Thread(target=work, args=[over], daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _ready(readable: list[int], writable: list[int]) -> list[int]:
    can_read, can_write, _ = select.select(readable, writable, [], cancel.POLL_SECONDS)
    return [*can_read, *can_write]


def _is_ours(terminal: int) -> bool:
    """A job in the background is stopped if it touches its terminal."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return True


def _unread(descriptor: int) -> int:
    count = array.array("i", [0])
    with suppress(OSError):
        fcntl.ioctl(descriptor, termios.FIONREAD, count)
    return count[0]
