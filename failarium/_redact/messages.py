"""Making messages fit to store: secrets out, and this run's own paths replaced by their names."""

import base64
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate

import attrs

from failarium._model.tape import Exchange, Frame, Headers, Request, Response, Tape
from failarium._redact import http_credentials, stand_ins
from failarium._redact.http_credentials import NamedValue
from failarium._redact.paths import PathMask
from failarium._redact.secrets import PREFIX, ByteEdit, Finder, Redactor, is_jwt, placeholder
from failarium.sdk._frames import Event, framed_events, unframed, write_events

_PLACEHOLDER = re.compile(re.escape(PREFIX) + r"[\w-]+")
_STRING_FIELD = re.compile(rb'"(\w{1,40})": ?"([^"\\]*(?:\\.[^"\\]*)*)"')


class MessageRedactor:
    """Redacts the traffic of one run."""

    def __init__(self, redactor: Redactor, paths: PathMask) -> None:
        self._redactor = redactor
        self._paths = paths
        self._issued = Counter[str]()
        self._put_off: list[Callable[[], None]] | None = None

    def put_off_learning(self) -> None:
        """Only queue what there is to learn, for a run whose recording may never be wanted.

        Redacting anything here catches up. Whoever uses the `Redactor` itself calls `catch_up`.
        """
        self._put_off = []

    def catch_up(self) -> None:
        """Learn all that was put off, in its order."""
        lessons, self._put_off = self._put_off, None
        for lesson in lessons or ():
            lesson()

    def forget(self) -> None:
        """Let go of the messages that were queued."""
        self._put_off = None

    def learn(self, headers: Headers, url: str = "") -> None:
        """Take note of the credentials in a message, so that they are hidden wherever they are."""
        if (queue := self._put_off) is not None:
            queue.append(partial(self.learn, headers, url))
            return
        http_credentials.in_headers(headers, self._learn)
        http_credentials.in_url(url, self._learn)

    def learn_exchange(self, request: Request, response: Response) -> None:
        """`learn`, for the bodies too."""
        if (queue := self._put_off) is not None:
            queue.append(partial(self.learn_exchange, request, response))
            return
        for named in http_credentials.in_message(request):
            self._learn(named)
        for named in http_credentials.in_message(unframed(response)):
            if named.value not in self._redactor.learned:
                # A program may hold several tokens at once, so each gets a placeholder of its own.
                self._issued[named.name] += 1
                number = self._issued[named.name]
                self._learn(named._replace(name=f"{named.name}-{number}") if number > 1 else named)

    def url(self, url: str) -> str:
        self.catch_up()
        return self.text(http_credentials.in_url(url, self._hide))

    def tape(self, tape: Tape) -> Tape:
        """A tape that is already stored, redacted as if it were recorded now."""
        exchanges = [
            Exchange(request=self.request(e.request), response=self.response(e.response))
            for e in tape
        ]
        base_urls = [(name, self.url(url)) for name, url in tape.base_urls]
        return attrs.evolve(tape, exchanges=exchanges, base_urls=base_urls)

    def request(self, request: Request) -> Request:
        self.catch_up()
        original = request.body
        fields = list(self._fields(original, sent=True))
        body = _apply([Frame(original)], original, fields)[0].data
        if http_credentials.is_form(request):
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
        self.catch_up()
        body = unframed(response).body
        fit = partial(stand_ins.fitted, binary=stand_ins.is_binary(body))
        fields = fit(lambda data, _=0: self._fields(data, sent=False))
        frames = _in_payloads(response.frames, fields, _replace)
        frames = rewrite(frames, fit(self._redactor.spans))
        if self._paths.spellings and is_text(body):
            frames = rewrite(frames, _finder(self._paths.spellings))
        headers = self._headers(response.headers, read=True)
        return attrs.evolve(response, headers=headers, frames=frames)

    def localise(self, response: Response) -> Response:
        """A stored response with this run's paths in place of their names."""
        body = unframed(response).body
        spellings = self._paths.spellings.items()
        places = {n: path for path, n in spellings if n.endswith(b">") and n in body}
        if not places:
            return response
        return attrs.evolve(response, frames=rewrite(response.frames, _finder(places)))

    def text(self, text: str, find: Finder | None = None) -> str:
        self.catch_up()
        return self._redactor.scrub_text(self._paths.apply_to_text(text), find)

    def _headers(self, headers: Headers, *, read: bool = False) -> Headers:
        """`read` says that the program reads them, so that a JWT must stay one."""
        find = stand_ins.fitted(self._redactor.spans, binary=False) if read else None
        hidden = http_credentials.in_headers(headers, self._hide)
        return tuple((name, self.text(value, find)) for name, value in hidden)

    def _fields(self, body: bytes, *, sent: bool) -> Iterator[ByteEdit]:
        for begin, end, named in http_credentials.in_fields(body, sent=sent):
            hidden = self._hide(named)
            if hidden != named.value:
                yield begin, end, hidden.encode()

    def _is_secret(self, named: NamedValue) -> bool:
        """Whether to hide a value under its name. On replay, do as the stored tape did."""
        if _PLACEHOLDER.fullmatch(named.value):
            return False
        stored = self._redactor.stored.credentials
        if (named.name, named.value) in stored:
            return False
        # A JWT is found by its shape anyway, which keeps it a JWT where that matters.
        by_name = named.secret and not is_jwt(named.value)
        return by_name or (named.name, placeholder(named.name)) in stored

    def _learn(self, named: NamedValue) -> str:
        if self._is_secret(named):
            self._redactor.learn(named.name, named.value)
            if password := _basic_password(named):
                self._redactor.learn("password", password)
        return named.value

    def _hide(self, named: NamedValue) -> str:
        if not self._is_secret(named):
            return named.value
        scrubbed = self._redactor.scrub_text(self._learn(named))
        if _PLACEHOLDER.fullmatch(scrubbed):
            return scrubbed
        self._redactor.found.add(named.name)
        return placeholder(named.name)


def _basic_password(named: NamedValue) -> str:
    """The password inside HTTP's Basic credentials, or nothing."""
    if named.name.endswith("authorization"):
        with suppress(ValueError):
            return base64.b64decode(named.value, validate=True).decode().partition(":")[2]
    return ""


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
    A stream that an adapter frames gets new lengths and checksums.
    """
    return _in_payloads(frames, find, _replace_in_pieces)


def _in_payloads(
    frames: Sequence[Frame],
    find: Finder,
    replace: Callable[[Sequence[Frame], Finder], tuple[Frame, ...]],
) -> tuple[Frame, ...]:
    """Apply `replace` to a body or, if an adapter frames it, to its payloads as lines of text."""
    response = Response(frames=tuple(frames))
    events = framed_events(response)
    if not events:
        return replace(frames, find)

    @cache  # Most events have the same headers.
    def overwritten(data: bytes) -> bytes:
        return _replace([Frame(data)], stand_ins.fitted(find, binary=True))[0].data

    def edited(event: Event, payload: bytes) -> Event:
        if event.framer is None:  # What is cut or damaged stays so.
            raw = overwritten(event.raw)
        else:
            envelope = event.framer.wrap(event.raw, b"")
            is_same = payload == event.data and overwritten(envelope) == envelope
            raw = event.raw if is_same else event.framer.wrap(overwritten(envelope), payload)
        if raw == event.raw:
            return event
        return attrs.evolve(event, frames=(Frame(raw, sum(f.delay for f in event.frames)),))

    lines = replace([Frame(event.data + b"\n") for event in events], find)
    payloads = (line.data.removesuffix(b"\n") for line in lines)
    new = list(map(edited, events, payloads))
    return response.frames if new == events else write_events(response, new).frames


def _replace(frames: Sequence[Frame], find: Finder) -> tuple[Frame, ...]:
    body = b"".join(frame.data for frame in frames)
    return _apply(frames, body, list(find(body)))


def _replace_in_pieces(frames: Sequence[Frame], find: Finder) -> tuple[Frame, ...]:
    frames = _replace(frames, find)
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
    def find(data: bytes, start: int = 0, /) -> Iterator[ByteEdit]:
        if present := [re.escape(old) for old in replacements if old in data]:
            for found in re.compile(b"|".join(present)).finditer(data, start):
                yield found.start(), found.end(), replacements[found[0]]

    return find
