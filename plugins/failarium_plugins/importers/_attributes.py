"""Calls in a span's attributes: OpenTelemetry GenAI, OpenLLMetry, OpenInference and their kin."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from failarium import sdk
from failarium_plugins.importers._calls import model_call, tool_call
from failarium_plugins.importers._values import as_list, as_object, parsed, pick, usage, word

Events = Sequence[tuple[str, Mapping[str, Any]]]

_KINDS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
    "langsmith.span.kind",
    "langfuse.observation.type",
    "mlflow.spanType",
)
_MODEL_KINDS = {
    *("llm", "chat", "chat_model", "generation", "responses", "acompletion"),
    *("completion", "text_completion", "generate_content"),
}
_MODELS = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model", "ai.model.id")
_INPUTS = (
    *("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages"),
    *("llm.prompts", "request_data"),
)
_OUTPUTS = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "response_data")
_ANY_INPUT = (
    *("input.value", "traceloop.entity.input", "langfuse.observation.input"),
    *("mlflow.spanInputs", "gen_ai.prompt"),
)
_ANY_OUTPUT = (
    *("output.value", "traceloop.entity.output", "langfuse.observation.output"),
    *("mlflow.spanOutputs", "gen_ai.completion"),
)
"""These two hold the input and output of a span of any kind."""
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
    *("tool_arguments", "ai.toolCall.args"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
    *("tool_response", "ai.toolCall.result"),
)
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
)
_NAMESPACES = ("llm", "openinference", "input", "output", "tool")
"""What Phoenix gives back as nested objects."""
_DEEPEST_NAME = 16

_SETTINGS = {
    "openinference.span.kind": "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and "
    "the other OPENINFERENCE_HIDE_ variables",
    "llm.request.type": "set TRACELOOP_TRACE_CONTENT=true",
    "logfire.json_schema": "pass include_content=True to Pydantic AI's InstrumentationSettings",
    "gcp.vertex.agent.event_id": "set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
    "ai.operationId": "turn on recordInputs and recordOutputs in experimental_telemetry",
}
"""What turns content on, by an attribute that shows who wrote the span."""
_LONGER = "their JSON is cut or damaged, so raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
SETTING = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true (SPAN_ONLY in newer versions), "
    "and if the messages then go to logs, append those to the file"
)


def flat(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with dotted names throughout, as they were sent."""
    found: dict[str, Any] = {}
    for name, value in attributes.items():
        is_nested = name.partition(".")[0] in _NAMESPACES and not name.endswith(".value")
        found.update(_leaves(name, value) if is_nested else [(name, value)])
    return found


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_whole = name.endswith((".value", ".json_schema", ".arguments", ".prompts"))
    if is_whole or not isinstance(value, dict | list):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(f"{name}.{key}", item)


def kind_of(attributes: dict[str, Any]) -> str:
    """ "model", "tool", or nothing for a span that is neither."""
    kinds = {word(attributes, name).strip('"').lower() for name in _KINDS} - {"", "unknown"}
    operation = word(attributes, "ai.operationId")
    if kinds & {"tool", "execute_tool"} or operation == "ai.toolCall":
        return "tool"
    if kinds & _MODEL_KINDS or operation.endswith((".doGenerate", ".doStream")):
        return "model"
    if kinds or operation:
        return ""
    if word(attributes, "gen_ai.tool.name"):
        return "tool"
    is_chat = word(attributes, "gen_ai.request.model", "gen_ai.prompt.0.role")
    return "model" if is_chat or "messages" in as_object(attributes.get("request_data")) else ""


def read_model(
    span: sdk.TracedCall, attributes: dict[str, Any], events: Events = (), setting: str = ""
) -> sdk.TracedCall:
    for name, told in events:
        if name == "gen_ai.client.inference.operation.details" or ".content." in name:
            attributes = {**told, **attributes}
    cut = [name for name in (*_INPUTS, *_OUTPUTS) if _is_cut(attributes.get(name))]
    attributes = {name: value for name, value in attributes.items() if name not in cut}
    setting = _LONGER if cut else setting
    asked, choices = _in_events(attributes, events)
    vercel = {
        "content": pick(attributes, "ai.response.text", "ai.response.object"),
        "tool_calls": attributes.get("ai.response.toolCalls"),
    }
    offered = as_object(attributes.get("model_request_parameters"))
    setting = setting or next((s for name, s in _SETTINGS.items() if name in attributes), SETTING)
    return model_call(
        span,
        model=word(attributes, *_MODELS),
        system=parsed(attributes.get("gen_ai.system_instructions")),
        inputs=[
            *(parsed(attributes.get(name)) for name in _INPUTS),
            *(_numbered(attributes, name) for name in ("gen_ai.prompt", "llm.input_messages")),
            asked,
            *map(attributes.get, _ANY_INPUT),
        ],
        outputs=[
            *(parsed(attributes.get(name)) for name in _OUTPUTS),
            *(_numbered(attributes, name) for name in ("gen_ai.completion", "llm.output_messages")),
            choices,
            any(vercel.values()) and {"role": "assistant", **vercel},
            *map(attributes.get, _ANY_OUTPUT),
        ],
        tools=[
            *map(attributes.get, ("gen_ai.tool.definitions", "ai.prompt.tools")),
            *(_numbered(attributes, name) for name in ("llm.request.functions", "llm.tools")),
            *map(offered.get, ("function_tools", "output_tools")),
        ],
        usage=usage(attributes, *_TOKENS),
        setting=setting,
    )


def _is_cut(value: Any) -> bool:
    """Whether it begins as JSON and is none. It must not pass for something that was said."""
    return isinstance(value, str) and value.startswith(("[{", '{"')) and parsed(value) is value


def read_tool(
    span: sdk.TracedCall, attributes: dict[str, Any], events: Events = ()
) -> sdk.TracedCall:
    told = dict(events)
    output = pick(attributes, *_RESULTS, *_ANY_OUTPUT)
    arguments = pick(attributes, *_ARGUMENTS, *_ANY_INPUT)
    return tool_call(
        span,
        name=word(attributes, *_TOOL_NAMES) or span.name,
        id=word(attributes, *_TOOL_IDS),
        # Strands has these two in events.
        arguments=arguments or told.get("gen_ai.tool.message", {}).get("content"),
        output=told.get("gen_ai.choice", {}).get("message") if output is None else output,
    )


def _in_events(attributes: dict[str, Any], events: Events) -> tuple[list[Any], list[Any]]:
    """The messages and the answers, where each is an event, as they were up to version 1.36."""
    nodes = [as_object(node) for node in as_list(attributes.get("events"))]  # Pydantic AI's place
    asked: list[Any] = []
    choices: list[Any] = []
    for name, told in events:
        body = as_object(told.get("body", told.get("gen_ai.event.content")))
        if "input" in body and "output" in body:  # AWS gathers a span's content in one record.
            asked.append(body["input"])
            choices.append(body["output"])
        nodes.append({**told, **body, "event.name": name})
    for node in nodes:
        if node.get("event.name") == "gen_ai.choice":
            choices.append(node)
        elif word(node, "event.name").endswith(".message"):
            asked.append(_with_blocks(node))
    return asked, [_with_blocks(choice) for choice in choices]


def _with_blocks(node: Any) -> Any:
    """An attribute cannot hold objects, so an event has a message or its blocks as JSON."""
    for name in ("content", "message"):
        blocks = parsed(pick(node, name))
        has_text = isinstance(blocks, list) and any(word(block, "text") for block in blocks)
        if has_text or (name == "message" and word(blocks, "role")):
            node = {**node, name: blocks}
    return node


def _numbered(attributes: dict[str, Any], name: str) -> Any:
    """The list that is spelled out in attributes such as `NAME.0.role`."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(name + "."):
            *path, last = key[len(name) + 1 :].split(".", _DEEPEST_NAME)
            node = tree
            for step in path:
                if not isinstance(node.get(step), dict):
                    node[step] = {}
                node = node[step]
            node.setdefault(last, value)
    return _with_lists({key: node for key, node in tree.items() if key.isdecimal()})


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in node.items()}
