"""Answering a program from a trace, which holds what was said and not how it was sent.

An imported model call is stored in one protocol, and the program may speak any. So its request is
read as a conversation and written again as the tape has them. The player matches that copy by its
usual steps, and the answer is then composed in the program's protocol, streamed if it asks.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs

from failarium._model.tape import NO_STATUS, Exchange, Request, Response, Tape
from failarium._traffic.interpret import Interpreter, RequestKey
from failarium._traffic.tape_index import TapeIndex
from failarium.sdk._adapter import ToolCall
from failarium.sdk._conversation import (
    Answer,
    Composer,
    Conversation,
    ConversationReader,
    ConversationWriter,
    Message,
)
from failarium.sdk._frames import dump_json, load_json

HEADER = "Failarium-Imported"
"""Marks a request that came from a trace, and a function's result that did."""
MARK = (HEADER, "true")
BASE_URL = "https://trace.invalid/v1"
"""A trace seldom says where a call went. This host can never exist."""
_TEXT_BLOCKS = ("text", "input_text")


def is_imported(request: Request) -> bool:
    return request.header(HEADER) is not None


class _Gist(NamedTuple):
    """What is compared of two conversations, since it is the same in every protocol."""

    told: bytes
    """A hash of all that the user and the tools said."""
    system: str
    tools: frozenset[str]

    @classmethod
    def of(cls, conversation: Conversation) -> "_Gist":
        users = [message for message in conversation.messages if message.role == "user"]
        results = [result_text(result.content) for m in users for result in m.results]
        said = " ".join(message.text for message in users).split()
        told = json.dumps([said, [load_json(text, text) for text in results]], sort_keys=True)
        return cls(
            hashlib.sha256(told.encode()).digest(),
            " ".join(conversation.system.split()),
            frozenset(tool.name for tool in conversation.tools if not tool.hosted),
        )

    def has_setup_of(self, sent: "_Gist") -> bool:
        """Many traces leave out the instructions or the tools. Then any will do."""
        return self.system in ("", sent.system) and self.tools in (frozenset(), sent.tools)


class ImportedCalls:
    """The imported model calls of a tape, for one run."""

    def __init__(
        self, tape: Tape, interpreter: Interpreter, index: TapeIndex, used: Container[int]
    ) -> None:
        self._tape, self._interpreter, self._index, self._used = tape, interpreter, index, used
        self.positions = [at for at, exchange in enumerate(tape) if is_imported(exchange.request)]
        self._copies: WeakKeyDictionary[Request, Request] = WeakKeyDictionary()
        self._gist: _Gist | None = None
        """That of the request which is being matched."""

    def translate(self, request: Request) -> Request:
        """`request` as the tape has such requests. That is itself, unless the tape is imported."""
        self._gist = None
        if not self.positions:
            return request
        self._copies.pop(request, None)
        asked = self._interpreter.key(request)
        reader = asked.adapter
        if not (self._gists and isinstance(reader, ConversationReader)):
            return request
        conversation = reader.read_request(request)
        self._gist = _Gist.of(conversation)
        target = self._target(asked) if isinstance(reader, Composer) else None
        if target is None:
            return request
        self._copies[request] = copy = self._written_like(target, conversation)
        return copy

    def translated(self, request: Request) -> Request:
        """What `translate` last gave for `request`."""
        return self._copies.get(request, request) if self._copies else request

    def same_conversation(self, request: Request, *, exact: bool) -> tuple[int, bool] | None:
        """An unused call in which the user and the tools said the same, and whether it had other
        instructions or tools. An error is evidence about its own request only, so it never has."""
        if self._gist is None:
            return None
        here = set(self._index.at_endpoint(self._interpreter.key(request)))
        same = [at for at in self._same_told() if at in here]
        if equal := [at for at in same if self._gists[at].has_setup_of(self._gist)]:
            return self._index.nearest(request, equal)[0], False
        answers = [at for at in same if _is_answer(self._tape[at].response) and not exact]
        return (self._index.nearest(request, answers)[0], True) if answers else None

    def response(self, recorded: Exchange, request: Request) -> Response:
        """The recorded response, in the protocol of `request`."""
        if self.translated(request) is request or not _is_answer(recorded.response):
            return recorded.response
        composer, said = self._interpreter.adapter(request), self._interpreter.meaning(recorded)
        assert isinstance(composer, Composer)
        assert said is not None
        return composer.compose(request, Answer(text=said.text, calls=said.calls, usage=said.usage))

    def _same_told(self) -> list[int]:
        assert self._gist is not None
        return [at for at in self._by_told.get(self._gist.told, ()) if at not in self._used]

    def _target(self, asked: RequestKey) -> int | None:
        """The call like which to write a request. None if the tape holds it as it was sent."""
        here, same = set(self._index.at_endpoint(asked)), self._same_told()
        if not same and any(at not in self._used for at in here):
            return None
        due = same or [at for at in self._gists if at not in self._used] or list(self._gists)
        if not here.isdisjoint(due):
            return None
        # Always the first at its endpoint, so that a retry is written as the first attempt was.
        return next(at for at in self._index.at_endpoint(self._index[due[0]]) if at in self._gists)

    def _written_like(self, position: int, conversation: Conversation) -> Request:
        pattern, writer = self._tape[position].request, self._index[position].adapter
        assert isinstance(writer, ConversationReader)
        assert isinstance(writer, ConversationWriter)
        recorded = writer.read_request(pattern)
        # Another name in the URL would make it another endpoint.
        model = recorded.model if recorded.model in pattern.url else conversation.model
        plain = attrs.evolve(portable(conversation), model=model, stream=recorded.stream)
        return writer.write_request(pattern, plain)

    @cached_property
    def _gists(self) -> dict[int, _Gist]:
        found: dict[int, _Gist] = {}
        for at in self.positions:
            key = self._index[at]
            reads_and_writes = isinstance(key.adapter, ConversationWriter) and key.kind == "model"
            if reads_and_writes and isinstance(key.adapter, ConversationReader):
                found[at] = _Gist.of(key.adapter.read_request(self._tape[at].request))
        return found

    @cached_property
    def _by_told(self) -> dict[bytes, list[int]]:
        found: defaultdict[bytes, list[int]] = defaultdict(list)
        for at, gist in self._gists.items():
            found[gist.told].append(at)
        return found


def portable(conversation: Conversation) -> Conversation:
    """`conversation` as any protocol can hold it, with an id for each call."""
    tools = tuple(tool for tool in conversation.tools if not tool.hosted)
    return attrs.evolve(conversation, messages=tuple(with_ids(conversation.messages)), tools=tools)


def with_ids(messages: Iterable[Message]) -> Iterator[Message]:
    """A call with no id gets one that is the same in its answer and in every later history."""
    seen = Counter[str]()

    def named(call: ToolCall) -> ToolCall:
        if call.id:
            return call
        asked = json.dumps([call.name, call.arguments or {}], sort_keys=True)
        seen[asked] += 1
        digest = hashlib.sha256(f"{seen[asked]} {asked}".encode()).hexdigest()
        return attrs.evolve(call, id=f"call_{digest[:24]}")

    given: set[str | None] | None = None  # the latest calls' own ids, if any of them had none
    for message in messages:
        if message.calls:
            ids = {call.id for call in message.calls}
            given = None if all(ids) else ids
        # A result without its id is paired by order, and one with an unknown id is not.
        results = tuple(
            result if given is None or result.id in given else attrs.evolve(result, id=None)
            for result in message.results
        )
        calls = tuple(map(named, message.calls))
        yield attrs.evolve(message, calls=calls, results=results, source=None)


def result_text(content: Any) -> str:
    """A tool's result as the text that the model read."""
    blocks = content if isinstance(content, list) else []
    if blocks and all(isinstance(b, dict) and b.get("type") in _TEXT_BLOCKS for b in blocks):
        return "\n".join(str(block.get("text")) for block in blocks)
    return content if isinstance(content, str) else dump_json(content).decode()


def _is_answer(response: Response) -> bool:
    return NO_STATUS < response.status < 400
