"""The base class for the adapter of a model's JSON protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from fnmatch import fnmatchcase
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

import attrs

from failarium._model.tape import Request, Response
from failarium._util.json_tree import walk
from failarium._util.public import public_in_sdk
from failarium.sdk._adapter import Meaning, ToolCall, ToolResult
from failarium.sdk._answer_parts import AnswerParts, CallParts, JsonObject, split
from failarium.sdk._frames import dump_json, load_json, read_events, write_events

_LOOK_BACK = 8
"""How many messages before the new ones may hold `earlier_results`. A program adds only a few of
its own, and reading the whole history for each request would take quadratic time."""


@public_in_sdk
@attrs.frozen(eq=False)
class Link:
    """Where a tool call or a tool result stands in the history that a request carries."""

    node: JsonObject
    """The object that exists for this call or result alone."""
    holder: JsonObject
    """The object that has the call's id, if there is one: `node`, or one inside it."""
    id_key: str
    is_result: bool

    @property
    def id(self) -> str:
        """The call's id, or "" if it has none."""
        return _text(self.holder.get(self.id_key))


@public_in_sdk
@attrs.frozen(kw_only=True)
class ModelAdapter(ABC):
    """A base class that is an `Adapter` and an `Editor`, once told where a protocol keeps things.

    A subclass sets `endpoint`, and may set `history`, `volatile` and `minted`. It implements
    `links`, `result`, `said` and `read`. Its methods are given JSON objects of any shape, and must
    not raise.
    """

    path: str | None = None
    """A glob for one more URL path at which the protocol is spoken."""

    endpoint: ClassVar[re.Pattern[str]]
    """How a path ends. Its named groups are part of the question, as if they were in the body."""
    history: ClassVar[str] = "messages"
    """The field of a request that lists its messages."""
    volatile: ClassVar[frozenset[str]] = frozenset()
    """The fields of a request that are left out of a match."""
    minted: ClassVar[re.Pattern[str]] = re.compile(
        r"pyd_ai_|(?:adk-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
    )
    """Call ids that clients make up at random when the provider gave none."""

    @abstractmethod
    def links(self, message: JsonObject) -> Iterable[Link]:
        """Return the calls and results in one message of a request."""

    @abstractmethod
    def result(self, link: Link) -> ToolResult:
        """Return the result that stands at `link`."""

    @abstractmethod
    def said(self, message: JsonObject) -> str:
        """Return the text of one message of a request."""

    @abstractmethod
    def read(self, event: JsonObject, answer: AnswerParts) -> None:
        """Add what one event, or a whole response, holds to `answer`."""

    def drop_call(self, answer: AnswerParts, call: CallParts) -> None:
        """Remove a call. Extend it to put right what that breaks, such as the stop reason."""
        answer.remove(call.nodes)

    def after_text(self, answer: AnswerParts, changed: list[Hashable]) -> None:  # noqa: B027
        """Put right what new text under these keys leaves wrong, such as an empty block."""

    def is_empty(self, event: JsonObject) -> bool:
        """Whether an event that was edited has nothing left to say, and should go."""
        return False

    def accepts(self, body: JsonObject) -> bool:
        """Whether a request to the endpoint is in this protocol."""
        return isinstance(body.get(self.history), list)

    def by_model(self, message: JsonObject) -> bool:
        """Whether a message of a request is one that the model gave."""
        return message.get("role") in ("assistant", "model")

    def latest(self, messages: list[JsonObject]) -> list[JsonObject]:
        """Return the messages whose results may be new: those since the model last answered."""
        return self._since_answer(messages)

    def describe(self, request: Request, response: Response | None, /) -> Meaning | None:
        try:
            path = urlsplit(request.url).path
        except ValueError:
            return None
        found = self.endpoint.search(path)
        if request.method != "POST" or not (found or fnmatchcase(path, self.path or "\0")):
            return None
        body = load_json(request.body)
        if not isinstance(body, dict) or not self.accepts(body):
            return None
        in_path = {k: unquote(v) for k, v in found.groupdict().items() if v} if found else {}
        return self._meaning(in_path | body, _Draft(self, response or Response()).answer)

    def _meaning(self, body: JsonObject, answer: AnswerParts) -> Meaning:
        history = body.get(self.history)
        messages = _objects(history if isinstance(history, list) else [history])
        new = self._since_answer(messages)
        results = self._results(self.latest(messages))
        before = messages[: len(messages) - len(new)][-_LOOK_BACK:]
        earlier = self._results([message for message in before if not self.by_model(message)])
        quoted = self._quoted(messages)
        calls = tuple(call.get() for call in answer.calls.values())
        said = (self.said(message) for message in new if message.get("role", "user") == "user")
        return Meaning(
            kind="model",
            route=_text(body.get("model")),
            key={name: value for name, value in body.items() if name not in self.volatile},
            quoted=tuple(quoted),
            orphans=tuple(id for id, orphan in quoted.items() if orphan),
            issued=tuple(filter(None, (answer.id, *(call.id for call in calls)))),
            calls=calls,
            results=results,
            prompt=_text(history) or "\n".join(filter(None, said)),
            text="".join(str(text.get()) for text in answer.texts.values()),
            usage=answer.usage,
            earlier_results=earlier,
            hosted_results=tuple(answer.hosted_results.values()),
        )

    def _results(self, messages: list[JsonObject]) -> tuple[ToolResult, ...]:
        links = (link for message in messages for link in self.links(message))
        return tuple(self.result(link) for link in links if link.is_result)

    def _since_answer(self, messages: list[JsonObject]) -> list[JsonObject]:
        start = len(messages)
        while start and not self.by_model(messages[start - 1]):
            start -= 1
        return messages[start:]

    def _quoted(self, messages: list[JsonObject]) -> dict[str, bool]:
        """Each id in the history, and whether a result has it before any call does.

        Ids that a client minted are numbered in place, so that they do not count in the key.
        """
        quoted: dict[str, bool] = {}
        numbers: dict[str, int] = {}
        for message in messages:
            for link in self.links(message):
                id = link.id
                if id and id not in quoted:
                    if self.minted.match(id):
                        numbers[id] = len(numbers)
                    quoted[id] = link.is_result
                if id in numbers:
                    link.holder[link.id_key] = numbers[id]
        return quoted

    def with_call(self, response: Response, index: int, call: ToolCall | None, /) -> Response:
        draft = _Draft(self, response)
        answer = draft.answer
        key, old = list(answer.calls.items())[index]
        if call is None:
            del answer.calls[key]
            self.drop_call(answer, old)
            return draft.write()
        old.name._set(call.name)
        if dump_json(call.arguments) != dump_json(old.get().arguments):
            answer.remove(old.arguments._set(call.arguments))
        return draft.write()

    def with_text(self, response: Response, text: str, /) -> Response:
        if text.isspace():  # Providers refuse a block of white space in a history.
            return response
        draft = _Draft(self, response)
        answer = draft.answer
        old = {key: str(block.get()) for key, block in answer.texts.items() if block._is_found()}
        if text == "".join(old.values()) or not old:
            return response
        new = dict(zip(old, _blocks(text, [len(block) for block in old.values()]), strict=True))
        changed = [key for key in old if new[key] != old[key]]
        answer.remove([node for key in changed for node in answer.texts[key]._set(new[key])])
        self.after_text(answer, changed)
        return draft.write()

    def cut_in_call(self, response: Response, index: int, /) -> Response:
        draft = _Draft(self, response)
        call = list(draft.answer.calls.values())[index]
        if draft.events[0].framing == "whole":
            return response
        halved = call.arguments._cut()
        # If the call comes whole, the last moment is just before it.
        stop = draft.position(call.nodes[0]) if halved is None else draft.position(halved) + 1
        return attrs.evolve(draft.write(stop), ending="complete")


class _Draft:
    """A response whose parsed events may be changed in place and written back."""

    def __init__(self, adapter: ModelAdapter, response: Response) -> None:
        self._adapter, self._response = adapter, response
        self.events = read_events(response)
        self._values = [event.json() for event in self.events]
        # A body that is one JSON array is a stream of its items.
        items = [item for v in self._values for item in (v if isinstance(v, list) else [v])]
        self.answer = AnswerParts(events=_objects(items))
        for event in self.answer.events:
            adapter.read(event, self.answer)

    def position(self, node: JsonObject) -> int:
        """The index of the event that holds `node`."""
        return next(i for i, v in enumerate(self._values) if any(o is node for _, o in walk(v)))

    def write(self, stop: int | None = None) -> Response:
        left = set(map(id, self.answer.events))

        def stays(value: Any, original: Any, *, streamed: bool) -> bool:
            if not isinstance(value, dict):
                return True
            emptied = streamed and value != original and self._adapter.is_empty(value)
            return id(value) in left and not emptied

        kept = []
        for event, value in zip(self.events[:stop], self._values, strict=False):
            if isinstance(value, dict) and id(value) not in left:
                continue
            original = event.json()
            if isinstance(value, list):
                pairs = zip(value, original, strict=True)
                value = [item for item, was in pairs if stays(item, was, streamed=True)]
            if stays(value, original, streamed=event.framing != "whole"):
                kept.append(event if value is None else event.with_json(value))
        return self._response if kept == self.events else write_events(self._response, kept)


def _blocks(text: str, lengths: list[int]) -> list[str]:
    """`text` in blocks of about these lengths. One of white space alone joins its neighbour."""
    blocks = split(text, lengths)
    for at in reversed(range(1, len(blocks))):
        if blocks[at].isspace():
            blocks[at - 1 : at + 1] = blocks[at - 1] + blocks[at], ""
    for at in range(len(blocks) - 1):
        if blocks[at].isspace():
            blocks[at : at + 2] = "", blocks[at] + blocks[at + 1]
    return blocks


def _objects(items: list[Any]) -> list[JsonObject]:
    return [item for item in items if isinstance(item, dict)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
