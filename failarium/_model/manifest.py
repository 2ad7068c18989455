"""The manifest: all of a case as one JSON document, with content named by its hash.

It lives with the model because a case's id is the hash of its manifest. A field that defaults to
None is an extension: it is left out when unused, and other readers of version 1 pass over it.
"""

import hashlib
import json
import shlex
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from failarium._model.fork_point import ForkPoint
from failarium._model.machine import Machine
from failarium._model.minimization import Minimization

ROOT_VARIABLE = "FAILARIUM_CASE_ROOT"
TRIAL_VARIABLE = "FAILARIUM_TRIAL"
PIPED_VARIABLE = "FAILARIUM_PIPED_INPUT"
"""Among a case's fixed variables, it says that standard input is to be a pipe and not a file."""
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
    varies: list[str] | None = None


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
    traffic: Literal["on", "off", "proxy", "base-url"] | None = None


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
    parent: ForkPoint | None = None
    tape: TapeEntry | None = None
    """The one thing that version 1 cannot hold."""


def portable(argv: list[str]) -> list[str]:
    """`argv` in a form that version 1 allows: it has no empty words, so a shell supplies them."""
    return argv if all(argv) else ["sh", "-c", f"exec {shlex.join(argv)}"]


def canonical(document: object) -> bytes:
    """The one spelling of a JSON value that is hashed and stored."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.encode() + b"\n"


def identify(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical({**document, "case_id": ""})).hexdigest()
