"""Traces from the real OpenTelemetry SDK, as a correlation log."""

import json
from base64 import b64encode

import pytest
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import failarium as fa
from support import traces
from support.faulting import exchange, recording
from support.tools import cli_json, refused

LOG = ".failarium/agent-spans.jsonl"
TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "refund",
    "gen_ai.tool.call.id": "call_1",
    "gen_ai.tool.call.arguments": '{"payment": "private"}',
    "gen_ai.tool.call.result": "private",
    "url.full": "https://shop.test/private",
}
MODEL = {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 12, "input.value": "private"}


@pytest.fixture
def trace(tmp_path):
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(tmp_path / "trace.jsonl")))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("chat about private", attributes=MODEL) as span:
        span.add_event("gen_ai.content.prompt", {"gen_ai.prompt": "private"})
        with pytest.raises(KeyError), tracer.start_as_current_span("tool", attributes=TOOL):
            raise KeyError("private")
    provider.shutdown()
    return tmp_path / "trace.jsonl"


def test_the_log_has_what_correlates_and_no_content(trace):
    chat, tool = fa.read_spans(trace)

    assert (chat.service, chat.model, chat.input_tokens, chat.failed) == (
        "shop",
        "small",
        12,
        False,
    )
    assert (tool.tool, tool.tool_call_id, tool.failed) == ("refund", "call_1", True)
    assert (tool.trace_id, tool.parent_span_id) == (chat.trace_id, chat.span_id)
    assert (tool.content_sha256, tool.identity) == (None, None)
    assert "private" not in repr((chat, tool))


def test_content_hashes_tie_a_span_to_the_ledger(trace):
    chat, tool = fa.read_spans(trace, hash_content=True)

    assert tool.identity == fa.Call(tool="refund", arguments={"payment": "private"}).identity
    assert chat.content_sha256.keys() == {"input.value", "gen_ai.prompt"}
    assert "private" not in repr((chat, tool))


def test_one_indented_document_with_protobufs_spelling_reads_the_same(trace, tmp_path):
    spans = fa.read_spans(trace)
    resources = [
        r for line in trace.read_text().splitlines() for r in json.loads(line)["resourceSpans"]
    ]
    text = json.dumps({"resource_spans": resources}, indent=2)
    for id in (spans[0].trace_id, spans[0].span_id, spans[1].span_id):
        text = text.replace(id, b64encode(bytes.fromhex(id)).decode())
    (tmp_path / "trace.json").write_text(text, encoding="utf-16")

    assert fa.read_spans(tmp_path / "trace.json") == spans


@pytest.mark.slow
def test_the_log_travels_in_a_case(trace, tmp_path):
    plain = fa.Archive.write(recording(exchange("/", {})), tmp_path / "a.failarium")

    data = cli_json("otel", "import", trace, "--case", plain, "--out", tmp_path / "b.failarium")

    lines = fa.Archive.read(tmp_path / "b.failarium").files[LOG].splitlines()
    assert (data["spans"], data["traces"]) == (2, 1)
    assert [json.loads(line).get("tool") for line in lines] == [None, "refund"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"resourceLogs": []}', "no spans"),
        ('{"resourceSpans": []}\n{"resourceSpans": 7}', "line 2, .*not a list"),
        ('{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "x"}]}]}]}', "traceId"),
        ('{"resourceSpans": [', "not valid JSON"),
    ],
)
def test_what_is_no_trace_is_refused(tmp_path, text, said):
    (tmp_path / "trace.json").write_text(text)

    with refused("format_error", said):
        fa.read_spans(tmp_path / "trace.json")


def test_a_trace_past_64_mib_is_refused(tmp_path):
    with (tmp_path / "trace.json").open("wb") as file:
        file.truncate((64 << 20) + 1)

    with refused("limit_exceeded"):
        fa.read_spans(tmp_path / "trace.json")


DIALECTS = {
    "otlp": traces.OTLP,
    "status as digits": traces.export(status={"code": "2"}),
    "status as a double": traces.export(status={"code": 2.0}),
    "status by name": traces.export(status={"code": "STATUS_CODE_ERROR"}),
    "status as a word": traces.export(status={"code": "Error"}),
    "tempo": {"batches": traces.OTLP["resourceSpans"]},
    "tempo v2": {"trace": traces.OTLP, "metrics": {}},
    "jaeger": traces.JAEGER,
    "jaeger's trace alone": traces.JAEGER["data"][0],
    "jaeger v3": {"result": traces.OTLP},
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_span(tmp_path, dialect):
    (tmp_path / "trace.json").write_text(json.dumps(DIALECTS[dialect]))

    assert fa.read_spans(tmp_path / "trace.json") == (
        fa.Span(
            trace_id="0" * 16 + "1" * 16,
            span_id="2" * 16,
            parent_span_id="0" + "3" * 15,
            start_ns=5000,
            end_ns=7000,
            failed=True,
            service="shop",
            provider="openai",
            model="small",
            input_tokens=7,
            output_tokens=3,
        ),
    )
