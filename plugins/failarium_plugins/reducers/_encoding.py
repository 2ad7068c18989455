"""Reading a file as text in a way that gives the very same bytes back."""

import codecs
import json
from collections.abc import Callable

_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def decode(data: bytes) -> tuple[str, Callable[[str], bytes]]:
    """The text in `data`, and a function that saves text as `data` was saved.

    Bytes that are not UTF-8, as in Latin-1, pass through untouched.
    """
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    codec = _MARKS.get(mark) or json.detect_encoding(data)
    errors = "surrogateescape" if codec == "utf-8" else "surrogatepass"
    try:
        text = data[len(mark) :].decode(codec, errors)
    except UnicodeDecodeError:
        codec, errors = "utf-8", "surrogateescape"
        text = data[len(mark) :].decode(codec, errors)
    return text, lambda text: mark + text.encode(codec, errors)


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class Utf8:
    """For the reducers of parts, whose values are strings that never come from a file."""

    def parse(self, data: bytes) -> str:
        return data.decode("utf-8", "surrogatepass")

    def dump(self, value: str) -> bytes:
        return utf8(value)
