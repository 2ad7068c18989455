"""Recorded traffic: raw messages, whichever door they came through."""

from collections.abc import Iterator, Sequence
from typing import Literal, overload

import attrs

Headers = tuple[tuple[str, str], ...]
"""Names and values in the order sent. A repeated header stays repeated."""

Ending = Literal["complete", "reset", "open"]
"""How a response ended: in good order, by a broken connection, or not before the run did."""


@attrs.frozen(kw_only=True)
class _Message:
    headers: Headers = ()

    def header(self, name: str) -> str | None:
        """The first value of a header, whatever its letter case."""
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)


@attrs.frozen(kw_only=True)
class Request(_Message):
    """What the program asked, with any content coding undone."""

    method: str = "POST"
    url: str
    body: bytes = b""


@attrs.frozen
class Frame:
    """One piece of a response as it arrived, which need not be a whole event."""

    data: bytes
    delay: float = 0.0
    """Seconds since the previous frame, or since the request for the first."""


@attrs.frozen(kw_only=True)
class Response(_Message):
    """What came back, with any content coding undone."""

    status: int = 200
    frames: tuple[Frame, ...] = ()
    ending: Ending = "complete"

    @property
    def body(self) -> bytes:
        return b"".join(frame.data for frame in self.frames)


@attrs.frozen(kw_only=True)
class Exchange:
    """One request and its answer."""

    request: Request
    response: Response


@attrs.frozen
class Tape(Sequence[Exchange]):
    """The exchanges of one run, in the order in which they began."""

    exchanges: tuple[Exchange, ...] = ()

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
