"""Recorded traffic: raw messages, whichever transport they came through."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, overload

import attrs

from failarium._util.public import public, public_in_sdk
from failarium._util.rope import Rope
from failarium._util.viewable import Viewable

MAX_BODY = 16 << 20
"""The most bytes in one request or response, unless the user sets another limit."""
MAX_EXCHANGES = 100_000

Headers = tuple[tuple[str, str], ...]
"""Names and values in the order sent. A repeated header stays repeated."""

ResponseEnding = Literal["complete", "reset", "open"]
"""How a response ended: in good order, by a broken connection, or not before the run did."""

Mode = Literal["proxy", "base-url", "in-process"]
"""How a program is led to the tape: by proxy variables, by those and base URLs, or by patching."""

NO_STATUS = 0
"""The status of a response that never began."""


def _pairs(pairs: Iterable[Sequence[str]]) -> Headers:
    return tuple((name, value) for name, value in pairs)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, separators=(",", ":")).encode()).hexdigest()


@attrs.frozen(kw_only=True)
class _HasHeaders:
    headers: Headers = attrs.field(default=(), converter=_pairs)

    def header(self, name: str) -> str | None:
        """The first value of a header, whatever its letter case."""
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)


def _rope(body: bytes | Rope) -> Rope:
    return Rope.of(body)


@public_in_sdk
@attrs.frozen(kw_only=True)
class Request(_HasHeaders):
    """What the program asked, with any content coding undone."""

    method: str = "POST"
    url: str
    _body: Rope = attrs.field(alias="body", default=Rope(b""), converter=_rope)

    @property
    def body(self) -> bytes:
        """The body. Requests share their storage, and each use of this makes a copy."""
        return self._body.read()

    @property
    def size(self) -> int:
        """The length of the body."""
        return self._body.size


@public_in_sdk
@attrs.frozen
class Frame:
    """One piece of a response as it arrived, which need not be a whole event."""

    data: bytes
    delay: float = 0.0
    """Seconds since the previous frame, or since the request for the first."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class Response(_HasHeaders):
    """What came back, with any content coding undone. Status 0 means that nothing did."""

    status: int = 200
    frames: tuple[Frame, ...] = ()
    ending: ResponseEnding = "complete"

    @property
    def body(self) -> bytes:
        return b"".join([frame.data for frame in self.frames])

    @property
    def size(self) -> int:
        """The length of the body."""
        return sum([len(frame.data) for frame in self.frames])


@public
@attrs.frozen(kw_only=True, cache_hash=True)
class Exchange:
    """One request and its answer."""

    request: Request
    response: Response

    @cached_property
    def digest(self) -> str:
        """A hash of all that an archive stores of this exchange."""
        request, response = self.request, self.response
        return _digest(
            [request.method, request.url, request.headers, request._body.digest.hex()],
            [response.status, response.headers, response.ending],
            [[len(frame.data), round(frame.delay * 1000)] for frame in response.frames],
            hashlib.sha256(response.body).hexdigest(),
        )


_VERBS = {
    "unrecorded": "not recorded",
    "unscanned": "not fully scanned for secrets",
    "unreachable": "could not connect",
}


@public
@attrs.frozen(kw_only=True)
class TapeNote:
    """Traffic that the tape does not hold, or holds without having checked it for secrets."""

    kind: Literal["unrecorded", "unscanned", "unreachable"]
    what: str
    url: str

    def __str__(self) -> str:
        return f"{_VERBS[self.kind]}: {self.what} ({self.url})"


@public
@attrs.frozen(kw_only=True)
class AdapterSetting:
    """An installed adapter and the options to build it with, as a tape stores them."""

    name: str
    options: Headers = attrs.field(default=(), converter=_pairs)
    """Keyword arguments for the adapter's class, as names and JSON texts."""


def _exchanges(exchanges: Iterable[Exchange]) -> tuple[Exchange, ...]:
    return tuple(exchanges)


@public
@attrs.frozen(repr=False)
class Tape(Viewable, Sequence[Exchange]):
    """The exchanges of one run, in the order in which they began, and how to replay them."""

    exchanges: tuple[Exchange, ...] = attrs.field(default=(), converter=_exchanges)
    mode: Mode | None = attrs.field(default=None, kw_only=True)
    """None if there is no traffic to replay. A tape that was shrunk to nothing keeps its mode,
    so that its program's requests are refused instead of sent."""
    base_urls: Headers = attrs.field(default=(), converter=_pairs, kw_only=True)
    """The variables that named providers when the traffic was recorded, and their values."""
    ignore: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """Query parameters and JSON fields, by name, that matching leaves out."""
    adapters: tuple[AdapterSetting, ...] = attrs.field(default=(), kw_only=True)
    notes: tuple[TapeNote, ...] = attrs.field(default=(), kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.exchanges and self.mode is None:  # exchanges were put on an empty tape
            object.__setattr__(self, "mode", "proxy")

    @cached_property
    def digest(self) -> str:
        """A hash of the tape's content."""
        return _digest(
            self.mode,
            self.base_urls,
            self.ignore,
            [[setting.name, setting.options] for setting in self.adapters],
            [[note.kind, note.what, note.url] for note in self.notes],
            [exchange.digest for exchange in self.exchanges],
        )

    @cached_property
    def size(self) -> int:
        """The bytes in all URLs and bodies, counting a history each time that it was sent."""
        return sum(len(e.request.url) + e.request.size + e.response.size for e in self.exchanges)

    @overload
    def __getitem__(self, index: int) -> Exchange: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Exchange]: ...
    def __getitem__(self, index: int | slice) -> Exchange | Sequence[Exchange]:
        return self.exchanges[index]

    def __iter__(self) -> Iterator[Exchange]:
        return iter(self.exchanges)

    def __len__(self) -> int:
        return len(self.exchanges)

    def __repr__(self) -> str:
        return f"<Tape of {len(self):,} exchange{'s' * (len(self) != 1)}>"
