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

    Bytes that are not UTF-8, as in Latin-1, pass through untouched. Raises `ValueError` for
    content that is not text.
    """
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    codec = _MARKS.get(mark) or json.detect_encoding(data)
    errors = "surrogateescape" if codec == "utf-8" else "surrogatepass"
    text = data[len(mark) :].decode(codec, errors)
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is not text")
    return text, lambda text: mark + text.encode(codec, errors)


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
