"""What a tape is told to ignore: fields by name, text by /pattern/, and side traffic by URL."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from failarium._util import validators
from failarium._util.errors import invalid
from failarium._util.regex import compile_regex

_URL = ("http://", "https://")
_TELEMETRY = re.compile(
    r"https://(?:api\.openai\.com/v1/traces|(?:eu\.)?api\.smith\.langchain\.com/(?:runs|info)"
    r"|info\.pydantic\.dev)|[^?]*/v1/(?:traces|metrics|logs)$"
)


def is_telemetry(url: str) -> bool:
    """Frameworks' reports on themselves differ in every run, and decide nothing in it."""
    return _TELEMETRY.match(url) is not None


def entries(given: Iterable[str]) -> tuple[str, ...]:
    """`given` as a tape stores it, once each entry is seen to be valid."""
    given = validators.items(given, "ignore")
    if not all(isinstance(entry, str) for entry in given):
        raise invalid(f"ignore takes the names of fields, /patterns/ and URLs, not {given!r}")
    ignoring(stored := tuple(sorted(set(given))))
    return stored


class Ignored:
    def __init__(self, stored: Iterable[str]) -> None:
        self._fields: set[str] = set()
        self._urls: list[str] = []
        self._patterns: list[Any] = []
        for entry in stored:
            if entry.startswith(_URL):
                self._urls.append(entry)
            elif len(entry) > 2 and entry[0] == entry[-1] == "/":
                self._patterns.append(compile_regex(entry[1:-1]))
            else:
                self._fields.add(entry)

    @property
    def masks_text(self) -> bool:
        return bool(self._patterns)

    def blocks(self, url: str) -> bool:
        """Whether a request is side traffic, which is neither sent nor recorded."""
        return any(fnmatchcase(url, glob) for glob in self._urls)

    def mask(self, data: bytes) -> bytes:
        """`data` without the text that varies."""
        for pattern in self._patterns:
            data = pattern.sub(b"", data)
        return data

    def strip(self, value: Any) -> Any:
        """A JSON value without the fields and the text that vary."""
        if not (self._fields or self._patterns):
            return value
        if isinstance(value, dict):
            return {key: self.strip(item) for key, item in value.items() if key not in self._fields}
        if isinstance(value, list):
            return [self.strip(item) for item in value]
        if isinstance(value, str) and self._patterns:
            masked = self.mask(value.encode(errors="surrogatepass"))
            return masked.decode(errors="surrogateescape")
        return value


ignoring = lru_cache(maxsize=16)(Ignored)
