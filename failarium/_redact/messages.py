"""Making messages fit to store: secrets out, and this run's own paths replaced by their names."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import attrs

from failarium._model.tape import Frame, Headers, Request, Response
from failarium._redact import http_credentials
from failarium._redact.paths import PathMask
from failarium._redact.secrets import PREFIX, Redactor, placeholder

ByteEdit = tuple[int, int, bytes]
Finder = Callable[[bytes], Iterable[ByteEdit]]

_PLACEHOLDER = re.compile(re.escape(PREFIX) + r"[\w-]+")
_STRING_FIELD = re.compile(rb'"(\w{1,40})": ?"([^"\\]*(?:\\.[^"\\]*)*)"')


class MessageRedactor:
    """Redacts the traffic of one run."""

    def __init__(self, redactor: Redactor, paths: PathMask) -> None:
        self._redactor = redactor
        self._paths = paths

    def learn(self, headers: Headers, url: str = "") -> None:
        """Take note of the credentials in a message, so that they are hidden wherever they are."""

        def note(name: str, value: str) -> str:
            self._redactor.learn(name, value)
            return value

        http_credentials.in_headers(headers, note)
        http_credentials.in_url(url, note)

    def url(self, url: str) -> str:
        return self.text(http_credentials.in_url(url, self._hide))

    def request(self, request: Request) -> Request:
        body = original = request.body
        if "urlencoded" in (request.header("content-type") or ""):
            body = http_credentials.in_form(body.decode("latin-1"), self._hide).encode("latin-1")
        body = self._redactor.scrub(body)
        masked = self._paths.apply(body)
        if masked != body and is_text(body):  # A change of length would break a binary format.
            body = masked
        return Request(
            method=request.method,
            url=self.url(request.url),
            headers=self._headers(request.headers),
            body=request._body if body == original else body,
        )

    def response(self, response: Response) -> Response:
        frames = rewrite(response.frames, self._redactor.spans)
        if self._paths.spellings and is_text(response.body):
            frames = rewrite(frames, _finder(self._paths.spellings))
        return attrs.evolve(response, headers=self._headers(response.headers), frames=frames)

    def localise(self, response: Response) -> Response:
        """A stored response with this run's paths in place of their names."""
        body = response.body
        spellings = self._paths.spellings.items()
        places = {n: path for path, n in spellings if n.endswith(b">") and n in body}
        if not places:
            return response
        return attrs.evolve(response, frames=rewrite(response.frames, _finder(places)))

    def _headers(self, headers: Headers) -> Headers:
        hidden = http_credentials.in_headers(headers, self._hide)
        return tuple((name, self.text(value)) for name, value in hidden)

    def text(self, text: str) -> str:
        return self._redactor.scrub_text(self._paths.apply_to_text(text))

    def _hide(self, name: str, value: str) -> str:
        scrubbed = self._redactor.scrub_text(value)
        if _PLACEHOLDER.fullmatch(scrubbed):
            return scrubbed
        self._redactor.found.add(name)
        return placeholder(name)


def is_text(body: bytes) -> bool:
    """Whether a search of these bytes sees all that they say. A cut last character is fine."""
    try:
        body.decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data"
    return b"\0" not in body


def rewrite(frames: Sequence[Frame], find: Finder) -> tuple[Frame, ...]:
    """`frames` with all that `find` finds replaced, and their boundaries and delays kept.

    It is found across frames, and also across the events of a stream that spells it out in pieces.
    """
    body = b"".join(frame.data for frame in frames)
    frames = _apply(frames, body, list(find(body)))
    body = b"".join(frame.data for frame in frames)
    if b"\n" not in body.rstrip():
        return frames
    fields: defaultdict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for found in _STRING_FIELD.finditer(body):
        fields[found[1]].append(found.span(2))
    edits = [edit for spans in fields.values() for edit in _across(body, spans, find)]
    return _apply(frames, body, sorted(edits))


def _across(body: bytes, spans: list[tuple[int, int]], find: Finder) -> Iterator[ByteEdit]:
    """Edits for what shows only once the values of one field are joined, as a client joins them."""
    if len(spans) < 2:
        return
    starts = [0, *accumulate(end - start for start, end in spans)]
    for begin, end, replacement in find(b"".join(body[start:stop] for start, stop in spans)):
        for index in range(bisect_right(starts, begin) - 1, bisect_right(starts, end - 1)):
            shift = spans[index][0] - starts[index]
            yield (
                max(begin, starts[index]) + shift,
                min(end, starts[index + 1]) + shift,
                replacement,
            )
            replacement = b""


def _apply(frames: Sequence[Frame], body: bytes, edits: list[ByteEdit]) -> tuple[Frame, ...]:
    if not edits:
        return tuple(frames)
    edited, at, pending = [], 0, edits[::-1]
    for frame, end in zip(frames, accumulate(len(frame.data) for frame in frames), strict=True):
        pieces = []
        while pending and pending[-1][0] < end:
            start, stop, replacement = pending.pop()
            pieces += [body[at:start], replacement]
            at = stop
        edited.append(Frame(b"".join([*pieces, body[at:end]]), frame.delay))
        at = max(at, end)
    return tuple(edited)


def _finder(replacements: Mapping[bytes, bytes]) -> Finder:
    def find(data: bytes) -> Iterator[ByteEdit]:
        if present := [re.escape(old) for old in replacements if old in data]:
            for found in re.finditer(b"|".join(present), data):
                yield found.start(), found.end(), replacements[found[0]]

    return find
