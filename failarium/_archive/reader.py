"""Reading an archive that anyone may have made. The cheap checks come before any inflating."""

import io
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from failarium._archive import members, tape
from failarium._model import decode, manifest
from failarium._model.case import Case
from failarium._model.faults import Fault
from failarium._model.files import Files, path_problem
from failarium._model.manifest import Manifest
from failarium._model.outcome import Outcome, Problem
from failarium._model.predicates import Predicate
from failarium._model.rules import Rules
from failarium._model.signature import ROOT
from failarium._model.tape import MAX_EXCHANGES, Tape
from failarium._util import limits
from failarium._util.blob import CHUNK, Blob, Spool
from failarium._util.errors import FailariumError, invalid, os_errors

VERSIONS = (1, 2)

_ENCRYPTED = 0x1
_DIRECTORY_ENTRY = b"PK\x01\x02"
_MOST_MEMBERS = limits.FILES + 4  # the manifest, two output streams and the tape
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)


class BoundedFile(io.BufferedReader):
    """`zipfile` loads a ZIP's whole directory in one read. This refuses one too long to be ours."""

    def read(self, size: int | None = -1, /) -> bytes:
        what = f"the ZIP directory of {self.name}"
        limits.check(what, size or 0, limits.MANIFEST_BYTES)
        data = super().read(size)
        if len(data) > CHUNK:  # A member's content is never read in a larger piece.
            limits.check(what, data.count(_DIRECTORY_ENTRY), _MOST_MEMBERS, "files")
        return data


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with os_errors(f"cannot read {path}"):
        if not path.is_file():
            raise invalid(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        file = BoundedFile(io.FileIO(path))
    with file:
        yield file


def claimed_id(file: BinaryIO, label: str) -> str:
    """The id that an archive's manifest has. Nothing else in it is read, or verified."""
    container = _CheckedZip(file, label)
    container.check_id(document := {"case_id": None, **container.document()})
    return str(document["case_id"])


def read(file: BinaryIO, label: str) -> Case:
    """The case in `file`, which errors call `label`."""
    with limits.memory_errors(label):
        return _read(file, label)


def _read(file: BinaryIO, label: str) -> Case:
    container = _CheckedZip(file, label)
    document = container.document()
    described = decode.decode(
        document, Manifest, what=f"the manifest of {label}", code="format_error"
    )
    container.check_against(described)
    container.check_id(document)
    expected = described.expected
    stdout = container.blob(members.OUTPUT["stdout"], expected.stdout_sha256, expected.stdout_size)
    stderr = container.blob(members.OUTPUT["stderr"], expected.stderr_sha256, expected.stderr_size)
    blobs = {
        f.path: container.blob(members.FILES + f.path, f.sha256, f.size) for f in described.files
    }
    try:
        case = _case(described, blobs, stdout, stderr, container.tape(described))
    except FailariumError as error:
        if error.code != "validation_error":
            raise
        raise container.malformed(str(error)) from error
    object.__setattr__(case, "_as_read", document)
    return case


def _case(
    described: Manifest, blobs: dict[str, Blob], stdout: Blob, stderr: Blob, recorded: Tape
) -> Case:
    argv = described.argv or described.command
    if manifest.portable(argv) != described.command:
        raise invalid("`command` has an empty word, or is not the command that `argv` gives")
    if described.stdin is not None and described.stdin not in blobs:
        raise invalid(f"standard input is said to be in {described.stdin!r}, which is not listed")
    stdin = None if described.stdin is None else blobs.pop(described.stdin)
    environment, hung = described.environment, described.expected.timed_out
    fixed = {**environment.fixed, environment.workspace_variable: ROOT}
    fixed.pop(manifest.ROOT_VARIABLE, None)  # always set, so not one of the case's own
    return Case(
        name=described.name,
        description=described.description,
        command=argv,
        cwd=described.cwd,
        timeout=described.timeout_seconds,
        files=Files.of(
            blobs,
            executable=(entry.path for entry in described.files if entry.mode & 0o111),
            folders=described.folders or (),
        ),
        exclude=described.exclude or (),
        stdin=stdin,
        env=environment.selected or {},
        secrets=environment.secrets or (),
        requires=environment.required or (),
        fixed_env=fixed,
        runtimes=described.runtimes or {},
        machine=described.capture.machine,
        recording=described.capture.traffic,
        captured_at=described.capture.started_at,
        predicate=_predicate(described.predicate, "its predicate"),
        checkpoint=_predicate(described.checkpoint, "its checkpoint"),
        tape=recorded,
        varies=described.expected.varies or (),
        minimization=described.minimization,
        parent=described.parent,
        faults=_part(described.faults or [], list[Fault], "its faults"),
        rules=None if described.rules is None else _part(described.rules, Rules, "its rules"),
        expected=Outcome(
            exit_code=None if hung else described.expected.exit_code,
            stdout=stdout,
            stderr=stderr,
            problems=(Problem("timeout", "timed out"),) if hung else (),
        ),
    )


def _part(data: Any, cls: Any, what: str) -> Any:
    """Strictly, since a fault that is only partly understood would be another fault."""
    return decode.decode(data, cls, what=what, code="validation_error", converter=decode.strict())


def _predicate(data: dict[str, Any] | None, what: str) -> Predicate | None:
    if data is None:
        return None
    return decode.decode(data, Predicate, what=what, code="validation_error")  # type: ignore[type-abstract]


class _CheckedZip:
    """A ZIP whose members have been seen to be few, small, plain and safely named."""

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._label = label
        self._spool = Spool()
        try:
            self._zip = zipfile.ZipFile(file)
        except _DAMAGE as error:
            raise self.malformed(f"it is not a ZIP file, or it was cut short ({error})") from error
        self._sizes: dict[str, int] = {}
        for info in self._zip.infolist():
            if problem := self._member_problem(info):
                raise self.malformed(f"the member {info.orig_filename!r} {problem}")
            self._sizes[info.filename] = info.file_size
        members.check_sizes(self._sizes, label)

    def document(self) -> dict[str, Any]:
        """The manifest, of a format and version that this release reads."""
        self._require(members.MANIFEST)
        data = b"".join(self._chunks(members.MANIFEST))
        document = decode.load_json_strictly(data, f"the manifest of {self._label}")
        if not isinstance(document, dict) or document.get("format") != "failarium":
            raise self.malformed("its manifest does not have the format 'failarium'")
        if (version := document.get("format_version")) not in VERSIONS:
            raise self.malformed(f"this release does not read format version {version!r:.20}")
        return document

    def check_against(self, described: Manifest) -> None:
        """Refuse any member that the manifest does not account for."""
        unlisted = self._sizes.keys() - {members.MANIFEST}
        for name in members.OUTPUT.values():
            self._require(name)
            unlisted.remove(name)
        if (described.format_version == 2) != (described.tape is not None):
            raise self.malformed("a case has a tape if, and only if, its format version is 2")
        if described.tape is not None:
            self._require(members.TAPE)
            unlisted.remove(members.TAPE)
        listed: set[str] = set()
        for entry in described.files:
            if problem := "is listed twice" if entry.path in listed else path_problem(entry.path):
                raise self.malformed(f"the path {entry.path!r} {problem}")
            listed.add(entry.path)
            unlisted.discard(members.FILES + entry.path)
        if unlisted:
            raise self.malformed(f"the member {min(unlisted)!r} is not listed in its manifest")

    def check_id(self, document: dict[str, Any]) -> None:
        try:
            actual = manifest.identify(document)
        except UnicodeEncodeError:
            raise self.malformed("its manifest holds text that is not Unicode") from None
        if actual != document["case_id"]:
            raise self._tampered("its manifest does not match its case_id")

    def blob(self, name: str, sha256: str, size: int) -> Blob:
        if name not in self._sizes:
            raise self._tampered(f"{name!r} is listed but absent")
        if self._sizes[name] != size:
            raise self._tampered(f"{name!r} has {self._sizes[name]:,} bytes, not {size:,}")
        with os_errors(f"cannot unpack {self._label}"):
            blob = self._spool.add(self._chunks(name))
        if (blob.sha256, blob.size) != (sha256, size):
            raise self._tampered(f"{name!r} does not match its SHA-256")
        return blob

    def tape(self, described: Manifest) -> Tape:
        if described.tape is None:
            return Tape()
        limits.check(
            f"the tape of {self._label}", described.tape.exchanges, MAX_EXCHANGES, "exchanges"
        )
        found = tape.load(b"".join(self._chunks(members.TAPE)), self._label)
        if (found.digest, len(found)) != (described.tape.digest, described.tape.exchanges):
            raise self._tampered("its tape does not match its digest")
        return found

    def malformed(self, why: str) -> FailariumError:
        return FailariumError(f"{self._label} is not a valid case: {why}", code="format_error")

    def _tampered(self, why: str) -> FailariumError:
        return FailariumError(f"{self._label} is damaged: {why}", code="integrity_error")

    def _require(self, name: str) -> None:
        if name not in self._sizes:
            raise self.malformed(f"it has no {name}")

    def _member_problem(self, info: zipfile.ZipInfo) -> str | None:
        if info.filename in self._sizes:
            return "occurs twice"
        if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG):
            return "is a link, folder or device, not a regular file"
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return "is neither stored nor deflated"
        if info.flag_bits & _ENCRYPTED:
            return "is encrypted"
        return path_problem(info.orig_filename.removeprefix(members.FILES))

    def _chunks(self, name: str) -> Iterator[bytes]:
        try:
            with self._zip.open(name) as member:
                while chunk := member.read(CHUNK):
                    yield chunk
        except _DAMAGE as error:
            raise self._tampered(f"{name!r} cannot be unpacked ({error})") from error
