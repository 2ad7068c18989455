"""What is read from each format."""

import json

import pytest
import yaml

import failarium as fa
from failarium import sdk
from failarium.testing import check_importer
from failarium_plugins.adapters.openai_chat import OpenAIChat
from support.tools import REFERENCE_VECTORS, cli_json, needs_reference_vectors, refused
from support.traces import HAR_ENTRY, ONE_CALL, asks, chat_span, flat_span, said, saved, tells
from support.traces import conversation as spans_of

pytestmark = pytest.mark.filterwarnings("ignore::failarium.FailariumWarning")

SAMPLES = {
    "otel-genai/pydantic-ai.json": (2, 1),
    "otel-genai/openai-agents-nested.json": (8, 5),
    "otel-genai/tempo-openllmetry-indexed.json": (2, 1),
    "openinference/openai-agents-nested.json": (5, 4),
    "openinference/langchain-rag-otlp.json": (1, 0),
    "langfuse/openai-agents.json": (2, 1),
    "langfuse/langgraph.json": (2, 1),
    "langfuse/pydantic-ai.json": (4, 4),
    "langsmith/sql-agent.jsonl": (4, 3),
    "vcrpy/openai-chat.yaml": (2, 1),
    "vcrpy/openai-chat-stream.yaml": (2, 1),
    "vcrpy/anthropic-parallel.yaml": (2, 4),
}
HELLO, HI = [said("user", "Hello")], said("assistant", "Hi")
KEY = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4" * 2


def meanings(case):
    return [OpenAIChat().describe(each.request, each.response) for each in case.tape]


def lacks(case):
    return " | ".join(note.what for note in case.tape.notes)


@needs_reference_vectors
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_real_trace_gives_its_true_counts(sample):
    case = fa.import_trace(REFERENCE_VECTORS / "traces" / sample)

    with fa.playback(case) as played:
        for each in case.tape:
            _send(each.request)

    assert (len(case.tape), len(played.traffic.calls)) == SAMPLES[sample]
    assert played.traffic.used == tuple(range(len(case.tape)))


def _send(request):
    import httpx

    with httpx.Client(verify=False) as client:
        client.post(request.url, content=request.body)


@pytest.mark.parametrize("dialect", ONE_CALL)
def test_each_format_is_recognised_whatever_the_file_is_called(tmp_path, dialect):
    (tmp_path / "export").write_text(ONE_CALL[dialect], encoding="utf-16")

    (meaning,) = meanings(fa.import_trace(tmp_path / "export"))

    assert meaning.prompt == "Where is A-1?"
    assert meaning.calls == (sdk.ToolCall(name="find", arguments={"id": "A-1"}, id="c1"),)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ONE_CALL)
def test_the_built_in_importers_keep_the_contract(tmp_path, dialect):
    check_importer(dialect.split()[0], [saved(tmp_path, ONE_CALL[dialect])])


def test_the_check_names_the_promise_that_an_importer_breaks(tmp_path):
    class Trusting:
        def recognises(self, trace):
            return "ask" in next(trace.records(), {})

        def read(self, trace):
            for record in trace.records():
                asked = sdk.Message(role="user", text=record["ask"].strip())
                yield sdk.TracedCall(request=sdk.Conversation(messages=(asked,)))

    with pytest.raises(AssertionError, match="value of another type, or raises ValueError"):
        check_importer(Trusting(), [saved(tmp_path, {"ask": "Why?"})])


@pytest.mark.parametrize("text", ['{"output": "a"}', '[{"id": 1}]', "[]", '{"role": "admin"}', "7"])
def test_an_answer_in_json_stays_text(tmp_path, text):
    attributes = {"openinference.span.kind": "LLM", "input.value": "Hello", "output.value": text}

    (meaning,) = meanings(fa.import_trace(saved(tmp_path, [flat_span("a", attributes)])))

    assert meaning.text == text


@pytest.mark.parametrize(
    ("spans", "count"),
    [
        pytest.param(
            [
                chat_span("inner", HELLO, HI, parent_span_id="between"),
                flat_span("between", {}, parent_span_id="outer"),
                chat_span("outer", HELLO, HI),
            ],
            1,
            id="nested",
        ),
        pytest.param(
            [chat_span("outer", HELLO, HI), chat_span("inner", [], None, parent_span_id="outer")],
            1,
            id="content only outside",
        ),
        pytest.param(
            [chat_span("a", HELLO, HI, name="ChatOpenAI"), chat_span("b", HELLO, HI, name="chat")],
            1,
            id="side by side",
        ),
        pytest.param(
            [chat_span("a", [], None, name="create"), chat_span("b", HELLO, HI, name="chat")],
            1,
            id="side by side, one with no content",
        ),
        pytest.param([chat_span("a", HELLO, HI)] * 2, 1, id="exported twice"),
        pytest.param([chat_span(id, HELLO, HI) for id in "ab"], 2, id="sampled twice at once"),
        pytest.param(
            [
                chat_span("outer", HELLO, HI),
                flat_span("tool", {"gen_ai.tool.name": "ask"}, parent_span_id="outer"),
                chat_span("inner", HELLO, HI, parent_span_id="tool"),
            ],
            2,
            id="an agent in a tool",
        ),
    ],
)
def test_a_call_that_several_spans_describe_is_one_call(tmp_path, spans, count):
    case = fa.import_trace(saved(tmp_path, spans))

    assert [meaning.text for meaning in meanings(case)] == ["Hi"] * count


def test_several_runs_are_listed_and_one_or_all_can_be_chosen(tmp_path):
    failed = {"code": "ERROR", "message": f"KeyError: {KEY}"}
    spans = [
        chat_span("a", HELLO, HI, trace_id="first"),
        chat_span("b", HELLO, said("assistant", "Bye"), trace_id="second", start=5),
        flat_span("root", {}, trace_id="second", start=4, end=9, status=failed),
        flat_span("c", {}, trace_id="health-check"),
    ]
    path = saved(tmp_path, spans)

    with refused("validation_error", "2 runs.*\n  second .*failed: KeyError.*\n  first") as caught:
        fa.import_trace(path)
    with refused("validation_error", "no run 'third'"):
        fa.import_trace(path, run="third")
    second = fa.import_trace(path, run="sec")

    assert [meaning.text for meaning in meanings(second)] == ["Bye"]
    assert second.expected.stderr.startswith(b"KeyError")
    assert KEY not in str(caught.value) + second.expected.stderr.decode()
    assert len(fa.import_trace(path, run="all").tape) == 2


@pytest.mark.parametrize(
    ("attributes", "setting"),
    [
        ({"gen_ai.operation.name": "chat"}, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        ({"gen_ai.request.model": "m", "gen_ai.input.messages": '[{"role": "us'}, "LENGTH_LIMIT"),
        ({"llm.request.type": "chat"}, "TRACELOOP_TRACE_CONTENT"),
        ({"openinference.span.kind": "LLM", "input.value": "__REDACTED__"}, "OPENINFERENCE_HIDE"),
    ],
)
def test_a_trace_without_content_says_which_setting_turns_it_on(tmp_path, attributes, setting):
    with refused("format_error", f"1 model call but no content.*{setting}"):
        fa.import_trace(saved(tmp_path, [flat_span("a", attributes)]))


def test_what_was_guessed_or_is_missing_is_stored_and_warned_of(tmp_path):
    history = [said("user", "Look", {"type": "blob", "content": "AAAA"})]
    answer = said("assistant", asks(None, "find"))
    later = [*history, answer, tells(None, "here")]
    path = saved(tmp_path, [chat_span("a", history, answer), chat_span("b", later, None, start=1)])

    with pytest.warns(fa.FailariumWarning, match="not recorded: images"):
        case = fa.import_trace(path)

    stored = fa.Archive.read(fa.Archive.write(case, tmp_path / "a.failarium"))
    for what in ("images", "ids of tool calls, which were made up", "a model's answer"):
        assert what in lacks(stored)
    first, second = meanings(stored)
    assert second.results[0].id == first.calls[0].id


def test_secrets_are_taken_out_as_in_a_recording(tmp_path):
    cookie = "Zk3v9Qw7Lm2Xp8Rt"
    entry = json.loads(json.dumps(HAR_ENTRY).replace("A-1", cookie))
    entry["request"]["headers"] += [{"name": "Cookie", "value": f"session={cookie}"}]
    har = saved(tmp_path, {"log": {"entries": [entry]}}, "run.har")
    spans = saved(tmp_path, spans_of("Hello", [("env", {}, f"key: {KEY}")], f"It is {KEY}"))

    for path in (har, spans):
        case = fa.import_trace(path, root=tmp_path if path is spans else None, exclude=["*.har"])
        held = repr([(e.request.headers, e.request.body, e.response.body) for e in case.tape])
        assert cookie not in held
        assert KEY not in held
        assert not case.files


@pytest.mark.slow
def test_a_file_larger_than_the_readers_window_reads_the_same(tmp_path):
    long = ('é"\\😀' + " word" * 40) * 6000
    spans = [chat_span(f"s{n}", [said("user", f"{n}{long}")], HI, start=n) for n in range(2)]
    export = {"data": [{"spans": spans, "count": 2}]}

    case = fa.import_trace(saved(tmp_path, json.dumps(export, indent=1, ensure_ascii=False)))

    assert [meaning.prompt for meaning in meanings(case)] == [f"0{long}", f"1{long}"]


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("text", "code", "why"),
    [
        ("", "format_error", "no record that an importer knows"),
        ('{"a": 1}', "format_error", "no record that an importer knows"),
        (ONE_CALL["har"][:-9], "format_error", "line 1, is not valid JSON"),
        (ONE_CALL["har"].replace("https://", ""), "format_error", "absolute URL"),
        (ONE_CALL["vcrpy"] + "]", "format_error", "line 15, is not valid YAML"),
        ("[" * 100_000, "limit_exceeded", "nested"),
        ("a: " + "[" * 100, "limit_exceeded", "nesting"),
        (BOMB, "limit_exceeded", "values"),
        (yaml.dump({"a": Exception()}), "format_error", "no record"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, code, why):
    with refused(code, why):
        fa.import_trace(saved(tmp_path, text))


@pytest.mark.slow
def test_a_case_with_no_command_is_inspected_viewed_searched_and_shared(tmp_path):
    trace, out = saved(tmp_path, ONE_CALL["langfuse"]), tmp_path / "cases" / "a.failarium"
    out.parent.mkdir()

    assert cli_json("import", trace, "--out", out)["exchange_count"] == 1

    assert "Where is A-1?" in json.dumps(cli_json("inspect", out))
    assert "Where is A-1?" in fa.report(out, tmp_path / "a.html").read_text()
    assert fa.search_cases("find", out.parent).count == 1
    cli_json("share", out, "--out", tmp_path / "shared.failarium")
