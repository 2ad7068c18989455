"""The options of one run's traffic."""

from collections.abc import Sequence
from typing import Literal, Protocol

import attrs

from failarium._model.tape import MAX_BODY, Exchange, Request, Tape
from failarium._traffic.interpret import Interpreter
from failarium._util import limits
from failarium._util.errors import invalid
from failarium.sdk._adapter import Adapter, Meaning

Matching = Literal["strict", "loose"]


class LivePolicy(Protocol):
    """What a session needs of live mode. `_wire/live.py` has the rules."""

    def refusal(self, request: Request, tape: Tape, reader: Interpreter) -> str | None: ...
    def outgoing(self, request: Request, tape: Tape, reader: Interpreter) -> Request: ...
    def settle(self, exchange: Exchange, meaning: Meaning | None) -> None: ...


@attrs.frozen(kw_only=True)
class TrafficOptions:
    """How one run treats its case's tape."""

    matching: Matching | None = None
    """None leaves it to `matching_for`."""
    realtime: bool = False
    """Whether answers take as long as they did."""
    live: LivePolicy | None = None
    """Decides on each request that the tape has no answer for."""
    finish: bool = False
    """Whether a stand-in may answer what is asked past the end of the tape."""
    learning: bool = False
    """Whether any request may differ in times, durations and ids, to find out which do."""
    record: bool = False
    """Whether every request goes to its real server. The tape then gives only its settings."""
    adapters: Sequence[Adapter] = ()
    """Tried before the installed ones."""
    max_body: int = MAX_BODY

    def __attrs_post_init__(self) -> None:
        if self.matching not in (None, "strict", "loose"):
            raise invalid(f"matching is 'strict' or 'loose', not {self.matching!r}")
        if not (isinstance(self.max_body, int) and 0 < self.max_body <= limits.FILE_BYTES):
            raise invalid(f"max_body is from 1 byte to 1 GiB, not {self.max_body!r}")

    def matching_for(self, *, faulted: bool) -> Matching:
        """How requests are matched in a run of a case that is, or is not, under stress."""
        if self.live:  # A changed request is the very thing to ask the provider about.
            return self.matching or "strict"
        # After a fault the program tells the model something new, which no recording holds.
        return self.matching or ("loose" if faulted else "strict")
