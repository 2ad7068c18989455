"""Bytes as text: UTF-8, UTF-16 or UTF-32, as the standard library tells them apart.

No other encoding is guessed at, so a stray byte costs one character and never the rest of a file.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from failarium._util.errors import warn

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
"""Stands for bytes that could not be read."""

_UNREADABLE_LINE = re.compile(f"{UNREADABLE}.*")
_MOST_WARNINGS = 5


def decode(data: bytes, errors: str = "replace") -> str:
    """The text in `data`, without its byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(data: bytes, what: str) -> str:
    """As `decode`, with a warning for each of the first few lines that could not be read."""
    return "".join(read_chunks([data], what))


def read_chunks(chunks: Iterable[bytes], what: str | None) -> Iterator[str]:
    """As `read_text`, a chunk at a time. Without `what`, there is no warning."""
    rest = iter(chunks)
    first = next(rest, b"")
    new = codecs.getincrementaldecoder(json.detect_encoding(first))
    replacing, ignoring = new("replace"), new("ignore")
    line, warned = 1, set[int]()
    for chunk in chain([first], rest, [b""]):
        text, whole = (decoder.decode(chunk, not chunk) for decoder in (replacing, ignoring))
        # A file may hold the replacement character itself, and then nothing was lost.
        for found in _UNREADABLE_LINE.finditer(text) if what and text != whole else ():
            if len(warned) == _MOST_WARNINGS:
                break
            lost = line + text.count("\n", 0, found.start())
            if lost not in warned:
                warn(f"line {lost:,} of {what} could not be read in full; save the file as UTF-8")
            warned.add(lost)
        line += text.count("\n")
        yield text


def wide_codec(head: bytes) -> str | None:
    """For a file that is marked as UTF-16 or UTF-32, the codec that keeps its byte order."""
    name = json.detect_encoding(head)
    if name not in ("utf-16", "utf-32"):
        return None
    return f"{name}-le" if head[0] == 0xFF else f"{name}-be"
