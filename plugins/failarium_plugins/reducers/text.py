"""Text of any kind: prose, logs, source code, markup."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from failarium import sdk
from failarium_plugins.reducers import _rewrites as rewrites
from failarium_plugins.reducers._cuts import drop_pieces, drop_words, try_edits
from failarium_plugins.reducers._encoding import decode, utf8
from failarium_plugins.reducers._layout import (
    Piece,
    find_blocks,
    find_lists,
    find_pairs,
    find_table,
)

_CHARACTER = re.compile(r"\r\n|.", re.DOTALL)

_DEEPEST = 12
"""Levels below this wait until the ones above have been unwrapped, which takes far fewer calls."""


class Text:
    """Drops lines, list elements and words, minding indentation and brackets; then characters.

    A value is a string, or the bytes of a file, which keeps its encoding and line ends.
    """

    def parse(self, data: bytes) -> bytes:
        if "\0" in decode(data)[0]:
            raise ValueError("it holds NUL bytes, so it is not text")
        return data

    def dump(self, value: str | bytes) -> bytes:
        if not isinstance(value, str | bytes):
            raise TypeError(f"it takes a string or bytes, not {type(value).__name__}")
        return value if isinstance(value, bytes) else utf8(value)

    def moves(self, value: str | bytes) -> Iterator[sdk.Move[str] | sdk.Move[bytes]]:
        if isinstance(value, bytes):
            yield sdk.part(*decode(value), reducer="text")
        else:
            yield from _moves(value)


def _moves(text: str) -> Iterator[sdk.Move[str]]:
    pairs = find_pairs(text)
    blocks = find_blocks(text, pairs)
    levels = defaultdict(list)
    for block in blocks:
        levels[block.depth].append(Piece(block.start, block.end, block.end))
    for depth, pieces in itertools.islice(levels.items(), _DEEPEST):
        yield drop_pieces(text, pieces, f"lines at depth {depth}" if depth else "lines")
    yield try_edits(text, rewrites.unwrapped_blocks(text, blocks), "unwrap blocks")
    if table := find_table(text):
        yield sdk.drop(range(table.width), table.join, name="columns")
    lists = find_lists(text, pairs) if any(not pair.quoted for pair in pairs) else []
    for depth, pieces in enumerate(lists[:_DEEPEST]):
        yield drop_pieces(text, pieces, f"elements at depth {depth}")
    if lists:
        yield try_edits(text, rewrites.unwrapped_pairs(text, pairs), "unwrap pairs")
        yield try_edits(text, rewrites.terms(text, pairs), "terms")
    yield drop_words(text, pairs)
    yield try_edits(text, rewrites.joined_lines(text, pairs), "join lines")
    names = rewrites.find(rewrites.NAME, text)
    yield try_edits(text, rewrites.short_names(names), "shorten names", fine=True)
    if lists:
        lines = [Piece(block.start, block.end, block.end) for block in blocks]
        merges = rewrites.merges(text, names, lines + lists[0])
        yield sdk.replace(merges, name="merge names", fine=True)
        tokens = rewrites.find(rewrites.MARKS, text) | names
        yield sdk.replace(rewrites.splices(text, tokens), name="splice", fine=True)
    yield try_edits(text, rewrites.zeros(text, pairs), "zeros", fine=True)
    yield sdk.drop(_CHARACTER.findall(text), "".join, name="characters", fine=True)
