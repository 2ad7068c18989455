"""A case as named parts, and one walk over all the text and bytes in them.

Listing what a case holds, searching it and redacting it all take this walk, so that none of them
can pass over something that another sees.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import attrs

from failarium._model import decode
from failarium._model.blob import Blob
from failarium._model.case import Case
from failarium._model.errors import invalid
from failarium._model.files import Files
from failarium._model.machine import Machine
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.base import to_data
from failarium._model.tape import Exchange, Frame, Headers, Request, Tape

Kind = Literal[
    "command",
    "file",
    "path",
    "stdin",
    "env",
    "stdout",
    "stderr",
    "host",
    "header",
    "matching",
    "predicate",
    "name",
    "description",
    "runtime",
    "machine",
    "time",
]


class Part(NamedTuple):
    kind: Kind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind


class Editor(Protocol):
    """Is shown each piece of a case, and gives what should stand in its place."""

    def text(self, text: str, part: Part, /) -> str: ...
    def blob(self, blob: Blob, part: Part, /) -> Blob: ...


class TrafficEditor(Editor, Protocol):
    def frames(self, frames: Sequence[Frame], part: Part, /) -> tuple[Frame, ...]: ...


def host(url: str) -> Part:
    """The part that a URL belongs to. Each MCP server on standard input is a host of its own."""
    if url.startswith("stdio://"):
        return Part("host", url.removeprefix("stdio://"))
    return Part("host", re.split("[/?#]", url.split("://", 1)[-1])[0].rpartition("@")[2])


def edit_inputs(case: Case, editor: Editor) -> Case:
    """`case` with what its run starts from edited, and its name and description."""
    files = case.files
    renamed = {path: editor.text(path, Part("path", path)) for path in [*files, *files.folders]}
    if len(set(renamed.values())) < len(renamed):
        raise invalid("two files would have one name once redacted; leave one of them out")
    blobs = {renamed[p]: editor.blob(b, Part("file", renamed[p])) for p, b in files.blobs.items()}
    return attrs.evolve(
        case,
        command=[editor.text(word, Part("command")) for word in case.command],
        cwd=case.cwd if case.cwd == "." else editor.text(case.cwd, Part("command")),
        env={name: editor.text(value, Part("env", name)) for name, value in case.env.items()},
        files=Files.of(
            blobs,
            executable=(renamed[path] for path in files.executable),
            folders=(renamed[path] for path in files.folders),
        ),
        stdin=case.stdin and editor.blob(case.stdin, Part("stdin")),
        name=editor.text(case.name, Part("name")),
        description=case.description and editor.text(case.description, Part("description")),
    )


def edit(case: Case, editor: TrafficEditor) -> Case:
    """`case` with all that an archive stores of it edited, and with nothing else."""
    if case.captured_at is not None:
        editor.text(str(case.captured_at), Part("time"))
    return attrs.evolve(
        edit_inputs(case, editor),
        fixed_env={n: editor.text(v, Part("command")) for n, v in case.fixed_env.items()},
        expected=Outcome(
            exit_code=case.expected.exit_code,
            problems=tuple(p for p in case.expected.problems if p.kind == "timeout"),
            stdout=editor.blob(case.expected.stream("stdout"), Part("stdout")),
            stderr=editor.blob(case.expected.stream("stderr"), Part("stderr")),
        ),
        tape=_tape(case.tape, editor),
        predicate=_predicate(case.predicate, editor),
        checkpoint=_predicate(case.checkpoint, editor),
        runtimes={
            editor.text(folder, part := Part("runtime", folder)): editor.text(origin, part)
            for folder, origin in case.runtimes.items()
        },
        machine=case.machine and _machine(case.machine, editor),
        notes=(),
    )


def _tape(tape: Tape, editor: TrafficEditor) -> Tape:
    def url(text: str) -> str:
        return editor.text(text, host(text))

    def setting(text: str) -> str:
        return editor.text(text, Part("matching"))

    return attrs.evolve(
        tape,
        exchanges=[_exchange(exchange, editor) for exchange in tape],
        base_urls=[(name, url(value)) for name, value in tape.base_urls],
        notes=tuple(
            attrs.evolve(note, what=editor.text(note.what, host(note.url)), url=url(note.url))
            for note in tape.notes
        ),
        ignore=tuple(map(setting, tape.ignore)),
        adapters=tuple(
            attrs.evolve(adapter, options=[(key, setting(text)) for key, text in adapter.options])
            for adapter in tape.adapters
        ),
    )


def _exchange(exchange: Exchange, editor: TrafficEditor) -> Exchange:
    def headers(pairs: Headers) -> Headers:
        return tuple((n, editor.text(value, Part("header", n.lower()))) for n, value in pairs)

    request, response, part = exchange.request, exchange.response, host(exchange.request.url)
    return Exchange(
        request=Request(
            method=request.method,
            url=editor.text(request.url, part),
            headers=headers(request.headers),
            body=editor.blob(Blob.of(request.body), part).read(),
        ),
        response=attrs.evolve(
            response, headers=headers(response.headers), frames=editor.frames(response.frames, part)
        ),
    )


def _predicate(predicate: Predicate | None, editor: Editor) -> Predicate | None:
    def edited(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in ("kind", "stream") else edited(v) for k, v in value.items()}
        if isinstance(value, list):
            return list(map(edited, value))
        return editor.text(value, Part("predicate")) if isinstance(value, str) else value

    if predicate is None:
        return None
    editor.text("", Part("predicate"))  # It is a part even with no text in it.
    return decode.decode(
        edited(to_data(predicate)),
        Predicate,  # type: ignore[type-abstract]
        what="the redacted predicate",
        code="validation_error",
    )


def _machine(machine: Machine, editor: Editor) -> Machine:
    def text(value: str) -> str:
        return editor.text(value, Part("machine"))

    return Machine(
        platform=text(machine.platform),
        python=machine.python and text(machine.python),
        # Many a version looks like an address.
        packages={text(name): version for name, version in machine.packages.items()},
    )
