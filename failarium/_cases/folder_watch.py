"""Being told what changes in some folders, by Linux's inotify.

Libraries for this deliver events from a thread, a moment later. Here a change that was made before
a run must be known as the run begins, so the kernel's queue is read directly, and never waited on.
"""

import ctypes
import os
import struct
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

# These are from <sys/inotify.h>.
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_OVERFLOW, _IGNORED = 0x4000, 0x8000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")

_LOCAL = {
    "btrfs": 0x9123683E,
    "ext4": 0xEF53,
    "f2fs": 0xF2F52010,
    "overlay": 0x794C7630,
    "tmpfs": 0x01021994,
    "xfs": 0x58465342,
    "zfs": 0x2FC12FC1,
}
"""The file systems, by their numbers in `statfs`, that only this kernel writes to."""
_STATFS_WORDS = 64


class FolderWatch:
    """If it cannot watch all that it is given, it says that anything may have changed."""

    def __init__(self) -> None:
        self._paths: defaultdict[int, set[str]] = defaultdict(set)
        self._libc = ctypes.CDLL(None)
        is_linux = sys.platform == "linux"
        self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if is_linux else -1
        self._close = weakref.finalize(self, _close, self._queue)

    def add(self, path: str, folder: str) -> None:
        """Watch `folder`, and report what is in it as being in `path`. The root's is a dot."""
        if self._queue < 0:
            return
        name, status = os.fsencode(folder), (ctypes.c_ulong * _STATFS_WORDS)()
        is_local = self._libc.statfs(name, status) == 0 and status[0] in _LOCAL.values()
        number = self._libc.inotify_add_watch(self._queue, name, _CHANGES) if is_local else -1
        if number >= 0:
            self._paths[number].add(path)
        elif os.path.isdir(folder):
            self._queue = -1
            self._close()

    def changes(self) -> set[tuple[str, str]] | None:
        """Each folder and name that changed since the last call, or None if that is unknown."""
        found: set[tuple[str, str]] = set()
        is_whole = self._queue >= 0
        for number, kind, name in self._events() if is_whole else ():
            if kind & _IGNORED:  # The folder is gone, and another may be in its place.
                self._paths.pop(number, None)
            is_whole &= not (kind & _OVERFLOW or (kind & _IGNORED and self._lacks_root()))
            found.update((path, name) for path in self._paths.get(number, ()) if name)
        return found if is_whole else None

    def _lacks_root(self) -> bool:
        return not any("." in paths for paths in self._paths.values())

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._queue, 1 << 16):
                at = 0
                while at < len(data):
                    number, kind, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    yield number, kind, os.fsdecode(data[at - size : at].rstrip(b"\0"))


def _close(queue: int) -> None:
    if queue >= 0:
        os.close(queue)
