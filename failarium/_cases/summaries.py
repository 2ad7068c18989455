"""Cases as the data that the CLI and the MCP server both give."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from failarium._model.case import Case, Note
from failarium._model.outcome import Outcome, Stream

DOES_NOT_REPLAY = "the case does not replay"

_PREVIEW = 400
_WIDEST_CHARACTER = 4


class Previews(TypedDict):
    stdout_preview: str
    stderr_preview: str


def preview(outcome: Outcome, stream: Stream) -> str:
    text = outcome.stream(stream).read(0, _PREVIEW * _WIDEST_CHARACTER + 1).decode(errors="replace")
    return text[:_PREVIEW] + ("..." if len(text) > _PREVIEW else "")


def previews(outcome: Outcome) -> Previews:
    return {
        "stdout_preview": preview(outcome, "stdout"),
        "stderr_preview": preview(outcome, "stderr"),
    }


class Identity(TypedDict):
    case_id: str
    name: str


def identity(case: Case) -> Identity:
    return {"case_id": case.id, "name": case.name}


class Contents(Identity, Previews):
    command: Sequence[str]
    file_count: int
    env: Sequence[str]
    secrets: Sequence[str]
    requires: Sequence[str]
    exchange_count: int
    traffic_notes: Sequence[str]
    failure: str
    predicate: str | None
    checkpoint: str | None


def contents(case: Case) -> Contents:
    return {
        **identity(case),
        **previews(case.expected),
        "command": case.command,
        "file_count": len(case.files),
        "env": list(case.env),
        "secrets": case.secrets,
        "requires": case.requires,
        "exchange_count": len(case.tape),
        "traffic_notes": [str(note) for note in case.tape.notes],
        "failure": str(case.expected.signature),
        "predicate": None if case.predicate is None else repr(case.predicate),
        "checkpoint": None if case.checkpoint is None else repr(case.checkpoint),
    }


class Captured(Contents):
    expected_exit_code: int | None
    timed_out: bool
    notes: Sequence[Note]
    output: Path
    output_bytes: int
    isolated: bool
    sealed: bool
    replays: bool | None
    """What the check found, if one was made."""


def replays(case: Case) -> bool | None:
    if any(note.message.startswith(DOES_NOT_REPLAY) for note in case.notes):
        return False
    return any(note.kind == "replays" for note in case.notes) or None


def captured(case: Case, out: Path, *, sealed: bool = False) -> Captured:
    return {
        **contents(case),
        "expected_exit_code": case.expected.exit_code,
        "timed_out": case.expected.timed_out,
        "notes": case.notes,
        "output": out.absolute(),
        "output_bytes": out.stat().st_size,
        "isolated": case.expected.isolated,
        "sealed": sealed,
        "replays": replays(case),
    }


class Bundled(TypedDict):
    source: Path
    output: Path
    output_bytes: int
    files: Sequence[str]
    """Those that opening wrote."""


def bundled(source: Path, out: Path, files: Sequence[Path] = ()) -> Bundled:
    return {
        "source": source.absolute(),
        "output": out.absolute(),
        "output_bytes": sum(file.stat().st_size for file in files or [out]),
        "files": [file.relative_to(out).as_posix() for file in files],
    }
