"""Which reducer gets a file, and how a reducer's values are measured."""

import hashlib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from failarium import sdk
from failarium._util.plugins import REDUCERS, is_first_party

MAX_FILE_BYTES = 128 << 20
"""A larger blob is kept or dropped whole, since reducing its content would hold it in memory."""


def measure(reducer: sdk.Reducer[Any], value: Any) -> tuple[int, str]:
    """The size of `value`, and a key that only equal values share."""
    if own := getattr(reducer, "measure", None):
        size, key = own(value)
        return size, key
    data = reducer.dump(value)
    return len(data), hashlib.sha256(data).hexdigest()


def patterns(reducer: object) -> tuple[str, ...]:
    globs = getattr(reducer, "patterns", ())
    return (globs,) if isinstance(globs, str) else tuple(globs)


class Formats:
    """The reducers on offer for files: the caller's, then third parties', then ours."""

    def __init__(self, extra: Sequence[str | sdk.Reducer[Any]]) -> None:
        self._extra = [REDUCERS.get(reducer) for reducer in extra]

    def open(self, name: str, data: bytes) -> tuple[sdk.Reducer[Any], Any]:
        """The first reducer that has a pattern for `name` and can parse `data`, and its value."""
        installed = sorted(REDUCERS.working().values(), key=is_first_party)
        offers = [reducer for reducer in (*self._extra, *installed) if matches(reducer, name)]
        for reducer in (*offers, REDUCERS.get("text")):
            try:
                return reducer, reducer.parse(data)
            except Exception:  # Parsers raise all sorts, and each means "not my format".
                continue
        return Bytes(), data


def matches(reducer: object, name: str) -> bool:
    tails = name.lower(), name.lower().rpartition("/")[2]
    return any(fnmatchcase(tail, glob.lower()) for glob in patterns(reducer) for tail in tails)


class Bytes:
    """The last resort, for content that is not text: blocks, then single bytes."""

    def parse(self, data: bytes) -> bytes:
        return data

    def dump(self, value: bytes) -> bytes:
        return value

    def moves(self, value: bytes) -> Iterator[sdk.Move[bytes]]:
        for width in (4096, 16, 1):
            if len(value) > width or width < 4096:
                blocks = [value[at : at + width] for at in range(0, len(value), width)]
                yield sdk.drop(blocks, b"".join, name=f"{width}-byte blocks", fine=width == 1)


class LooseFile:
    """A loose file as a whole value. Its name decides which reducer gets the content."""

    def __init__(self, name: str) -> None:
        self._name = name

    def parse(self, data: bytes) -> bytes:
        return data

    def dump(self, value: bytes) -> bytes:
        return value

    def moves(self, value: bytes) -> Iterator[sdk.Move[bytes]]:
        yield sdk.file(self._name, value, bytes)
