"""What each request to a model adds to those before it.

An agent sends its whole history each time. What follows the model's last message is always new.
Anything earlier is new only if nobody has said it yet, as with examples or a summary.
"""

from collections.abc import Iterator
from typing import Any

from failarium._model.tape import Request
from failarium._report.excerpts import as_text
from failarium._report.said import Said, unwrapped
from failarium._traffic.interpret import Interpreter
from failarium._traffic.turns import Turn
from failarium._util.wording import count, some
from failarium.sdk._adapter import ToolCall, ToolResult
from failarium.sdk._conversation import Conversation, ConversationReader, Message, ToolDefinition
from failarium.sdk._frames import load_json

_MOST_LINES, _MOST_TOOLS = 30, 40


class Additions:
    """Is shown the model's turns in order."""

    def __init__(self, reader: Interpreter) -> None:
        self._reader = reader
        self._known: set[tuple[str, str]] = set()
        self._results: dict[str, tuple[int, str]] = {}
        """For the text of each tool result, the latest turn that got it, and from which tool."""
        self._systems: dict[str, int] = {}
        self.system = ""
        """The system prompt of the latest request."""
        self._tools: dict[str, ToolDefinition] = {}

    def of(self, number: int, turn: Turn, request: Request) -> list[Said]:
        assert turn.meaning
        adapter = self._reader.adapter(request)
        if isinstance(adapter, ConversationReader):
            lines = list(self._added(number, adapter.read_request(request)))
        else:
            lines = [*map(self._result, turn.meaning.results)]
            lines += [Said("user", turn.meaning.prompt)] * bool(turn.meaning.prompt)
        self._known.add(("assistant", turn.meaning.text.strip()))
        self._known.update(map(_call_key, turn.meaning.calls))
        for call in turn.calls:
            if call.delivered:
                self._results[_result_key(call.result)] = number, call.tool
        if (more := len(lines) - _MOST_LINES) > 0:
            half = _MOST_LINES // 2
            lines[half:-half] = [Said("note", f"{count(more, 'more message')} left out")]
        return lines or [Said("note", "The request adds no text.")]

    def _added(self, number: int, conversation: Conversation) -> Iterator[Said]:
        yield from self._system_change(number, conversation.system)
        yield from self._tools_change({tool.name: tool for tool in conversation.tools})
        messages = conversation.messages
        last = max((at for at, m in enumerate(messages) if m.role == "assistant"), default=-1)
        for at, message in enumerate(messages):
            yield from self._new_in(message, is_latest=at > last)

    def _new_in(self, message: Message, *, is_latest: bool) -> Iterator[Said]:
        for result in message.results:
            if self._is_new(("result", _result_key(result.content))) or is_latest:
                yield self._result(result)
        text = message.text.strip()
        if text and (self._is_new((message.role, text)) or is_latest):
            is_forged = message.role == "assistant"
            yield Said("sent", text, "as the model's:") if is_forged else Said(message.role, text)
        for call in message.calls:
            if self._is_new(_call_key(call)):
                yield Said("sent", call.arguments or "", f"as the model's call of {call.name}:")

    def _is_new(self, key: tuple[str, str]) -> bool:
        is_new = key not in self._known
        self._known.add(key)
        return is_new

    def _result(self, result: ToolResult) -> Said:
        content = unwrapped(result.content)
        if (origin := self._results.get(_result_key(result.content))) is None:
            return Said("sent", content, f"result of {result.name or 'a tool'}:")
        return Said("sent", content, f"result of {origin[1]}:", repeats=origin[0])

    def _system_change(self, number: int, system: str) -> Iterator[Said]:
        before, self.system = self.system, system
        first = self._systems.setdefault(system, number)
        if system == before:
            return
        old, new = (dict.fromkeys(text.splitlines()) for text in (before, system))
        changes = [f"- {line}" for line in old if line not in new]
        changes += [f"+ {line}" for line in new if line not in old]
        if not system:
            yield Said("note", "This request has no system prompt.")
        elif first != number:
            yield Said("system", system, "again:", repeats=first)
        elif 0 < len(changes) < len(new):
            yield Said("system", "\n".join(["", *changes]), "changed lines:")
        else:
            yield Said("system", system, "now:" * bool(before))

    def _tools_change(self, tools: dict[str, ToolDefinition]) -> Iterator[Said]:
        before, self._tools = self._tools, tools
        groups = {
            "added" if before else "offered": [name for name in tools if name not in before],
            "removed": [name for name in before if name not in tools],
            "changed": [name for name, tool in tools.items() if before.get(name, tool) != tool],
        }
        said = [f"{verb} {some(names, _MOST_TOOLS)}" for verb, names in groups.items() if names]
        if said:
            yield Said("tools", "; ".join(said))


def _call_key(call: ToolCall) -> tuple[str, str]:
    return f"call of {call.name}", as_text(call.arguments or {})


def _result_key(content: Any) -> str:
    """A program may write a tool's JSON out anew, in its own spacing."""
    value = unwrapped(content)
    return as_text(load_json(value, value) if isinstance(value, str) else value)
