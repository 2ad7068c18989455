"""JSON, as parsed values or as files."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.reducers import _json_rewrites as rewrites
from failarium_plugins.reducers._encoding import Utf8, decode, utf8
from failarium_plugins.reducers._json_source import Container, is_container, records, split, unquote
from failarium_plugins.reducers._rewrites import splices

_WHOLE_PART = re.compile(r"-?\d\d+")

_SMALL = 500
"""In a document of up to this many characters, little is left that coarse moves could take."""

_LONG_KEY = 40
"""A longer key is data. A shorter one is a name, which either matters whole or not at all."""

_REWRITABLE = 20_000
"""A longer document is not rewritten as a whole, which would be slow, until it has shrunk."""


class Json:
    """Drops items and members, hoists a child over its parent, and shrinks strings as text.

    A value is plain parsed JSON, or the bytes of a JSON or JSON Lines file. A file keeps its
    encoding, duplicate keys and spelling of numbers and escapes. It keeps its layout too, unless
    what is left fits in one line.
    """

    patterns = ("*.json", "*.jsonl", "*.ndjson", "*.ipynb", "*.har", "*.geojson")

    def parse(self, data: bytes) -> bytes:
        records(decode(data)[0])
        return data

    def dump(self, value: Any) -> bytes:
        return value if isinstance(value, bytes) else utf8(_compact(value))

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, bytes):
            yield sdk.part(*decode(self.parse(value)), reducer=_Document())
        else:
            _check_keys(value)
            yield sdk.part(_compact(value), json.loads, reducer=_Document())


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _check_keys(value: Any) -> None:
    """Refuse keys that JSON would turn into strings, which would make every candidate wrong."""
    pending = [value]
    for item in pending:
        if isinstance(item, dict):
            if odd := [key for key in item if not isinstance(key, str)]:
                raise TypeError(f"keys in JSON are strings, and {odd[0]!r} is not")
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item


class _String(Utf8):
    """The source text of a string, which stays one."""

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        yield sdk.part(*unquote(value), reducer="text")


class _JsonText(Utf8):
    """The source text of one value."""

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        if is_container(value):
            container = split(value)
            moved_out = partial(rewrites.moved_out, outer=value)
            if value[0] == "{" or len(container.entries) == 1:
                yield sdk.replace(map(moved_out, _core(container, len(value))), name="unwrap")
            name = "items" if value[0] == "[" else "members"
            yield sdk.drop(container.entries, container.join, name=name)
            yield sdk.replace(map(moved_out, _inner(container)), name="hoist")
            for index, entry in enumerate(container.entries):
                yield sdk.part(entry.value, partial(container.put, index), reducer=self)
                if len(entry.key) > _LONG_KEY:
                    yield sdk.part(entry.key, partial(container.rename, index), reducer=_String())
            if len(value) < _REWRITABLE:
                yield sdk.replace(rewrites.descendants(value), name="hoist far", fine=True)
        elif value[0] == '"':
            yield from _String().moves(value)
        yield sdk.replace(_digits(value), name="simplify", fine=True)


def _inner(container: Container) -> list[str]:
    """The arrays and objects in `container`, largest first."""
    values = (entry.value for entry in container.entries)
    return sorted(filter(is_container, values), key=len, reverse=True)


def _core(container: Container, size: int) -> Iterator[str]:
    """Where wrappers hold one large child each, the child half way down.

    Taking such wrappers apart member by member would cost several calls each.
    """
    chain = []
    while (inner := _inner(container)) and len(inner[0]) > max(_SMALL, 0.6 * size):
        chain.append(inner[0])
        container = split(inner[0])
    yield from chain[len(chain) // 2 :][:1]


def _digits(source: str) -> list[str]:
    """Short numbers to stand in for a longer one, or for a value of which little is left."""
    if source in ("null", "false", '""', "[]", "{}"):
        return ["0"]
    if whole := _WHOLE_PART.match(source):
        return ["1", "0", *(whole[0][:stop] for stop in (len(whole[0]) // 2 + 1, None, -1))]
    return ["1", "0"] if source[0] not in '[{"' or len(source) <= 3 else []


class _Document(Utf8):
    """The source text of a whole file."""

    def with_names(self, value: str, new: Mapping[str, str]) -> str:
        """A key that some string or some other file names is renamed with it."""
        return rewrites.with_keys_renamed(value, new)

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        file = records(value)
        if len(file.entries) > 1:
            yield sdk.drop(file.entries, file.join, name="records")
        for index, entry in enumerate(file.entries):
            yield sdk.part(entry.value, partial(file.put, index), reducer=_JsonText())
        if len(value) < _REWRITABLE:
            keys = rewrites.keys(value)
            yield sdk.replace(filter(_is_valid, splices(value, keys)), name="splice", fine=True)
            yield sdk.edit_spans(value, rewrites.short_keys(keys), name="shorten keys", fine=True)
            yield sdk.edit_spans(value, rewrites.one_line(value), name="one line", fine=True)


def _is_valid(source: str) -> bool:
    try:
        records(source)
    except ValueError:
        return False
    return True
