"""Phrases that messages share."""

import re
from collections.abc import Iterable

_UNSHOWABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_UNITS = ("kB", "MB", "GB")
CLEAR_LINE = "\r\x1b[K"
"""Has a terminal rub out the line that its cursor is on."""


def safe(text: str) -> str:
    """`text` with escapes for what a terminal obeys, XML forbids, or reorders the text nearby."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(value: object, most: int = 120) -> str:
    """The start of a value's text, on one line and safe to print."""
    text = " ".join(str(value)[: 8 * most].split())
    return safe(text if len(text) <= most else f"{text[: most - 3]}...")


def some(names: Iterable[str], most: int = 12) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def times(count: int) -> str:
    return {1: "once", 2: "twice", 3: "three times"}.get(count, f"{count:,} times")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    if amount < 1000:
        return count(int(amount), "byte")
    for unit in _UNITS:
        amount /= 1000
        if amount < 1000 or unit == _UNITS[-1]:
            break
    return f"{amount:.1f} {unit}"
