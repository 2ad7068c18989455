"""Cases on disk."""

import os
from collections.abc import Iterator
from pathlib import Path

from failarium._archive import reader, writer
from failarium._archive.bundle import sealed
from failarium._model.case import Case
from failarium._util import atomic
from failarium._util.errors import invalid
from failarium._util.public import public

SUFFIX = sealed.CASE_SUFFIX


@public
class Archive:
    """The `.failarium` file: one case, whole. The same case always gives the same bytes.

    With a passphrase, those bytes are sealed in a bundle, and never stand in a file of their own.
    """

    @staticmethod
    def read(path: str | os.PathLike[str], *, passphrase: str | bytes | None = None) -> Case:
        """Verify all of the file and return its case. Nothing in it is run.

        The case does not depend on the file afterwards.

        Args:
            passphrase: For a sealed case. By default, the value of FAILARIUM_PASSPHRASE.
        """
        place = Path(path)
        is_sealed = sealed.is_sealed(place)
        with sealed.opened_case(place, passphrase) if is_sealed else reader.opened(place) as file:
            return reader.read(file, os.fspath(path))

    @staticmethod
    def write(
        case: Case,
        path: str | os.PathLike[str],
        *,
        force: bool = False,
        passphrase: str | bytes | None = None,
    ) -> Path:
        """Write an owner-only file that appears whole or not at all.

        Args:
            force: Replace a file that is already there.
            passphrase: Seal the case with this, which needs at least 12 bytes.
        """
        with atomic.new_file(Path(path), force=force) as file:
            if passphrase is None:
                writer.write(case, file)
            else:
                sealed.write_case(file, case, sealed.for_sealing(passphrase))
        return Path(path)


def find(folder: Path, *, recursive: bool) -> list[Path]:
    """The archives in `folder`, sealed ones included, in name order."""
    return sorted(folder / name for name in names(folder, recursive=recursive))


def names(folder: Path, *, recursive: bool) -> Iterator[str]:
    """As `find`, but as plain paths from `folder` and in no order, which costs far less."""
    if not folder.is_dir():
        raise invalid(f"{folder} is not a folder")
    for parent, _, files in os.walk(folder):
        inner = os.path.join(os.path.relpath(parent, folder), "").removeprefix("./")
        for name in files:
            may_be_sealed = name.endswith(sealed.SUFFIXES)
            if name.endswith(SUFFIX) or (may_be_sealed and sealed.is_sealed(Path(parent, name))):
                yield inner + name
        if not recursive:
            return
