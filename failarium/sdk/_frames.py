"""The one reader and writer of response bodies: SSE, NDJSON, JSON sequences and plain JSON.

An adapter may add a framing of its own, as a `Framer`.

A frame is a network read, and an event is a unit of the format. Neither respects the other's
boundaries. Reading and writing back loses nothing: not a byte, a boundary or a delay.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol

import attrs

from failarium._model.tape import Frame, Response
from failarium._util.plugins import ADAPTERS
from failarium._util.public import public_in_sdk

__all__ = ["Event", "Framer", "dump_json", "load_json", "read_events", "write_events"]

Framing = Literal["sse", "ndjson", "json-seq", "whole", "adapter"]

_BOM = b"\xef\xbb\xbf"
_NOT_JSON = object()
_MEDIA_TYPES: dict[str, Framing] = {
    "text/event-stream": "sse",
    "application/x-ndjson": "ndjson",
    "application/ndjson": "ndjson",
    "application/jsonl": "ndjson",
    "application/x-jsonlines": "ndjson",
    "application/json-seq": "json-seq",
}
_EVENT_END: dict[Framing, re.Pattern[bytes]] = {
    "sse": re.compile(rb"(?>\r\n|\r|\n){2,}"),
    "ndjson": re.compile(rb"\n[\r\n]*"),
    "json-seq": re.compile(rb"(?<=[^\x1e])(?=\x1e)"),
    "whole": re.compile(rb"\Z"),
}
_BLANK_LINES = re.compile(rb"\n\n+")
"""The end of an SSE event in a body with no carriage return. It is found many times faster."""
_ONE_DATA_LINE = re.compile(rb"(?:event:[ \w.]*+\n)?data: ([^\r\n]*+)[\r\n]*+")
"""What nearly every SSE event is, and so a short cut past splitting it into lines."""
_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event):")
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


def load_json(data: bytes | str, default: Any = None) -> Any:
    """Return the JSON value in `data`, or `default` if it holds none. It never raises."""
    try:
        if isinstance(data, bytes) and data.startswith(b'{"'):
            # It can only be UTF-8, and to find that out takes a third of the time for an event.
            data = data.decode("utf-8", "surrogatepass")
        return json.loads(data)
    except (ValueError, RecursionError):
        return default


def dump_json(value: Any) -> bytes:
    """Return `value` as compact JSON on one line. Unicode's own line breaks are escaped."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii():
        text = _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.


@public_in_sdk
class Framer(Protocol):
    """What an installed adapter may also do: read and write a framing of its own for streams.

    Redaction, `share`, faults and `minimize` then work on the payloads, and leave lengths and
    checksums to it. Each method is pure and never raises.
    """

    def event_ends(self, body: bytes, /) -> Sequence[int]:
        """Return the offset at which each event ends, up to the first that is cut or damaged.

        It is asked of every response, and returns nothing for a body in another framing.
        """

    def unwrap(self, raw: bytes, /) -> tuple[str | None, bytes]:
        """Return the name of one event, if it has one, and its payload."""

    def wrap(self, raw: bytes, data: bytes, /) -> bytes:
        """Return the event `raw` with `data` as its payload, and new lengths and checksums.

        A secret in its headers may have been overwritten, so the old checksums need not be right.
        """


@public_in_sdk
@attrs.frozen(kw_only=True)
class Event:
    """One event, line or record of a stream, or all of a body that is no stream."""

    framing: Framing
    frames: tuple[Frame, ...]
    """Its bytes, terminator included, in the pieces in which they arrived."""
    joined: bool = False
    """Whether it began in the same read in which the event before it ended."""
    framer: Framer | None = attrs.field(default=None, eq=False, repr=False)
    """The adapter whose framing it is in, if `framing` is "adapter"."""

    @property
    def raw(self) -> bytes:
        frames = self.frames
        return frames[0].data if len(frames) == 1 else b"".join([frame.data for frame in frames])

    @property
    def name(self) -> str | None:
        """The value of an SSE `event:` line, or the name that its framer gives."""
        if self.framer:
            return self.framer.unwrap(self.raw)[0]
        names = self._field(b"event") if self.framing == "sse" and b"event" in self.raw else []
        return names[-1].decode(errors="replace") if names else None

    @property
    def data(self) -> bytes:
        """The payload, without framing."""
        if self.framer:
            return self.framer.unwrap(self.raw)[1]
        if self.framing == "sse":
            only = _ONE_DATA_LINE.fullmatch(self.raw)
            return only[1] if only else b"\n".join(self._field(b"data"))
        return self.raw if self.framing == "whole" else self.raw.strip(b"\x1e\r\n")

    def json(self, default: Any = None) -> Any:
        """The payload, parsed afresh, or `default` if it is no JSON."""
        return load_json(self.data, default)

    def with_json(self, value: Any) -> "Event":
        """This event with another payload, in the same framing. An equal value keeps its bytes."""
        data, old = dump_json(value), self.json(_NOT_JSON)
        return self if old is not _NOT_JSON and dump_json(old) == data else self.with_data(data)

    def with_data(self, data: bytes) -> "Event":
        """This event with any bytes as its payload. SSE keeps its other lines and line ends."""
        raw = self.raw
        if self.framer:
            raw = self.framer.wrap(raw, data)
        elif self.framing == "sse":
            raw = _with_sse_data(raw, data)
        else:
            start = len(raw) - len(raw.lstrip(b"\x1e\r\n"))
            raw = raw[:start] + data + raw[max(start, len(raw.rstrip(b"\r\n"))) :]
        delay = sum(frame.delay for frame in self.frames)
        return attrs.evolve(self, frames=(Frame(raw, delay),))

    def _field(self, name: bytes) -> list[bytes]:
        lines = (line.partition(b":") for line in self.raw.removeprefix(_BOM).splitlines())
        return [value.removeprefix(b" ") for key, _, value in lines if key == name]


def read_events(response: Response) -> list[Event]:
    """Split the body of `response` into events. A comment, or a cut last event, is one too."""
    if framed := framed_events(response):
        return framed
    body = response.body
    framing = _framing(response, body)
    event_end = _BLANK_LINES if framing == "sse" and b"\r" not in body else _EVENT_END[framing]
    ends = sorted({found.end() for found in event_end.finditer(body)} | {len(body)})
    return list(_cut(response.frames, (end for end in ends if end), framing))


def framed_events(response: Response) -> list[Event]:
    """The events of a body that some adapter frames. Any other body gives none.

    All from the first cut or damaged event on is one last event, whose framing is "whole".
    """
    body = response.body
    for adapter in ADAPTERS.working().values():
        # Every response comes by here, and `isinstance` with a protocol is slow.
        ends = adapter.event_ends(body) if hasattr(adapter, "event_ends") else ()
        if ends:
            events = list(_cut(response.frames, iter(sorted({*ends, len(body)})), "whole"))
            sound = [
                attrs.evolve(e, framing="adapter", framer=adapter) for e in events[: len(ends)]
            ]
            return sound + events[len(ends) :]
    return []


def unframed(response: Response) -> Response:
    """`response` as it is searched and shown: in an adapter's framing, one payload to a line."""
    lines = tuple(Frame(event.data + b"\n") for event in framed_events(response))
    return attrs.evolve(response, frames=lines) if lines else response


def write_events(response: Response, events: Iterable[Event]) -> Response:
    """Return `response` with `events` as its body, and with any `Content-Length` updated."""
    reads: list[list[Frame]] = []
    for event in events:
        for index, frame in enumerate(event.frames):
            if index == 0 and event.joined and reads:
                reads[-1].append(frame)
            else:
                reads.append([frame])
    frames = tuple(map(_as_one, reads))
    size = str(sum([len(frame.data) for frame in frames]))
    headers = tuple(
        (name, size if name.lower() == "content-length" else value)
        for name, value in response.headers
    )
    return attrs.evolve(response, frames=frames, headers=headers)


def _as_one(pieces: list[Frame]) -> Frame:
    if len(pieces) == 1:
        return pieces[0]
    return Frame(b"".join(piece.data for piece in pieces), sum(piece.delay for piece in pieces))


def _framing(response: Response, body: bytes) -> Framing:
    media_type = (response.header("content-type") or "").partition(";")[0].strip().lower()
    if media_type in _MEDIA_TYPES:
        return _MEDIA_TYPES[media_type]
    # Gateways and local servers often mislabel their streams.
    if _SSE_START.match(body):
        return "sse"
    if body.startswith(b"\x1e"):
        return "json-seq"
    first, _, rest = body.partition(b"\n")
    return "ndjson" if rest.strip() and isinstance(load_json(first), dict) else "whole"


def _cut(frames: Iterable[Frame], ends: Iterator[int], framing: Framing) -> Iterator[Event]:
    """Regroup `frames` into events that end at the given offsets of the body."""
    pieces: list[Frame] = []
    joined, offset, end = False, 0, next(ends, None)
    for frame in frames:
        start, delay = 0, frame.delay
        while end is not None and start < len(frame.data):
            stop = min(len(frame.data), end - offset)
            joined = joined if pieces else start > 0
            is_whole = start == 0 and stop == len(frame.data)
            pieces.append(frame if is_whole else Frame(frame.data[start:stop], delay))
            start, delay = stop, 0.0
            if offset + stop == end:
                yield Event(framing=framing, frames=tuple(pieces), joined=joined)
                pieces, end = [], next(ends, None)
        offset += len(frame.data)


def _with_sse_data(raw: bytes, data: bytes) -> bytes:
    lines = raw.removeprefix(_BOM).splitlines(keepends=True)
    old = [index for index, line in enumerate(lines) if line.partition(b":")[0].strip() == b"data"]
    end = b"\r\n" if b"\r\n" in raw else b"\n"
    new = [b"data: " + line + end for line in data.splitlines() or [b""]]
    kept = [line for index, line in enumerate(lines) if index not in old]
    at = old[0] if old else 0
    return b"".join(kept[:at] + new + kept[at:])
