"""OpenAI's Responses API."""

import re
from collections.abc import Hashable, Iterator

from failarium import sdk
from failarium_plugins.adapters._answer import Answer, AnswerCall, Spread, close_gap
from failarium_plugins.adapters._json import Object, child, children, number, string
from failarium_plugins.adapters._model import Link, ModelAdapter, tool_result
from failarium_plugins.adapters.openai_chat import OpenAIChat

_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
"""Where each type of call keeps what it was given."""

_MOST_PARALLEL = 32


class OpenAIResponses(ModelAdapter):
    """`POST .../responses`, whole or as server-sent events."""

    endpoint = re.compile(r"/responses/?$")
    history = "input"
    volatile = OpenAIChat.volatile | {"client_metadata"}

    def accepts(self, body: Object) -> bool:
        return not body.keys().isdisjoint({"input", "previous_response_id", "prompt", "model"})

    def links(self, message: Object) -> Iterator[Link]:
        if "call_id" in message:
            yield Link(message, message, "call_id", string(message, "type").endswith("_output"))

    def result(self, link: Link) -> sdk.ToolResult:
        return tool_result(link, link.node.get("output"), error=link.node.get("status") == "failed")

    def by_model(self, message: Object) -> bool:
        kind = string(message, "type")
        return super().by_model(message) or kind == "reasoning" or kind.endswith("_call")

    def _results(self, messages: list[Object]) -> Iterator[sdk.ToolResult]:
        # Parallel calls may each be followed by their output, which looks just like several
        # turns. Only a message or reasoning from the model is sure to begin a turn.
        recent = messages[-max(len(self._since_answer(messages)), 2 * _MOST_PARALLEL) :]
        return super()._results([m for m in recent if not string(m, "type").endswith("_call")])

    def _quoted(self, body: Object, messages: list[Object]) -> dict[str, bool]:
        quoted, previous = super()._quoted(body, messages), string(body, "previous_response_id")
        if previous or body.get("conversation"):  # The provider has the calls.
            return dict.fromkeys(filter(None, [previous, *quoted]), False)
        return quoted

    def read(self, event: Object, answer: Answer) -> None:
        whole = child(event, "response") or event
        answer.id = answer.id or string(whole, "id")
        answer.count(child(whole, "usage"), ("input_tokens",), ("output_tokens",))
        for position, item in enumerate(children(whole, "output")):
            _read_item(item, _key(item, position, answer), answer, done=True)
        if "output_index" not in event:
            return
        index, kind = number(event, "output_index"), string(event, "type")
        done = kind.endswith(".done")
        _read_item(child(event, "item"), index, answer, done=done)
        if call := answer.calls.get(index):
            call.nodes.append(event)
            if re.search(r"_(?:arguments|input|code)\.", kind):
                _read_value(event, _arguments_key(event), call.arguments, done=done)
            if event.get("name"):
                call.name.add_copy(event, "name")
        elif ".output_text." in kind or child(event, "part").get("type") == "output_text":
            text = answer.text((index, number(event, "content_index")))
            _read_value(child(event, "part") or event, "text", text, done=done)

    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        close_gap(events, "output_index", _output_index(dropped))


def _key(item: Object, position: int, answer: Answer) -> Hashable:
    """The index under which an item was streamed, which gaps may have set apart from `position`."""
    id = _id(item)
    twins = [key for key, call in answer.calls.items() if call.id == id]
    return twins[0] if len(twins) == 1 and _output_index(answer.calls[twins[0]]) else position


def _output_index(call: AnswerCall) -> int | None:
    return next((number(n, "output_index") for n in call.nodes if "output_index" in n), None)


def _id(item: Object) -> str:
    return string(item, "call_id") or string(item, "id")


def _arguments_key(node: Object) -> str:
    return next((key for key in _ARGUMENTS if key in node), "arguments")


def _read_item(item: Object, index: Hashable, answer: Answer, *, done: bool) -> None:
    kind = string(item, "type")
    if kind.endswith("_call"):
        call = answer.call(index)
        call.id, call.kind = _id(item), kind.removesuffix("_call")
        call.nodes.append(item)
        call.name.add_copy(item, "name")
        _read_value(item, _arguments_key(item), call.arguments, done=done)
    for position, part in enumerate(children(item, "content")):
        if part.get("type") == "output_text":
            _read_value(part, "text", answer.text((index, position)), done=done)


def _read_value(node: Object, key: str, value: Spread, *, done: bool) -> None:
    if done:
        value.add_copy(node, key)
    else:
        value.add_piece(node, key)
        value.add_piece(node, "delta", node)
