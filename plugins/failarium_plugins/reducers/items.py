"""Data files as lists of records, where a record that stays is left exactly as it is."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.reducers._cuts import keeper
from failarium_plugins.reducers._encoding import decode
from failarium_plugins.reducers._json_source import Container, is_container, records, split
from failarium_plugins.reducers._layout import Piece, find_blocks
from failarium_plugins.reducers.text import TextFile

_YAML_KEY = re.compile(r"^[ -]*[\w\"' -]+:(?: |\r?$)", re.MULTILINE)
_YAML_ITEM = re.compile(r"^( *)- .*\n?(?:(?:\1 .*|\s*?)(?:\n|\Z))*", re.MULTILINE)
_TOML_RECORD = re.compile(r"^\[\[([^]]+)]].*\n?(?:(?:[^[]|\[+\1\.).*\n?)*", re.MULTILINE)
_CSV_HEADER = re.compile(r'("?[^\W\d][\w .()/%-]*"?)(?:[,;\t]"?[^\W\d][\w .()/%-]*"?)+\r?\n')
_CSV_ROW = re.compile(r'(?:"[^"]*"|[^\n])+\n*')


class Items(TextFile):
    """Drops the outermost list items of JSON, YAML and TOML, rows of a table, or else lines.

    A table keeps its header, and a line takes those that are indented under it along.
    """

    def moves(self, value: str | bytes) -> Iterator[sdk.Move[str] | sdk.Move[bytes]]:
        text, save = decode(value) if isinstance(value, bytes) else (value, str)
        for name, items, rebuild in _lists(text):
            yield sdk.drop(items, partial(_saved, save, rebuild), name=name)


_List = tuple[str, Sequence[Any], Callable[[list[Any]], str]]
"""A name, the items, and what makes the whole text from those that stay."""


def _saved(save: Callable[[str], Any], rebuild: Callable[[list[Any]], str], kept: list[Any]) -> Any:
    return save(rebuild(kept))


def _lists(text: str) -> Iterator[_List]:
    try:
        file = records(text)
    except ValueError:
        pieces = list(_records(text))
        yield "lines", pieces, keeper(text, pieces)
        return
    if len(file.entries) == 1:
        yield from _arrays(file.entries[0].value, partial(file.put, 0), "items")
    else:
        yield "records", file.entries, file.join


def _arrays(source: str, put: Callable[[str], str], name: str) -> Iterator[_List]:
    if not is_container(source):
        return
    container = split(source)
    if source[0] == "[":
        yield name, container.entries, lambda kept: put(container.join(kept))
        return
    for index, entry in enumerate(container.entries):
        inner = partial(_put_member, put, container, index)
        yield from _arrays(entry.value, inner, f"items of {entry.key}")


def _put_member(put: Callable[[str], str], container: Container, index: int, value: str) -> str:
    return put(container.put(index, value))


def _records(text: str) -> Iterator[Piece]:
    if header := _CSV_HEADER.match(text):
        spans = [row.span() for row in _CSV_ROW.finditer(text, header.end())]
    else:
        spans = [record.span() for record in _TOML_RECORD.finditer(text)]
    if not spans and _YAML_KEY.search(text):
        spans = [item.span() for item in _YAML_ITEM.finditer(text)]
    if not spans and not header:
        blocks = find_blocks(text, sdk.find_pairs(text))
        spans = [(block.start, block.end) for block in blocks if not block.depth]
    return (Piece(start, end, end) for start, end in spans)
