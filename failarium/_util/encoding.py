"""Bytes as text: UTF-8, UTF-16 or UTF-32, as the standard library tells them apart.

No other encoding is guessed at, so a stray byte costs one character and never the rest of a file.
"""

import json

from failarium._util.errors import warn

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
"""Stands for bytes that could not be read."""

_MOST_WARNINGS = 5


def decode(data: bytes, errors: str = "replace") -> str:
    """The text in `data`, without its byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(data: bytes, what: str) -> str:
    """As `decode`, with a warning for each of the first few lines that could not be read."""
    text = decode(data)
    # A file may hold the replacement character itself, and then nothing was lost.
    if UNREADABLE in text and text != decode(data, "ignore"):
        line, rest = 1, text
        for _ in range(_MOST_WARNINGS):
            before, found, after = rest.partition(UNREADABLE)
            if not found:
                break
            line += before.count("\n")
            warn(f"line {line:,} of {what} could not be read in full; save the file as UTF-8")
            line, rest = line + 1, after.partition("\n")[2]
    return text


def wide_codec(head: bytes) -> str | None:
    """For a file that is marked as UTF-16 or UTF-32, the codec that keeps its byte order."""
    name = json.detect_encoding(head)
    if name not in ("utf-16", "utf-32"):
        return None
    return f"{name}-le" if head[0] == 0xFF else f"{name}-be"
