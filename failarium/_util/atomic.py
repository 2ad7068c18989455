"""Output that appears whole or not at all, and never in place of something else by accident."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from failarium._util.errors import FailariumError, os_errors


def check_file(path: Path, *, force: bool) -> None:
    """Refuse a place that `new_file` would refuse. Call it before work that takes long."""
    with os_errors(f"cannot write {path}"):
        if path.is_dir():
            raise FailariumError(f"{path} is a folder; name a file", code="conflict_error")
        if not force and os.path.lexists(path):
            raise _taken(path)
        _check_parent(path)


def check_folder(path: Path) -> None:
    """Refuse a place that `new_folder` would refuse."""
    with os_errors(f"cannot write {path}"):
        if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
            raise FailariumError(
                f"{path} exists and is not an empty folder; name a new or empty one",
                code="conflict_error",
            )
        _check_parent(path)


@contextmanager
def new_file(path: Path, *, force: bool = False) -> Iterator[BinaryIO]:
    """An owner-only file that takes the name `path` when the block ends well."""
    check_file(path, force=force)
    with os_errors(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=".failarium-", suffix=".part", dir=path.parent)
        try:
            with open(descriptor, "w+b") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            if force or not _link(draft, path):
                os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, *, force: bool = False) -> Iterator[Path]:
    """An owner-only folder whose content appears at `path` when the block ends well."""
    replacing = force and path.is_dir()
    if not replacing:
        check_folder(path)
    with os_errors(f"cannot write {path}"):
        # An empty folder keeps its identity: it may be someone's working directory.
        filling = path.exists() and not replacing
        home = path if filling else path.parent
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".failarium-", suffix=".part", dir=home) as stage:
            (draft := Path(stage, "new")).mkdir(0o700)
            yield draft
            if replacing:
                path.rename(Path(stage, "old"))
            for entry in list(draft.iterdir()) if filling else [draft]:
                entry.rename(path / entry.relative_to(draft))


def _check_parent(path: Path) -> None:
    home = next(parent for parent in path.absolute().parents if parent.exists())
    if not (home.is_dir() and os.access(home, os.W_OK)) and not path.is_dir():
        raise FailariumError(f"cannot write {path}: {home} is no writable folder", code="io_error")


def _link(draft: str, path: Path) -> bool:
    """Give `draft` its name unless that was taken meanwhile. False where links are unsupported."""
    try:
        os.link(draft, path)
    except OSError:
        if os.path.lexists(path):
            raise _taken(path) from None
        return False
    return True


def _taken(path: Path) -> FailariumError:
    return FailariumError(
        f"{path} already exists; choose another name, or replace it with --force (force=True)",
        code="conflict_error",
    )
