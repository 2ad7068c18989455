"""Encrypted bundles, in the format that InfernoSIM calls bundle-v2.

    failarium.bundle.seal("bug.failarium", "bug.bundle", passphrase)
    failarium.bundle.unseal("bug.bundle", "folder", passphrase)

`failarium.Archive` reads and writes a sealed case directly, with no plain file in between.
"""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from failarium._archive.bundle import sealed, tar
from failarium._model.files import parents
from failarium._util import atomic, limits
from failarium._util.errors import invalid, os_errors

__all__ = ["seal", "unseal"]


def seal(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    passphrase: str | bytes,
    *,
    force: bool = False,
) -> Path:
    """Encrypt a file or a folder into an owner-only bundle, which appears whole or not at all.

    A bundle holds names and content only: no links, empty folders, modes or times.

    Args:
        source: A case, any other file, or a folder.
        path: The bundle to write.
        passphrase: At least 12 bytes. Text is taken as UTF-8, exactly as it is.
        force: Replace a file that is already at `path`.
    """
    source, path, raw = Path(source), Path(path), sealed.for_sealing(passphrase)
    atomic.check_file(path, force=force)
    with os_errors(f"cannot read {source}"):
        if not source.exists():
            raise invalid(f"{source} does not exist")
        if source.resolve() == path.resolve():
            raise invalid(f"the bundle would replace its own source, {source}; name another file")
        if source.is_dir():
            entries = _folder(source.resolve(), but=path.resolve())
        else:
            entries = [_entry(source.resolve(), source.name)]
    if not entries:
        raise invalid(f"there is no file in {source} to seal")
    with atomic.new_file(path, force=force) as file:
        sealed.write(file, entries, raw, str(source))
    return path


def unseal(
    path: str | os.PathLike[str], folder: str | os.PathLike[str], passphrase: str | bytes
) -> list[Path]:
    """Decrypt a bundle into an empty or new folder, and return its files, all owner-only.

    Nothing is written until the whole bundle is seen to be as it was sealed, and nothing is left
    if any of it is refused.
    """
    atomic.check_folder(folder := Path(folder))
    content, written = sealed.content(Path(path), passphrase), []
    with atomic.new_folder(folder) as draft:
        for name, chunks in content:
            for parent in reversed(list(parents(name))):
                (draft / parent).mkdir(0o700, exist_ok=True)
            with open(draft / name, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.writelines(chunks)
            written.append(folder / name)
    return written


def _folder(root: Path, *, but: Path) -> list[tar.TarEntry]:
    """The files in `root`, depth first with each folder's names in order."""
    entries: list[tar.TarEntry] = []
    pending = [root]
    while pending:
        if (place := pending.pop()).is_dir() and not place.is_symlink():
            pending += sorted(place.iterdir(), reverse=True)
        elif place != but:
            entries.append(_entry(place, place.relative_to(root).as_posix()))
            limits.check(str(root), len(entries), limits.FILES, "files")
    return entries


def _entry(place: Path, name: str) -> tar.TarEntry:
    status = place.lstat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "not a regular file"
        raise invalid(f"{place} is {kind}, which a bundle cannot hold; remove it or copy it in")

    def read(start: int, stop: int) -> Iterator[bytes]:
        with os_errors(f"cannot read {place}"), open(place, "rb") as file:
            yield from sealed.span(file, str(place), start, stop)
            if _version(os.fstat(file.fileno())) != _version(status):
                raise sealed.changed(str(place))

    is_case = name.endswith(sealed.CASE_SUFFIX)
    return tar.TarEntry(path=name, size=status.st_size, read=read, is_case=is_case)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
