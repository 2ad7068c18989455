"""One failed model call, as OTLP has it and as Jaeger's query API does."""

import gzip
import json
from base64 import b64encode

SPAN = {
    "traceId": "0" * 16 + "1" * 16,
    "spanId": "2" * 16,
    "parentSpanId": "0" + "3" * 15,
    "startTimeUnixNano": "5000",
    "endTimeUnixNano": "7000",
    "status": {"code": 2},
    "attributes": [
        {"key": "llm.model_name", "value": {"stringValue": "small"}},
        {"key": "llm.system", "value": {"stringValue": "openai"}},
        {"key": "llm.token_count.prompt", "value": {"intValue": "7"}},
        {"key": "llm.token_count.completion", "value": {"doubleValue": 3.0}},
        {"key": "input.value", "value": {"arrayValue": {"values": [{"stringValue": "private"}]}}},
    ],
}
RESOURCE = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}


def export(**changes):
    return {"resourceSpans": [{"resource": RESOURCE, "scopeSpans": [{"spans": [SPAN | changes]}]}]}


OTLP = export()
JAEGER_SPAN = {
    "traceID": "1" * 16,
    "spanID": "2" * 16,
    "references": [{"refType": "CHILD_OF", "spanID": "3" * 15}],
    "startTime": 5,
    "duration": 2,
    "processID": "p1",
    "tags": [
        {"key": "error", "type": "bool", "value": True},
        {"key": "llm.model_name", "type": "string", "value": "small"},
        {"key": "llm.system", "type": "string", "value": "openai"},
        {"key": "llm.token_count.prompt", "type": "int64", "value": 7},
        {"key": "llm.token_count.completion", "type": "string", "value": "3"},
    ],
    "logs": [{"fields": [{"key": "input.value", "type": "string", "value": "private"}]}],
}
JAEGER = {
    "data": [
        {"traceID": "1" * 16, "spans": [JAEGER_SPAN], "processes": {"p1": {"serviceName": "shop"}}}
    ]
}


def said(role, *parts):
    """A message of the GenAI conventions. A part that is a string is text."""
    parts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": parts}


def asks(id, name, /, **arguments):
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


def tells(id, result):
    return said("tool", {"type": "tool_call_response", "id": id, "response": result})


def flat_span(id, attributes, *, start=0, end=None, **more):
    times = {"start_time": int(start * 1e9), "end_time": int((end or start + 1) * 1e9)}
    return {"trace_id": "t1", "span_id": id, "name": "", **times, "attributes": attributes, **more}


def chat_span(id, history, answer, **more):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": json.dumps(history),
        "gen_ai.output.messages": json.dumps([answer] if answer else []),
    }
    return flat_span(id, attributes, **more)


def conversation(prompt, steps, last):
    """The spans of an agent that makes each (name, arguments, result) call, and then answers."""
    history, spans = [said("user", prompt)], []
    for n, (name, arguments, result) in enumerate(steps):
        answer = said("assistant", asks(f"call_{n}", name, **arguments))
        spans.append(chat_span(f"s{n}", history, answer, start=n))
        history = [*history, answer, tells(f"call_{n}", result)]
    return [*spans, chat_span("last", history, said("assistant", last), start=len(steps))]


def saved(folder, content, name="trace.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


_ASKED = {"model": "small", "messages": [{"role": "user", "content": "Where is A-1?"}]}
_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id":"A-1"}'}}
_ANSWER = {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [_CALL]}}]}
_URL = "https://api.openai.com/v1/chat/completions"
_JSON = [{"name": "content-type", "value": "application/json"}]
HAR_ENTRY = {
    "startedDateTime": "2026-01-01T00:00:00Z",
    "request": {
        "method": "POST",
        "url": _URL,
        "headers": _JSON,
        "postData": {"text": json.dumps(_ASKED)},
    },
    "response": {"status": 200, "headers": _JSON, "content": {"text": json.dumps(_ANSWER)}},
}
_RUN = {"id": "r1", "trace_id": "t1", "dotted_order": "1"}
_OUT = "llm.output_messages.0.message."
_EVENTS = [
    {"name": "gen_ai.user.message", "attributes": {"content": "Where is A-1?"}},
    {
        "name": "gen_ai.choice",
        "attributes": {"message": json.dumps(_ANSWER["choices"][0]["message"])},
    },
]
_CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
_LOGS = [
    {"eventName": "gen_ai.user.message", "body": _ASKED["messages"][0]},
    {"eventName": "gen_ai.choice", "body": _ANSWER["choices"][0]},
]


def _lines(*records):
    return "\n".join(map(json.dumps, records))


ONE_CALL = {
    "opentelemetry": json.dumps(
        [
            chat_span(
                "s1",
                [said("user", "Where is A-1?")],
                said("assistant", asks("c1", "find", id="A-1")),
            )
        ]
    ),
    "opentelemetry events": _lines(flat_span("s1", _CHAT, events=_EVENTS)),
    "opentelemetry logs": _lines(
        flat_span("s1", _CHAT),
        {"logRecords": [{"traceId": "t1", "spanId": "s1", **log} for log in _LOGS]},
    ),
    "opentelemetry openllmetry": _lines(
        flat_span(
            "s1",
            {
                "llm.request.type": "chat",
                "gen_ai.prompt.0.role": "user",
                "gen_ai.prompt.0.content": "Where is A-1?",
                "gen_ai.completion.0.tool_calls.0.id": "c1",
                "gen_ai.completion.0.tool_calls.0.name": "find",
                "gen_ai.completion.0.tool_calls.0.arguments": '{"id":"A-1"}',
            },
        )
    ),
    "opentelemetry openinference": _lines(
        flat_span(
            "s1",
            {
                "openinference.span.kind": "LLM",
                "input.value": json.dumps(_ASKED),
                _OUT + "role": "assistant",
                _OUT + "tool_calls.0.tool_call.id": "c1",
                _OUT + "tool_calls.0.tool_call.function.name": "find",
                _OUT + "tool_calls.0.tool_call.function.arguments": '{"id":"A-1"}',
            },
        )
    ),
    "langfuse": json.dumps(
        {
            "trace": {"id": "t1"},
            "observations": [
                {"id": "o1", "traceId": "t1", "type": "GENERATION", "startTime": "2026-01-01"}
                | {"input": json.dumps(_ASKED["messages"]), "output": _ANSWER, "model": "small"}
            ],
        }
    ),
    "langsmith": _lines(
        {
            **_RUN,
            "run_type": "llm",
            "inputs": _ASKED,
            "outputs": {},
            "start_time": "2026-01-01T00:00:00",
        },
        {**_RUN, "outputs": _ANSWER, "end_time": "2026-01-01T00:00:01"},
    ),
    "har": json.dumps({"log": {"version": "1.2", "entries": [HAR_ENTRY]}}),
    "vcrpy": f"""\
interactions:
- request:
    body: '{json.dumps(_ASKED)}'
    headers: &json
      Content-Type: [application/json]
    method: POST
    uri: {_URL}
  response:
    body:
      string: !!binary {b64encode(gzip.compress(json.dumps(_ANSWER).encode(), mtime=0)).decode()}
    headers:
      Content-Encoding: [gzip]
    status: {{code: 200, message: OK}}
version: 1
""",
}
"""One call that asks for `find(id="A-1")`, by its importer's name and any dialect."""
