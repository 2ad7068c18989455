"""JSON, as parsed values or as files."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.reducers._encoding import decode, utf8
from failarium_plugins.reducers._json_source import is_container, records, split, unquote

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')


class Json:
    """Drops items and members, hoists a child over its parent, and shrinks strings as text.

    A value is plain parsed JSON, or the bytes of a JSON or JSON Lines file. A file keeps its
    encoding, layout, duplicate keys and spelling of numbers and escapes.
    """

    patterns = ("*.json", "*.jsonl", "*.ndjson", "*.ipynb", "*.har", "*.geojson")

    def parse(self, data: bytes) -> bytes:
        records(decode(data)[0])
        return data

    def dump(self, value: Any) -> bytes:
        return value if isinstance(value, bytes) else utf8(_compact(value))

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, bytes):
            text, encode = decode(value)
            yield sdk.part(text, encode, reducer=_Document())
        else:
            yield sdk.part(_compact(value), json.loads, reducer=_Document())


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class _Source:
    """The source text of one value."""

    def parse(self, data: bytes) -> str:
        return data.decode()

    def dump(self, value: str) -> bytes:
        return utf8(value)

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        if is_container(value):
            container = split(value)
            name = "items" if value[0] == "[" else "members"
            yield sdk.drop(container.entries, container.join, name=name)
            inner = [entry.value for entry in container.entries if is_container(entry.value)]
            yield sdk.replace(sorted(inner, key=len, reverse=True), name="hoist")
            for index, entry in enumerate(container.entries):
                yield sdk.part(entry.value, partial(container.put, index), reducer=self)
        elif value[0] == '"':
            yield sdk.part(*unquote(value), reducer="text")
        yield sdk.replace(_simpler(value), name="simplify", fine=True)


def _simpler(source: str) -> list[str]:
    return ["0"] if len(source) <= 2 or source[0] not in '[{"' else []


class _Document(_Source):
    """The source text of a whole file."""

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        file = records(value)
        if len(file.entries) > 1:
            yield sdk.drop(file.entries, file.join, name="records")
        for index, entry in enumerate(file.entries):
            yield sdk.part(entry.value, partial(file.put, index), reducer=_Source())
