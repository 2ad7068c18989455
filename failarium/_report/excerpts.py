"""As much of a text as a page has room for. What is left out is counted, so the page can say so."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from failarium._util import encoding
from failarium._util.blob import Blob
from failarium._util.wording import count, size

_INSIDE = bytes(range(0x80, 0xC0))
"""The bytes that no UTF-8 character begins with."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SNIFF = 8192
_MOST_MARKS = 3
"""In one text. A few show the way, and more only add bytes."""
_AROUND_A_CLUE = 200


class Excerpt(NamedTuple):
    head: str
    gap: str = ""
    """How much is missing between `head` and `tail`, in words."""
    tail: str = ""
    middle: tuple[tuple[str, str], ...] = ()
    """Pieces that come before `gap`, each after a gap of its own."""


def as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):  # A reducer's value can be anything.
        return repr(value)


def of_value(value: Any, most: int, clues: Sequence[str] = ()) -> Excerpt:
    """Both ends of a text, or of any other value's text, and what surrounds the clues in it."""
    text = as_text(value)
    if len(text) <= most:
        return Excerpt(text)
    margin = min(most // 4, _AROUND_A_CLUE)
    spans = [(0, most - most // 4), (len(text) - most // 4, len(text))]
    for found in islice(_any_of(clues).finditer(text), _MOST_MARKS):
        spans.append((max(found.start() - margin, 0), found.end() + margin))
    pieces: list[tuple[str, str]] = []
    shown = 0
    for start, end in sorted(spans):
        if pieces and start <= shown:
            pieces[-1] = pieces[-1][0], pieces[-1][1] + text[shown:end]
        else:
            pieces.append((count(start - shown, "character"), text[start:end]))
        shown = max(shown, end)
    (_, head), *rest = pieces
    return Excerpt(head, *rest[-1], tuple(rest[:-1])) if rest else Excerpt(head)


def of_blob(blob: Blob, most: int) -> Excerpt:
    """Both ends of any amount of bytes, as text with no colour codes. It reads only those ends."""
    if blob.size <= most:
        return Excerpt(_tidy(blob.read()))
    half = most // 8 * 4  # whole units of UTF-16 and UTF-32
    head, tail = blob.read(0, half), blob.read(-half)
    if wide := encoding.wide_codec(head):
        tail = tail.decode(wide, "replace").encode()
    else:  # Half a character would show as an unreadable one.
        head, tail = re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z", b"", head), tail.lstrip(_INSIDE)
    return Excerpt(_tidy(head), size(blob.size - 2 * half), _tidy(tail))


def is_text(blob: Blob) -> bool:
    head = blob.read(0, _SNIFF)
    return b"\0" not in head or encoding.wide_codec(head) is not None


def _tidy(data: bytes) -> str:
    return _COLOUR.sub("", encoding.decode(data)).replace("\r\n", "\n")


def _any_of(clues: Sequence[str]) -> re.Pattern[str]:
    longest_first = sorted(set(clues), key=lambda clue: (-len(clue), clue))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


class Marker:
    """Cuts a text into pieces, and says of each whether it is one of the clues."""

    def __init__(self, clues: Sequence[str] = ()) -> None:
        self._pattern = _any_of(clues)

    def __call__(self, text: str) -> Iterator[tuple[str, bool]]:
        pieces = self._pattern.split(text, maxsplit=_MOST_MARKS)
        return ((piece, bool(at % 2)) for at, piece in enumerate(pieces))
