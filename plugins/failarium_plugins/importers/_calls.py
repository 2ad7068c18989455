"""A model's or a tool's call, from the places where a span may hold its input and output."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import attrs

from failarium import sdk
from failarium_plugins.importers._messages import MessageReader, Role
from failarium_plugins.importers._values import as_object, literal, pick, word


def model_call(
    span: sdk.TracedCall,
    *,
    model: str,
    inputs: Iterable[Any],
    outputs: Iterable[Any],
    tools: Iterable[Any],
    usage: sdk.Usage | None,
    setting: str,
    system: Any = None,
) -> sdk.TracedCall:
    """`span` with its request and answer. `setting` says how to have content kept."""
    asked, answered = _fullest(inputs, "user"), _fullest(outputs, "assistant")
    instructions = MessageReader("system")
    instructions.read(system)
    for definitions in tools:
        asked.read_tools(definitions)
    leading = list(takewhile(lambda message: message.role == "system", asked.messages))
    texts = dict.fromkeys(message.text for message in [*leading, *instructions.messages])
    conversation = sdk.Conversation(
        model=model,
        system="\n".join(texts),
        messages=tuple(asked.messages[len(leading) :]),
        tools=tuple(asked.tools.values()),
    )
    # Some senders give the whole history back, with the answer at its end.
    said = next((m for m in reversed(answered.messages) if m.role == "assistant"), None)
    answer = sdk.Answer(text=said.text, calls=said.calls, usage=usage) if said else None
    missing = [*asked.missing, *answered.missing]
    if not asked.messages or (answer is None and span.error is None):
        lost = "a model's answer" if asked.messages else "the messages of a model call"
        missing.append(f"{lost}; {setting}")
    return attrs.evolve(span, request=conversation, response=answer, missing=tuple(missing))


def _fullest(copies: Iterable[Any], role: Role) -> MessageReader:
    """Of a span's copies of the same messages, the first that lost no call, result or answer."""
    readers = [MessageReader(role)]
    for copy in copies:
        if copy:
            readers.append(MessageReader(role))
            readers[-1].read(copy)

    def fullness(reader: MessageReader) -> tuple[int, int, bool]:
        links = sum(len(message.calls) + len(message.results) for message in reader.messages)
        answers = sum(message.role == "assistant" for message in reader.messages)
        return links, answers if role == "user" else 0, bool(reader.messages or reader.missing)

    best = max(readers, key=fullness)
    for reader in readers:
        best.tools = reader.tools | best.tools
    return best


def tool_call(
    span: sdk.TracedCall, *, name: str, id: str, arguments: Any, output: Any
) -> sdk.TracedCall:
    """`span` with the call and its result."""
    arguments = literal(arguments)
    if isinstance(arguments, dict) and arguments.keys() >= {"args", "kwargs"}:
        arguments = arguments["kwargs"]  # A decorator has logged the Python call.
    message = tool_message(output)
    if message:
        id, output = id or word(message, "tool_call_id"), message.get("content")
    return attrs.evolve(
        span,
        request=sdk.ToolCall(name=name, arguments=arguments, id=id or None),
        response=None if output is None else sdk.ToolResult(content=output),
    )


def tool_message(output: Any) -> dict[str, Any]:
    """The `ToolMessage` in which LangChain has wrapped a result, if it has."""
    node = as_object(output)
    node = as_object(pick(node, "kwargs", "data")) or node
    return node if "tool_call_id" in node and "content" in node else {}
