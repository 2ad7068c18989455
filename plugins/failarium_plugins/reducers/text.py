"""Text of any kind: prose, logs, source code, markup."""

import re
from collections.abc import Iterator

from failarium import sdk
from failarium_plugins.reducers._encoding import decode, utf8


class Text:
    """Drops lines, then words, then characters. A value is a string, or the bytes of a file."""

    def parse(self, data: bytes) -> bytes:
        decode(data)
        return data

    def dump(self, value: str | bytes) -> bytes:
        if not isinstance(value, str | bytes):
            raise TypeError(f"it takes a string or bytes, not {type(value).__name__}")
        return value if isinstance(value, bytes) else utf8(value)

    def moves(self, value: str | bytes) -> Iterator[sdk.Move[str | bytes]]:
        if isinstance(value, bytes):
            yield sdk.part(*decode(value), reducer="text")
            return
        if len(lines := value.splitlines(keepends=True)) > 1:
            yield sdk.drop(lines, "".join, name="lines")
        yield sdk.drop(re.findall(r"\w+[^\w\r\n]*|\W+", value), "".join, name="words")
        yield sdk.drop(re.findall(r"(?s)\r\n|.", value), "".join, name="characters", fine=True)
