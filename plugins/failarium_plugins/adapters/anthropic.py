"""Anthropic's Messages API."""

import re
from collections.abc import Hashable, Iterator

from failarium import sdk
from failarium_plugins.adapters._answer import Answer, AnswerCall, close_gap
from failarium_plugins.adapters._json import Object, child, children, number, string
from failarium_plugins.adapters._model import Link, ModelAdapter, tool_result

_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicMessages(ModelAdapter):
    """`POST .../messages`, or Vertex AI's `:rawPredict`, whole or as server-sent events."""

    endpoint = re.compile(
        r"/messages/?$|/anthropic/models/(?P<model>(?!count-tokens)[^/]+):(?:r|streamR)awPredict$"
    )
    volatile = frozenset({"metadata"})

    def links(self, message: Object) -> Iterator[Link]:
        for block in children(message, "content"):
            kind = string(block, "type")
            if kind.endswith("tool_use"):
                yield Link(block, block, "id", False)
            elif kind.endswith("tool_result"):
                yield Link(block, block, "tool_use_id", True)

    def result(self, link: Link) -> sdk.ToolResult:
        return tool_result(link, link.node.get("content"), error=link.node.get("is_error") is True)

    def read(self, event: Object, answer: Answer) -> None:
        for message in (child(event, "message"), event):
            answer.count(child(message, "usage"), _INPUT_TOKENS, ("output_tokens",))
            for position, block in enumerate(children(message, "content")):
                _read_block(block, position, answer)
        index = number(event, "index", -1)
        _read_block(child(event, "content_block"), index, answer)
        delta = child(event, "delta")
        if call := answer.calls.get(index):
            call.nodes.append(event)
            if string(delta, "partial_json"):
                call.arguments.copies.clear()  # The block began with a placeholder.
                call.arguments.add_piece(delta, "partial_json", event)
        elif "text" in delta:
            answer.text(index).add_piece(delta, "text", event)

    def mend(self, events: list[Object], dropped: AnswerCall, *, last: bool) -> None:
        close_gap(events, "index", dropped.nodes[-1].get("index"))
        for node in (*events, *(child(event, "delta") for event in events)):
            if last and node.get("stop_reason") == "tool_use":
                node["stop_reason"] = "end_turn"


def _read_block(block: Object, index: Hashable, answer: Answer) -> None:
    kind = string(block, "type")
    if kind == "text":
        answer.text(index).add_piece(block, "text")
    elif kind.endswith("tool_use"):
        call = answer.calls[index] = AnswerCall(id=string(block, "id"), nodes=[block])
        call.name.add_copy(block, "name")
        call.arguments.add_copy(block, "input")
