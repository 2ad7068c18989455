"""A response on its way to the program: what a transport writes, and when."""

import math
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from threading import Event

import attrs

from failarium._model.tape import NO_STATUS, Frame, Headers, Response, ResponseEnding
from failarium._traffic import content_encoding

_GLANCE = 0.002
_LONGEST_GATE = 30.0
"""A program that never sends the awaited reply gets the rest of its answer after this long."""


@attrs.frozen
class Pause:
    """A wait that each transport spends in its own way, watching for its client to leave."""

    until: float
    unless: Event | None = None

    def left(self) -> float:
        """How many seconds to wait before asking again, or 0 to go on."""
        left = max(self.until - time.monotonic(), 0.0)
        if self.unless is None:
            return left
        return 0.0 if self.unless.is_set() else min(left, _GLANCE)


@attrs.frozen
class Head:
    status: int
    headers: Headers


@attrs.frozen
class ResponseSchedule:
    """A transport goes through `steps`, and then breaks the connection if `ending` is "reset"."""

    response: Response
    """Every delay in it is kept to."""
    gates: Mapping[int, Sequence[Event]] = attrs.field(factory=dict)
    """For a frame's position, what must happen before it is sent."""
    begun: Event | None = None
    """Set if the client is still there when the first wait is over."""
    abort: bool = False
    """Break the connection with a TCP reset, where it would otherwise just be closed."""
    held: Generator[Pause, None, "ResponseSchedule | None"] | None = None
    """A wait before all else. It may end in another whole response, which is then sent instead."""
    turn: Iterator[Pause] | None = None
    """A wait before the last piece, for the concurrent answers that finished earlier."""

    @property
    def ending(self) -> ResponseEnding:
        silent = self.response.status == NO_STATUS and self.response.ending == "complete"
        return "reset" if silent else self.response.ending

    def steps(self, *, hold: bool = True) -> Iterator[Head | bytes | Pause]:
        """With `hold`, a response that is left open ends in a pause that never does."""
        if self.held and (other := (yield from self.held)):
            yield from other.steps(hold=hold)
            return
        response = self.response
        headers, frames = content_encoding.encode(response.headers, response.frames)
        due = time.monotonic() + (frames[0].delay if frames else 0)
        if frames and frames[0].delay:
            yield Pause(due)
        if self.begun and time.monotonic() >= due:  # A transport cuts a wait short as the run ends.
            self.begun.set()
        if len(frames) <= 1:
            yield from self.turn or ()
        if response.status != NO_STATUS:
            yield Head(response.status, self._with_length(headers, frames))
        for position, frame in enumerate(frames):
            for event in self.gates.get(position, ()):
                yield Pause(time.monotonic() + _LONGEST_GATE, event)
            if position and frame.delay:
                yield Pause(time.monotonic() + frame.delay)
            if position and position == len(frames) - 1:
                yield from self.turn or ()
            if frame.data and response.status != NO_STATUS:
                yield frame.data
        if hold and self.ending == "open":
            yield Pause(math.inf)

    def _with_length(self, headers: Headers, frames: Sequence[Frame]) -> Headers:
        size = sum(len(frame.data) for frame in frames)
        declared = self.response.header("content-length") or ""
        if self.ending != "complete":  # It must still fall short of what it promises.
            size = max(size + 1, int(declared) if declared.isdecimal() else 0)
        length = str(size) if size or self.response.frames else declared  # HEAD has no body
        return tuple((n, length if n.lower() == "content-length" else v) for n, v in headers)


def instant(response: Response) -> Response:
    """`response` with no delays."""
    return attrs.evolve(response, frames=tuple(Frame(frame.data) for frame in response.frames))
