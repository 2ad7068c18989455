"""Text of any kind: prose, logs, source code, markup."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from failarium import sdk
from failarium_plugins.reducers import _rewrites as rewrites
from failarium_plugins.reducers._cuts import drop_pieces, keeper
from failarium_plugins.reducers._encoding import decode, utf8
from failarium_plugins.reducers._expressions import lifts
from failarium_plugins.reducers._layout import Piece, find_blocks, find_lists, find_table
from failarium_plugins.reducers._names import NAME, names, renamed
from failarium_plugins.reducers._words import drop_words

_CHARACTER = re.compile(rf"(?P<name>(?=\w\w){NAME.pattern})|\r\n|.", re.DOTALL)
"""A name is passed over, since its letters are tried when the engine shortens names."""

_DEEPEST = 12
"""Levels below this wait until the ones above have been unwrapped, which takes far fewer calls."""


class TextFile:
    """A base for reducers whose value is a string, or the bytes of a file that holds text."""

    def parse(self, data: bytes) -> bytes:
        if "\0" in decode(data)[0]:
            raise ValueError("it holds NUL bytes, so it is not text")
        return data

    def dump(self, value: str | bytes) -> bytes:
        if not isinstance(value, str | bytes):
            raise TypeError(f"it takes a string or bytes, not {type(value).__name__}")
        return value if isinstance(value, bytes) else utf8(value)


class Text(TextFile):
    """Drops lines, list elements and words, minding indentation and brackets; then characters.

    A value is a string, or the bytes of a file, which keeps its encoding and line ends.
    """

    def names_in(self, value: str | bytes) -> Iterable[str]:
        return names(value) if isinstance(value, str) else ()  # Bytes have their text as a part.

    def with_names(self, value: str | bytes, new: Mapping[str, str]) -> str | bytes:
        return renamed(value, new) if isinstance(value, str) else value

    def moves(self, value: str | bytes) -> Iterator[sdk.Move[str] | sdk.Move[bytes]]:
        if isinstance(value, bytes):
            yield sdk.part(*decode(value), reducer="text")
        else:
            yield from _moves(value)


def _moves(text: str) -> Iterator[sdk.Move[str]]:
    edit = partial(sdk.edit_spans, text)
    pairs = sdk.find_pairs(text)
    blocks = find_blocks(text, pairs)
    levels = defaultdict(list)
    for block in blocks:
        levels[block.depth].append(Piece(block.start, block.end, block.end))
    for depth, pieces in itertools.islice(levels.items(), _DEEPEST):
        yield drop_pieces(text, pieces, f"lines at depth {depth}" if depth else "lines")
    yield edit(rewrites.unwrapped_blocks(text, blocks), name="unwrap blocks")
    if table := find_table(text):
        yield sdk.drop(range(table.width), table.join, name="columns")
    lists = find_lists(text, pairs) if any(not pair.quoted for pair in pairs) else []
    for depth, pieces in enumerate(lists[:_DEEPEST]):
        yield drop_pieces(text, pieces, f"elements at depth {depth}")
    if lists:
        yield edit(rewrites.unwrapped_pairs(text, pairs), name="unwrap pairs")
        yield edit(rewrites.bare_tags(text, pairs), name="bare tags")
        yield edit(rewrites.terms(text, pairs), name="terms")
    yield drop_words(text, pairs)
    yield edit(rewrites.joined_lines(text, pairs), name="join lines")
    yield sdk.replace(lifts(text, blocks, pairs), name="lift", fine=True)
    places = rewrites.find(NAME, text)
    if lists:
        lines = [Piece(block.start, block.end, block.end) for block in blocks]
        merges = rewrites.merges(text, places, lines + lists[0])
        yield sdk.replace(merges, name="merge names", fine=True)
        tokens = rewrites.find(rewrites.MARKS, text) | places
        yield sdk.replace(rewrites.splices(text, tokens), name="splice", fine=True)
    yield edit(rewrites.initials(places), name="initials", fine=True)
    yield edit(rewrites.closed_tags(text, pairs), name="close tags", fine=True)
    yield edit(rewrites.zeros(text, pairs), name="zeros", fine=True)
    yield edit(rewrites.spaces(text), name="spaces", fine=True)
    yield edit(rewrites.indents(blocks), name="indents", fine=True)
    characters = [
        Piece(*found.span(), found.end())
        for found in _CHARACTER.finditer(text)
        if not found["name"]
    ]
    yield sdk.drop(characters, keeper(text, characters), name="characters", fine=True)
