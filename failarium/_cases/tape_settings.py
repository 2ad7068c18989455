"""What capture and `record` share: the settings that a tape is recorded with."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from failarium._model.case import Case, Note
from failarium._model.file_roles import is_source
from failarium._model.tape import AdapterSetting, Mode, Tape
from failarium._traffic.ignore import entries
from failarium._traffic.interpret import configured
from failarium._util.errors import invalid
from failarium._util.plugins import ADAPTERS
from failarium._util.wording import some
from failarium._wire import providers
from failarium.sdk._adapter import Adapter

AdapterLike = Adapter | str | Mapping[str, Any]
"""An adapter, an installed one's name, or `{"name": NAME, ...}` with options for its class."""

_MOST_NOTES = 10
_SOURCE_BYTES = 256 << 10
_STDIO_CLIENT = re.compile(rb"Stdio(?:ServerParameters|ClientTransport)\(|MCPServerStdio\(")


def blank_tape(
    mode: Mode, adapters: Iterable[AdapterLike], ignore: Iterable[str], *, defaults: bool = False
) -> tuple[Tape, tuple[Adapter, ...]]:
    """A tape to record on, and those of `adapters` that it cannot store."""
    split = _settings(adapters)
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


def instances(adapters: Iterable[AdapterLike]) -> tuple[Adapter, ...]:
    split = _settings(adapters)
    return tuple(configured(item) if isinstance(item, AdapterSetting) else item for item in split)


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
    if not all(exchange.request.url.startswith("http") for exchange in tape):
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


def _settings(adapters: Iterable[AdapterLike]) -> list[AdapterSetting | Adapter]:
    if isinstance(adapters, str | Mapping) or not isinstance(adapters, Iterable):
        raise invalid("adapters takes a list; put your one adapter in brackets")
    return list(map(_setting, adapters))


def _setting(adapter: AdapterLike) -> AdapterSetting | Adapter:
    """An installed adapter as data that a tape can store, and any other as it is."""
    if isinstance(adapter, str | Mapping):
        options = {} if isinstance(adapter, str) else dict(adapter)
        name = adapter if isinstance(adapter, str) else options.pop("name", "generic")
    else:
        checked: Adapter = ADAPTERS.get(adapter)
        cls: type = type(checked)
        name = next((n for n, known in ADAPTERS.working().items() if type(known) is cls), "")
        if not (name and attrs.has(cls)):
            return checked
        options = {f.alias: getattr(checked, f.name) for f in attrs.fields(cls) if f.init}
    try:
        texts = [(key, json.dumps(value, default=sorted)) for key, value in sorted(options.items())]
    except TypeError as error:
        raise invalid(f"the options of the adapter {name!r} must be JSON values") from error
    if not isinstance(name, str):
        raise invalid(f"an adapter's name is text, not {name!r}")
    configured(setting := AdapterSetting(name=name, options=texts))
    return setting
