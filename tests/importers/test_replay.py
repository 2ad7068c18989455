"""Programs on the answers of a trace."""

import dataclasses
import json
import os
import subprocess
import sys
from importlib.util import find_spec

import httpx
import pytest

import failarium as fa
from support import provider
from support.tools import cli_json
from support.traces import ONE_CALL, asks, chat_span, conversation, flat_span, said, saved

pytestmark = pytest.mark.filterwarnings("ignore::failarium.FailariumWarning")

ORDER = {"order_id": "A-1001", "total": "1,299.00"}
SHOP = conversation(
    "Can order A-1001 be refunded?", [("lookup_order", {"order_id": "A-1001"}, ORDER)], "It can."
)
AGENTS = ["openai_chat", "openai_responses", "anthropic_messages", "gemini_chat", "ollama_chat"]


def ask(messages, **more):
    body = {"model": "other", "messages": messages, **more}
    with httpx.Client(verify=False) as client:
        return client.post("https://gateway.test/v1/chat/completions", json=body)


def loop(prompt, tools):
    """Run an agent, and give the results of its tools."""
    messages, results = [{"role": "user", "content": prompt}], []
    while calls := (said := ask(messages).json()["choices"][0]["message"]).get("tool_calls"):
        messages.append(said)
        for call in calls:
            function = call["function"]
            results.append(tools[function["name"]](**json.loads(function["arguments"])))
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": str(results[-1])}
            )
    return results


@pytest.mark.slow
@pytest.mark.parametrize("stream", [[], ["--stream"]], ids=["whole", "streamed"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_command_gets_its_answers_in_the_protocol_that_it_speaks(
    tmp_path, monkeypatch, agent, stream
):
    with provider.serve() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        command = ["python", f"{agent}.py", *stream]
        case = fa.import_trace(saved(tmp_path, SHOP), command=command, root=provider.AGENTS)
        replayed = fa.replay(case)

    assert server.count == 0
    assert "could not convert string to float" in str(case.expected.signature)
    assert case.machine.python
    assert replayed.matched
    assert replayed.outcome.stdout == b"It can.\n"


def test_a_recorded_exchange_answers_as_it_was_sent_and_in_another_protocol(tmp_path):
    case = fa.import_trace(saved(tmp_path, ONE_CALL["har"]))
    (recorded,) = case.tape
    body = {
        "model": "m",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Where is A-1?"}],
    }

    with httpx.Client(verify=False) as client:
        with fa.playback(case):
            same = client.post(recorded.request.url, content=recorded.request.body)
        with fa.playback(case):
            other = client.post(
                "https://api.anthropic.com/v1/messages", json=body | {"stream": True}
            )

    assert same.content == recorded.response.body
    assert other.headers["content-type"] == "text/event-stream"
    assert '"type":"tool_use","id":"c1","name":"find"' in other.text


def test_conversations_keep_their_own_answers_in_any_order(tmp_path):
    spans = [
        chat_span(word, [said("user", word)], said("assistant", word.upper())) for word in "abc"
    ]

    with fa.playback(fa.import_trace(saved(tmp_path, spans))) as played:
        answers = [ask([{"role": "user", "content": word}]) for word in "cabc"]

    assert [a.json()["choices"][0]["message"]["content"] for a in answers[:3]] == ["C", "A", "B"]
    assert answers[3].status_code == 424
    assert (played.traffic.loose, len(played.traffic.misses)) == (0, 1)


def test_a_changed_request_is_answered_unless_matching_is_strict(tmp_path):
    case = fa.import_trace(saved(tmp_path, SHOP))

    for matching, status in ((None, 200), ("strict", 424)):
        with fa.playback(case, matching=matching):
            assert ask([{"role": "user", "content": "Refund it"}]).status_code == status


def test_import_warns_of_a_program_that_says_something_else(tmp_path, project):
    spans = [chat_span("a", [said("user", "Delete the account.")], said("assistant", "Done."))]
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Refund it"}]})
    url = "https://api.openai.com/v1/chat/completions"
    agent = f"import urllib.request; urllib.request.urlopen({url!r}, {body.encode()!r})"
    root = project({"agent.py": agent})

    with pytest.warns(fa.FailariumWarning) as warned:
        fa.import_trace(saved(tmp_path, spans), command=["python", "agent.py"], root=root)

    assert any("something other than the trace did" in str(each.message) for each in warned)


def test_a_models_error_answers_only_its_own_conversation(tmp_path):
    failed = {"code": "ERROR", "message": "Error code: 400 - too long"}
    spans = [chat_span("a", [said("user", "Hello")], None, status=failed)]

    with fa.playback(fa.import_trace(saved(tmp_path, spans))):
        other, same = (ask([{"role": "user", "content": word}]) for word in ("Bye", "Hello"))

    assert (other.status_code, same.status_code) == (424, 400)
    assert "too long" in same.text


@dataclasses.dataclass
class Order:
    order_id: str
    total: str


def never():
    raise AssertionError("the body ran")


@fa.tool
def lookup(order: str, verbose: bool = False) -> Order:
    never()


@fa.tool
def page(number: int) -> str:
    never()


@fa.tool
def stock() -> dict[str, int]:
    never()


@fa.tool(effect=True)
def refund(order: str) -> float:
    never()


TOOLS = {"lookup": lookup, "page": page, "stock": stock, "refund": refund}


def test_the_traces_results_answer_marked_functions_by_their_annotations(tmp_path):
    steps = [
        ("lookup", {"order": "A-1001"}, json.dumps(ORDER)),
        ("page", {"number": 1}, '{"a":  1}'),
        ("page", {"number": 1}, "plain"),
        ("stock", {}, "{'pens': 3}"),
        ("refund", {"order": "A-1001"}, "12.5"),
    ]
    case = fa.import_trace(saved(tmp_path, conversation("Go", steps, "Done")))

    with fa.playback(case) as played:
        results = loop("Go", TOOLS)
        with pytest.raises(fa.FailariumError):
            refund("B-2")

    assert results == [Order(**ORDER), '{"a":  1}', "plain", {"pens": 3}, 12.5]
    assert len(played.traffic.misses) == 1


def test_a_tool_that_raised_raises_again_and_the_case_shrinks_to_it(tmp_path):
    *spans, _ = conversation("Go", [("page", {"number": n}, "text") for n in range(4)], "")
    raised = {"exception.type": "KeyError", "exception.message": "'page 3'"}
    failed = {"status": {"code": "ERROR"}, "events": [{"name": "exception", "attributes": raised}]}
    tool = {"gen_ai.tool.name": "page", "gen_ai.tool.call.id": "call_3"}
    spans += [flat_span("tool", tool, start=3.5, end=9, **failed)]
    case = fa.import_trace(saved(tmp_path, spans))

    def program(case):
        loop("Go", TOOLS)

    replayed = fa.replay(case, program=program)
    small = fa.minimize(case, program=program).value

    assert replayed.matched
    assert b"KeyError: 'page 3'" in replayed.outcome.stderr
    assert [each.request.method for each in small.tape] == ["POST", "CALL"]


RETRYING = """
import json, urllib.request
import failarium as fa

@fa.tool(effect=True)
def refund(order: str) -> float:
    raise SystemExit("the body ran")

def ask(messages):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    url = "http://model.test/v1/chat/completions"
    return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]

messages = [{"role": "user", "content": "Go"}]
messages.append(ask(messages))
for call in messages[-1].get("tool_calls", []):
    try:
        paid = refund("A-1")
    except ConnectionError:
        paid = refund("A-1")
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(paid)})
print(ask(messages)["content"])
"""


@pytest.mark.slow
def test_a_case_with_a_command_is_stressed_at_its_marked_tools(tmp_path, project):
    trace = saved(tmp_path, conversation("Go", [("refund", {"order": "A-1"}, "12.5")], "Done"))
    case = fa.import_trace(trace, command=["python", "a.py"], root=project({"a.py": RETRYING}))

    results = {each.name: each.passed for each in fa.stress(case).cases}

    assert case.expected.stdout == b"Done\n"
    assert results["baseline"]
    assert not results["refund-response-lost"]


def test_a_program_that_goes_another_way_is_warned_of(tmp_path, project):
    failed = {"code": "ERROR", "message": "KeyError: 'total'"}
    answer = said("assistant", asks("c1", "find"))
    spans = [chat_span("a", [said("user", "Go")], answer), flat_span("b", {}, end=9, status=failed)]

    case = fa.import_trace(saved(tmp_path, spans), command=["true"], root=project({}))

    warned = " | ".join(note.message for note in case.notes if note.kind == "warning")
    assert "did not make 1 call of the trace" in warned
    assert "failed with KeyError: 'total', but the program ended with" in warned


PYDANTIC_AGENT = """
import os, sys
from pydantic_ai import Agent

if "TRACE" in os.environ:
    sys.modules["failarium"] = None
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.json.file import FileSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    tracing = TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(FileSpanExporter(os.environ["TRACE"])))
    trace.set_tracer_provider(tracing)
    Agent.instrument_all()

agent, cart = Agent("openai-chat:small", instructions="Serve the customer."), {}

@agent.tool_plain
def search(word: str) -> str:
    return f"3 results for {word}"

@agent.tool_plain
def add(item: str, price: str) -> str:
    cart[item] = price
    return "added"

@agent.tool_plain
def total() -> float:
    return sum(map(float, cart.values()))

print(agent.run_sync("Buy me a laptop.").output)
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("pydantic_ai"), reason="install failarium[frameworks]")
def test_a_pydantic_ai_crash_is_imported_reproduced_and_shrunk_to_two_turns(tmp_path, project):
    root, trace, out = project({"agent.py": PYDANTIC_AGENT}), tmp_path / "t.jsonl", tmp_path / "a"
    searches = [[("search", {"word": word})] for word in ("laptop", "bag", "mouse", "dock")]
    adding = [("add", {"item": "laptop", "price": "1,299.00"})]
    with provider.serve([*searches[:2], adding, *searches[2:], [("total", {})]]) as server:
        env = os.environ | server.env | {"TRACE": str(trace)}
        real = subprocess.run([sys.executable, "agent.py"], cwd=root, env=env, capture_output=True)
    assert b"ValueError" in real.stderr

    data = cli_json("import", trace, "--out", out, "--root", root, "--", "python", "agent.py")
    small = fa.minimize(out).value

    assert data["exchange_count"] == 6
    assert "could not convert string to float" in str(fa.Archive.read(out).expected.signature)
    assert fa.replay(out).matched
    assert [call.tool for call in fa.replay(small).outcome.calls] == ["add", "total"]
    assert len(small.tape) == 2


def test_a_fix_is_finished_by_a_stand_in_past_the_end_of_the_trace(tmp_path):
    asked, _ = conversation("Go", [("count", {}, "3")], "")
    ran = {"gen_ai.tool.name": "count", "gen_ai.tool.call.result": "3"}
    case = fa.import_trace(saved(tmp_path, [asked, flat_span("tool", ran, start=0.5)]))

    with fa.playback(case, finish=True) as played:
        assert loop("Go", {"count": lambda: 3}) == [3]

    assert (played.traffic.stand_ins, played.traffic.misses) == (("model",), ())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_faults_reach_a_program_that_speaks_another_protocol(tmp_path):
    import anthropic

    case = fa.import_trace(saved(tmp_path, conversation("Go", [], "Done")))
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go"}]}

    def program(retries):
        return lambda case: anthropic.Anthropic(max_retries=retries).messages.create(**request)

    brittle, patient = (fa.stress(case, program=program(retries)) for retries in (0, 1))

    assert sum(each.passed for each in brittle.cases) < sum(each.passed for each in patient.cases)


@pytest.mark.slow
def test_a_case_with_no_command_is_blamed_at_the_endpoint_that_the_user_names(
    tmp_path, monkeypatch
):
    history = [said("system", "Always look."), said("user", "Refund A-1?")]
    span = chat_span("a", history, said("assistant", asks("c1", "lookup_order")))
    case = fa.import_trace(saved(tmp_path, [span]))

    with provider.serve() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.env["OPENAI_BASE_URL"])
        found = fa.blame(case, live=30, predicate=fa.tool_called("lookup_order"))

    assert found.live_calls == server.count > 0
