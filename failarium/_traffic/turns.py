"""A tape as a conversation: each model exchange, with the tool exchanges that it caused."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

from failarium._model.calls import Call
from failarium._model.tape import Tape
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.tool_calls import linked
from failarium.sdk._adapter import Adapter, Meaning


@attrs.frozen(kw_only=True)
class Turn:
    """A model's answer and what came of it, or one exchange that no model asked for."""

    position: int
    """Where on the tape it begins."""
    meaning: Meaning | None
    """That of the exchange at `position`, if an adapter knows it."""
    calls: tuple[Call, ...] = ()
    """One for each of `meaning.calls`, with its result, wherever on the tape that shows."""
    more: frozenset[int] = frozenset()
    """The other exchanges of calls that took several, such as to ask for a confirmation."""

    @property
    def by_model(self) -> bool:
        return self.meaning is not None and self.meaning.kind == "model"

    @property
    def positions(self) -> set[int]:
        """All of its exchanges."""
        return {self.position, *self.more} | {
            c.exchange for c in self.calls if c.exchange is not None
        }


def turns(tape: Tape, adapters: Sequence[Adapter] = ()) -> list[Turn]:
    """The turns of `tape` in order. Each exchange is in exactly one."""
    return turns_read_by(tape, interpreter(tape, adapters))


def turns_read_by(tape: Tape, reader: Interpreter) -> list[Turn]:
    meanings = list(map(reader.meaning, tape))
    calls: defaultdict[int | None, list[Call]] = defaultdict(list)
    more: defaultdict[int | None, set[int]] = defaultdict(set)
    caused: set[int | None] = set()
    linker = linked((at, meaning) for at, meaning in enumerate(meanings) if meaning)
    for number, call in enumerate(linker.calls):
        turn = call.exchange if call.asked is None else call.asked
        calls[turn].append(call)
        more[turn].update(linker.more_exchanges[number])
        caused.update(linker.more_exchanges[number])
        if call.sent and call.asked is not None:
            caused.add(call.exchange)
    return [
        Turn(position=at, meaning=meaning, calls=tuple(calls[at]), more=frozenset(more[at]))
        for at, meaning in enumerate(meanings)
        if at not in caused
    ]


def numbers_by_position(found: Sequence[Turn]) -> dict[int, int]:
    """For each exchange, the number of its turn. Every command and page shows this one."""
    return {at: number for number, turn in enumerate(found, 1) for at in turn.positions}


def orphans(tape: Tape, adapters: Sequence[Adapter] = ()) -> dict[str, int]:
    """The ids of results that were sent without their calls, and where each first was."""
    found: dict[str, int] = {}
    for at, meaning in enumerate(map(interpreter(tape, adapters).meaning, tape)):
        for id in meaning.orphans if meaning else ():
            found.setdefault(id, at)
    return found
