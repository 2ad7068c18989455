"""Saved runs: folders that can be read at any moment, even if their writer was killed.

spec/saved-runs.md gives the format. Content is written before the record that names it, and every
file appears whole or not at all.
"""

import json
import os
import re
import stat
import time
import uuid
from pathlib import Path
from typing import Any, Literal

import attrs

from failarium._archive import SUFFIX
from failarium._model import decode
from failarium._model.predicates.base import Doubt
from failarium._model.verdict import Verdict
from failarium._util import atomic, limits
from failarium._util.blob import CHUNK, EMPTY, Blob, Spool
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._util.public import public
from failarium._util.to_json import to_json

PAID = "paid"
STORAGE = Path(".failarium")
HEADER = "run.json"
TRIALS, CONTENT = "trials", "content"
CASE = f"case{SUFFIX}"
FORMAT, VERSION = "failarium-run", 1
MOST_TRIALS = limits.TRIALS

RunKind = Literal["repeat", "bisect", "verify-fix"]
RunStatus = Literal["complete", "stopped", "limit", "interrupted", "unfinished"]
"""`stopped`: cut short once its question was answered. `unfinished`: still going, or killed."""


@public
@attrs.frozen(kw_only=True)
class StoredContent:
    """The hash and size of something that a saved run stores."""

    sha256: str = attrs.field(validator=attrs.validators.matches_re("[0-9a-f]{64}"))
    size: int

    @classmethod
    def of(cls, blob: Blob) -> "StoredContent":
        return cls(sha256=blob.sha256, size=blob.size)


@public
@attrs.frozen(kw_only=True)
class TrialRecord:
    """How one trial ended, and how it was judged."""

    index: int
    verdict: Verdict
    doubt: Doubt | None = None
    """Why the verdict is inconclusive."""
    exit_code: int | None
    ended: str
    """The exit code and the error, in a line."""
    seconds: float
    stdout: StoredContent
    stderr: StoredContent
    details: StoredContent | None = None
    """Problems, test results and tool calls, as JSON."""
    tape: StoredContent | None = None
    """The traffic, as it was sent."""


@public
@attrs.frozen(kw_only=True)
class RunConditions:
    """The options under which a run's trials were made and judged."""

    target: str
    """The predicate and the checkpoint, as an expression."""
    jobs: int = 1
    max_output: int
    matching: Literal["strict", "loose"] = "strict"
    finish: bool = False
    live: bool = False
    realtime: bool = False
    isolated: bool = False
    clock: bool = False
    rebuild: bool = False
    packages: tuple[str, ...] = ()
    program: str | None = None
    """The function that ran in place of the case's command."""
    healthy_exits: tuple[int, ...] | None = None
    inconclusive_exits: tuple[int, ...] = ()


@attrs.frozen(kw_only=True)
class RunHeader:
    format: str = FORMAT
    format_version: int = VERSION
    kind: RunKind
    status: RunStatus = "unfinished"
    started: str = attrs.field(factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
    case_id: str
    name: str
    planned: int | None = None
    conditions: RunConditions | None = None
    refers: tuple[str, ...] = ()
    """Saved runs elsewhere that this one rests on, by their paths from this folder."""
    result: dict[str, Any] | None = None


def new_place(kind: str, home: Path = Path()) -> Path:
    """A fresh name for a run in the storage folder of `home`."""
    make_storage(home)
    return home / STORAGE / "runs" / new_name(kind)


def blame_place(case_id: str, home: Path = Path()) -> Path:
    """It is the same for each blame of one case, so that the next goes on from the last."""
    make_storage(home)
    return home / STORAGE / "blame" / case_id[:12]


def new_name(kind: str) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}-{uuid.uuid4().hex[:4]}"


def make_storage(home: Path = Path()) -> None:
    """Make the storage folder of `home`, which git is told to pass over."""
    if not (ignore := home / STORAGE / ".gitignore").exists():
        with atomic.new_file(ignore, force=True) as file:
            file.write(b"*\n")


def write_header(folder: Path, header: RunHeader) -> None:
    _write(folder / HEADER, header)


def write_trial(folder: Path, record: TrialRecord) -> None:
    _write(folder / TRIALS / f"{record.index:06}.json", record)


def read_header(folder: Path) -> RunHeader:
    if not os.path.lexists(path := folder / HEADER):
        why = f"it has no {HEADER}" if folder.is_dir() else "there is no such folder"
        raise invalid(f"{folder} is not a saved run: {why}")
    document = _read(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FailariumError(f"{path} does not have the format {FORMAT!r}", code="format_error")
    if (version := document.get("format_version")) != VERSION:
        message = f"this release does not read version {version!r:.20} of saved runs ({folder})"
        raise FailariumError(message, code="format_error")
    return decode.decode(document, RunHeader, what=str(path), code="format_error")


def read_trials(folder: Path) -> list[TrialRecord]:
    """The trials that had ended, in index order."""
    paths = sorted(p for p in folder.glob(f"{TRIALS}/*") if re.fullmatch(r"\d{6}\.json", p.name))
    limits.check(str(folder), len(paths), MOST_TRIALS, "trials")
    records = []
    for path in paths:
        record = decode.decode(_read(path), TrialRecord, what=str(path), code="format_error")
        if record.index != int(path.stem):
            raise FailariumError(f"{path} holds trial {record.index}", code="integrity_error")
        records.append(record)
    return records


def inner_runs(folder: Path) -> list[Path]:
    """The runs that a bisection or a verification made."""
    return sorted(header.parent for header in folder.glob(f"*/{HEADER}"))


class OutputStore:
    """A run's output, with equal content kept once: in its folder, or else in a spool."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._spool = Spool()
        self._known: dict[str, Blob | None] = {EMPTY.sha256: EMPTY}
        self.size = 0
        """The bytes put in so far."""

    def put(self, blob: Blob) -> StoredContent:
        if blob.sha256 not in self._known:
            if self._folder is None:
                self._known[blob.sha256] = self._spool.add(blob.chunks())
            else:
                with atomic.new_file(self._folder / CONTENT / blob.sha256) as file:
                    file.writelines(blob.chunks())
                self._known[blob.sha256] = None
            self.size += blob.size
        return StoredContent.of(blob)

    def get(self, content: StoredContent) -> Blob:
        """The bytes, once they are seen to be the ones that were saved."""
        if (blob := self._known.get(content.sha256)) is None:
            assert self._folder is not None
            path = self._folder / CONTENT / content.sha256
            if os.path.lexists(path) and _size(path, limits.FILE_BYTES) == content.size:
                with os_errors(f"cannot read {path}"), open(path, "rb") as file:
                    blob = Spool().add(iter(lambda: file.read(CHUNK), b""))
            if blob is None or blob.sha256 != content.sha256:
                message = f"{path} is missing, or was changed after it was saved"
                raise FailariumError(message, code="integrity_error")
        return blob

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder,), {"_known": self._known, "size": self.size}


def _write(path: Path, record: object) -> None:
    with atomic.new_file(path, force=True) as file:
        file.write(json.dumps(to_json(record), indent=1).encode() + b"\n")


def _read(path: Path) -> Any:
    _size(path, limits.MANIFEST_BYTES)
    with os_errors(f"cannot read {path}"), limits.memory_errors(str(path)):
        return decode.load_json_strictly(path.read_bytes(), str(path))


def _size(path: Path, limit: int) -> int:
    """The size of a file that is safe to read: no link to follow, and no pipe to wait on."""
    with os_errors(f"cannot read {path}"):
        status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise FailariumError(f"{path} is not a regular file", code="format_error")
    limits.check(str(path), status.st_size, limit)
    return status.st_size
