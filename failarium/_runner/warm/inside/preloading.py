"""Importing a module ahead of the runs, and noting what a run's own import would have shown."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import socket
import stat
import sys
from typing import Any, Iterator  # noqa: UP035

_WRITABLE = os.O_WRONLY | os.O_RDWR
environ: Any = os.environ


class ImportStep:
    """One import of the program's, with all that it imported in turn."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.modules: dict[str, Any] = {}
        self.sought: set[str] = set()
        """The top-level names that it looked for. A file of the workspace could take one."""
        self.read: dict[bytes, bytes | None] = {}
        """The variables that it read, and the values that they had."""
        self.written: dict[bytes, bytes | None] = {}
        self.printed = [b"", b""]
        """To standard output, and to standard error."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.sought.add(name.partition(".")[0])


def load(name: str, spool: str) -> ImportStep:
    """Import a module. `spool` is a path at which to keep what it prints."""
    step, modules, variables = ImportStep(name), set(sys.modules), dict(environ._data)
    sys.meta_path.insert(0, step)
    with _printing_to(step, spool), _variables_read() as read:
        try:
            __import__(name)
        except BaseException:  # A run will try it again, and get the error with its own traceback.
            has_failed = True
        else:
            has_failed = False
    sys.meta_path.remove(step)
    step.modules = {n: module for n, module in sys.modules.copy().items() if n not in modules}
    step.read = {key: variables.get(key) for key in read}
    step.written = changes_since(variables)
    if has_failed:
        step.sought, step.printed = {n.partition(".")[0] for n in step.modules}, [b"", b""]
    return step


def changes_since(variables: dict[bytes, bytes]) -> dict[bytes, bytes | None]:
    """How the environment differs from `variables`. None stands for one that has gone."""
    return {key: environ._data.get(key) for key, _ in variables.items() ^ environ._data.items()}


def apply(changes: dict[bytes, bytes | None]) -> None:
    for key, value in changes.items():
        if value is None:
            os.environb.pop(key, None)
        else:
            os.environb[key] = value


def set_variables(variables: dict[bytes, bytes]) -> None:
    apply({key: variables.get(key) for key in changes_since(variables)})


@contextlib.contextmanager
def _printing_to(step: ImportStep, spool: str) -> Iterator[None]:
    with open(f"{spool}.1", "w+b") as stdout, open(f"{spool}.2", "w+b") as stderr:
        os.dup2(stdout.fileno(), 1)
        os.dup2(stderr.fileno(), 2)
        yield
        for at, (stream, file) in enumerate([(sys.stdout, stdout), (sys.stderr, stderr)]):
            stream.flush()
            file.seek(0)
            step.printed[at] = file.read()


@contextlib.contextmanager
def _variables_read() -> Iterator[set[bytes]]:
    encode, decode = environ.encodekey, environ.decodekey
    read: set[bytes] = set()
    listed: set[str] = set()

    def encode_key(name: str) -> Any:
        if name in listed:  # A copy of the whole environment says nothing of what matters in it.
            listed.discard(name)
        else:
            read.add(encode(name))
        return encode(name)

    def decode_key(key: bytes) -> Any:
        listed.add(decode(key))
        return decode(key)

    environ.encodekey, environ.decodekey = encode_key, decode_key
    yield read
    environ.encodekey, environ.decodekey = encode, decode


@contextlib.contextmanager
def noting_generators(unseeded: set[random.Random]) -> Iterator[None]:
    """Note each `Random` that is left to seed itself. Every fork would draw the same from it."""
    kind: Any = random.Random
    real = kind.seed

    def seed(self: random.Random, a: Any = None, *rest: Any, **options: Any) -> None:
        (unseeded.add if a is None else unseeded.discard)(self)
        real(self, a, *rest, **options)

    kind.seed = seed
    yield
    kind.seed = real


def threads() -> int:
    """How many threads run Python code."""
    return len(sys._current_frames())


def shared_descriptors() -> set[int]:
    """The open connections and written files, through which one fork could reach the next."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and _is_shared(descriptor):
                found.add(descriptor)
    return found


def _is_shared(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            return copy.family != socket.AF_UNIX  # Every event loop has a pair of those.
    return stat.S_ISREG(mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & _WRITABLE != 0


def namespace_of(module: object) -> dict[str, Any]:
    """A module's names, got in a way that wakes no lazy module."""
    try:
        namespace = object.__getattribute__(module, "__dict__")
    except (AttributeError, TypeError):  # Anything can be put in `sys.modules`.
        return {}
    return namespace if isinstance(namespace, dict) else {}
