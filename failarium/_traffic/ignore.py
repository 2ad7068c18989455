"""What does not count when two requests are compared.

A tape names fields, /patterns/ of text and the URLs of side traffic. A stress plan, and each of
its matching rules, names JSONPaths, query parameters and headers. All of them end up in `Ignored`.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from failarium._model.rules import Ignoring
from failarium._model.tape import Request
from failarium._util import validators
from failarium._util.errors import invalid
from failarium._util.regex import compile_regex
from failarium.sdk._faults import REMOVE, edit_json
from failarium.sdk._frames import dump_json, load_json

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
    def __init__(self, stored: Iterable[str], *plans: Ignoring) -> None:
        self._json_paths = [path for plan in plans for path in plan.ignored_json_paths]
        self._parameters = {name for plan in plans for name in plan.ignored_query_parameters}
        self._headers = {name.lower() for plan in plans for name in plan.ignored_headers}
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

    def headers(self, request: Request) -> list[tuple[str, str]]:
        """The request's headers that count, in a fixed order."""
        lowered = ((name.lower(), value) for name, value in request.headers)
        return sorted(pair for pair in lowered if pair[0] not in self._headers)

    def request(self, request: Request) -> Request:
        """`request` without the parameters and JSONPaths that vary. It is itself if it has none."""
        url = urlsplit(request.url)
        if self._parameters and url.query:
            pairs = parse_qsl(url.query, keep_blank_values=True)
            query = urlencode([pair for pair in pairs if pair[0] not in self._parameters])
            request = attrs.evolve(request, url=url._replace(query=query).geturl())
        body = original = load_json(request.body) if self._json_paths else None
        for path in self._json_paths if original is not None else ():
            body = edit_json(body, path, lambda _: REMOVE)
        return request if body is original else attrs.evolve(request, body=dump_json(body))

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
