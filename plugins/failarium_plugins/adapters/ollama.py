"""Ollama's own chat API."""

import re
from datetime import UTC, datetime
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._compose import (
    CREATED,
    arguments_of,
    json_response,
    respond,
)
from failarium_plugins.adapters._json import (
    Object,
    child,
    children,
    close_gap,
    string,
)
from failarium_plugins.adapters._tools import ANY_OBJECT
from failarium_plugins.adapters.openai_chat import OpenAIChat, forget_no_calls

_FIELDS = {
    *("model", "messages", "tools", "format", "stream", "think", "keep_alive"),
    *("logprobs", "top_logprobs"),
    # Clients that were written for OpenAI send these too, and Ollama passes over them.
    *("seed", "temperature", "top_p", "max_tokens", "stream_options", "tool_choice"),
}


class OllamaChat(OpenAIChat):
    """`POST .../api/chat`, whole or as NDJSON. Its history has the shape of Chat Completions."""

    endpoint = re.compile(r"/api/chat/?$")
    volatile = frozenset({"keep_alive"})
    streams_by_default = True
    needs_ids = False
    minted = re.compile("")  # The server needs no ids, so clients put in what they like.

    def accepts(self, body: Object) -> bool:
        return "model" in body and super().accepts(body)  # Many web apps have this path too.

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        # A web app's own chat route takes a model and messages too, and then runs tools for real.
        has_app_fields = any("parts" in item or "id" in item for item in children(body, "messages"))
        is_named = ":11434/" in request.url or "/ollama/" in request.url
        is_ollama = is_named or body.keys() <= _FIELDS or "options" in body
        return is_ollama and not has_app_fields and self.has_roles(body)

    def spell_call(self, call: sdk.ToolCall) -> Object:
        function = {"name": call.name, "arguments": arguments_of(call)}
        return {"id": call.id, "function": function} if call.id else {"function": function}

    def spell_result(self, result: sdk.ToolResult) -> Object:
        fields = super().spell_result(result) | {"tool_name": result.name}
        return {key: value for key, value in fields.items() if value is not None}

    def output_schema(self, body: Object) -> Any:
        return dict(ANY_OBJECT) if body.get("format") == "json" else child(body, "format") or None

    def set_output_schema(self, body: Object, schema: Any) -> None:
        body.pop("format", None)
        if schema is not None:
            body["format"] = "json" if schema == ANY_OBJECT else schema

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        asked = self.read_request(request)
        (message,) = self.spell(sdk.Message(role="assistant", text=answer.text, calls=answer.calls))
        created = datetime.fromtimestamp(CREATED, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        head = {"model": asked.model, "created_at": created}
        spent = answer.usage or sdk.Usage()
        end = {
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": spent.input_tokens,
            "eval_count": spent.output_tokens,
        }
        if not asked.stream:
            return json_response({**head, "message": message, **end})
        lines = [
            {**head, "message": message, "done": False},
            {**head, "message": {"role": "assistant", "content": ""}, **end},
        ]
        return respond("application/x-ndjson", (sdk.dump_json(line) + b"\n" for line in lines))

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        answer.count(event, ("prompt_eval_count",), ("eval_count",))
        message = child(event, "message")
        answer.text().add_piece(message, "content")
        for node in children(message, "tool_calls"):
            answer.add_whole_call(node, child(node, "function"), "arguments", string(node, "id"))

    def drop_call(self, answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
        answer.remove(call.nodes)
        messages = [child(event, "message") for event in answer.events]
        for message in messages:
            forget_no_calls(message)
        left = [child(node, "function") for m in messages for node in children(m, "tool_calls")]
        close_gap(left, "index", child(call.nodes[0], "function").get("index"))

    def is_empty(self, event: Object) -> bool:
        said = (value for key, value in child(event, "message").items() if key != "role")
        return not event.get("done") and not any(said)
