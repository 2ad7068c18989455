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
from failarium._model.fork_point import ForkPoint
from failarium._model.machine import Machine
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.base import stored_predicate
from failarium._model.rules import Rules
from failarium._model.tape import Exchange, Frame, Headers, Request, Tape
from failarium._traffic import content_encoding
from failarium._util.blob import Blob
from failarium._util.errors import invalid
from failarium._util.to_json import all_fields, to_document, to_json

PartKind = Literal[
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
    "parent",
]


class CasePart(NamedTuple):
    kind: PartKind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind


class CaseVisitor(Protocol):
    """Is shown each piece of a case, and gives what should stand in its place."""

    def text(self, text: str, part: CasePart, /) -> str: ...
    def blob(self, blob: Blob, part: CasePart, /) -> Blob: ...


class TrafficVisitor(CaseVisitor, Protocol):
    def frames(self, frames: Sequence[Frame], part: CasePart, /) -> tuple[Frame, ...]: ...


def host(url: str) -> CasePart:
    """The part that a URL belongs to. Each MCP server on standard input is a host of its own."""
    if url.startswith("stdio://"):
        return CasePart("host", url.removeprefix("stdio://"))
    return CasePart("host", re.split("[/?#]", url.split("://", 1)[-1])[0].rpartition("@")[2])


def edit_inputs(case: Case, editor: CaseVisitor) -> Case:
    """`case` with what its run starts from edited, and its name and description."""
    files = case.files
    renamed = {path: editor.text(path, CasePart("path", path)) for path in [*files, *files.folders]}
    if len(set(renamed.values())) < len(renamed):
        raise invalid("two files would have one name once redacted; leave one of them out")
    blobs = {
        renamed[p]: editor.blob(b, CasePart("file", renamed[p])) for p, b in files.blobs.items()
    }
    return attrs.evolve(
        case,
        command=[editor.text(word, CasePart("command")) for word in case.command],
        cwd=case.cwd if case.cwd == "." else editor.text(case.cwd, CasePart("command")),
        env={name: editor.text(value, CasePart("env", name)) for name, value in case.env.items()},
        files=Files.of(
            blobs,
            executable=(renamed[path] for path in files.executable),
            folders=(renamed[path] for path in files.folders),
        ),
        exclude=[editor.text(pattern, CasePart("exclude")) for pattern in case.exclude],
        stdin=case.stdin and editor.blob(case.stdin, CasePart("stdin")),
        faults=[_data(fault, Fault, CasePart("fault", fault.id), editor) for fault in case.faults],
        rules=_data(case.rules, Rules, CasePart("rules"), editor),
        name=editor.text(case.name, CasePart("name")),
        description=case.description and editor.text(case.description, CasePart("description")),
    )


def edit(case: Case, editor: TrafficVisitor) -> Case:
    """`case` with all that an archive stores of it edited, and with nothing else."""
    # These are numbers, so there is nothing in them to edit, but they are parts all the same.
    if case.captured_at is not None:
        editor.text(str(case.captured_at), CasePart("time"))
    if case.minimization is not None:
        editor.text(json.dumps(to_json(case.minimization, all_fields)), CasePart("minimization"))
    return attrs.evolve(
        edit_inputs(case, editor),
        fixed_env={n: editor.text(v, CasePart("command")) for n, v in case.fixed_env.items()},
        expected=Outcome(
            exit_code=case.expected.exit_code,
            problems=tuple(p for p in case.expected.problems if p.kind == "timeout"),
            stdout=editor.blob(case.expected.stream("stdout"), CasePart("stdout")),
            stderr=editor.blob(case.expected.stream("stderr"), CasePart("stderr")),
        ),
        tape=_tape(case.tape, editor),
        varies=[editor.text(pattern, CasePart("matching")) for pattern in case.varies],
        predicate=_data(case.predicate, Predicate, CasePart("predicate"), editor),
        checkpoint=_data(case.checkpoint, Predicate, CasePart("predicate"), editor),
        runtimes={
            editor.text(folder, part := CasePart("runtime", folder)): editor.text(origin, part)
            for folder, origin in case.runtimes.items()
        },
        machine=case.machine and _machine(case.machine, editor),
        parent=_data(case.parent, ForkPoint, CasePart("parent"), editor),
        notes=(),
    )


def _tape(tape: Tape, editor: TrafficVisitor) -> Tape:
    def url(text: str) -> str:
        return editor.text(text, host(text))

    def setting(text: str) -> str:
        return editor.text(text, CasePart("matching"))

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


def _exchange(exchange: Exchange, editor: TrafficVisitor) -> Exchange:
    def headers(pairs: Headers) -> Headers:
        return tuple((n, editor.text(value, CasePart("header", n.lower()))) for n, value in pairs)

    request, response, part = exchange.request, exchange.response, host(exchange.request.url)
    plain = content_encoding.opened(response)
    edited = attrs.evolve(plain, frames=editor.frames(plain.frames, part))
    if edited != plain:  # Otherwise a download stays coded.
        response = edited
    return Exchange(
        request=Request(
            method=request.method,
            url=editor.text(request.url, part),
            headers=headers(request.headers),
            body=editor.blob(Blob.of(request.body), part).read(),
        ),
        response=attrs.evolve(response, headers=headers(response.headers)),
    )


def _data(value: Any, cls: Any, part: CasePart, editor: CaseVisitor) -> Any:
    """A value that a case stores as JSON, edited as that text."""
    if value is None:
        return None
    document = stored_predicate(value) if isinstance(value, Predicate) else to_document(value)
    text = json.dumps(document, ensure_ascii=False)
    if (edited := editor.text(text, part)) == text:
        return value
    what = f"{part}, once redacted,"
    document = decode.load_json_strictly(edited, what)
    return decode.decode(
        document, cls, what=what, code="validation_error", converter=decode.strict()
    )


def _machine(machine: Machine, editor: CaseVisitor) -> Machine:
    def text(value: str) -> str:
        return editor.text(value, CasePart("machine"))

    return Machine(
        platform=text(machine.platform),
        python=machine.python and text(machine.python),
        # Many a version looks like an address.
        packages={text(name): version for name, version in machine.packages.items()},
        needs=machine.needs and map(text, machine.needs),
        local=machine.local and map(text, machine.local),
    )
