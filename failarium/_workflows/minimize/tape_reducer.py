"""What may be taken out of a tape.

Requests to a model are never edited. The program writes them anew in each run, loose matching
answers them, and the result of a minimization stores them as they were last sent.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar

import attrs

from failarium import sdk
from failarium._model.calls import Call
from failarium._model.tape import NO_STATUS, Exchange, Response, Tape
from failarium._traffic.interpret import interpreter
from failarium._traffic.threads import parents
from failarium._traffic.turns import Turn, turns
from failarium._util import json_tree

Item = TypeVar("Item")
Whole = TypeVar("Whole")

_MANY = 8
"""So many events of one shape are filler, and not what opens and closes an answer."""

_ACTS = re.compile(
    r"(?:^|[^a-z])(?:argv|bash|cmd|code|command|cwd|delete|dir|directory|exec|execute|file|filename"
    r"|folder|host|kill|patch|path|pid|python|remove|script|shell|sql|terminal|uri|url)s?(?![a-z])"
)
"""Names of tools and arguments where part of a value may do far more than all of it does."""


@attrs.frozen(kw_only=True)
class TapeReducer:
    """Drops turns, exchanges, calls and events, and shrinks arguments, results and text."""

    adapters: Sequence[sdk.Adapter] = ()
    """Tried before the installed ones."""
    live: bool = False
    """Whether the model's answers must be its own, so that only what tools said may change."""

    def parse(self, data: bytes) -> NoReturn:
        raise ValueError("a tape is part of a case, and no file of its own")

    def dump(self, value: Tape) -> bytes:
        return b"".join(exchange.request.body + exchange.response.body for exchange in value)

    def measure(self, value: Tape) -> tuple[int, str]:
        return value.size, value.digest

    def moves(self, value: Tape) -> Iterator[sdk.Move[Tape]]:
        cuts = _Cuts(value, self.adapters)
        return cuts.results() if self.live else cuts.moves()


class _Cuts:
    """The moves for one tape."""

    def __init__(self, tape: Tape, adapters: Sequence[sdk.Adapter]) -> None:
        self.tape, self.adapters = tape, adapters
        self.turns = turns(tape, adapters)
        self.reader = interpreter(tape, adapters)

    def moves(self) -> Iterator[sdk.Move[Tape]]:
        spoken = [turn for turn in self.turns if turn.by_model]
        yield _drop("turns", spoken, self._without_turns)
        yield _drop("exchanges", [t for t in self.turns if not t.by_model], self._without_turns)
        editable = [turn for turn in spoken if self._editor(turn)]
        parallel = [(t, i) for t in editable if len(t.calls) > 1 for i in range(len(t.calls))]
        yield _drop("calls", parallel, self._without_calls)
        yield _drop("texts", [t for t in editable if _text(t)], self._without_texts)
        for turn in self.turns:
            yield from self._inside(turn)

    def results(self) -> Iterator[sdk.Move[Tape]]:
        for position in range(len(self.tape)):
            yield from self._result(position)

    def _inside(self, turn: Turn) -> Iterator[sdk.Move[Tape]]:
        if editor := self._editor(turn):
            if text := _text(turn):
                put = partial(self._with_text, editor, turn.position)
                yield sdk.part(text, put, reducer="text", name="model text")
            for index, call in enumerate(turn.calls):
                yield from self._arguments(editor, turn, index, call)
        for position in sorted(turn.positions):
            yield from self._result(position)
            if _is_answer(self.tape[position].response):
                events = _Events(partial(self._spare, turn, position))
                put_response = partial(self._with_response, position)
                response = self.tape[position].response
                yield sdk.part(response, put_response, reducer=events, name="stream")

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

    def _with_text(self, editor: sdk.Editor, position: int, text: str) -> Tape:
        return self._with_response(position, editor.with_text(self.tape[position].response, text))

    def _without_turns(self, gone: list[Turn]) -> Tape:
        """The answer after a gap moves up to the request that the program will now send there.

        Without that, a request that quotes only its latest turns would lose its thread.
        """
        changes: dict[int, Exchange | None] = {at: None for turn in gone for at in turn.positions}
        dropped = set(changes)
        asks: dict[int, int] = {}
        for at, earlier in self._threads.items():
            if earlier in dropped:
                asks[at] = asks.get(earlier, earlier)
                if at not in dropped and _is_answer(self.tape[at].response):
                    changes[at] = self._answering(asks[at], self.tape[at].response)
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
        changes: dict[int, Exchange | None] = {}
        for turn, index in reversed(gone):  # From the end, so that the other indexes hold.
            if editor := self._editor(turn):
                response = (changes.get(turn.position) or self.tape[turn.position]).response
                response = editor.with_call(response, index, None)
                changes[turn.position] = self._answering(turn.position, response)
                if (sent := _sent_at(turn.calls[index])) is not None:
                    changes[sent] = None
        return self._with(changes)

    def _arguments(
        self, editor: sdk.Editor, turn: Turn, index: int, call: Call
    ) -> Iterator[sdk.Move[Tape]]:
        """Tool calls match on their arguments, so a call and its request change as one."""
        assert turn.meaning
        asked, sent = turn.meaning.calls[index], _sent_at(call)
        held: dict[str, Any] = {}
        if sent is None:  # This tool will really run, on whatever is left of its arguments.
            if _acts(asked.name) or not isinstance(asked.arguments, dict):
                return
            held = {name: value for name, value in asked.arguments.items() if _holds(name, value)}
        elif (
            path := json_tree.find(sdk.load_json(self.tape[sent].request.body), call.arguments)
        ) is None:
            return

        def put(arguments: Any) -> Tape:
            arguments = arguments | held if held else arguments
            response = self.tape[turn.position].response
            response = editor.with_call(response, index, attrs.evolve(asked, arguments=arguments))
            changes = {turn.position: self._answering(turn.position, response)}
            if sent is not None and path is not None:
                request = self.tape[sent].request
                body = sdk.dump_json(json_tree.put(sdk.load_json(request.body), path, arguments))
                request = attrs.evolve(request, body=body)
                changes[sent] = attrs.evolve(self.tape[sent], request=request)
            return self._with(changes)

        free = asked.arguments
        free = {name: value for name, value in free.items() if name not in held} if held else free
        yield sdk.part(free, put, reducer="payload", name=f"arguments of {asked.name}")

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
                yield sdk.part(content, partial(put, found), reducer="payload", name=name)

    def _tool_list(self, tools: list[Any], put: Callable[[list[Any]], Tape]) -> sdk.Move[Tape]:
        """Tools that are called stay, or the client would ask for the list again."""
        called = [call.tool for turn in self.turns for call in turn.calls if call.sent]
        held = [tool for tool in tools if isinstance(tool, dict) and tool.get("name") in called]
        rest = {"tools": [tool for tool in tools if tool not in held]}
        return sdk.part(
            rest, lambda new: put(held + new["tools"]), reducer="chat", name="tool list"
        )

    def _spare(self, turn: Turn, position: int, response: Response) -> list[sdk.Event]:
        """The events that no other move reaches: pings, progress, reasoning and the framework."""
        editor = self._editor(turn) if position == turn.position else None
        if editor is None:
            return sdk.read_events(response)
        meaning = self.reader.meaning(self._answering(position, response))
        bare = editor.with_text(response, "")
        for _ in meaning.calls if meaning else ():
            bare = editor.with_call(bare, 0, None)
        return sdk.read_events(bare)


@attrs.frozen
class _Events:
    """The events of one response. Those that stay keep their bytes, however malformed."""

    spare: Callable[[Response], list[sdk.Event]]

    def parse(self, data: bytes) -> Response:
        return Response(frames=(sdk.Frame(data),))

    def dump(self, value: Response) -> bytes:
        return value.body

    def moves(self, value: Response) -> Iterator[sdk.Move[Response]]:
        events = sdk.read_events(value)
        # The last event stays: it holds a tool's result, without which the client would hang.
        offered = list(range(len(events) - 1))

        def without(gone: list[int]) -> Response:
            left = sorted(set(range(len(events))).difference(gone))
            return sdk.write_events(value, [events[at] for at in left])

        if len(offered) >= _MANY:
            shapes = {event.raw: _shape(event) for event in self.spare(value)}
            counts = Counter(shapes[event.raw] for event in events if event.raw in shapes)
            filler = [at for at in offered if counts[shapes.get(events[at].raw, ())] >= _MANY]
            yield _drop("filler", filler, without)
        yield _drop("events", offered, without, fine=True)


def _drop(
    name: str, items: Sequence[Item], without: Callable[[list[Item]], Whole], *, fine: bool = False
) -> sdk.Move[Whole]:
    """`sdk.drop`, for a function that is told what goes."""

    def rebuild(kept: list[int]) -> Whole:
        return without([items[at] for at in sorted(set(range(len(items))).difference(kept))])

    return sdk.drop(range(len(items)), rebuild, name=name, fine=fine)


def _is_answer(response: Response) -> bool:
    """An error is evidence about its own request only, so it is neither moved nor edited."""
    return NO_STATUS < response.status < 400


def _shape(event: sdk.Event) -> tuple[object, ...]:
    return event.name, *(path for path, _ in json_tree.walk(event.json()))


def _text(turn: Turn) -> str:
    return turn.meaning.text if turn.meaning else ""


def _sent_at(call: Call) -> int | None:
    return call.exchange if call.sent else None


def _acts(name: str) -> bool:
    return bool(_ACTS.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _holds(name: str, value: Any) -> bool:
    """Whether an argument is, or has in it, a command, a path or the like."""
    return any(
        _acts(key) for path, _ in json_tree.walk({name: value}) for key in map(str, path[-1:])
    )
