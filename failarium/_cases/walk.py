"""A case as named parts, and one walk over all the text and bytes in them.

Listing what a case holds, searching it and redacting it all take this walk, so that none of them
can pass over something that another sees.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import attrs

from failarium._model import decode
from failarium._model.case import Case
from failarium._model.faults import Fault
from failarium._model.files import Files
from failarium._model.machine import Machine
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.base import to_data
from failarium._model.rules import Rules
from failarium._model.tape import Exchange, Frame, Headers, Request, Tape
from failarium._util import validators
from failarium._util.blob import Blob
from failarium._util.errors import invalid

Kind = Literal[
    "command",
    "file",
    "path",
    "exclude",
    "stdin",
    "env",
    "stdout",
    "stderr",
    "host",
    "header",
    "matching",
    "fault",
    "rules",
    "predicate",
    "name",
    "description",
    "runtime",
    "machine",
    "time",
    "minimization",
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
        exclude=[editor.text(pattern, Part("exclude")) for pattern in case.exclude],
        stdin=case.stdin and editor.blob(case.stdin, Part("stdin")),
        faults=[_data(fault, Fault, Part("fault", fault.id), editor) for fault in case.faults],
        rules=_data(case.rules, Rules, Part("rules"), editor),
        name=editor.text(case.name, Part("name")),
        description=case.description and editor.text(case.description, Part("description")),
    )


def edit(case: Case, editor: TrafficEditor) -> Case:
    """`case` with all that an archive stores of it edited, and with nothing else."""
    # These are numbers, so there is nothing in them to edit, but they are parts all the same.
    if case.captured_at is not None:
        editor.text(str(case.captured_at), Part("time"))
    if case.minimization is not None:
        editor.text(json.dumps(attrs.asdict(case.minimization)), Part("minimization"))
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
        predicate=_data(case.predicate, Predicate, Part("predicate"), editor),
        checkpoint=_data(case.checkpoint, Predicate, Part("predicate"), editor),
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


def _data(value: Any, cls: Any, part: Part, editor: Editor) -> Any:
    """A value that a case stores as JSON, edited as that text."""
    if value is None:
        return None
    document = to_data(value) if isinstance(value, Predicate) else validators.document(value)
    text = json.dumps(document, ensure_ascii=False)
    if (edited := editor.text(text, part)) == text:
        return value
    what = f"{part}, once redacted,"
    document = decode.load_json(edited, what)
    return decode.decode(
        document, cls, what=what, code="validation_error", converter=decode.strict()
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
