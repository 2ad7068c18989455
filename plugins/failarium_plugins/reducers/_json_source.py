"""JSON source text, taken apart one level at a time and put together with nothing respelled."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence

import attrs

_SPACE = re.compile(r"[ \t\r\n]*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")

# Numbers stay text: Python refuses very long ones, and only their extent matters here.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


@attrs.frozen
class Entry:
    """An item of an array, a member of an object, or one record of many in a file."""

    label: str
    """A member's key and colon, with the space around them."""
    value: str
    separator: str
    """What stands between this entry and the next."""

    @property
    def key(self) -> str:
        """The source of a member's key, or nothing for an item."""
        return self.label[: self.label.rfind('"') + 1]


@attrs.frozen
class Container:
    opening: str
    entries: Sequence[Entry]
    closing: str

    def join(self, entries: Sequence[Entry]) -> str:
        """The source with only these entries."""
        if not entries:
            return self.opening.rstrip() + self.closing.lstrip()
        *rest, last = entries
        body = "".join([f"{entry.label}{entry.value}{entry.separator}" for entry in rest])
        return f"{self.opening}{body}{last.label}{last.value}{self.closing}"

    def put(self, index: int, value: str) -> str:
        """The source with another value in one entry."""
        return self._with(index, attrs.evolve(self.entries[index], value=value))

    def rename(self, index: int, key: str) -> str:
        """The source with another key, given as source, for one member."""
        entry = self.entries[index]
        return self._with(index, attrs.evolve(entry, label=key + entry.label[len(entry.key) :]))

    def _with(self, index: int, entry: Entry) -> str:
        return self.join([*self.entries[:index], entry, *self.entries[index + 1 :]])


def is_container(source: str) -> bool:
    return source[0] in "[{"


def split(source: str) -> Container:
    """The entries of an array or an object, whose source is known to be valid."""
    at = opened = _skip(source, 1)
    entries, end = [], at
    while at < len(source) - 1:
        start = at if source[0] == "[" else _skip(source, _skip(source, _end(source, at)) + 1)
        end = _end(source, start)
        after = _skip(source, end)
        after = _skip(source, after + 1) if source[after] == "," else after
        entries.append(Entry(source[at:start], source[start:end], source[end:after]))
        at = after
    return Container(source[:opened], entries, source[end:])


def records(text: str) -> Container:
    """The values in a file: one, or many as in JSON Lines. Raises `ValueError` for other text."""
    at = opened = _skip(text, 0)
    entries, end = [], at
    while at < len(text):
        end = _end(text, at)
        after = _skip(text, end)
        if after == end < len(text):
            raise ValueError(f"two values touch at character {end}")
        entries.append(Entry("", text[at:end], text[end:after]))
        at = after
    return Container(text[:opened], entries, text[end:])


def unquote(source: str) -> tuple[str, Callable[[str], str]]:
    """The text of a string, and a function that quotes text with the same escapes.

    Where one character is spelled in two ways, a private-use character stands in for one of them.
    """
    body = source[1:-1]
    taken = set(_ESCAPE.sub("", body))
    spare: Iterator[str] = map(chr, itertools.count(0xF0000))
    meanings = {}
    for escape in dict.fromkeys(_ESCAPE.findall(body)):
        options = itertools.chain([json.loads(f'"{escape}"')], spare)
        meanings[escape] = next(option for option in options if option not in taken)
        taken.add(meanings[escape])
    spellings = {ord(character): escape for escape, character in meanings.items()}
    text = _ESCAPE.sub(lambda match: meanings[match[0]], body)
    return text, lambda text: f'"{text.translate(spellings)}"'


def _skip(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    assert match
    return match.end()


def _end(text: str, at: int) -> int:
    return _DECODER.raw_decode(text, at)[1]
