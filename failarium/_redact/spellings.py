"""The ways in which programs write one value: escaped, in UTF-16, in hex and in base64.

Encoders disagree on which characters to escape, and how. So a spelling is a pattern in which each
character may stand as itself or as any of its escapes, whatever its neighbours do.
"""

import base64
import os
from collections.abc import Iterator
from functools import cache
from html.entities import html5
from itertools import product
from typing import NamedTuple

MOST_BYTES_PER_BYTE = 12
"""How far escaping can stretch a value. A line break after `&#x00002F;` is the usual worst."""

_SHORTEST_ENCODED = 8
"""The few characters that a shorter value gives in base64 or hex occur there by chance."""
_BACKSLASHES = r"\\{1,7}"  # A string in a string in a string has up to seven before a quote.
_LINE_BREAK = r"(?:\r?\n *|\\n)?"
_CONTROL_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


class Spelling(NamedTuple):
    usual: bytes
    """The value with nothing escaped."""
    pattern: bytes
    """In RE2, over bytes."""
    stand_in: bytes
    """The placeholder, in the same encoding."""


def spellings(value: str, stand_in: str, *, thorough: bool) -> Iterator[Spelling]:
    """Each encoding of `value`.

    Args:
        thorough: Also allow for escaped letters and digits, and for base64 that is cut into lines.
            The patterns are then about ten times as large.
    """
    raw, plain = os.fsencode(value), os.fsencode(stand_in)
    escaped = (_escaped(c) if thorough or not _is_plain(c) else c for c in value)
    yield Spelling(raw, "".join(escaped).encode(), plain)
    for wide in ("utf-16-le", "utf-16-be"):
        usual = value.encode(wide, "surrogatepass")
        yield Spelling(usual, _literal(usual).encode(), stand_in.encode(wide))
    if len(raw) >= _SHORTEST_ENCODED:
        yield Spelling(raw.hex().encode(), f"(?i:{raw.hex()})".encode(), plain.hex().encode())
    for usual, other in dict(_in_base64(raw, plain)).items():
        characters = (c if _is_plain(c) else _escaped(c) for c in usual.decode())
        yield Spelling(usual, (_LINE_BREAK if thorough else "").join(characters).encode(), other)


def _in_base64(raw: bytes, plain: bytes) -> Iterator[tuple[bytes, bytes]]:
    """`raw` on its own, and the characters that it alone decides wherever it begins in a text.

    Each comes with those of `plain`, padded so that the rest of the text still decodes.
    """
    alphabets = b"+/", b"-_"
    padded = plain + b"-" * ((len(raw) - len(plain)) % 3)

    def inner(data: bytes, before: int, alphabet: bytes) -> bytes:
        text = base64.b64encode(bytes(before) + data, alphabet)
        return text[(before * 4 + 2) // 3 : (before + len(data)) * 4 // 3]

    for place in product(range(3), alphabets) if len(raw) >= _SHORTEST_ENCODED else ():
        yield inner(raw, *place), inner(padded, *place)
    for alphabet in alphabets:
        yield base64.b64encode(raw, alphabet), base64.b64encode(plain, alphabet)


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _literal(data: bytes) -> str:
    return "".join(rf"\x{byte:02x}" for byte in data)


@cache
def _escaped(character: str) -> str:
    """A pattern for one character, as itself or as URLs, JSON, Python, shells and HTML write it."""
    code, raw = ord(character), os.fsencode(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    numeric = [
        "".join(f"%(?:25)?{byte:02x}" for byte in raw),  # A URL inside a URL is quoted twice.
        "".join(f"{_BACKSLASHES}u{unit}" for unit in units),
        "".join(f"{_BACKSLASHES}x{byte:02x}" for byte in raw),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    forms = [f"(?i:{'|'.join(numeric)})"]
    if not _is_plain(character):
        forms += [f"&{name}" for name, text in html5.items() if text == character and ";" in name]
        forms.append(_BACKSLASHES + _CONTROL_ESCAPES.get(character, _literal(raw)))
    if character == " ":
        forms.append(r"\+")
    return f"(?:{'|'.join(forms)}|{_literal(raw)})"
