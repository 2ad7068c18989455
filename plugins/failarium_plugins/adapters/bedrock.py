"""Amazon Bedrock's Converse API. Amazon's Nova models speak it through `InvokeModel` too."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import attrs

from failarium import sdk
from failarium_plugins.adapters import _bedrock_edits as edits
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._compose import arguments_of, json_response, new_id
from failarium_plugins.adapters._event_stream import EventStreamFramer, chunk_stream, event_stream
from failarium_plugins.adapters._json import Object, append, child, children, made, number, string
from failarium_plugins.adapters._texts import TextPlace, as_text, text_places
from failarium_plugins.adapters._tools import read_tool, spell_function

_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_RESULT_BLOCKS = {"json", "text", "image", "document", "video", "searchResult"}
_STREAM_SUFFIXES = {"converse": "-stream", "invoke": "-with-response-stream"}


class BedrockConverse(EventStreamFramer, BuiltInAdapter):
    """`POST /model/MODEL/converse`, or `converse-stream` as an AWS event stream."""

    endpoint = re.compile(
        r"/model/(?P<model>.+)/(?:converse|invoke)(?P<stream>-stream|-with-response-stream)?$"
    )
    opens_with_user = True
    about_tools = ()  # `toolConfig` holds the tools themselves here.
    volatile = frozenset({"requestMetadata"})

    def accepts(self, body: Object) -> bool:
        return super().accepts(body) or "promptVariables" in body  # A stored prompt has messages.

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        if _is_invoked(request.url):
            return has_converse_blocks(body) and "anthropic_version" not in body
        is_stored = "promptVariables" in body and string(body, "model").startswith("arn:")
        return is_stored or has_converse_blocks(body) or "//bedrock-runtime" in request.url

    def links(self, message: Object) -> Iterator[sdk.Link]:
        for block in children(message, "content"):
            if call := child(block, "toolUse"):
                yield sdk.Link(block, call, "toolUseId", False)
            elif result := child(block, "toolResult"):
                yield sdk.Link(block, result, "toolUseId", True)

    def own_links(self, items: Iterable[Object]) -> list[sdk.Link]:
        return [
            link
            for item in items
            for link in self.links(item)
            if not (self.by_model(item) if link.is_result else edits.is_hosted(link.holder))
        ]

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return link.holder, "content" if link.is_result else "input"

    def flags_error(self, link: sdk.Link) -> bool:
        return link.holder.get("status") == "error"

    def said(self, message: Object) -> str:
        blocks = (child(b, "guardContent", "text") or b for b in children(message, "content"))
        return "\n".join(filter(None, (string(block, "text") for block in blocks)))

    def is_blank(self, item: Object) -> bool:
        return all("cachePoint" in block for block in children(item, "content"))

    def spell(self, message: sdk.Message) -> list[Object]:
        blocks = [_tool_result(result) for result in message.results]
        if message.text.strip():
            blocks.append({"text": message.text})
        blocks += [_tool_use(call, call.id) for call in message.calls]
        return [{"role": message.role, "content": blocks}]

    def join(self, items: list[Object]) -> list[Object]:
        order = {id(link.node): -1 if link.is_result else 1 for link in self.own_links(items)}
        blocks = [block for item in items for block in children(item, "content")]
        items[0]["content"] = sorted(blocks, key=lambda block: order.get(id(block), 0))
        return items[:1]

    def system_field(self, body: Object) -> list[TextPlace]:
        return text_places(body, "system")

    def add_system(self, body: Object, text: str) -> None:
        body["system"] = [{"text": text}, *children(body, "system")]

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for node in children(child(body, "toolConfig"), "tools"):
            if hosted := child(node, "systemTool"):
                yield read_tool(hosted, hosted=True), node
            elif child(node, "toolSpec") and node != edits.NO_TOOL:
                schema = child(node, "toolSpec", "inputSchema").get("json")
                yield attrs.evolve(read_tool(node), parameters=schema), node

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        spec = spell_function(tool, "inputSchema")
        spec["inputSchema"] = {"json": spec["inputSchema"]}
        return append(made(body, "toolConfig"), "tools", {"toolSpec": spec})

    def output_schema(self, body: Object) -> Any:
        wanted = child(body, "outputConfig", "textFormat", "structure", "jsonSchema")
        return sdk.load_json(string(wanted, "schema"))

    def set_output_schema(self, body: Object, schema: Any) -> None:
        old = child(child(body, "outputConfig").pop("textFormat", None), "structure", "jsonSchema")
        if schema is not None:
            structure = {"jsonSchema": old | {"schema": sdk.dump_json(schema).decode()}}
            made(body, "outputConfig")["textFormat"] = {
                "type": "json_schema",
                "structure": structure,
            }

    def set_stream(self, url: str, body: Object, stream: bool) -> str:
        return with_stream(url, stream)

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        blocks: list[Object] = [{"text": answer.text}] if answer.text else []
        for n, call in enumerate(answer.calls):
            blocks.append(_tool_use(call, call.id or new_id("tooluse_", request, n)))
        stop = {"stopReason": "tool_use" if answer.calls else "end_turn"}
        spent = answer.usage or sdk.Usage()
        usage = {
            "inputTokens": spent.input_tokens,
            "outputTokens": spent.output_tokens,
            "totalTokens": spent.input_tokens + spent.output_tokens,
        }
        metadata = {"usage": usage, "metrics": {"latencyMs": 0}}
        if not self.read_request(request).stream:
            message = {"role": "assistant", "content": blocks}
            return json_response({"output": {"message": message}, **stop, **metadata})
        events = [*_stream(blocks), ("messageStop", stop), ("metadata", metadata)]
        if _is_invoked(request.url):
            return chunk_stream({name: value} for name, value in events)
        return event_stream(events)

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        fields = edits.fields_of(event)
        answer.count(child(fields, "usage"), _INPUT_TOKENS, ("outputTokens",))
        for position, block in enumerate(edits.whole_blocks(event)):
            _read_block(block, position, answer)
        index, delta = number(fields, edits.INDEX, -1), child(fields, "delta")
        _read_block(child(fields, "start"), index, answer)
        if call := answer.calls.get(index):
            call.nodes.append(event)
            piece = child(delta, "toolUse")
            if string(piece, "input"):
                call.arguments.forget_copies()
                call.arguments.add_piece(piece, "input", event)
            elif not call.arguments.get():  # A call without arguments has one empty piece.
                call.arguments.add_copy(piece, "input")
        elif result := answer.hosted_results.get(index):
            content = result.content + children(delta, "toolResult")
            answer.hosted_results[index] = attrs.evolve(result, content=content)
        elif "text" in delta:
            answer.text(index).add_piece(delta, "text", event)

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        edits.drop_call(answer, call)

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        edits.mend_text(answer, changed)

    def prune(self, body: Object, original: Object) -> None:
        edits.prune(body, original)

    def restore(self, body: Object, original: Object) -> None:
        edits.restore(body, original)


def has_converse_blocks(body: Object) -> bool:
    """Whether each message has a role and a list of blocks that, unlike others', have no `type`."""
    messages = children(body, "messages")
    lists = all("role" in m and isinstance(m.get("content"), list) for m in messages)
    blocks = [block for message in messages for block in children(message, "content")]
    return lists and bool(blocks) and not any("type" in block for block in blocks)


def with_stream(url: str, stream: bool) -> str:
    """The URL of the same operation, streamed or not."""

    def operation(found: re.Match[str]) -> str:
        return found[1] + (_STREAM_SUFFIXES[found[1]] if stream else "")

    return re.sub(r"(converse|invoke)[a-z-]*(?=\?|$)", operation, url)


def _is_invoked(url: str) -> bool:
    return url.partition("?")[0].rpartition("/")[2].startswith("invoke")


def _read_block(block: Object, index: int, answer: sdk.AnswerParts) -> None:
    """Read a whole block, or the start of a streamed one."""
    if use := child(block, "toolUse"):
        call = answer.calls[index] = sdk.CallParts(id=string(use, "toolUseId"), nodes=[block])
        call.name.add_copy(use, "name")
        call.arguments.add_copy(use, "input")
    elif result := child(block, "toolResult"):
        answer.hosted_results[index] = sdk.ToolResult(
            content=children(result, "content"),
            id=string(result, "toolUseId") or None,
            error=result.get("status") == "error",
        )
    else:
        for part in children(child(block, "citationsContent"), "content") or [block]:
            if "text" in part:
                answer.text(index).add_piece(part, "text")


def _tool_use(call: sdk.ToolCall, id: str | None) -> Object:
    return {"toolUse": {"toolUseId": id, "name": call.name, "input": arguments_of(call)}}


def _tool_result(result: sdk.ToolResult) -> Object:
    content = result.content
    items = content if isinstance(content, list) else []
    if not (items and all(len(child(i)) == 1 and i.keys() <= _RESULT_BLOCKS for i in items)):
        content = [{"json": content} if isinstance(content, dict) else {"text": as_text(content)}]
    status = {"status": "error"} if result.error else {}  # Not all models take a status.
    return {"toolResult": {"toolUseId": result.id, "content": content, **status}}


def _stream(blocks: list[Object]) -> Iterator[tuple[str, Object]]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(blocks):
        at, delta = {edits.INDEX: index}, block
        if use := block.get("toolUse"):
            start = {"toolUseId": use["toolUseId"], "name": use["name"]}
            yield "contentBlockStart", {**at, "start": {"toolUse": start}}
            delta = {"toolUse": {"input": as_text(use["input"])}}
        yield "contentBlockDelta", {**at, "delta": delta}
        yield "contentBlockStop", at
