"""One failed model call, as OTLP has it and as Jaeger's query API does."""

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
