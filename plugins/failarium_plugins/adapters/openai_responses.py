"""OpenAI's Responses API."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

import attrs

from failarium import sdk
from failarium_plugins.adapters import _responses_edits as edits
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._compose import (
    CREATED,
    arguments_text,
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
from failarium_plugins.adapters._tools import ANY_OBJECT, read_tool, spell_function
from failarium_plugins.adapters.openai_chat import OpenAIChat, mention_json

_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
"""Where each type of call keeps what it was given."""

_OUTCOMES = ("error", "output", "outputs", "result", "results", "tools")
"""Where each type of tool that the provider runs keeps what came of it."""

_MOST_PARALLEL = 32

_ASKS = {"input", "prompt", "instructions", "previous_response_id", "conversation"}
_OWN_FIELDS = {"instructions", "max_output_tokens", "reasoning", "tool_choice", "tools"}
API_ROOT = re.compile(r"(?://[^/]+|/v\d\w*|/openai|/codex|/deployments/[^/]+)/responses/?(?:\?|$)")
"""A survey's responses belong to some resource. A model's stand right under the API's root."""

_RUN_BY_THE_PROGRAM = ("function", "custom", "namespace", "computer", "local_shell", "apply_patch")
"""How the types of the tools that OpenAI does not run begin. Any other counts as hosted."""


class OpenAIResponses(BuiltInAdapter):
    """`POST .../responses`, whole or as server-sent events."""

    endpoint = re.compile(r"/responses/?$")
    history = "input"
    splits_messages = True
    alternates = False
    volatile = OpenAIChat.volatile | {"client_metadata"}

    def accepts(self, body: Object) -> bool:
        return not body.keys().isdisjoint({"input", "previous_response_id", "prompt", "model"})

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        goes_on = string(body, "previous_response_id").startswith("resp_")
        if goes_on or string(child(body, "prompt"), "id").startswith("pmpt_"):
            return True
        if not string(body, "model"):  # A gateway may supply the model.
            items = body.get("input")
            has_roles = isinstance(items, list) and self.has_roles(body)
            return has_roles and bool(API_ROOT.search(request.url))
        if not body.keys() & _ASKS:
            return False
        has_items = any("role" in item for item in children(body, "input"))
        return bool(has_items or body.keys() & _OWN_FIELDS or API_ROOT.search(request.url))

    def links(self, message: Object) -> Iterator[sdk.Link]:
        if "call_id" in message:
            yield sdk.Link(message, message, "call_id", string(message, "type").endswith("_output"))

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return link.node, "output" if link.is_result else _arguments_key(link.node)

    def flags_error(self, link: sdk.Link) -> bool:
        return link.node.get("status") == "failed"

    def by_model(self, message: Object) -> bool:
        kind = string(message, "type")
        return super().by_model(message) or kind == "reasoning" or kind.endswith("_call")

    def latest(self, messages: list[Object]) -> list[Object]:
        # Parallel calls may each be followed by their output, which looks just like several
        # turns. Only a message or reasoning from the model is sure to begin a turn.
        recent = messages[-max(len(super().latest(messages)), 2 * _MOST_PARALLEL) :]
        return super().latest([m for m in recent if not string(m, "type").endswith("_call")])

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        meaning = super().describe(request, response)
        if meaning is None or not edits.is_stored(meaning.key):
            return meaning
        quoted = filter(None, [string(meaning.key, "previous_response_id"), *meaning.quoted])
        return attrs.evolve(meaning, quoted=tuple(dict.fromkeys(quoted)), orphans=())

    def items(self, body: Object) -> list[Object]:
        text = string(body, "input")
        return [{"role": "user", "content": text}] if text else super().items(body)

    def texts(self, item: Object) -> list[TextPlace]:
        return super().texts(item) if "role" in item else []

    def spell(self, message: sdk.Message) -> list[Object]:
        items: list[Object] = [
            {"type": "function_call_output", "call_id": r.id, "output": as_text(r.content)}
            for r in message.results
        ]
        if message.text:
            items.append({"role": message.role, "content": message.text})
        return items + [_function_call(call, call.id) for call in message.calls]

    def join(self, items: list[Object]) -> list[Object]:
        order = {id(link.node): -1 if link.is_result else 1 for link in self.own_links(items)}
        return sorted(items, key=lambda item: order.get(id(item), 0))

    def system_field(self, body: Object) -> list[TextPlace]:
        return text_places(body, "instructions")

    def add_system(self, body: Object, text: str) -> None:
        body["instructions"] = text

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for node in children(body, "tools"):
            kind = string(node, "type")
            if kind == "shell":
                hosted = string(child(node, "environment"), "type") not in ("", "local")
            else:
                hosted = not kind.startswith(_RUN_BY_THE_PROGRAM)
            hosted = hosted and node.get("execution") != "client"
            yield read_tool(node, hosted=hosted, name=string(node, "server_label")), node

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        function = spell_function(tool, "parameters")
        return append(body, "tools", {"type": "function", **function, "strict": False})

    def output_schema(self, body: Object) -> Any:
        wanted = child(body, "text", "format")
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        return child(wanted, "schema") or dict(ANY_OBJECT)

    def set_output_schema(self, body: Object, schema: Any) -> None:
        old = child(child(body, "text").pop("format", None))
        if schema == ANY_OBJECT:
            made(body, "text")["format"] = {"type": "json_object"}
        elif schema is not None:
            new = {"name": "output", **old, "type": "json_schema", "schema": schema}
            made(body, "text")["format"] = new

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        output: list[Object] = []
        if answer.text or not answer.calls:
            part = {"type": "output_text", "text": answer.text, "annotations": []}
            message = {"type": "message", "role": "assistant", "content": [part]}
            output.append(message | {"id": new_id("msg_", request), "status": "completed"})
        for n, call in enumerate(answer.calls):
            item = _function_call(call, call.id or new_id("call_", request, n))
            output.append(item | {"id": new_id("fc_", request, n), "status": "completed"})
        spent = answer.usage or sdk.Usage()
        whole = {
            "id": new_id("resp_", request),
            "object": "response",
            "created_at": CREATED,
            "model": asked.model,
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                **attrs.asdict(spent),
                "total_tokens": spent.input_tokens + spent.output_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }
        if not asked.stream:
            return json_response(whole)
        events = (
            {"type": f"response.{kind}", "sequence_number": n, **fields}
            for n, (kind, fields) in enumerate(_stream(whole))
        )
        return sse_response(events, named=True)

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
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

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        edits.drop_call(answer, call)

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        edits.mend_text(answer, changed)

    def is_blank(self, item: Object) -> bool:
        return item.get("type", "message") == "message" and super().is_blank(item)

    def prune(self, body: Object, original: Object) -> None:
        # A message that is about to go does not count as what some reasoning led to.
        edits.prune(body, original, lambda item: self.by_model(item) and not self.is_blank(item))

    def restore(self, body: Object, original: Object) -> None:
        mention_json(self, body, original, lambda request: child(request, "text", "format"))


def _key(item: Object, position: int, answer: sdk.AnswerParts) -> Hashable:
    """The index under which an item was streamed, which gaps may have set apart from `position`."""
    id = _id(item)
    twins = [key for key, call in answer.calls.items() if call.id == id]
    return twins[0] if len(twins) == 1 and _output_index(answer.calls[twins[0]]) else position


def _output_index(call: sdk.CallParts) -> int | None:
    return next((number(n, "output_index") for n in call.nodes if "output_index" in n), None)


def _id(item: Object) -> str:
    return string(item, "call_id") or string(item, "id")


def _arguments_key(node: Object) -> str:
    return next((key for key in _ARGUMENTS if key in node), "arguments")


def _read_item(item: Object, index: Hashable, answer: sdk.AnswerParts, *, done: bool) -> None:
    kind = string(item, "type")
    if kind.endswith("_call"):
        call = answer.call(index)
        call.id, call.kind = _id(item), kind.removesuffix("_call")
        call.nodes.append(item)
        call.name.add_copy(item, "name")
        _read_value(item, _arguments_key(item), call.arguments, done=done)
    if done:
        _read_hosted_result(item, index, answer)
    for position, part in enumerate(children(item, "content")):
        if part.get("type") == "output_text":
            _read_value(part, "text", answer.text((index, position)), done=done)


def _read_hosted_result(item: Object, index: Hashable, answer: sdk.AnswerParts) -> None:
    """A call that the provider ran holds its own result, or is followed by an output."""
    kind, status = string(item, "type"), item.get("status")
    content = next((item[key] for key in _OUTCOMES if item.get(key) is not None), None)
    result = sdk.ToolResult(content=content, error=status == "failed" or bool(item.get("error")))
    if kind.endswith("_output"):
        before = answer.calls.get(index - 1) if isinstance(index, int) else None
        id = string(item, "call_id") or (before.id if before else "")  # A tool search has none.
        if id:
            answer.hosted_results[id] = attrs.evolve(result, id=id)
    elif kind.endswith("_call") and not kind.startswith(_RUN_BY_THE_PROGRAM):
        id = "" if item.get("call_id") else string(item, "id")
        if id and (content is not None or status in ("completed", "failed")):
            answer.hosted_results.setdefault(id, attrs.evolve(result, id=id))


def _read_value(node: Object, key: str, value: sdk.ValueParts, *, done: bool) -> None:
    if done:
        value.add_copy(node, key)
    else:
        value.add_piece(node, key)
        value.add_piece(node, "delta", node)


def _function_call(call: sdk.ToolCall, id: str | None) -> Object:
    arguments = arguments_text(call)
    return {"type": "function_call", "call_id": id, "name": call.name, "arguments": arguments}


def _stream(whole: Object) -> Iterator[tuple[str, Object]]:
    """The kind and the fields of each event that streams a response."""
    begun: Object = whole | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(whole["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty: Object = {"content": []} if "content" in item else {"arguments": ""}
        added = item | empty | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": added}
        if "content" in item:
            (part,) = item["content"]
            at["content_index"] = 0
            yield "content_part.added", at | {"part": part | {"text": ""}}
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        else:
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | call
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}
