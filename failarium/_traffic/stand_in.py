"""Closing a conversation that goes on past the end of its tape.

A tape ends where the program died, so a fixed program asks for one more answer. A stand-in gives
it a final one, which calls no tool. But a program that merely avoids the bug asks for an unrecorded
answer too. So a stand-in is given only to a run that met all that the recorded one met.
"""

from collections import Counter
from functools import cached_property

from failarium._model.tape import NO_STATUS, Exchange, Request, Response, Tape
from failarium._traffic import differences
from failarium._traffic.imported import is_imported
from failarium._traffic.imported_results import is_function
from failarium._traffic.interpret import Interpreter
from failarium._traffic.player import Match, Player
from failarium._traffic.turns import Turn, turns_read_by
from failarium._util.schema_example import example
from failarium.sdk._conversation import Answer, Composer, ConversationReader
from failarium.sdk._frames import dump_json
from failarium.sdk._session import Greeter

TEXT = "Done."
MOST = 1000
"""A program that is not content with so many stand-ins is going round in a loop."""
_LOOP = 3
_PASSING = (NO_STATUS, 408, 409, 429)
"""These errors, like any from 500 up, tell of the provider's state and not of the request."""


class StandIns:
    """Follows one run's answers, and says whether a request has earned a stand-in."""

    def __init__(self, tape: Tape, interpreter: Interpreter, player: Player) -> None:
        self.given: list[str] = []
        """The kind of each request that got one."""
        self._tape, self._interpreter, self._player = tape, interpreter, player
        self._asked_by: dict[int, Request | None] = {}
        """For each answer given out, the request that got it, if that was not the recorded one."""

    def note(self, match: Match, request: Request) -> None:
        self._asked_by.setdefault(match.position, request if match.loose else None)

    def applies_to(self, request: Request) -> bool:
        key = self._interpreter.key(request)
        if key.kind == "model":
            return isinstance(key.adapter, Composer)
        return key.kind != "tool" and isinstance(key.adapter, Greeter) and self._greeting(request)

    def obstacle(self, request: Request) -> str | None:
        """Why a request to which stand-ins apply gets none, if it does not."""
        if len(self.given) >= MOST:
            return f"it has had {MOST:,} stand-ins already"
        if self._interpreter.key(request).kind != "model":
            return None
        if self._player.holds(request):
            return "the tape holds this request, and its answer was given"
        conversation = self._conversation(request)
        return self._doubt_about_recording(conversation) or self._doubt_about_run(conversation)

    def answer(self, request: Request) -> Response | Match:
        """A model's last word, or a server's greeting: the recorded one, if there is one."""
        self.given.append(self._interpreter.key(request).kind)
        adapter = self._interpreter.adapter(request)
        if isinstance(adapter, Greeter):
            return self._player.same_route(request) or adapter.greet(request) or Response()
        assert isinstance(adapter, Composer)
        text = TEXT
        if isinstance(adapter, ConversationReader):
            schema = adapter.read_request(request).output_schema
            text = TEXT if schema is None else dump_json(example(schema, TEXT)).decode()
        return adapter.compose(request, Answer(text=text))

    def _greeting(self, request: Request) -> bool:
        adapter = self._interpreter.adapter(request)
        return isinstance(adapter, Greeter) and adapter.greet(request) is not None

    @cached_property
    def _turns(self) -> list[Turn]:
        found = turns_read_by(self._tape, self._interpreter)
        return [turn for turn in found if turn.meaning and turn.meaning.kind in ("model", "tool")]

    def _conversation(self, request: Request) -> list[Turn]:
        """A request that goes on from no known answer may follow from any, so it gets them all."""
        root = self._player.thread_of(request)
        return [turn for turn in self._turns if root in (None, self._player.root(turn.position))]

    def _doubt_about_recording(self, conversation: list[Turn]) -> str | None:
        spoken = [turn for turn in conversation if turn.by_model]
        latest = {self._player.root(turn.position): turn for turn in spoken}
        for turn in latest.values():
            status = self._tape[turn.position].response.status
            if 400 <= status < 500 and status not in _PASSING:
                return (
                    f"the recording ends in the error {status}, which only the provider can judge"
                )
        steps = [repr([(call.tool, call.arguments) for call in t.calls]) for t in spoken if t.calls]
        if spoken and spoken[-1].calls and Counter(steps)[steps[-1]] >= _LOOP:
            return "the recorded model was repeating a call, and a stand-in would end that loop"
        return None

    def _doubt_about_run(self, conversation: list[Turn]) -> str | None:
        for at in sorted(at for turn in conversation for at in turn.positions):
            if not NO_STATUS < self._tape[at].response.status < 400:
                continue
            request = self._tape[at].request
            if is_imported(request) and is_function(request):  # A plain function never asks.
                continue
            if at not in self._asked_by:
                return f"the program never asked for exchange {at + 1}"
            if (sent := self._asked_by[at]) and not self._told_the_same(self._tape[at], sent):
                return f"exchange {at + 1} went to a request with other user text or tool results"
        return None

    def _told_the_same(self, recorded: Exchange, sent: Request) -> bool:
        changes = differences.changes(self._told(recorded.request), self._told(sent))
        return all(differences.is_volatile(change, model=True) for change in changes)

    def _told(self, request: Request) -> dict[str, object]:
        """What is new in a request, and did not come from the program's own instructions."""
        meaning = self._interpreter.meaning(Exchange(request=request, response=Response()))
        results = [result.content for result in meaning.results] if meaning else []
        return {"text": meaning.prompt if meaning else "", "results": results}
