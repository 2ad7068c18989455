"""What the adapters of all model protocols share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple

import attrs

from failarium import sdk
from failarium_plugins.adapters._answer import Answer, AnswerCall, split
from failarium_plugins.adapters._json import Object, children, objects, remove, string

_URL = re.compile(r"(?:[^:/?#]+://(?:[^/?#]*@)?([^/?#]*))?([^?#]*)")

# Most protocols have no flag for a tool that failed, so frameworks say it in these ways.
_FAILED = re.compile(
    r"""\s*(?:
        (?:An\ error\ occurred|Traceback\ \(most|[\w.]*(?:Error|Exception|ERROR|error)[:(])
      | Error\ (?:executing|calling|invoking|running|while)
      | \{\s*["'](?:error|is_?[eE]rror)["']\s*:\s*(?![\s0]|null|None|[fF]alse|""|\[\]|\{\})
    )""",
    re.VERBOSE,
)
_RETRY = "Fix the errors and try again."


class Link(NamedTuple):
    """A tool call or a tool result in the history that a request carries."""

    node: Object
    holder: Object
    """The object in `node` that has the call's id, if there is one."""
    id_key: str
    is_result: bool

    @property
    def id(self) -> str:
        return string(self.holder, self.id_key)


@attrs.frozen(kw_only=True)
class ModelAdapter(ABC):
    """An `sdk.Adapter` and `sdk.Editor`, given where a protocol keeps things."""

    path: str | None = None
    """A glob for one more URL path at which the protocol is spoken."""

    endpoint: ClassVar[re.Pattern[str]]
    """How a path ends. Its named groups are part of the question, as if they were in the body."""
    history: ClassVar[str] = "messages"
    volatile: ClassVar[frozenset[str]]
    minted: ClassVar[re.Pattern[str]] = re.compile(
        r"pyd_ai_|(?:adk-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
    )
    """Call ids that clients make up at random when the provider gave none."""

    @abstractmethod
    def links(self, message: Object) -> Iterable[Link]:
        """The calls and results in one message of a request."""

    @abstractmethod
    def result(self, link: Link) -> sdk.ToolResult: ...

    @abstractmethod
    def read(self, event: Object, answer: Answer) -> None:
        """Add what one event, or a whole response, holds to `answer`."""

    @abstractmethod
    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        """Put indexes right after a call was dropped, and the stop reason if it was the last."""

    def hollow(self, event: Object) -> bool:
        """Whether an edit has left `event` with nothing to say."""
        return False

    def accepts(self, body: Object) -> bool:
        return isinstance(body.get(self.history), list)

    def by_model(self, message: Object) -> bool:
        return message.get("role") in ("assistant", "model")

    def said(self, message: Object) -> str:
        return text_of(message.get("content"))

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        _, path = host_and_path(request.url)
        found = self.endpoint.search(path)
        if request.method != "POST" or not (found or fnmatchcase(path, self.path or "\0")):
            return None
        body = sdk.load_json(request.body)
        if not isinstance(body, dict) or not self.accepts(body):
            return None
        in_path = {k: v for k, v in found.groupdict().items() if v} if found else {}
        return self._meaning(in_path | body, _Draft(self, response or sdk.Response()).answer)

    def _meaning(self, body: Object, answer: Answer) -> sdk.Meaning:
        messages = children(body, self.history)
        new = self._since_answer(messages)
        results = tuple(self._results(messages))
        quoted = self._quoted(body, messages)
        calls = tuple(call.get() for call in answer.calls.values())
        said = (self.said(message) for message in new if message.get("role", "user") == "user")
        return sdk.Meaning(
            kind="model",
            route=string(body, "model"),
            key={name: value for name, value in body.items() if name not in self.volatile},
            quoted=tuple(quoted),
            orphans=tuple(id for id, orphan in quoted.items() if orphan),
            issued=tuple(filter(None, (answer.id, *(call.id for call in calls)))),
            calls=calls,
            results=results,
            prompt=string(body, self.history) or "\n".join(filter(None, said)),
            text="".join(str(text.get()) for text in answer.texts.values()),
            usage=answer.usage,
        )

    def _since_answer(self, messages: list[Object]) -> list[Object]:
        start = len(messages)
        while start and not self.by_model(messages[start - 1]):
            start -= 1
        return messages[start:]

    def _results(self, messages: list[Object]) -> Iterator[sdk.ToolResult]:
        for message in self._since_answer(messages):
            yield from (self.result(link) for link in self.links(message) if link.is_result)

    def _quoted(self, body: Object, messages: list[Object]) -> dict[str, bool]:
        """Each id in the history, and whether a result has it before any call does.

        Ids that a client minted are numbered in place, so that they do not count in the key.
        """
        quoted: dict[str, bool] = {}
        numbers: dict[str, int] = {}
        for message in messages:
            for _, holder, key, is_result in self.links(message):
                id = holder.get(key)
                if not (isinstance(id, str) and id):
                    continue
                if id not in quoted:
                    if self.minted.match(id):
                        numbers[id] = len(numbers)
                    quoted[id] = is_result
                if id in numbers:
                    holder[key] = numbers[id]
        return quoted

    def with_call(
        self, response: sdk.Response, index: int, call: sdk.ToolCall | None, /
    ) -> sdk.Response:
        draft = _Draft(self, response)
        old = list(draft.answer.calls.values())[index]
        if call is None:
            draft.remove(old.nodes)
            self.mend(draft.live(), old, last=len(draft.answer.calls) == 1)
            return draft.write()
        old.name.set(call.name)
        if sdk.dump_json(call.arguments) != sdk.dump_json(old.get().arguments):
            draft.remove(old.arguments.set(call.arguments))
        return draft.write()

    def with_text(self, response: sdk.Response, text: str, /) -> sdk.Response:
        draft = _Draft(self, response)
        blocks = [block for block in draft.answer.texts.values() if block.pieces or block.copies]
        pieces = split(text, [len(str(block.get())) for block in blocks])
        draft.remove(
            [node for b, piece in zip(blocks, pieces, strict=True) for node in b.set(piece)]
        )
        return draft.write()

    def cut_in_call(self, response: sdk.Response, index: int, /) -> sdk.Response:
        draft = _Draft(self, response)
        call = list(draft.answer.calls.values())[index]
        if draft.events[0].framing == "whole":
            return response
        if pieces := call.arguments.pieces:
            owner, key, _ = pieces[(len(pieces) - 1) // 2]
            owner[key] = owner[key][: len(owner[key]) // 2]
            stop = draft.position(owner) + 1
        else:  # The call comes whole, so the last moment is just before it.
            stop = draft.position(call.nodes[0])
        return attrs.evolve(draft.write(stop), ending="complete")


class _Draft:
    """A response whose parsed events may be changed in place and written back."""

    def __init__(self, adapter: ModelAdapter, response: sdk.Response) -> None:
        self._adapter, self._response = adapter, response
        self.events = sdk.read_events(response)
        self._values = [event.json() for event in self.events]
        self._gone: set[int] = set()
        self.answer = Answer()
        for event in self.live():
            adapter.read(event, self.answer)

    def live(self) -> list[Object]:
        """The events that are left. A body that is one JSON array is a stream of its items."""
        return [
            event
            for value in self._values
            for event in (value if isinstance(value, list) else [value])
            if isinstance(event, dict) and id(event) not in self._gone
        ]

    def position(self, node: Object) -> int:
        """The index of the event that holds `node`."""
        return next(i for i, v in enumerate(self._values) if any(o is node for o in objects(v)))

    def remove(self, nodes: list[Object]) -> None:
        self._gone.update(map(id, nodes))
        remove({"events": self.live()}, nodes)

    def write(self, stop: int | None = None) -> sdk.Response:
        kept = []
        for event, value in zip(self.events[:stop], self._values, strict=False):
            edited = event if value is None else event.with_json(value)
            may_go = edited is not event and event.framing != "whole" and isinstance(value, dict)
            if id(value) not in self._gone and not (may_go and self._adapter.hollow(value)):
                kept.append(edited)
        return self._response if kept == self.events else sdk.write_events(self._response, kept)


def host_and_path(url: str) -> tuple[str, str]:
    """The host, with any port, and the path of `url`, however malformed it is."""
    found = _URL.match(url)
    assert found  # Every part of the pattern is optional.
    return found[1] or "", found[2]


def text_of(content: Any) -> str:
    """The text in a message's content: a string, or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (string(p, "text") for p in children({"": content}, ""))))


def tool_result(link: Link, content: Any, *, name: str = "", error: bool = False) -> sdk.ToolResult:
    """A result, which is an error if its protocol says so or if it reads like one."""
    text = sdk.dump_json(content).decode() if isinstance(content, dict) else text_of(content)
    return sdk.ToolResult(
        content=content,
        id=link.id or None,
        name=name or None,
        error=error or bool(_FAILED.match(text)) or text.endswith(_RETRY),
    )
