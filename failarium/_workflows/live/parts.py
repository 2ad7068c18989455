"""The parts of a request that may be to blame, and a request without some of them."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import attrs

from failarium._traffic import differences
from failarium.sdk._conversation import Conversation, Message, ToolDefinition
from failarium.sdk._frames import dump_json

CauseKind = Literal["sentence", "message", "tool_result", "tool_definition"]

_SENTENCE = re.compile(
    r"\s*(?:\d+[.)] )?\S.*?"  # An item's number ends nothing, and nor does an abbreviation.
    r"""(?:(?<!\be\.g)(?<!\bi\.e)(?<!\bMr)(?<!\bMs)(?<!\bDr)[.!?]["')\]]*(?=\s)|[。！？]|$)""",
    re.MULTILINE,
)
_NO_RESULT = "(no result)"
"""A call must keep a result, and some providers refuse an empty one."""


class RequestPart(NamedTuple):
    kind: CauseKind
    text: str
    role: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        """It is the same in another run, which has other times and ids."""
        return self.kind, self.role, differences.without_volatile(self.text)


def parts_of(conversation: Conversation, *, with_answers: bool) -> list[RequestPart]:
    """All that can be left out. The user's task cannot: leaving it out would "fix" anything."""
    found = [RequestPart("sentence", text.strip()) for text in _sentences(conversation.system)]
    task = _task(conversation)
    for at, message in enumerate(conversation.messages):
        if message.role == "system":
            found += [RequestPart("sentence", text.strip()) for text in _sentences(message.text)]
        elif message.text.strip() and at not in task and (with_answers or message.role == "user"):
            found.append(RequestPart("message", message.text, message.role))
        found += [_result(result.content) for result in message.results]
    found += [RequestPart("tool_definition", _definition(tool)) for tool in conversation.tools]
    return list({part.key: part for part in found}.values())


def without(parts: Collection[RequestPart], conversation: Conversation) -> Conversation:
    """`conversation` less these parts, wherever it has them."""
    gone, task = {part.key for part in parts}, _task(conversation)

    def instructions(text: str) -> str:
        kept = [s for s in _sentences(text) if RequestPart("sentence", s.strip()).key not in gone]
        return text if len(kept) == len(_sentences(text)) else "".join(kept).strip()

    def messages() -> Iterator[Message]:
        for at, message in enumerate(conversation.messages):
            text = instructions(message.text) if message.role == "system" else message.text
            if at not in task and RequestPart("message", text, message.role).key in gone:
                text = ""
            results = tuple(
                attrs.evolve(r, content=_NO_RESULT) if _result(r.content).key in gone else r
                for r in message.results
            )
            if text or results or message.calls or not message.text:
                yield attrs.evolve(message, text=text, results=results)

    tools = conversation.tools
    return attrs.evolve(
        conversation,
        system=instructions(conversation.system),
        messages=tuple(messages()),
        tools=tuple(
            t for t in tools if RequestPart("tool_definition", _definition(t)).key not in gone
        ),
    )


def _task(conversation: Conversation) -> list[int]:
    """The places of the first and the last thing that the user said."""
    said = [at for at, m in enumerate(conversation.messages) if m.role == "user" and m.text.strip()]
    return said[:1] + said[-1:]


def _sentences(text: str) -> list[str]:
    """Each with the space before it. A line's end ends a sentence too."""
    return _SENTENCE.findall(text)


def _result(content: Any) -> RequestPart:
    return RequestPart(
        "tool_result", content if isinstance(content, str) else dump_json(content).decode()
    )


def _definition(tool: ToolDefinition) -> str:
    return f"{tool.name}: {tool.description}" if tool.description else tool.name
