"""Cases on disk."""

import os
from pathlib import Path

from failarium._archive import atomic, reader, writer
from failarium._model.case import Case
from failarium._model.errors import invalid

SUFFIX = ".failarium"


class Archive:
    """The `.failarium` file: one case, whole. The same case always gives the same bytes."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Case:
        """Verify all of the file and return its case. Nothing in it is run.

        The case does not depend on the file afterwards.
        """
        with reader.opened(Path(path)) as file:
            return reader.read(file, os.fspath(path))

    @staticmethod
    def write(case: Case, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write an owner-only file that appears whole or not at all.

        A file that is already there is replaced only with `force`.
        """
        with atomic.new_file(Path(path), force=force) as file:
            writer.write(case, file)
        return Path(path)


def find(folder: Path, *, recursive: bool) -> list[Path]:
    """The archives in `folder`, in name order."""
    if not folder.is_dir():
        raise invalid(f"{folder} is not a folder")
    found = folder.rglob(f"*{SUFFIX}") if recursive else folder.glob(f"*{SUFFIX}")
    return sorted(path for path in found if not path.is_dir())
