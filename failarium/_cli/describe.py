"""Cases and outcomes as the CLI shows them."""

import shlex
from collections.abc import Iterator
from typing import Any

import failarium as fa
from failarium._cli import conversation, terminal
from failarium._model.outcome import STREAMS, Stream

_PREVIEW = 400
_WIDEST_CHARACTER = 4


def preview(outcome: fa.Outcome, stream: Stream) -> str:
    text = outcome.stream(stream).read(0, _PREVIEW * _WIDEST_CHARACTER + 1).decode(errors="replace")
    return text[:_PREVIEW] + ("..." if len(text) > _PREVIEW else "")


def previews(outcome: fa.Outcome) -> dict[str, str]:
    return {f"{stream}_preview": preview(outcome, stream) for stream in STREAMS}


def identity(case: fa.Case) -> dict[str, Any]:
    return {"case_id": case.id, "name": case.name}


def contents(case: fa.Case) -> dict[str, Any]:
    return {
        **identity(case),
        **previews(case.expected),
        "command": case.command,
        "file_count": len(case.files),
        "env": list(case.env),
        "secrets": case.secrets,
        "exchange_count": len(case.tape),
        "traffic_notes": [str(note) for note in case.tape.notes],
        "failure": str(case.expected.signature),
        "predicate": None if case.predicate is None else repr(case.predicate),
        "checkpoint": None if case.checkpoint is None else repr(case.checkpoint),
    }


def summary(case: fa.Case, **more: object) -> Iterator[str]:
    files = f"{terminal.count(len(case.files), 'file')}, {terminal.size(case.files.size)}"
    return terminal.fields(
        {
            "command": shlex.join(case.command),
            "in": case.cwd != "." and case.cwd,
            "ended": case.expected.signature,
            "predicate": case.predicate is not None and repr(case.predicate),
            "checkpoint": case.checkpoint is not None and repr(case.checkpoint),
            "files": files + (f": {terminal.some(case.files, 6)}" if case.files else ""),
            "stdin": case.stdin and terminal.size(case.stdin.size),
            "variables": terminal.some(case.env),
            "secrets": terminal.some(case.secrets),
            "traffic": case.tape and conversation.tally(case.tape),
            **more,
        }
    )
