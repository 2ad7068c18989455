"""The folders of one run: the case's files laid out afresh, and a temporary folder of its own."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from failarium._model.files import Files
from failarium._util.blob import Blob

_LAID_AT = 946_684_800
"""Every file's times at the start of a run. A fixed value keeps runs alike, and shows access."""
_PREFIX, _LOCK = "failarium-", "failarium-run.lock"
_LOOKING_SHARE = 0.02
"""The most of our time to spend on listing the temporary folder, which may be crowded."""
_next_look = 0.0


@contextmanager
def scratch() -> Iterator[Path]:
    """A private folder that is removed afterwards, whatever a program did to it."""
    _clear_abandoned()
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
    try:
        # The lock goes with our process, however that ends. It gets its name once it is held.
        with open(folder / "unlocked", "xb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, folder / _LOCK)
            yield folder
    finally:
        _remove(folder)


def _clear_abandoned() -> None:
    """Remove the folders of runs whose Failarium was killed."""
    global _next_look
    started = time.monotonic()
    if started < _next_look:
        return
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or is not a run's, or has just gone.
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                with open(path / _LOCK, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(path)
    _next_look = started + (time.monotonic() - started) / _LOOKING_SHARE


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # locked or very deep folders; neither tool follows links
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True)


def lay(files: Files, root: Path) -> None:
    """Write `files` into `root`, which is empty or new."""
    for folder in {path.rpartition("/")[0] for path in files} | files.folders | {""}:
        os.makedirs(f"{root}/{folder}", exist_ok=True)
    for path, blob in files.blobs.items():
        write(blob, f"{root}/{path}", 0o755 if path in files.executable else 0o644)


def move_in(source: Path, root: Path) -> None:
    """Move all that is in `source` into `root`. A rename follows no link that was left there."""
    for name in os.listdir(source):
        os.rename(source / name, root / name)


def make_empty(folder: Path) -> None:
    """Make a folder, or empty it. It stays the same folder, since a sandbox may have it mounted."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()


def write(blob: Blob, path: str | Path, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.writelines(blob.chunks())
    os.utime(path, (_LAID_AT, _LAID_AT))


def pipe(blob: Blob, path: Path) -> None:
    """Make a named pipe that gives `blob` to its first reader. An event loop can poll no file."""

    def feed() -> None:
        with suppress(OSError), open(os.open(path, os.O_WRONLY), "wb") as end:
            end.writelines(blob.chunks())

    os.mkfifo(path, 0o600)
    threading.Thread(target=feed, daemon=True).start()


def touched(files: Files, root: Path) -> frozenset[str]:
    """Which of the laid files were read, changed or removed since.

    This is a hint: a program may only check that a file exists, and some file systems keep no
    access times.
    """

    def untouched(path: str) -> bool:
        try:
            status = os.lstat(f"{root}/{path}")
        except OSError:
            return False
        return status.st_atime == status.st_mtime == _LAID_AT

    return frozenset(path for path in files if not untouched(path))
