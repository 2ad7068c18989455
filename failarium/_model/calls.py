"""What one run did on the wire, as far as a predicate may judge it."""

import hashlib
import json
from typing import Any

import attrs

from failarium._model.tape import Exchange, Tape
from failarium._util.public import public
from failarium._util.wording import count


@public
@attrs.frozen(kw_only=True)
class LedgerEntry:
    """One request of a run under stress. It holds names and hashes, and no content."""

    number: int
    """The request's place in the run, from 1. A request that is several effects has one entry
    for each, all with this number. A tool inside the program has the number of the request that
    gave its result to the model."""
    kind: str
    """The kind of exchange, as in `Select.kind`, or "local_tool" for a tool inside the program."""
    method: str
    host: str
    tool: str | None
    identity: str
    status: int | None
    faults: tuple[str, ...]
    delivered: bool
    """Whether the server's answer reached the program, as it was or as a fault left it."""
    missed: bool
    effect: str | None = None
    effect_identity: str | None = None
    committed: bool = False
    deduplicated: bool = False
    ambiguous: bool = False
    """Whether the server acted, but its answer never reached the program."""
    turn: int | None = None
    """The turn that it belongs to, as the page of the run numbers them."""


@public
@attrs.frozen(kw_only=True)
class Call:
    """One call of a tool: asked for by a model, sent to a tool's server, or both."""

    tool: str
    arguments: Any = attrs.field(default=None, hash=False)
    """Parsed JSON, or the raw text where that does not parse."""
    id: str | None = None
    """The id that the model gave it."""
    exchange: int | None = None
    """The position in `Traffic.tape` of the request to the tool's server or, for a tool inside
    the program, of the model's answer. None if the request was a miss."""
    asked: int | None = None
    """The position in `Traffic.tape` of the model's answer that asked for it."""
    sent: bool = False
    """Whether it went to a server, or to a `@tool` function. Any other tool inside the program is
    known only from the result that the model was given."""
    delivered: bool = False
    """Whether a result came back."""
    result: Any = attrs.field(default=None, hash=False)
    error: bool = False
    """Whether the result says that the tool failed."""
    missed: bool = False
    """Whether it was sent and the tape had no answer."""
    entry: LedgerEntry | None = None
    """Under stress, its line in the ledger. The ledger itself lists a tool inside the program only
    if it is an effect."""
    reply: Any = attrs.field(default=None, hash=False, repr=False)
    """Under stress, the whole JSON message that `result` came in."""

    @property
    def committed(self) -> bool:
        """Whether it is one of the case's effects, and changed the world."""
        return self.entry is not None and self.entry.committed

    @property
    def identity(self) -> str:
        """A hash that calls of one tool with equal arguments share."""
        text = json.dumps([self.tool, self.arguments], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


@public
@attrs.frozen(kw_only=True)
class Difference:
    """One field in which a request differs from a recorded one."""

    path: str
    recorded: str | None
    """An excerpt around the change, or None if the field is absent. So is `sent`."""
    sent: str | None

    def __str__(self) -> str:
        return f"{self.path}: recorded {self.recorded or 'nothing'}, sent {self.sent or 'nothing'}"


@public
@attrs.frozen(kw_only=True)
class Miss:
    """A request that the tape could not answer. It was refused, and never sent on."""

    method: str
    url: str
    reason: str
    nearest: int | None = None
    """The position on the case's tape of the most similar request."""
    differences: tuple[Difference, ...] = ()
    sibling: bool = False
    """Whether it was sent beside other requests. If the run then crashes as it did when it was
    recorded, the program was already dying, and the miss does not count against the run."""

    def __str__(self) -> str:
        return "; ".join([f"{self.method} {self.url}: {self.reason}", *map(str, self.differences)])


@public
@attrs.frozen(kw_only=True, repr=False)
class Traffic:
    """The traffic of one run."""

    tape: Tape = attrs.field(factory=Tape)
    """The requests as sent, with their answers and without the misses. It replays strictly."""
    used: tuple[int | None, ...] = ()
    """For each exchange in `tape`, the position on the case's tape that answered it, or None if
    a real server did."""
    calls: tuple[Call, ...] = ()
    misses: tuple[Miss, ...] = ()
    tolerated: tuple[Difference, ...] = ()
    """The times, UUIDs and temporary paths that differed from the recording and were let pass."""
    loose: int = 0
    """How many model requests got an answer that was recorded for a different request."""
    stand_ins: tuple[str, ...] = ()
    """The kind of each request that got a stand-in under `finish=`: "model", "tool_list" or
    "other". A made-up answer is never in `tape`."""
    ledger: tuple[LedgerEntry, ...] = ()
    """Under stress, every request. `tape` has the answers as they were before any fault."""
    effects: tuple[str, ...] = ()
    """The names of the effects that the ledger looked for."""
    exceeded: tuple[str, ...] = ()
    """Each limit of the plan that the run went past."""
    connections: tuple[str, ...] = ()
    """Under playback in this process, the `HOST:PORT` of each connection that the tape does not
    speak for, such as a database's. The program made or tried these for real."""
    _refused: tuple[tuple[int, Exchange], ...] = attrs.field(default=(), repr=False, eq=False)
    """Under stress, each miss in full, with the number of exchanges in `tape` before it."""

    def __repr__(self) -> str:
        made = f"{count(len(self.tape), 'exchange')}, {count(len(self.calls), 'tool call')}"
        return f"<Traffic: {made}, {len(self.misses):,} missed>"


def connection_notes(traffic: Traffic) -> list[str]:
    """What a result says of the connections that went past the tape."""
    return [f"a connection to {place} was left to the network" for place in traffic.connections]


def stand_in_notes(traffic: Traffic) -> list[str]:
    """What a result says of the stand-ins in a run."""
    answers, notes = traffic.stand_ins.count("model"), []
    if answers:
        notes.append(
            f"the run went on past the end of the tape, and --finish gave it "
            f"{count(answers, 'stand-in answer')}, which no model said; so what the program "
            "would do with a real next answer was not tested"
        )
    if greetings := len(traffic.stand_ins) - answers:
        notes.append(
            f"--finish gave a stand-in to {count(greetings, 'handshake or listing request')}"
        )
    return notes
