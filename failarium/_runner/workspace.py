"""The folders of one run: the case's files laid out afresh, and a temporary folder of its own."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from failarium._model.files import Files
from failarium._util.blob import Blob

_LAID_AT = 946_684_800
"""Every file's times at the start of a run. A fixed value keeps runs alike, and shows access."""


@contextmanager
def scratch() -> Iterator[Path]:
    """A private folder that is removed afterwards, whatever a program did to it."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="failarium-"))
    try:
        yield Path(folder)
    finally:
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


def write(blob: Blob, path: str | Path, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.writelines(blob.chunks())
    os.utime(path, (_LAID_AT, _LAID_AT))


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
