"""The search index of a folder: one row of text for each archive, in SQLite.

It is only a cache. It is in the user's cache folder, so that a folder of cases may be read-only,
and cannot bring an index of its own. Whatever goes wrong with it costs time and nothing else.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import attrs

from failarium._util import cancel

_BATCH = 200
_WAIT_SECONDS = 2.0
_UNUSED_SECONDS = 30 * 24 * 3600

Term = tuple[Sequence[str], str]
"""Some fields, and a text that must be in one of them."""
Row = tuple[str, str, Mapping[str, str]]
"""An archive's kind, what a search gives back for it, and the text of each searched field."""


@attrs.frozen(kw_only=True)
class Index:
    folder: Path
    recursive: bool
    fields: Sequence[str]
    describe: Callable[[str, int], Row]
    """Reads one archive, with so many to come. A row of the kind "unread" is not kept."""

    def search(self, names: Sequence[str], terms: Sequence[Term]) -> list[tuple[str, str, str]]:
        """The name, kind and summary of each archive that has all of `terms`, or is no "case"."""
        with suppress(OSError, RuntimeError, sqlite3.Error):  # RuntimeError: there is no home
            file = self._file()
            try:
                return self._search(file, names, terms)
            except sqlite3.Error as error:
                if "locked" in str(error):  # Another search is filling it.
                    raise
            file.unlink()
            return self._search(self._file(), names, terms)
        return self._search(":memory:", names, terms)

    def _search(
        self, file: Path | str, names: Sequence[str], terms: Sequence[Term]
    ) -> list[tuple[str, str, str]]:
        columns = ", ".join(["file PRIMARY KEY", "stamp", "kind", "summary", *self.fields])
        tests = [
            f"({' OR '.join(f'instr({field}, ?{number})' for field in fields)})"
            for number, (fields, _) in enumerate(terms, 1)
        ]
        wanted = f"kind != 'case' OR ({' AND '.join(tests) or 1})"
        with closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as database:
            database.execute("PRAGMA secure_delete = ON")  # A case may since have been sealed.
            database.execute(f"CREATE TABLE IF NOT EXISTS archives ({columns})")
            database.execute("CREATE INDEX IF NOT EXISTS stamps ON archives (file, stamp)")
            self._refresh(database, names)
            rows = database.execute(
                f"SELECT file, kind, summary FROM archives WHERE {wanted}",
                [text for _, text in terms],
            )
            return [(os.fsdecode(name), kind, summary) for name, kind, summary in rows]

    def _refresh(self, database: sqlite3.Connection, names: Sequence[str]) -> None:
        home = os.path.join(self.folder, "")
        stamps = {os.fsencode(name): _stamp(home + name) for name in names}
        known = dict(database.execute("SELECT file, stamp FROM archives"))
        if stale := [[name] for name, stamp in known.items() if stamps.get(name) != stamp]:
            with database:
                database.executemany("DELETE FROM archives WHERE file = ?", stale)
        new = [name for name, stamp in stamps.items() if known.get(name) != stamp]
        insert = f"INSERT OR REPLACE INTO archives VALUES (?, ?, ?, ?{', ?' * len(self.fields)})"
        for start in range(0, len(new), _BATCH):  # so that an interruption loses little
            rows = []
            for number, name in enumerate(new[start : start + _BATCH], start + 1):
                cancel.check()
                kind, summary, texts = self.describe(os.fsdecode(name), len(new) - number)
                stamp = None if kind == "unread" else stamps[name]
                rows.append([name, stamp, kind, summary, *map(texts.get, self.fields)])
            with database:
                database.executemany(insert, rows)

    def _file(self) -> Path:
        """An owner-only file. An index quotes its cases, so those no longer in use are removed."""
        home = Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "failarium", "search"
        )
        home.mkdir(0o700, parents=True, exist_ok=True)
        digest = hashlib.sha256(os.fsencode(self.folder.resolve())).hexdigest()
        # Another release may describe a case differently.
        name = f"{digest[:32]}-{self.recursive:d}-{version('failarium')}.sqlite"
        (file := home / name).touch(0o600)
        for other in home.glob("*.sqlite"):
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                    other.unlink()
        return file


def _stamp(path: str) -> str:
    """What changes whenever the file does, even if its time is set back."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
