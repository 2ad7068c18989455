"""Anthropic's Messages API."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import attrs

from failarium import sdk
from failarium_plugins.adapters import _anthropic_edits as edits
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._compose import (
    arguments_of,
    json_response,
    new_id,
    sse_response,
)
from failarium_plugins.adapters._json import (
    Object,
    append,
    child,
    children,
    made,
    number,
    string,
)
from failarium_plugins.adapters._texts import TextPlace, as_text, text_places
from failarium_plugins.adapters._tools import read_tool, spell_function

_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_RUN_BY_THE_PROGRAM = ("custom", "bash_", "text_editor_", "computer_", "memory_")
"""How the types of the tools that Anthropic does not run begin. Any other counts as hosted."""


class AnthropicMessages(BuiltInAdapter):
    """`POST .../messages`, or Vertex AI's `:rawPredict`, whole or as server-sent events."""

    endpoint = re.compile(
        r"/messages/?$|/anthropic/models/(?P<model>(?!count-tokens)[^/]+):(?:r|streamR)awPredict$"
    )
    volatile = frozenset({"metadata"})

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        # On Vertex the model is in the path, and not in the body.
        named = request.header("anthropic-version") or "/anthropic/" in request.url
        shaped = string(body, "model") and ("/v1/messages" in request.url or "max_tokens" in body)
        return bool(named or shaped or "anthropic_version" in body) and self.has_roles(body)

    def links(self, message: Object) -> Iterator[sdk.Link]:
        for block in children(message, "content"):
            kind = string(block, "type")
            if kind.endswith("tool_use"):
                yield sdk.Link(block, block, "id", False)
            elif kind.endswith("tool_result"):
                yield sdk.Link(block, block, "tool_use_id", True)

    def own_links(self, items: Iterable[Object]) -> list[sdk.Link]:
        links = super().own_links(items)
        return [link for link in links if link.node["type"] in ("tool_use", "tool_result")]

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return link.node, "content" if link.is_result else "input"

    def flags_error(self, link: sdk.Link) -> bool:
        return link.node.get("is_error") is True

    def spell(self, message: sdk.Message) -> list[Object]:
        if not (message.calls or message.results):
            return [{"role": message.role, "content": message.text}]
        blocks: list[Object] = [
            {"type": "tool_result", "tool_use_id": result.id, "content": as_text(result.content)}
            | ({"is_error": True} if result.error else {})
            for result in message.results
        ]
        if message.text.strip():
            blocks.append({"type": "text", "text": message.text})
        blocks += [_tool_use(call, call.id) for call in message.calls]
        return [{"role": message.role, "content": blocks}]

    def join(self, items: list[Object]) -> list[Object]:
        blocks: list[Object] = []
        for item in items:
            text = string(item, "content")
            blocks += [{"type": "text", "text": text}] if text else children(item, "content")
        order = {"tool_result": -1, "tool_use": 1}
        items[0]["content"] = sorted(blocks, key=lambda block: order.get(string(block, "type"), 0))
        return items[:1]

    def system_field(self, body: Object) -> list[TextPlace]:
        return text_places(body, "system")

    def add_system(self, body: Object, text: str) -> None:
        body["system"] = text

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for node in children(body, "tools"):
            kind = string(node, "type") or "custom"
            if kind != "mcp_toolset":  # It only configures a server that is listed below.
                yield read_tool(node, hosted=not kind.startswith(_RUN_BY_THE_PROGRAM)), node
        for node in children(body, "mcp_servers"):
            yield read_tool(node, hosted=True), node

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        return append(body, "tools", spell_function(tool, "input_schema"))

    def output_schema(self, body: Object) -> Any:
        return (child(body, "output_config", "format") or child(body, "output_format")).get(
            "schema"
        )

    def set_output_schema(self, body: Object, schema: Any) -> None:
        body.pop("output_format", None)
        child(body, "output_config").pop("format", None)
        if schema is not None:
            made(body, "output_config")["format"] = {"type": "json_schema", "schema": schema}

    def set_stream(self, url: str, body: Object, stream: bool) -> str:
        method = ":streamRawPredict" if stream else ":rawPredict"
        return super().set_stream(re.sub(":(?:r|streamR)awPredict", method, url), body, stream)

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        blocks: list[Object] = [{"type": "text", "text": answer.text}] if answer.text else []
        for n, call in enumerate(answer.calls):
            blocks.append(_tool_use(call, call.id or new_id("toolu_", request, n)))
        message = {
            "id": new_id("msg_", request),
            "type": "message",
            "role": "assistant",
            "model": asked.model,
            "content": blocks,
            "stop_reason": "tool_use" if answer.calls else "end_turn",
            "stop_sequence": None,
            "usage": attrs.asdict(answer.usage or sdk.Usage()),
        }
        return (
            sse_response(_stream(message), named=True) if asked.stream else json_response(message)
        )

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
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
                call.arguments.forget_copies()  # The block began with a placeholder.
                call.arguments.add_piece(delta, "partial_json", event)
        elif "text" in delta:
            answer.text(index).add_piece(delta, "text", event)

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        edits.drop_call(answer, call)

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        edits.drop_empty_text(answer, changed)

    def prune(self, body: Object, original: Object) -> None:
        edits.prune(body, original)

    def restore(self, body: Object, original: Object) -> None:
        edits.restore(body, original)


def _read_block(block: Object, index: Hashable, answer: sdk.AnswerParts) -> None:
    kind = string(block, "type")
    if kind == "text":
        answer.text(index).add_piece(block, "text")
    elif kind.endswith("tool_use"):
        call = answer.calls[index] = sdk.CallParts(id=string(block, "id"), nodes=[block])
        call.name.add_copy(block, "name")
        call.arguments.add_copy(block, "input")
    elif kind.endswith("_tool_result"):
        failed = string(child(block, "content"), "type").endswith("_error")
        answer.hosted_results[index] = sdk.ToolResult(
            content=block.get("content"),
            id=string(block, "tool_use_id") or None,
            error=failed or block.get("is_error") is True,
        )


def _tool_use(call: sdk.ToolCall, id: str | None) -> Object:
    return {"type": "tool_use", "id": id, "name": call.name, "input": arguments_of(call)}


def _stream(message: Object) -> Iterator[Object]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}
