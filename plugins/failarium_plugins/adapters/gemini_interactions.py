"""Gemini's Interactions API, in which a history and an answer are both lists of steps."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal

import attrs

from failarium import sdk
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._compose import arguments_of, json_response, new_id, sse_response
from failarium_plugins.adapters._json import (
    Object,
    append,
    child,
    children,
    close_gap,
    number,
    string,
)
from failarium_plugins.adapters._repair import strings_in
from failarium_plugins.adapters._texts import (
    STAND_IN,
    TextPlace,
    as_text,
    drop_annotations,
    text_places,
)
from failarium_plugins.adapters._tools import ANY_OBJECT, read_tool, spell_function

_CONTENTS = ("text", "image", "audio", "document", "video")
_STEPS = {"user": "user_input", "system": "system_input", "assistant": "model_output"}
_PREVIOUS = "previous_interaction_id"


class GeminiInteractions(BuiltInAdapter):
    """`POST .../interactions`, whole or as server-sent events."""

    endpoint = re.compile(r"/interactions/?$")
    history = "input"
    splits_messages = True
    alternates = False
    volatile = frozenset({"labels", "webhook_config"})

    def accepts(self, body: Object) -> bool:
        return bool(string(body, "model") or string(body, "agent"))

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        # A help desk has interactions and agents too.
        is_gemini = string(body, "model").removeprefix("models/").startswith(("gemini", "gemma"))
        asks = not body.keys().isdisjoint({"input", _PREVIOUS, "continuation_token"})
        return asks and (is_gemini or is_for_google(request))

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        meaning = super().describe(request, response)
        if meaning is None:
            return None
        meaning = attrs.evolve(meaning, route=meaning.route or string(meaning.key, "agent"))
        if previous := string(meaning.key, _PREVIOUS):  # Google holds the calls.
            return attrs.evolve(meaning, quoted=(previous, *meaning.quoted), orphans=())
        return meaning

    def links(self, message: Object) -> Iterator[sdk.Link]:
        kind = string(message, "type")
        if kind.endswith("_call"):
            yield sdk.Link(message, message, "id", False)
        elif kind.endswith("_result"):
            yield sdk.Link(message, message, "call_id", True)

    def own_links(self, items: Iterable[Object]) -> list[sdk.Link]:
        return [
            link for link in super().own_links(items) if link.node["type"].startswith("function")
        ]

    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        return link.node, "result" if link.is_result else "arguments"

    def flags_error(self, link: sdk.Link) -> bool:
        return link.node.get("is_error") is True

    def by_model(self, message: Object) -> bool:
        kind = string(message, "type")
        is_step = kind in ("model_output", "thought") or kind.endswith(("_call", "_result"))
        return is_step and kind != "function_result"

    def role(self, item: Object) -> Literal["system", "user", "assistant"]:
        return "system" if item.get("type") == _STEPS["system"] else super().role(item)

    def said(self, message: Object) -> str:
        if self.role(message) != "user":
            return ""
        return string(message, "text") or super().said(message)  # Input may be bare content.

    def items(self, body: Object) -> list[Object]:
        if text := string(body, "input"):
            return self.spell(sdk.Message(role="user", text=text))
        items = children(body, "input") or [item for item in [child(body, "input")] if item]
        if items and all(item.get("type") in _CONTENTS for item in items):
            return [{"type": _STEPS["user"], "content": items}]
        return items

    def spell(self, message: sdk.Message) -> list[Object]:
        steps = [_function_result(result) for result in message.results]
        if message.text:
            text = {"type": "text", "text": message.text}
            steps.append({"type": _STEPS[message.role], "content": [text]})
        return steps + [
            {"type": "function_call", "id": c.id, "name": c.name, "arguments": arguments_of(c)}
            for c in message.calls
        ]

    def join(self, items: list[Object]) -> list[Object]:
        order = {id(link.node): -1 if link.is_result else 1 for link in self.own_links(items)}
        return sorted(items, key=lambda item: order.get(id(item), 0))

    def system_field(self, body: Object) -> list[TextPlace]:
        return text_places(body, "system_instruction")

    def add_system(self, body: Object, text: str) -> None:
        body["system_instruction"] = text

    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        for node in children(body, "tools"):
            yield read_tool(node, hosted=node.get("type") not in ("function", "computer_use")), node

    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        return append(body, "tools", {"type": "function", **spell_function(tool, "parameters")})

    def output_schema(self, body: Object) -> Any:
        for wanted in children(body, "response_format") or [child(body, "response_format")]:
            if "schema" in wanted or wanted.get("mime_type") == "application/json":
                return child(wanted, "schema") or dict(ANY_OBJECT)
            if wanted.get("type") in ("object", "array"):  # The schema may stand alone.
                return wanted
        return None

    def set_output_schema(self, body: Object, schema: Any) -> None:
        body.pop("response_format", None)
        body.pop("response_mime_type", None)
        if schema is not None:
            body["response_format"] = {
                "type": "text",
                "mime_type": "application/json",
                "schema": schema,
            }

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        calls = tuple(
            attrs.evolve(call, id=call.id or new_id("", request, n + 1))
            for n, call in enumerate(answer.calls)
        )
        steps = self.spell(sdk.Message(role="assistant", text=answer.text, calls=calls))
        spent = answer.usage or sdk.Usage()
        whole = {
            "id": new_id("v1_", request),
            "model": asked.model,
            "status": "requires_action" if calls else "completed",
            "usage": {
                "total_input_tokens": spent.input_tokens,
                "total_output_tokens": spent.output_tokens,
                "total_tokens": spent.input_tokens + spent.output_tokens,
            },
        }
        if not asked.stream:
            return json_response(whole | {"steps": steps})
        events = ({"event_type": kind, **fields} for kind, fields in _stream(whole, steps))
        return sse_response(events, end=b"data: [DONE]\n\n")

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        whole = child(event, "interaction") or event
        answer.id = answer.id or string(whole, "id")
        inputs = ("total_input_tokens", "total_tool_use_tokens")
        answer.count(child(whole, "usage"), inputs, ("total_output_tokens", "total_thought_tokens"))
        for position, step in _own_steps(event):
            _read_step(step, position, answer, is_whole=True)
        index, delta = number(event, "index", -1), child(event, "delta")
        _read_step(child(event, "step"), index, answer, is_whole=False)
        if call := answer.calls.get(index):
            call.nodes.append(event)
            if string(delta, "arguments"):
                call.arguments.forget_copies()  # The step began with a placeholder.
                call.arguments.add_piece(delta, "arguments", event)
            elif child(delta, "arguments"):
                call.arguments.add_copy(delta, "arguments")
        elif (result := answer.hosted_results.get(index)) and "result" in delta:
            failed = delta.get("is_error") is True
            answer.hosted_results[index] = attrs.evolve(
                result, content=delta["result"], error=failed
            )
        elif delta.get("type") == "text":
            answer.text((index, 0)).add_piece(delta, "text", event)

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        own = set(map(id, call.nodes))
        steps = _steps(answer)
        gone = {at for at, node in steps if id(node) in own}
        _remove(answer, gone | {at for at, r in answer.hosted_results.items() if r.id == call.id})
        if not any(left.kind == "function" for left in answer.calls.values()):
            for node in (child(event, "interaction") or event for event in answer.events):
                if node.get("status") == "requires_action":
                    node["status"] = "completed"

    def after_text(self, answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
        indexes = {key[0] for key in changed if isinstance(key, tuple)}
        for node in (node for at, node in _steps(answer) if at in indexes):
            if "annotations" in child(node, "delta"):
                answer.remove([node])
            for part in children(node, "content"):
                drop_annotations(part)
                answer.remove([part] if part.get("text") == "" else [])
        texts = answer.texts.items()
        speaking = {key[0] for key, text in texts if isinstance(key, tuple) and text.get()}
        showing = {
            at for at, node in _steps(answer) if children(node, "content") or "delta" in node
        }
        _remove(answer, indexes - speaking - showing)

    def prune(self, body: Object, original: Object) -> None:
        was, now = ({tool.name for tool, _ in self.tools(each)} for each in (original, body))
        config = child(body, "generation_config")
        if (was and not now) or (was - now) & strings_in(config.get("tool_choice")):
            config.pop("tool_choice", None)

    def restore(self, body: Object, original: Object) -> None:
        """A call that Google holds needs its result for as long as the request goes on from it."""
        if not (body.get(_PREVIOUS) and original.get(_PREVIOUS)):
            return
        left = {link.id for link in self.own_links(self.items(body))}
        links = self.own_links(self.items(original))
        left |= {link.id for link in links if not link.is_result}
        if owed := [link.node | {"result": STAND_IN} for link in links if link.id not in left]:
            body["input"] = owed + self.items(body)


def is_for_google(request: sdk.Request) -> bool:
    has_its_headers = any(name.lower().startswith("x-goog-") for name, _ in request.headers)
    return has_its_headers or bool(re.match(r"https://[\w.-]+\.googleapis\.com/", request.url))


def _own_steps(event: Object) -> list[tuple[int, Object]]:
    """The whole steps of an answer, with their indexes. A fetched one may repeat its input."""
    steps = list(enumerate(children(child(event, "interaction") or event, "steps")))
    inputs = [at for at, step in steps if step.get("type") in ("user_input", "function_result")]
    return steps[max(inputs, default=-1) + 1 :]


def _steps(answer: sdk.AnswerParts) -> list[tuple[int, Object]]:
    """Each whole step and each event of a streamed one, with the step's index."""
    streamed = [(number(event, "index"), event) for event in answer.events if "index" in event]
    return streamed + [pair for event in answer.events for pair in _own_steps(event)]


def _remove(answer: sdk.AnswerParts, gone: set[Any]) -> None:
    answer.remove(node for at, node in _steps(answer) if at in gone)
    for index in sorted(gone, reverse=True):
        close_gap(answer.events, "index", index)


def _read_step(step: Object, index: int, answer: sdk.AnswerParts, *, is_whole: bool) -> None:
    kind = string(step, "type")
    if kind.endswith("_call"):
        call = answer.call(index)
        call.id, call.kind = string(step, "id"), kind.removesuffix("_call")
        call.nodes.append(step)
        call.name.add_copy(step, "name")
        call.arguments.add_copy(step, "arguments")
    elif kind.endswith("_result") and kind != "function_result":
        answer.hosted_results[index] = sdk.ToolResult(
            content=step.get("result"),
            id=string(step, "call_id") or None,
            error=step.get("is_error") is True,
        )
    elif kind == "model_output":
        for position, part in enumerate(children(step, "content")):
            text = answer.text((index, position))
            (text.add_copy if is_whole else text.add_piece)(part, "text")


def _function_result(result: sdk.ToolResult) -> Object:
    content = result.content if isinstance(result.content, dict) else as_text(result.content)
    optional = {"name": result.name, "is_error": result.error}
    given = {key: value for key, value in optional.items() if value}
    return {"type": "function_result", "call_id": result.id, "result": content, **given}


def _stream(whole: Object, steps: list[Object]) -> Iterator[tuple[str, Object]]:
    yield "interaction.created", {"interaction": {"id": whole["id"], "status": "in_progress"}}
    for index, step in enumerate(steps):
        if "content" in step:
            start, delta = {"type": step["type"]}, step["content"][0]
        else:
            start = step | {"arguments": {}}
            delta = {"type": "arguments_delta", "arguments": as_text(step["arguments"])}
        yield "step.start", {"index": index, "step": start}
        yield "step.delta", {"index": index, "delta": delta}
        yield "step.stop", {"index": index}
    yield "interaction.completed", {"interaction": whole}
