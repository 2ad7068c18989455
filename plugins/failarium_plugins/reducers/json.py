"""JSON, as parsed values or as files."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.reducers import _rewrites as rewrites
from failarium_plugins.reducers._cuts import try_edits
from failarium_plugins.reducers._encoding import decode, utf8
from failarium_plugins.reducers._json_source import is_container, records, split, unquote

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_LAST_NAME = re.compile(r'(?<=["/#])[\w$-]++(?="\Z)')

_SMALL = 500
"""In a document of up to this many characters, little is left that coarse moves could take."""

_REWRITABLE = 20_000
"""A longer document is not searched for names, which would be slow, until it has shrunk."""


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
            inner = [entry.value for entry in container.entries if is_container(entry.value)]
            inner.sort(key=len, reverse=True)
            # A wrapper round one large child would take a call for each of its other members.
            if inner and len(inner[0]) > max(_SMALL, 0.6 * len(value)) and value[0] == "{":
                yield sdk.replace(inner[:1], name="unwrap")
            name = "items" if value[0] == "[" else "members"
            yield sdk.drop(container.entries, container.join, name=name)
            yield sdk.replace(inner, name="hoist")
            for index, entry in enumerate(container.entries):
                yield sdk.part(entry.value, partial(container.put, index), reducer=self)
        elif value[0] == '"':
            yield sdk.part(*unquote(value), reducer="text")
        yield sdk.replace(_digits(value), name="simplify", fine=True)


def _digits(source: str) -> list[str]:
    """Numbers to stand in for a value of which little or nothing is left."""
    if source[0] in '[{"' and len(source) > 3:
        return []
    return ["0"] if source in ("null", "false", '""', "[]", "{}") else ["1", "0"]


class _Document(_Source):
    """The source text of a whole file."""

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        file = records(value)
        if len(file.entries) > 1:
            yield sdk.drop(file.entries, file.join, name="records")
        for index, entry in enumerate(file.entries):
            yield sdk.part(entry.value, partial(file.put, index), reducer=_Source())
        if len(value) < _REWRITABLE:
            keys, names = _names(value)
            changes = rewrites.short_names(names)
            yield try_edits(value, changes, "shorten names", fine=len(value) > _SMALL)
            yield sdk.replace(
                filter(_is_valid, rewrites.splices(value, keys)), name="splice", fine=True
            )


def _names(source: str) -> tuple[rewrites.Places, rewrites.Places]:
    """The keys, and the names that refer to something: ids, and the last steps of pointers."""
    keys: rewrites.Places = defaultdict(list)
    values: rewrites.Places = defaultdict(list)
    for match in _STRING.finditer(source):
        if name := _LAST_NAME.search(source, *match.span(1)):
            (keys if match[2] else values)[name[0]].append(name.span())
    return keys, {name: spans + keys.get(name, []) for name, spans in values.items()}


def _is_valid(source: str) -> bool:
    try:
        records(source)
    except ValueError:
        return False
    return True
