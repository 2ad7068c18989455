"""What may be taken out of a tape.

Requests to a model are never edited. The program writes them anew in each run, loose matching
answers them, and the result of a minimization stores them as they were last sent.

By default things only go whole, so that all that is left was really said. An answer that is cut
down may fail in the same way for a new reason, and then no true fix passes on it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn

import attrs

from failarium import sdk
from failarium._model.calls import Call
from failarium._model.tape import NO_STATUS, Exchange, Response, Tape
from failarium._traffic.interpret import interpreter
from failarium._traffic.threads import parents
from failarium._traffic.turns import Turn, turns
from failarium._util import json_tree
from failarium._workflows.minimize import commands
from failarium._workflows.minimize.json_parts import HarmlessArguments, ResultItems
from failarium._workflows.minimize.moves import removal
from failarium._workflows.minimize.refusals import held_by_refusals
from failarium._workflows.minimize.stream_events import ModelFiller, StreamEvents, every_event


@attrs.frozen(kw_only=True)
class TapeReducer:
    """Drops turns, exchanges, calls, events and items. It may shrink arguments and text too."""

    adapters: Sequence[sdk.Adapter] = ()
    """Tried before the installed ones."""
    live: bool = False
    """Whether the model's answers must be its own, so that only what tools said may change."""
    asks_provider: bool = False
    """Whether a changed request can be judged even if the recorded one was refused."""
    rewrite: bool = False
    """Whether answers and results may be edited inside."""
    isolated: bool = False
    """Whether runs are in a sandbox, where half a command can do no harm."""

    def parse(self, data: bytes) -> NoReturn:
        raise ValueError("a tape is part of a case, and no file of its own")

    def dump(self, value: Tape) -> bytes:
        return b"".join(exchange.request.body + exchange.response.body for exchange in value)

    def measure(self, value: Tape) -> tuple[int, str]:
        return value.size, value.digest

    def moves(self, value: Tape) -> Iterator[sdk.Move[Tape]]:
        cuts = _Cuts(value, self)
        return cuts.results() if self.live else cuts.moves()


class _Cuts:
    """The moves for one tape."""

    def __init__(self, tape: Tape, settings: TapeReducer) -> None:
        self.tape, self.rewrite, self.isolated = tape, settings.rewrite, settings.isolated
        self._asks_provider = settings.asks_provider
        self.turns = turns(tape, settings.adapters)
        self.reader = interpreter(tape, settings.adapters)

    def moves(self) -> Iterator[sdk.Move[Tape]]:
        held = set() if self._asks_provider else held_by_refusals(self.tape, self.reader)
        free = [turn for turn in self.turns if turn.position not in held]
        spoken = [turn for turn in free if turn.by_model]
        yield removal("turns", spoken, self._without_turns)
        yield removal("exchanges", [t for t in self.turns if not t.by_model], self._without_turns)
        editable = [turn for turn in spoken if self._editor(turn)]
        parallel = [(t, i) for t in editable if len(t.calls) > 1 for i in range(len(t.calls))]
        yield removal("calls", parallel, self._without_calls)
        chatty = [turn for turn in editable if _text(turn) and self._may_silence(turn)]
        yield removal("texts", chatty, self._without_texts)
        for turn in free:
            yield from self._inside(turn)

    def results(self) -> Iterator[sdk.Move[Tape]]:
        for position in range(len(self.tape)):
            yield from self._result(position)

    def _inside(self, turn: Turn) -> Iterator[sdk.Move[Tape]]:
        editor = self._editor(turn)
        if editor and self.rewrite:
            if _text(turn) and self._may_cut(turn):
                put = partial(self._with_text, editor, turn)
                yield sdk.part(_text(turn), put, reducer="text", name="model text")
            for index, call in enumerate(turn.calls):
                yield from self._arguments(editor, turn, index, call)
        for position in sorted(turn.positions):
            yield from self._result(position)
            response = self.tape[position].response
            if _is_answer(response) and (events := self._events(turn, position)):
                put_response = partial(self._with_response, position)
                yield sdk.part(response, put_response, reducer=events, name="stream")

    def _may_cut(self, turn: Turn) -> bool:
        """Many agents take their commands from the model's text."""
        return self.rewrite and (self.isolated or commands.is_prose(_text(turn)))

    def _may_silence(self, turn: Turn) -> bool:
        """Providers refuse an empty answer in a history, so only the last may become one."""
        last = next(other for other in reversed(self.turns) if other.by_model)
        return bool(turn.calls) or (turn is last and self._may_cut(turn))

    def _events(self, turn: Turn, position: int) -> StreamEvents | None:
        if position == turn.position and turn.meaning and turn.by_model:
            editor = self._editor(turn)
            fragments = self.rewrite and (self.isolated or _is_harmless(turn))
            return StreamEvents(ModelFiller(editor, turn.meaning, fragments)) if editor else None
        # What answers a POST that no adapter knows may be a model's words, in pieces.
        is_known = turn.meaning is not None or self.tape[position].request.method == "GET"
        return StreamEvents(every_event) if is_known or self.rewrite else None

    def _editor(self, turn: Turn) -> sdk.Editor | None:
        adapter = self.reader.adapter(self.tape[turn.position].request)
        return adapter if turn.by_model and isinstance(adapter, sdk.Editor) else None

    def _with(self, changes: Mapping[int, Exchange | None]) -> Tape:
        changed = (changes.get(at, exchange) for at, exchange in enumerate(self.tape))
        return attrs.evolve(self.tape, exchanges=filter(None, changed))

    def _answering(self, position: int, response: Response) -> Exchange:
        return attrs.evolve(self.tape[position], response=response)

    def _with_response(self, position: int, response: Response) -> Tape:
        return self._with({position: self._answering(position, response)})

    def _with_text(self, editor: sdk.Editor, turn: Turn, text: str) -> Tape:
        text = text if text.strip() or self._may_silence(turn) else "."
        response = editor.with_text(self.tape[turn.position].response, text)
        return self._with_response(turn.position, response)

    def _without_turns(self, gone: list[Turn], edits: Mapping[int, Exchange | None] = {}) -> Tape:
        """The answer after a gap moves up to the request that the program will now send there.

        Without that, a request that quotes only its latest turns would lose its thread.
        """
        changes: dict[int, Exchange | None] = {at: None for turn in gone for at in turn.positions}
        dropped = set(changes)
        changes = {**edits, **changes}
        asks: dict[int, int] = {}
        for at, earlier in self._threads.items():
            if earlier in dropped:
                asks[at] = asks.get(earlier, earlier)
                if at not in dropped and _is_answer(self.tape[at].response):
                    answer = (changes.get(at) or self.tape[at]).response
                    changes[at] = self._answering(asks[at], answer)
        return self._with(changes)

    @cached_property
    def _threads(self) -> dict[int, int]:
        return parents(self.tape, self.reader)

    def _without_texts(self, gone: list[Turn]) -> Tape:
        changes = {}
        for turn in gone:
            if editor := self._editor(turn):
                silent = editor.with_text(self.tape[turn.position].response, "")
                changes[turn.position] = self._answering(turn.position, silent)
        return self._with(changes)

    def _without_calls(self, gone: list[tuple[Turn, int]]) -> Tape:
        """An answer with no call would end the conversation, so its last call takes it along."""
        lost = Counter(turn.position for turn, _ in gone)
        emptied = [turn for turn in self.turns if 0 < len(turn.calls) == lost[turn.position]]
        changes: dict[int, Exchange | None] = {}
        for turn, index in reversed(gone):  # From the end, so that the other indexes hold.
            if lost[turn.position] < len(turn.calls) and (editor := self._editor(turn)):
                response = (changes.get(turn.position) or self.tape[turn.position]).response
                response = editor.with_call(response, index, None)
                changes[turn.position] = self._answering(turn.position, response)
                if (sent := _sent_at(turn.calls[index])) is not None:
                    changes[sent] = None
        return self._without_turns(emptied, changes)

    def _arguments(
        self, editor: sdk.Editor, turn: Turn, index: int, call: Call
    ) -> Iterator[sdk.Move[Tape]]:
        """Tool calls match on their arguments, so a call and its request change as one."""
        assert turn.meaning
        asked, sent = turn.meaning.calls[index], _sent_at(call)
        reducer: str | sdk.Reducer[Any] = "payload"
        if sent is not None:
            path = json_tree.find(sdk.load_json(self.tape[sent].request.body), call.arguments)
            if path is None:
                return
        elif not isinstance(asked.arguments, dict):
            return
        elif not self.isolated:  # This tool will really run, on whatever is left of its arguments.
            if commands.acts(asked.name):
                return
            reducer = HarmlessArguments()

        def put(arguments: Any) -> Tape:
            response = self.tape[turn.position].response
            response = editor.with_call(response, index, attrs.evolve(asked, arguments=arguments))
            changes = {turn.position: self._answering(turn.position, response)}
            if sent is not None and path is not None:
                request = self.tape[sent].request
                body = sdk.dump_json(json_tree.put(sdk.load_json(request.body), path, arguments))
                request = attrs.evolve(request, body=body)
                changes[sent] = attrs.evolve(self.tape[sent], request=request)
            return self._with(changes)

        yield sdk.part(asked.arguments, put, reducer=reducer, name=f"arguments of {asked.name}")

    def _result(self, position: int) -> Iterator[sdk.Move[Tape]]:
        """What a server that is no model said, inside an envelope that stays as it is."""
        response, meaning = self.tape[position].response, self.reader.meaning(self.tape[position])
        if meaning and meaning.kind not in ("tool", "tool_list"):
            return
        if not (events := sdk.read_events(response)):
            return
        message = events[-1].json()

        def put(path: json_tree.Path, value: Any) -> Tape:
            last = events[-1].with_json(json_tree.put(message, path, value))
            return self._with_response(position, sdk.write_events(response, [*events[:-1], last]))

        if meaning and meaning.kind == "tool_list":
            for path, value in json_tree.walk(message):
                if path[-1:] == ("tools",) and isinstance(value, list):
                    yield self._tool_list(value, partial(put, path))
                    return
        elif meaning is None or meaning.results:
            content = meaning.results[-1].content if meaning else message
            if (found := json_tree.find(message, content)) is not None:
                name = f"result of {meaning.calls[0].name}" if meaning and meaning.calls else "body"
                inside = self.rewrite and (self.isolated or not commands.holds_a_command(content))
                reducer: str | sdk.Reducer[Any] = "payload" if inside else ResultItems()
                yield sdk.part(content, partial(put, found), reducer=reducer, name=name)

    def _tool_list(self, tools: list[Any], put: Callable[[list[Any]], Tape]) -> sdk.Move[Tape]:
        """Tools that are called stay, or the client would ask for the list again."""
        called = [call.tool for turn in self.turns for call in turn.calls if call.sent]
        held = [tool for tool in tools if isinstance(tool, dict) and tool.get("name") in called]
        rest = {"tools": [tool for tool in tools if tool not in held]}
        if not self.rewrite:
            return sdk.drop(rest["tools"], lambda kept: put(held + kept), name="unused tools")
        return sdk.part(
            rest, lambda new: put(held + new["tools"]), reducer="chat", name="tool list"
        )


def _is_answer(response: Response) -> bool:
    """An error is evidence about its own request only, so it is neither moved nor edited."""
    return NO_STATUS < response.status < 400


def _text(turn: Turn) -> str:
    return turn.meaning.text if turn.meaning else ""


def _sent_at(call: Call) -> int | None:
    return call.exchange if call.sent else None


def _is_harmless(turn: Turn) -> bool:
    """Whether no part of a model's answer may be a command that the program will run."""
    for call in turn.calls:
        words = (value for _, value in json_tree.walk(call.arguments) if isinstance(value, str))
        spaced = [word for word in words if " " in word.strip()]
        if commands.may_act(call.tool, call.arguments) or not all(map(commands.is_prose, spaced)):
            return False
    return commands.is_prose(_text(turn))
