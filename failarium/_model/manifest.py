"""The manifest: all of a case as one JSON document, with content named by its hash.

It lives with the model because a case's id is the hash of its manifest. A field that defaults to
None is an extension: it is left out when unused, and other readers of version 1 pass over it.
"""

import hashlib
import json
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from failarium._model.files import parents
from failarium._model.machine import Machine
from failarium._model.minimization import Minimization
from failarium._model.predicates.base import to_data
from failarium._util import validators
from failarium._util.blob import Blob
from failarium._util.errors import invalid

if TYPE_CHECKING:
    from failarium._model.case import Case

ROOT_VARIABLE = "FAILARIUM_CASE_ROOT"
TRIAL_VARIABLE = "FAILARIUM_TRIAL"
STDIN_PATH = ".failarium/stdin"
KILLED = -9
"""The exit code stored for a run that timed out, since version 1 needs a number."""


@attrs.frozen(kw_only=True)
class FileEntry:
    path: str
    sha256: str
    size: int
    mode: int = 0o644


@attrs.frozen(kw_only=True)
class Expected:
    exit_code: int
    stdout_sha256: str
    stdout_size: int
    stderr_sha256: str
    stderr_size: int
    timed_out: bool | None = None


@attrs.frozen(kw_only=True)
class Environment:
    fixed: dict[str, str]
    workspace_variable: str
    selected: dict[str, str] | None = None
    secrets: list[str] | None = None
    required: list[str] | None = None


@attrs.frozen(kw_only=True)
class Capture:
    platform: str
    source_date_epoch: int
    machine: Machine | None = None
    started_at: int | None = None


@attrs.frozen(kw_only=True)
class TapeEntry:
    digest: str
    exchanges: int


@attrs.frozen(kw_only=True)
class Manifest:
    format: Literal["failarium"]
    format_version: int
    case_id: str
    name: str
    description: str = ""
    command: list[str]
    cwd: str
    timeout_seconds: float
    capture: Capture
    environment: Environment
    files: list[FileEntry]
    expected: Expected
    argv: list[str] | None = None
    folders: list[str] | None = None
    exclude: list[str] | None = None
    stdin: str | None = None
    runtimes: dict[str, str] | None = None
    predicate: dict[str, Any] | None = None
    checkpoint: dict[str, Any] | None = None
    faults: list[dict[str, Any]] | None = None
    rules: dict[str, Any] | None = None
    minimization: Minimization | None = None
    tape: TapeEntry | None = None
    """The one thing that version 1 cannot hold."""


def portable(argv: list[str]) -> list[str]:
    """`argv` in a form that version 1 allows: it has no empty words, so a shell supplies them."""
    return argv if all(argv) else ["sh", "-c", f"exec {shlex.join(argv)}"]


def payloads(case: "Case") -> dict[str, Blob]:
    """What the manifest lists as files, in path order: the workspace, and standard input."""
    listed = dict(case.files.blobs)
    if case.stdin is not None:
        if listed.keys() & {STDIN_PATH, *parents(STDIN_PATH)}:
            raise invalid(f"{STDIN_PATH!r} is where standard input is stored; rename that file")
        listed[STDIN_PATH] = case.stdin
    return dict(sorted(listed.items()))


def describe(case: "Case") -> dict[str, Any]:
    """The manifest of a case, as JSON values."""
    argv, expected = list(case.command), case.expected
    tape = case.tape.mode and TapeEntry(digest=case.tape.digest, exchanges=len(case.tape))
    manifest = Manifest(
        format="failarium",
        format_version=2 if tape else 1,
        tape=tape or None,
        case_id="",
        name=case.name,
        description=case.description,
        command=portable(argv),
        argv=None if all(argv) else argv,
        cwd=case.cwd,
        timeout_seconds=case.timeout,
        capture=Capture(
            platform="posix", source_date_epoch=0, machine=case.machine, started_at=case.captured_at
        ),
        environment=Environment(
            fixed=dict(case.fixed_env),
            workspace_variable=ROOT_VARIABLE,
            selected=dict(case.env) or None,
            secrets=list(case.secrets) or None,
            required=list(case.requires) or None,
        ),
        files=[
            FileEntry(
                path=path,
                sha256=blob.sha256,
                size=blob.size,
                mode=0o755 if path in case.files.executable else 0o644,
            )
            for path, blob in payloads(case).items()
        ],
        folders=sorted(case.files.folders) or None,
        exclude=list(case.exclude) or None,
        stdin=None if case.stdin is None else STDIN_PATH,
        runtimes=dict(case.runtimes) or None,
        expected=Expected(
            exit_code=KILLED if expected.exit_code is None else expected.exit_code,
            timed_out=expected.timed_out or None,
            stdout_sha256=expected.stream("stdout").sha256,
            stdout_size=expected.stream("stdout").size,
            stderr_sha256=expected.stream("stderr").sha256,
            stderr_size=expected.stream("stderr").size,
        ),
        faults=validators.document(case.faults) or None,
        rules=validators.document(case.rules),
        minimization=case.minimization,
        predicate=None if case.predicate is None else to_data(case.predicate),
        checkpoint=None if case.checkpoint is None else to_data(case.checkpoint),
    )
    document = attrs.asdict(
        manifest,
        filter=lambda _, value: value is not None,
        value_serializer=lambda _, __, value: dict(value) if isinstance(value, Mapping) else value,
    )
    return {**document, "case_id": identify(document)}


def canonical(document: object) -> bytes:
    """The one spelling of a JSON value that is hashed and stored."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.encode() + b"\n"


def identify(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical({**document, "case_id": ""})).hexdigest()
