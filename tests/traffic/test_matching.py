"""Which recorded answer a request gets, and what is said when there is none."""

import itertools
import json
import uuid

import attrs
import httpx
import pytest

import failarium as fa
from support.origin import capture_script, origin, replay_script
from support.provider import Refusal, serve

pytestmark = pytest.mark.filterwarnings("ignore:the tape has no answer")
CLIENT = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))


def counter():
    numbers = itertools.count(1)
    return lambda visit: visit.reply(str(next(numbers)))


class Agent:
    """A chat loop, one turn at a time. Its tool says what `result` gives."""

    def __init__(self, url, question, result=lambda: "ok", path="/v1/chat/completions"):
        self.url, self.result, self.steps = url + path, result, []
        self.messages = [{"role": "user", "content": question}]

    def turn(self):
        answer = CLIENT.post(
            self.url, json={"model": "m", "messages": self.messages, "stream": False}
        )
        if answer.is_error:
            return self.steps.append(answer.status_code)
        message = answer.json().get("choices", [answer.json()])[0]["message"]
        self.messages.append(message)
        for call in message.get("tool_calls", ()):
            ids = {"tool_call_id": call["id"]} if "id" in call else {}
            self.messages.append({"role": "tool", "content": self.result(), **ids})
            self.steps.append(call["function"]["name"])
        return message.get("tool_calls")

    def run(self):
        while self.turn():
            pass
        return self.steps


def numbered(turns):
    """A model that calls QUESTION0, QUESTION1 and so on."""

    def script(body):
        done = sum(message["role"] == "tool" for message in body["messages"])
        return [(f"{body['messages'][0]['content']}{done}", {})] if done < turns else "done"

    return script


def keeping(case, positions):
    exchanges = [case.tape[position] for position in positions]
    return attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=exchanges))


def test_distinct_requests_match_in_any_order_and_equal_ones_in_recorded_order():
    with origin(counter()) as server, fa.record() as recording:
        assert [CLIENT.get(f"{server.url}/{path}").text for path in "ABA"] == ["1", "2", "3"]

    with fa.playback(recording.case) as played:
        answers = [CLIENT.get(f"{server.url}/{path}") for path in "BAAA"]

    assert [answer.text for answer in answers[:3]] == ["2", "1", "3"]
    assert (answers[3].status_code, answers[3].headers["x-should-retry"]) == (424, "false")
    assert [miss.reason for miss in played.traffic.misses] == ["recorded twice, asked three times"]
    assert played.traffic.used == (1, 0, 2)


def test_key_order_spacing_headers_and_ignored_fields_do_not_matter():
    with origin(counter()) as server, fa.record(ignore=["nonce"]) as recording:
        CLIENT.post(server.url + "/?a=1&b=2&nonce=1", content='{"x":1,"y":[{"nonce":1}]}')

    with fa.playback(recording.case):
        url, headers = server.url + "/?b=2&a=1&nonce=9", {"User-Agent": "new"}
        changed = CLIENT.post(url, content='{"y": [{"nonce": 9}], "x": true}')
        same = CLIENT.post(url, content='{"y": [{"nonce": 9}], "x": 1}', headers=headers)

    assert (changed.status_code, same.text) == (424, "1")


VOLATILE = """
    import datetime, tempfile, uuid
    messages = [{"role": "user", "content": QUESTION}]
    def ask():
        answer = json.load(fetch("/v1/chat/completions", {"model": "m", "messages": messages}))
        messages.append(answer["choices"][0]["message"])
    ask()
    said = f"{datetime.datetime.now()} {uuid.uuid4()} {tempfile.mkdtemp()} {os.getcwd()}"
    call = messages[1]["tool_calls"][0]["id"]
    messages.append({"role": "tool", "tool_call_id": call, "content": said})
    ask()
    print(messages[-1]["content"])
"""


@pytest.mark.slow
def test_times_uuids_and_temporary_paths_are_tolerated_and_a_changed_question_is_not(project):
    with serve() as provider:
        case = capture_script(project, VOLATILE.replace("QUESTION", "'Refund A-1?'"), provider.url)

    same = fa.replay(case)
    changed = replay_script(case, VOLATILE.replace("QUESTION", "'Refund B-2?'"))

    assert same.matched
    assert [d.path for d in same.outcome.traffic.tolerated] == ["body.messages[2].content"]
    assert changed.verdict is fa.Verdict.INCONCLUSIVE
    (miss,) = changed.outcome.misses
    assert (miss.nearest, *map(str, miss.differences)) == (
        0,
        'body.messages[0].content: recorded "Refund A-1?", sent "Refund B-2?"',
    )


def test_a_workspace_path_that_the_model_spells_out_is_that_of_the_replay(project):
    def script(body):
        return [("read", {"path": body["messages"][0]["content"] + "/data.txt"})]

    source = """
        messages = [{"role": "user", "content": os.getcwd()}]
        stream = fetch("/v1/chat/completions", {"model": "m", "stream": True, "messages": messages})
        events = [json.loads(line[5:]) for line in stream if b"{" in line]
        calls = [e["choices"][0]["delta"].get("tool_calls") for e in events]
        arguments = json.loads("".join(c[0]["function"]["arguments"] for c in calls if c))
        print(open(arguments["path"]).read())
    """
    with serve(script) as provider:
        case = capture_script(project, source, provider.url, files={"data.txt": "found"})

    assert fa.replay(case).outcome.stdout == b"found\n"


def test_a_tool_call_with_another_uuid_is_a_miss_even_when_matching_is_loose():
    adapters = [{"host": "127.0.0.1", "path": "/refunds", "route": "refund"}]
    with origin(counter()) as server, fa.record(adapters=adapters) as recording:
        CLIENT.post(server.url + "/refunds", json={"order": str(uuid.uuid4())})

    with fa.playback(recording.case, matching="loose") as played:
        CLIENT.post(server.url + "/refunds", json={"order": str(uuid.uuid4())})

    assert [(c.tool, c.missed, c.delivered) for c in played.traffic.calls] == [
        ("refund", True, False)
    ]


def test_a_local_server_may_have_moved_to_another_port():
    with origin(counter()) as first, origin(counter()) as second, fa.record() as recording:
        CLIENT.get(first.url)

    with fa.playback(recording.case) as played:
        assert CLIENT.get(second.url).text == "1"

    assert [difference.path for difference in played.traffic.tolerated] == ["origin"]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat"], ids=["ids", "no ids"])
@pytest.mark.parametrize("kept", [(0, 4, 6), (3, 5, 6), (6,)])
def test_loose_matching_plays_the_turns_that_are_left_and_the_result_replays_strictly(path, kept):
    with serve(numbered(6)) as provider, fa.record() as recording:
        Agent(provider.url, "t", path=path).run()

    with fa.playback(keeping(recording.case, kept), matching="loose") as loosely:
        steps = Agent(provider.url, "t", path=path).run()
    with fa.playback(attrs.evolve(recording.case, tape=loosely.traffic.tape)) as strictly:
        again = Agent(provider.url, "t", path=path).run()

    assert steps == again == [f"t{turn}" for turn in kept[:-1]]
    assert (strictly.traffic.misses, strictly.traffic.loose) == ((), 0)


def test_loose_matching_keeps_concurrent_agents_in_their_own_threads():
    with serve(numbered(2)) as provider, fa.record() as recording:
        for question in ("alpha", "beta"):
            Agent(provider.url, question).run()

    with fa.playback(recording.case, matching="loose") as played:
        agents = [Agent(provider.url, f"{q} again", lambda: "changed") for q in ("beta", "alpha")]
        for agent in agents * 3:
            agent.turn()

    assert [agent.steps for agent in agents] == [["beta0", "beta1"], ["alpha0", "alpha1"]]
    assert played.traffic.loose == 6


def test_a_tie_is_a_miss():
    with serve(numbered(1)) as provider, fa.record() as recording:
        for question in ("alpha", "beta"):
            Agent(provider.url, question).run()

    with fa.playback(recording.case, matching="loose"):
        assert Agent(provider.url, "gamma").run() == [424]


def test_a_providers_error_answers_only_the_request_that_caused_it():
    with serve(lambda _: Refusal("bad")) as provider, fa.record() as recording:
        Agent(provider.url, "question").run()

    with fa.playback(recording.case, matching="loose"):
        assert Agent(provider.url, "another question").run() == [424]
        assert Agent(provider.url, "question").run() == [400]


def test_a_frameworks_telemetry_is_swallowed_and_is_no_miss():
    with origin(counter()) as server, fa.playback(fa.Case(command=["unused"])) as played:
        answer = CLIENT.post(server.url + "/v1/traces", json={"trace_id": "new"})

    assert (answer.status_code, played.traffic.misses, server.visits) == (204, (), [])


def test_an_adapter_that_raises_makes_a_miss_that_names_it():
    class Broken:
        def describe(self, request, response):
            if response is None:
                raise KeyError("oops")

    with origin(counter()) as server:
        with fa.playback(fa.Case(command=["unused"]), adapters=[Broken()]) as played:
            CLIENT.get(server.url)
        assert server.visits == []

    assert "the adapter Broken failed" in played.traffic.misses[0].reason


def test_a_tape_shrunk_to_nothing_still_refuses(project):
    with origin(counter()) as server:
        case = capture_script(project, "fetch('/').read()", server.url)
        result = fa.replay(keeping(case, []))

    assert (len(result.outcome.misses), len(server.visits)) == (1, 1)


LIVE = """
    for question in QUESTIONS:
        body = {"model": "m", "messages": [{"role": "user", "content": question}]}
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        answer = fetch("/v1/chat/completions", body, key)
        print(answer.read() and answer.status, os.environ["OPENAI_API_KEY"][:9])
"""


@pytest.mark.slow
def test_live_mode_asks_this_machines_provider_within_its_budget(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-at-capture")
    with serve(["old"]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
        case = capture_script(project, LIVE.replace("QUESTIONS", "'a'"), provider.url)
    case = attrs.evolve(case, files={"main.py": case.files["main.py"].replace(b"'a'", b"'abc'")})
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-today")

    with serve(["new"]) as today:
        monkeypatch.setenv("OPENAI_BASE_URL", today.url + "/v1")
        outcome = fa.replay(case, live=1).outcome

    assert outcome.stdout == b"200 failarium\n200 failarium\n424 failarium\n"
    assert [r["headers"]["Authorization"] for r in today.requests] == ["Bearer the-key-of-today"]
    assert outcome.traffic.used == (0, None)
    assert (
        json.loads(outcome.traffic.tape[1].response.body)["choices"][0]["message"]["content"]
        == "new"
    )
    assert "the-key" not in repr(outcome.traffic.tape.exchanges)


@pytest.mark.slow
def test_live_mode_gives_no_key_to_a_host_that_only_the_case_names(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-today")
    with serve(["hello"]) as provider:
        case = capture_script(project, LIVE.replace("QUESTIONS", "'a'"), provider.url)
        refused = fa.replay(keeping(case, []), live=1)
        assert provider.count == 1
        fa.replay(keeping(case, []), live=1, live_hosts=[provider.url])

    assert "live_hosts=" in refused.outcome.problems[0].message
    assert provider.requests[1]["headers"]["Authorization"] == "Bearer the-key-of-today"


def test_requests_that_share_a_clock_are_told_apart_by_the_id_that_they_ask_about():
    def ask(order, now):
        messages = [{"role": "user", "content": f"It is {now}. Where is order {order}?"}]
        body = {"model": "m", "messages": messages}
        return CLIENT.post(server.url + "/v1/chat/completions", json=body).text

    orders = [uuid.uuid4() for _ in range(3)]
    with origin(counter()) as server, fa.record() as recording:
        assert [ask(order, "10:00:00") for order in orders] == ["1", "2", "3"]

    with fa.playback(recording.case):
        assert [ask(order, "11:30:00") for order in reversed(orders)] == ["3", "2", "1"]


@pytest.mark.parametrize(("first", "status"), [(1, 200), (True, 424)])
def test_a_change_at_the_start_of_a_long_history_is_a_miss(first, status):
    def ask(first, length):
        messages = [{"role": "user", "content": "Go on.", "n": n} for n in (first, *range(length))]
        body = {"model": "m", "messages": messages}
        return CLIENT.post(provider.url + "/v1/chat/completions", json=body).status_code

    with serve(["Yes."]) as provider, fa.record() as run:
        ask(1, 30), ask(1, 32)

    with fa.playback(run.case):
        assert (ask(1, 30), ask(first, 32)) == (200, status)
