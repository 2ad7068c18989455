"""Reading a file as text in a way that gives the very same bytes back."""

import json
import sys
from collections.abc import Callable

_OTHER_ORDER = "be" if sys.byteorder == "little" else "le"


def decode(data: bytes) -> tuple[str, Callable[[str], bytes]]:
    """The text in `data`, and a function that saves text as `data` was saved.

    Bytes that are not UTF-8, as in Latin-1, pass through untouched. Broken UTF-16 or UTF-32 is not
    text, and raises a `ValueError`.
    """
    codec = json.detect_encoding(data)
    errors = "surrogateescape" if codec.startswith("utf-8") else "surrogatepass"
    text = data.decode(codec, errors)
    if text.encode(codec, errors) == data:
        return text, lambda edited: edited.encode(codec, errors)
    # Python reads UTF-16 and UTF-32 in either byte order, but writes only this machine's.
    return text, lambda edited: f"\ufeff{edited}".encode(f"{codec}-{_OTHER_ORDER}", errors)


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class Utf8:
    """For the reducers of parts, whose values are strings that never come from a file."""

    def parse(self, data: bytes) -> str:
        return data.decode("utf-8", "surrogatepass")

    def dump(self, value: str) -> bytes:
        return utf8(value)
