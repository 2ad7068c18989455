"""What capture and `record` share: the settings that a tape is recorded with."""

import os
import re
from collections.abc import Iterable

import attrs

from failarium._model.case import Case, Note
from failarium._model.file_roles import is_source
from failarium._model.tape import AdapterSetting, Mode, Tape
from failarium._traffic.adapters import AdapterLike, settings_of
from failarium._traffic.ignore import entries
from failarium._util.wording import some
from failarium._wire import providers
from failarium.sdk._adapter import Adapter

_MOST_NOTES = 10
_SOURCE_BYTES = 256 << 10
_STDIO_CLIENT = re.compile(rb"Stdio(?:ServerParameters|ClientTransport)\(|MCPServerStdio\(")


def blank_tape(
    mode: Mode, adapters: Iterable[AdapterLike], ignore: Iterable[str], *, defaults: bool = False
) -> tuple[Tape, tuple[Adapter, ...]]:
    """A tape to record on, and those of `adapters` that it cannot store."""
    split = settings_of(adapters)
    bases = (providers.DEFAULTS if defaults else {}) | host_base_urls()
    tape = Tape(
        mode=mode,
        base_urls=sorted(bases.items()),
        ignore=entries(ignore),
        adapters=tuple(item for item in split if isinstance(item, AdapterSetting)),
    )
    return tape, tuple(item for item in split if not isinstance(item, AdapterSetting))


def host_base_urls() -> dict[str, str]:
    values = {name: os.environ.get(name, "") for name in providers.VARIABLES}
    # One with a password is not redirected, but without it the SDK would call its default host.
    return {
        name: url for name, url in values.items() if providers.base_url(name, url) or "@" in url
    }


def with_tape(case: Case, tape: Tape) -> Case:
    """`case` with its recording, and a warning for each thing that the recording lacks."""
    notes = [
        Note("secret" if note.kind == "unscanned" else "warning", str(note)) for note in tape.notes
    ]
    notes.sort(key=lambda note: note.kind != "warning")
    if (more := len(notes) - _MOST_NOTES) > 0:
        notes[_MOST_NOTES:] = [Note("secret", f"case.tape.notes lists {more:,} more of these")]
    return attrs.evolve(case, tape=tape, notes=(*case.notes, *notes, *_unwrapped(case, tape)))


def _unwrapped(case: Case, tape: Tape) -> list[Note]:
    """No transport sees a stdio server that is not wrapped, so only the source can tell of one."""
    if any(exchange.request.url.startswith("stdio:") for exchange in tape):
        return []
    clients = [
        path
        for path, blob in case.files.blobs.items()
        if is_source(path) and _STDIO_CLIENT.search(blob.read(0, _SOURCE_BYTES))
    ]
    if not clients:
        return []
    message = (
        f"a stdio MCP server that {some(clients)} starts is not recorded, and runs again on every "
        "replay; put `failarium mcp wrap --` before its command"
    )
    return [Note("skipped", message)]
