"""A copy of a folder that is cheap to bring up to date, for a process that records many runs.

A failure must be kept with its files as they were before the run, and nobody knows beforehand
which run will fail. Reading the whole folder for each would cost far more than a run does. So the
process keeps one copy, and before each run it finds out what has changed. Only that is scanned and
read again, by the rules of `snapshot`.

The general way to find out is to compare the status of every file and folder. On Linux, from the
second run on, the kernel tells instead (`folder_watch`). It does not tell of a file that is written
by way of another folder, so links and mounts are still compared.

A file may change twice within one tick of the file system's clock, and keep its status. As in git,
a status that was too fresh to rule that out is not trusted the next time.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

import attrs

from failarium._cases.folder_watch import FolderWatch
from failarium._cases.snapshot import IGNORE_FILE, VENV_MARKER, FolderScan, Snapshot, copy, rules_of
from failarium._model.case import Note
from failarium._model.files import parents
from failarium._util import limits
from failarium._util.blob import Blob, Spool
from failarium._util.errors import FailariumError, invalid, os_errors

_Stamp = tuple[int, int, int] | None
"""What changes whenever a file does. None equals the stamp of no file."""
_stamp = attrgetter("st_ctime_ns", "st_ino", "st_size")

_SECOND = 1_000_000_000
_TICK = _SECOND // 50
"""Twice the longest tick of Linux's clock for files. Some file systems count in 2 seconds."""
_TRIES = 3
"""How often a file is read if it changes meanwhile."""
_RETRY_SECONDS = 60
"""It takes seconds to find that a folder is past a limit, so that answer stands for this long."""
_MOST_ROOTS = 4
_MOST_DATABASES = 128
_SQLITE = b"SQLite format 3\0"

_databases: dict[tuple[int, int], BinaryIO] = {}
_databases_lock = threading.Lock()


@attrs.define
class FolderState:
    """The folder at one moment. Once it has been given out, it never changes."""

    blobs: dict[str, Blob] = attrs.Factory(dict)
    executable: set[str] = attrs.Factory(set)
    folders: set[str] = attrs.Factory(set)
    excluded: set[str] = attrs.Factory(set)
    notes: list[tuple[str, Note]] = attrs.Factory(list)

    def snapshot(self) -> Snapshot:
        """This checks and sorts every path, so it is left until a case is wanted."""
        notes = [note for _, note in sorted(self.notes, key=lambda pair: pair[0].split("/"))]
        return Snapshot.of(self.blobs, self.executable, self.folders, notes, sorted(self.excluded))

    def within(self, paths: set[str]) -> set[str]:
        """These paths, and all that is in those of them that are folders."""
        inner = tuple(f"{path}/" for path in paths & self.folders)
        if not inner:
            return paths
        known = [*self.blobs, *self.folders, *self.excluded, *(path for path, _ in self.notes)]
        return paths.union(path for path in known if path.startswith(inner))

    def without(self, gone: set[str]) -> "FolderState":
        blobs = self.blobs.copy()
        for path in gone:
            blobs.pop(path, None)
        notes = [pair for pair in self.notes if pair[0] not in gone]
        return FolderState(
            blobs, self.executable - gone, self.folders - gone, self.excluded - gone, notes
        )


def state_of(root: Path, exclude: Iterable[str]) -> FolderState:
    """`root` as it is now. Later changes to the folder do not reach what this returns."""
    if not root.is_dir():
        raise invalid(f"the root {root} is not a folder")
    with os_errors(f"cannot read {root}"):
        return _mirror(root.resolve(), tuple(exclude), os.getpid()).refreshed()


@lru_cache(maxsize=_MOST_ROOTS)
def _mirror(root: Path, exclude: tuple[str, ...], process: int) -> "_Mirror":
    """A forked process gets its own, since it would share the position in a spool's file."""
    return _Mirror(root, exclude)


class _Mirror:
    def __init__(self, root: Path, exclude: tuple[str, ...]) -> None:
        self._root, self._exclude = root, exclude
        self._lock = threading.Lock()
        self._state: FolderState | None = None
        self._stamps: dict[str, _Stamp] = {}
        """For each file and folder, and for the root as "."."""
        self._listings: dict[str, set[str]] = {}
        self._unwatched: set[str] = set()
        """The paths that may change without the watch telling of it."""
        self._watch: FolderWatch | None = None
        self._basis: object = None
        """Which folder the root is, and the stamp of its ignore file."""
        self._too_large: tuple[float, str] = (0.0, "")

    def refreshed(self) -> FolderState:
        with self._lock:
            until, message = self._too_large
            if time.monotonic() < until:
                raise FailariumError(message, code="limit_exceeded")
            state, self._state = self._state, None  # After a failure, it starts afresh.
            try:
                self._state = self._updated(state)
            except FailariumError as error:
                if error.code == "limit_exceeded":
                    self._too_large = time.monotonic() + _RETRY_SECONDS, str(error)
                raise
            return self._state

    def _updated(self, state: FolderState | None) -> FolderState:
        root, ignore_file = os.stat(self._root), self._status(IGNORE_FILE)
        rules_stamp = _trusted(ignore_file) if ignore_file else ()
        basis = root.st_dev, root.st_ino, rules_stamp
        if state and basis == self._basis and rules_stamp is not None:
            changed = self._changed()
            # The marker decides whether its whole folder is left out.
            changed |= {os.path.dirname(p) for p in changed if p.endswith(f"/{VENV_MARKER}")}
            return self._rescanned(state, changed) if changed else state
        self._basis, self._device = basis, root.st_dev
        self._rules = rules_of(self._root, self._exclude)
        self._stamps, self._listings, self._unwatched, self._watch = {}, {}, set(), None
        return self._scanned(FolderState(), None)

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(f"{self._root}/{path}")
        except OSError:
            return None

    def _changed(self) -> set[str]:
        """The paths that were written, made or removed since the last look."""
        told = self._watch.changes() if self._watch else None
        if told is None:
            self._watch = self._watch or FolderWatch()
            for path in self._listings:
                self._watch.add(path, f"{self._root}/{path}")
            return self._compared(self._stamps)
        changed = set()
        for folder, name in told:
            if folder in self._listings:
                self._listings[folder].discard(name)  # A later comparison must not trust it.
                changed.add(_joined(folder, name))
        # A database that was only read is reported too, since it was open for writing.
        known = {path for path in changed if path in self._stamps and path not in self._listings}
        return (changed - known) | self._compared(known | self._unwatched)

    def _compared(self, paths: Iterable[str]) -> set[str]:
        """Without a watch, every run pays for this loop, so it does as little as it can."""
        changed = set()
        stamps, root = self._stamps, os.open(self._root, os.O_RDONLY)
        try:
            for path in paths:
                try:
                    status = os.stat(path, dir_fd=root)
                except OSError:
                    changed.add(path)
                    continue
                if _stamp(status) != stamps[path]:
                    changed |= self._relisted(path, status) if path in self._listings else {path}
        finally:
            os.close(root)
        return changed

    def _relisted(self, folder: str, status: os.stat_result) -> set[str]:
        """A database makes and removes its journal in every run, which leaves the same names."""
        try:
            names = set(os.listdir(self._root / folder))
        except OSError:
            return {folder}
        changed = {_joined(folder, name) for name in names ^ self._listings[folder]}
        self._stamps[folder], self._listings[folder] = _trusted(status), names
        return changed

    def _rescanned(self, state: FolderState, changed: set[str]) -> FolderState:
        gone = state.within(changed)
        self._unwatched -= gone
        for path in gone:
            self._stamps.pop(path, None)
            self._listings.pop(path, None)
        outermost = [path for path in changed if changed.isdisjoint(parents(path))]
        return self._scanned(state.without(gone), outermost)

    def _scanned(self, state: FolderState, paths: list[str] | None) -> FolderState:
        """`state` with these paths added, or with the whole root."""
        scan, shared = FolderScan(self._root, self._rules, self._listed), Spool()
        found = scan.all(paths)
        # A link, or what was left out, may have to be judged anew when something else changes.
        for path in [*scan.excluded, *(path for path, _ in scan.notes)]:
            status = self._status(path)
            self._stamps.setdefault(path, status and _trusted(status))
            self._unwatched.add(path)
        for path, source in found.items():
            # A spool lasts as long as any blob in it, so a file that changes gets its own.
            spool = shared if paths is None else Spool()
            with suppress(FileNotFoundError):
                state.blobs[path] = self._read(path, source, spool)
        limits.check(f"{self._root} (exclude some)", len(self._stamps), limits.FILES, "entries")
        state.executable |= scan.executable
        state.folders |= scan.folders
        state.excluded.update(scan.excluded)
        state.notes += scan.notes
        return state

    def _listed(self, path: str, folder: str) -> set[str]:
        path = path or "."
        if self._watch:  # This comes first, so that nothing can change unseen in between.
            self._watch.add(path, folder)
        self._stamps[path] = _trusted(os.stat(folder))
        self._listings[path] = set(os.listdir(folder))
        return self._listings[path]

    def _read(self, path: str, source: str, spool: Spool) -> Blob:
        with _opened(source) as file:
            for _ in range(_TRIES):
                before = os.fstat(file.fileno())
                self._stamps[path] = _trusted(before)
                file.seek(0)
                blob = copy(file, source, spool)
                if _stamp(os.fstat(file.fileno())) == _stamp(before):
                    break
        # SQLite writes its index of a log through mapped memory, of which the kernel tells nothing.
        if before.st_nlink > 1 or before.st_dev != self._device or path.endswith("-shm"):
            self._unwatched.add(path)
        return blob


def _joined(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def _trusted(status: os.stat_result) -> _Stamp:
    """The stamp, unless the file could change again and keep it."""
    tick = _TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND
    stamp: _Stamp = _stamp(status)
    return stamp if abs(time.time_ns() - status.st_ctime_ns) > tick else None


@contextmanager
def _opened(source: str) -> Iterator[BinaryIO]:
    """Open a file, and leave it open if it is SQLite's.

    Closing any descriptor of a file drops all the POSIX locks that the process has on it. The host
    may be in a transaction, and another process could then corrupt its database.
    """
    with _databases_lock:
        status = os.stat(source)
        file = _databases.pop((status.st_dev, status.st_ino), None) or open(source, "rb", 0)  # noqa: SIM115
        try:
            yield file
        finally:
            if source.endswith("-shm") or os.pread(file.fileno(), len(_SQLITE), 0) == _SQLITE:
                status = os.fstat(file.fileno())
                _databases[status.st_dev, status.st_ino] = file
                _close_unused_databases()
            else:
                file.close()


def _close_unused_databases() -> None:
    for key, file in list(_databases.items()):
        if len(_databases) > _MOST_DATABASES or not os.fstat(file.fileno()).st_nlink:
            _databases.pop(key).close()


def _after_fork() -> None:
    """A child has no locks of its parent's to lose, and must not share its files' positions."""
    global _databases_lock
    _databases_lock = threading.Lock()
    while _databases:
        _databases.popitem()[1].close()


os.register_at_fork(after_in_child=_after_fork)
