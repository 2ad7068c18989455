"""Google's Gemini API, on its own or on Vertex AI."""

import base64
import copy
import re
from collections.abc import Hashable, Iterator
from typing import Any

import attrs

from failarium import sdk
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
    objects,
    string,
)
from failarium_plugins.adapters._texts import TextPlace, text_places
from failarium_plugins.adapters._tools import ANY_OBJECT, read_tool, spell_function

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
"""What Google accepts as the signature of a call that no Gemini model made."""
_SIGNATURES = ("thoughtSignature", "thought_signature")
_SCHEMAS = ("responseJsonSchema", "responseSchema")
_HOSTED_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_CODE_TOOL = "code_execution"


class Gemini(BuiltInAdapter):
    """`POST .../MODEL:generateContent`, or its stream as server-sent events or a JSON array."""

    endpoint = re.compile(r"/(?P<model>[^/]+):(?:g|(?P<stream>stream)G)enerateContent$")
    history = "contents"
    blocks = "parts"
    needs_ids = False
    opens_with_user = True
    volatile = frozenset({"labels"})
    minted = re.compile("")  # Ids are optional, so clients put in what they like.

    def accepts(self, body: Object) -> bool:
        return "contents" in body  # A single message need not be in a list.

    def links(self, message: Object) -> Iterator[sdk.Link]:
        for part in children(message, "parts"):
            # Requests may spell a field either way.
            if call := child(part, "functionCall") or child(part, "function_call"):
                yield sdk.Link(part, call, "id", False)
            elif result := child(part, "functionResponse") or child(part, "function_response"):
                yield sdk.Link(part, result, "id", True)

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return link.holder, "response" if link.is_result else "args"

    def flags_error(self, link: sdk.Link) -> bool:
        return bool(child(link.holder, "response").get("error"))

    def items(self, body: Object) -> list[Object]:
        alone = child(body, "contents")
        return [alone] if alone else super().items(body)

    def spell(self, message: sdk.Message) -> list[Object]:
        parts: list[Object] = []
        for result in message.results:
            response = result.content
            if not isinstance(response, dict):
                response = {"error" if result.error else "output": response}
            named = {"name": result.name, "response": response}
            parts.append({"functionResponse": _with_id(named, result.id)})
        role = "model" if message.role == "assistant" else "user"
        return [{"role": role, "parts": parts + _parts(message.text, message.calls)}]

    def join(self, items: list[Object]) -> list[Object]:
        order = {id(link.node): -1 if link.is_result else 1 for link in self.own_links(items)}
        parts = [part for item in items for part in children(item, "parts")]
        items[0]["parts"] = sorted(parts, key=lambda part: order.get(id(part), 0))
        return items[:1]

    def system_field(self, body: Object) -> list[TextPlace]:
        return text_places(child(body, _spelled(body, "systemInstruction")), "parts")

    def add_system(self, body: Object, text: str) -> None:
        body[_spelled(body, "systemInstruction")] = {"parts": [{"text": text}]}

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for entry in children(body, "tools") or [child(body, "tools")]:
            for key, value in entry.items():
                if key == _spelled(entry, "functionDeclarations"):
                    yield from ((_function(node), node) for node in children(entry, key))
                    continue
                hosted = key != _spelled(entry, "computerUse")
                for node in [value] if isinstance(value, dict) else children(entry, key):
                    yield read_tool(node, hosted=hosted, name=key), node

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        if child(body, "tools"):
            body["tools"] = [body["tools"]]
        entries = (e for e in children(body, "tools") if _spelled(e, "functionDeclarations") in e)
        entry = next(entries, None) or append(body, "tools", {})
        function = spell_function(tool, "parametersJsonSchema")
        return append(entry, _spelled(entry, "functionDeclarations"), function)

    def output_schema(self, body: Object) -> Any:
        config = child(body, _spelled(body, "generationConfig"))
        schema, older = (child(config, _spelled(config, key)) for key in _SCHEMAS)
        is_json = config.get(_spelled(config, "responseMimeType")) == "application/json"
        return (schema or _json_schema(older) or dict(ANY_OBJECT)) if is_json else None

    def set_output_schema(self, body: Object, schema: Any) -> None:
        config = made(body, _spelled(body, "generationConfig"))
        for key in ("responseMimeType", *_SCHEMAS):
            config.pop(_spelled(config, key), None)
        if schema is not None:
            config["responseMimeType"] = "application/json"
        if schema not in (None, ANY_OBJECT):
            config["responseJsonSchema"] = schema

    def set_stream(self, url: str, body: Object, stream: bool) -> str:
        address, _, query = url.partition("?")
        method = ":streamGenerateContent" if stream else ":generateContent"
        address = re.sub(":(?:g|streamG)enerateContent$", method, address)
        fields = [field for field in query.split("&") if field not in ("", "alt=sse")]
        query = "&".join(["alt=sse", *fields] if stream else fields)
        return f"{address}?{query}" if query else address

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        content = {"role": "model", "parts": _parts(answer.text, answer.calls) or [{"text": ""}]}
        whole: Object = {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "modelVersion": asked.model,
            "responseId": new_id("", request),
        }
        if answer.usage:
            whole["usageMetadata"] = {
                "promptTokenCount": answer.usage.input_tokens,
                "candidatesTokenCount": answer.usage.output_tokens,
                "totalTokenCount": answer.usage.input_tokens + answer.usage.output_tokens,
            }
        if not asked.stream:
            return json_response(whole)
        is_sse = "alt=sse" in request.url.partition("?")[2].split("&")
        return sse_response([whole]) if is_sse else json_response([whole])

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        inputs = ("promptTokenCount", "toolUsePromptTokenCount")
        outputs = ("candidatesTokenCount", "thoughtsTokenCount")
        answer.count(child(event, "usageMetadata"), inputs, outputs)
        for candidate in children(event, "candidates"):
            for part in children(child(candidate, "content"), "parts"):
                if call := child(part, "functionCall"):
                    answer.add_whole_call(part, call, "args", string(call, "id"))
                elif not part.keys().isdisjoint(_HOSTED_PARTS):
                    _read_hosted(part, answer)
                elif not part.get("thought") and number(candidate, "index") == 0:
                    answer.text().add_piece(part, "text", None if _signature(part) else part)

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        super().drop_call(answer, call)
        # Only the first of parallel calls is signed, and Gemini 3 refuses them without that.
        parts = (left.nodes[0] for left in answer.calls.values())
        first = next((part for part in parts if "functionCall" in part), None)
        if first and "functionCall" in call.nodes[0] and not _signature(first):
            first.update(_signature(call.nodes[0]))
        _end_with_parts(answer)

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        for candidate in _candidates(answer):
            # These give offsets into the text.
            candidate.pop("citationMetadata", None)
            child(candidate, "groundingMetadata").pop("groundingSupports", None)
        _end_with_parts(answer)

    def restore(self, body: Object, original: Object) -> None:
        def calls(item: Object) -> list[sdk.Link]:
            return [link for link in self.links(item) if not link.is_result]

        steps = [step for step in map(calls, self.items(original)) if step]
        signed = [step for step in steps if _signature(step[0].node)]
        for item in self.items(body) if signed else ():
            for first in calls(item)[:1]:
                if _signature(first.node):
                    continue
                own = (s for s in signed if any(link.holder == first.holder for link in s))
                signature = next((_signature(step[0].node) for step in own), None)
                if signature or not any(step[0].node == first.node for step in steps):
                    first.node.update(signature or {"thoughtSignature": _UNSIGNED})

    def is_empty(self, event: Object) -> bool:
        return not any(
            candidate.get("finishReason")
            or any(any(part.values()) for part in children(child(candidate, "content"), "parts"))
            for candidate in children(event, "candidates")
        )


def _read_hosted(part: Object, answer: sdk.AnswerParts) -> None:
    """Read the call or the result of a tool that Google runs."""
    key = next(key for key in _HOSTED_PARTS if key in part)
    node = child(part, key)
    id, kind = string(node, "id"), string(node, "toolType").lower() or _CODE_TOOL
    if key in ("executableCode", "toolCall"):
        call = answer.calls[len(answer.calls)] = sdk.CallParts(id=id, kind=kind, nodes=[part])
        call.arguments.add_copy(node, "args" if key == "toolCall" else "code")
        return
    answer.hosted_results[len(answer.hosted_results)] = sdk.ToolResult(
        content=node.get("response", node.get("output")),
        id=id or None,
        name=kind,
        error=node.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED"),
    )
    waiting = (c for c in answer.calls.values() if (c.id, c.kind, len(c.nodes)) == (id, kind, 1))
    if own := next(waiting, None):
        own.nodes.append(part)  # The result goes when its call does.


def _signature(part: Object) -> Object:
    return {key: part[key] for key in _SIGNATURES if part.get(key)}


def _candidates(answer: sdk.AnswerParts) -> list[Object]:
    """The first candidate, in each chunk."""
    found = (candidate for event in answer.events for candidate in children(event, "candidates"))
    return [candidate for candidate in found if number(candidate, "index") == 0]


def _end_with_parts(answer: sdk.AnswerParts) -> None:
    """Refill a last chunk that was emptied, or Google's SDK leaves the turn out of its history."""
    contents = [child(candidate, "content") for candidate in _candidates(answer)]
    filled = [content for content in contents if children(content, "parts")]
    if filled and contents[-1].get("parts") == []:
        contents[-1]["parts"], filled[-1]["parts"] = filled[-1]["parts"], []


def _spelled(node: Object, key: str) -> str:
    """`key` as `node` spells it. A request may use camel case or snake case."""
    snake = re.sub("[A-Z]", lambda found: "_" + found[0].lower(), key)
    return snake if snake in node else key


def _with_id(node: Object, id: str | None) -> Object:
    return node | {"id": id} if id else node


def _parts(text: str, calls: tuple[sdk.ToolCall, ...]) -> list[Object]:
    parts: list[Object] = [
        {"functionCall": _with_id({"name": call.name, "args": arguments_of(call)}, call.id)}
        for call in calls
    ]
    if parts:
        parts[0]["thoughtSignature"] = _UNSIGNED
    return [{"text": text}, *parts] if text else parts


def _function(node: Object) -> sdk.ToolDefinition:
    tool = read_tool(node)
    older = child(node, "parameters")
    return attrs.evolve(tool, parameters=_json_schema(older)) if older else tool


def _json_schema(schema: Object) -> Object:
    """Gemini's older form of schema, whose types are in upper case, as JSON Schema."""
    schema = copy.deepcopy(schema)
    for node in objects(schema):
        if string(node, "type").isupper():
            node["type"] = node["type"].lower()
    return schema
