"""OpenAI's Chat Completions, which most gateways and local servers also speak."""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import attrs

from failarium import sdk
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
    close_gap,
    number,
    objects,
    string,
)
from failarium_plugins.adapters._texts import as_text, drop_annotations
from failarium_plugins.adapters._tools import ANY_OBJECT, function_of, read_tool, spell_function


class OpenAIChat(BuiltInAdapter):
    """`POST .../chat/completions`, whole or as server-sent events."""

    endpoint = re.compile(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions/?$")
    volatile = frozenset(
        {"metadata", "prompt_cache_key", "safety_identifier", "store", "stream_options", "user"}
    )

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        return self.has_roles(body)  # A server with one model needs no name for it.

    def links(self, message: Object) -> Iterator[sdk.Link]:
        if message.get("role") in ("tool", "function"):
            yield sdk.Link(message, message, "tool_call_id", True)
        elif "tool_calls" in message or "function_call" in message:
            for call in _calls(message):
                yield sdk.Link(call, call, "id", False)

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return (link.node, "content") if link.is_result else _function(link.node)

    def spell(self, message: sdk.Message) -> list[Object]:
        items = [self.spell_result(result) for result in message.results]
        if message.calls:
            calls = [self.spell_call(call) for call in message.calls]
            items.append({"role": "assistant", "content": message.text, "tool_calls": calls})
        elif message.text or not items:
            items.append({"role": message.role, "content": message.text})
        return items

    def spell_call(self, call: sdk.ToolCall) -> Object:
        function = {"name": call.name, "arguments": arguments_text(call)}
        return {"id": call.id, "type": "function", "function": function}

    def spell_result(self, result: sdk.ToolResult) -> Object:
        return {"role": "tool", "tool_call_id": result.id, "content": as_text(result.content)}

    def join(self, items: list[Object]) -> list[Object]:
        if not self.by_model(items[0]):
            return sorted(items, key=lambda item: item.get("role") not in ("tool", "function"))
        first, *rest = items
        for item in rest:
            if children(first, "content") and item["content"]:
                append(first, "content", {"type": "text", "text": item["content"]})
            elif item["content"]:
                first["content"] = item["content"]
            for call in children(item, "tool_calls"):
                append(first, "tool_calls", call)
        return [first]

    def add_system(self, body: Object, text: str) -> None:
        body[self.history].insert(0, {"role": "system", "content": text})

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for node in children(body, "tools") + children(body, "functions"):
            hosted = string(node, "type") not in ("", "function", "custom")
            yield read_tool(node, hosted=hosted), node
        if isinstance(body.get("web_search_options"), dict):
            yield sdk.ToolDefinition(name="web_search", hosted=True), body["web_search_options"]

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        function = spell_function(tool, "parameters")
        return append(body, "tools", {"type": "function", "function": function})

    def output_schema(self, body: Object) -> Any:
        wanted = child(body, "response_format")
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        return child(wanted, "json_schema", "schema") or dict(ANY_OBJECT)

    def set_output_schema(self, body: Object, schema: Any) -> None:
        named = child(body.pop("response_format", None), "json_schema") or {"name": "output"}
        if schema == ANY_OBJECT:
            body["response_format"] = {"type": "json_object"}
        elif schema is not None:
            named["schema"] = schema
            body["response_format"] = {"type": "json_schema", "json_schema": named}

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        calls = [
            self.spell_call(attrs.evolve(call, id=call.id or new_id("call_", request, n)))
            for n, call in enumerate(answer.calls)
        ]
        message: Object = {"role": "assistant", "content": answer.text or (None if calls else "")}
        finish = "tool_calls" if calls else "stop"
        head = {"id": new_id("chatcmpl-", request), "created": CREATED, "model": asked.model}
        spent = answer.usage or sdk.Usage()
        usage = {
            "prompt_tokens": spent.input_tokens,
            "completion_tokens": spent.output_tokens,
            "total_tokens": spent.input_tokens + spent.output_tokens,
        }
        if not asked.stream:
            message |= {"tool_calls": calls} if calls else {}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            whole = {"object": "chat.completion", "choices": choices, "usage": usage}
            return json_response(head | whole)
        deltas = [message, *({"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls))]
        chunks: list[Object] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
            for delta in [*deltas, {}]
        ]
        if child(sdk.load_json(request.body), "stream_options").get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        head["object"] = "chat.completion.chunk"
        return sse_response((head | chunk for chunk in chunks), end=b"data: [DONE]\n\n")

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        answer.count(child(event, "usage"), ("prompt_tokens",), ("completion_tokens",))
        for choice in children(event, "choices"):
            which = number(choice, "index")
            delta, message = child(choice, "delta"), child(choice, "message")
            if which == 0:
                answer.text().add_piece(delta, "content")
                _read_content(message, answer)
            for node in _calls(message):
                function, arguments = _function(node)
                answer.add_whole_call(node, function, arguments, string(node, "id"), as_text=True)
            for fragment in _calls(delta):
                _read_fragment(fragment, answer.call(_key(which, fragment, answer)))

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        choices = [choice for event in answer.events for choice in children(event, "choices")]
        dropped = call.nodes[0]
        own = next(c for c in choices if any(node is dropped for node in objects(c)))
        choices = [c for c in choices if number(c, "index") == number(own, "index")]
        super().drop_call(answer, call)
        messages = [_message(choice) for choice in choices]
        for message in messages:
            forget_no_calls(message)
        left = [node for message in messages for node in _calls(message)]
        close_gap(left, "index", dropped.get("index"))
        if left:
            _pass_signature(dropped, left[0])
            return
        for choice in choices:
            if choice.get("finish_reason") in ("tool_calls", "function_call"):
                choice["finish_reason"] = "stop"
        if not any(message.get("content") for message in messages):
            messages[0]["content"] = ""  # Only a message with calls may have no content.

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        for choice in (choice for event in answer.events for choice in children(event, "choices")):
            if number(choice, "index") != 0:
                continue
            message = _message(choice)
            drop_annotations(message)
            if choice.get("logprobs"):
                choice["logprobs"] = None
            parts = children(message, "content")
            if parts:
                message["content"] = [part for part in parts if part.get("text") != ""] or ""

    def restore(self, body: Object, original: Object) -> None:
        firsts: dict[str, Object] = {}  # for each call's id, the first call of its message
        for calls in map(_calls, children(original, self.history)):
            firsts |= {string(call, "id"): calls[0] for call in calls}
        for item in children(body, self.history):
            for call in _calls(item)[:1]:
                _pass_signature(firsts.get(string(call, "id"), {}), call)
        mention_json(self, body, original, lambda request: child(request, "response_format"))

    def is_empty(self, event: Object) -> bool:
        return not event.get("usage") and not any(
            choice.get("finish_reason") or any(child(choice, "delta").values())
            for choice in children(event, "choices")
        )


def mention_json(
    adapter: BuiltInAdapter, body: Object, original: Object, format_of: Callable[[Object], Object]
) -> None:
    """Keep the word JSON in the messages of an edited request: JSON mode is refused without it."""

    def lacks_it(request: Object) -> bool:
        if format_of(request).get("type") != "json_object":
            return False
        return b"json" not in sdk.dump_json(request.get(adapter.history)).lower()

    if lacks_it(body) and not lacks_it(original):
        body[adapter.history] = [{"role": "system", "content": "JSON"}, *adapter.items(body)]


def _message(choice: Object) -> Object:
    return child(choice, "message") or child(choice, "delta")


def _pass_signature(was_first: Object, first: Object) -> None:
    """Gemini, in this protocol, signs the first of parallel calls and refuses them unsigned."""
    if "extra_content" in was_first:
        first.setdefault("extra_content", was_first["extra_content"])


def forget_no_calls(message: Object) -> None:
    """Remove an empty list of calls, which providers refuse in a history."""
    if message.get("tool_calls") == []:
        del message["tool_calls"]


def _calls(message: Object) -> list[Object]:
    legacy = child(message, "function_call")  # Some servers send a blank one with every answer.
    return children(message, "tool_calls") or ([legacy] if any(legacy.values()) else [])


def _function(node: Object) -> tuple[Object, str]:
    """The object that has a call's name, and the key of the arguments in it."""
    function = function_of(node)
    return function, "input" if function is node.get("custom") else "arguments"


def _read_content(message: Object, answer: sdk.AnswerParts) -> None:
    if isinstance(message.get("content"), str):
        answer.text().add_copy(message, "content")
    for index, part in enumerate(children(message, "content")):
        answer.text(index).add_copy(part, "text")


def _key(choice: int, fragment: Object, answer: sdk.AnswerParts) -> Hashable:
    """Which call a fragment belongs to. Some servers send no index, or the same one for all."""
    place = (choice, number(fragment, "index", -1))
    id = string(fragment, "id")
    for key, call in reversed(answer.calls.items()):
        if isinstance(key, tuple) and key[0] == choice:
            here = place in (key[:2], (choice, -1))
            named_anew = id and call.id not in ("", id) and _function(fragment)[0].get("name")
            if here and not named_anew:
                return key
    return (*place, len(answer.calls))


def _read_fragment(fragment: Object, call: sdk.CallParts) -> None:
    function, arguments = _function(fragment)
    call.id = call.id or string(fragment, "id")
    call.nodes.append(fragment)
    if function.get("name"):
        call.name.add_copy(function, "name")
    if isinstance(function.get(arguments), str):
        opens = fragment.get("id") or function.get("name")
        call.arguments.add_piece(function, arguments, None if opens else fragment)
    else:
        call.arguments.add_copy(function, arguments)
