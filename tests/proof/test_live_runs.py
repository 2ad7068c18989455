"""`live=` in each operation: what is sent, what is counted, and what a kill leaves."""

import subprocess
import sys
import threading

import pytest

import failarium as fa
from support.experiments import commit
from support.origin import origin
from support.provider import Refusal, serve
from support.tools import needs, wait_until

AGENT = """\
import json, os, sys, urllib.request
messages = [{"role": "user", "content": "Refund the orders."}]
def ask():
    body = json.dumps({"model": "small", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages.append(json.load(urllib.request.urlopen(url, body))["choices"][0]["message"])
    return messages[-1]
def look_up(order):
    return order
while calls := ask().get("tool_calls"):
    for call in calls:
        found = look_up(json.loads(call["function"]["arguments"])["order"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})
sys.exit(messages[-1]["content"] == "Refunded twice.")
"""
REWORDED = AGENT.replace("Refund the orders.", "Refund each order once.")
COMMAND = ["python", "-S", "agent.py"]


def clerk(body):
    if len(body["messages"]) == 1:
        return [("look_up", {"order": "A-1"})]
    return "Refunded." if "once" in body["messages"][0]["content"] else "Refunded twice."


@pytest.fixture
def provider(monkeypatch):
    with serve(clerk) as provider:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, provider.env[name])
        yield provider


@pytest.fixture
def captured(provider, project):
    def capture(agent=AGENT, **options):
        case = fa.capture(COMMAND, root=project({"agent.py": agent}), **options)
        provider.requests.clear()
        return case

    return capture


pytestmark = pytest.mark.filterwarnings("ignore:look_up will run for real")


@pytest.mark.slow
def test_a_replay_sends_nothing_that_the_tape_has(provider, captured):
    replayed = fa.replay(captured(), live=5)

    assert (replayed.matched, replayed.live_calls, provider.count) == (True, 0, 0)


@pytest.mark.slow
def test_trials_at_once_share_one_budget(provider, captured):
    program = ["python", "-S", "-c", REWORDED]

    run = fa.repeat(captured(), program=program, trials=4, jobs=2, live=5)

    assert run.live_calls == provider.count == 5
    assert run.live_tokens > 0
    assert {trial.verdict for trial in run.trials} == {fa.Verdict.NOT_SEEN, fa.Verdict.INCONCLUSIVE}


@pytest.mark.slow
@needs("git")
def test_bisect_finds_the_commit_that_changed_the_prompt(provider, captured, tmp_path):
    repo = tmp_path / "repo"
    good, _, bad, _ = (commit(repo, {"agent.py": a}) for a in (REWORDED, REWORDED, AGENT, AGENT))

    found = fa.bisect(captured(), repo=repo, good=good, trials=1, live=20)

    assert (found.first_bad, found.live_calls) == (bad, provider.count)


@pytest.mark.slow
def test_stress_asks_what_the_model_makes_of_a_fault(provider, captured):
    with origin(lambda visit: visit.reply("paid")) as shop:
        fetching = f"""\
    try:
        return urllib.request.urlopen({shop.url!r} + "/orders/" + order).read().decode()
    except OSError as error:
        return str(error)"""
        case = captured(REWORDED.replace("    return order", fetching))

        stressed = fa.stress(case, live=50, budget=4)

        assert len(shop.visits) == 1
    assert stressed.live_calls == provider.count > 0
    assert all(b'"paid"' not in request["body"] for request in provider.requests)


@pytest.mark.slow
def test_a_tool_call_that_the_tape_lacks_is_made_only_if_it_is_named_safe(provider, captured):
    with origin(lambda visit: visit.reply("paid")) as shop:
        fetching = (
            f'return urllib.request.urlopen({shop.url!r} + "/orders/" + order).read().decode()'
        )
        case = captured(AGENT.replace("return order", fetching))
        provider.script = [[("look_up", {"order": "B-2"})], "Refunded."]

        stopped = fa.fork(case, at=1, live=5)
        assert (stopped.verdict, len(shop.visits)) == (fa.Verdict.INCONCLUSIVE, 1)
        assert "--safe-tool" in stopped.doubts[0]

        allowed = fa.fork(case, at=1, live=5, safe_tools=["*/orders/*"])
        assert (allowed.verdict, shop.visits[-1][1]) == (fa.Verdict.NOT_SEEN, "/orders/B-2")


@pytest.mark.slow
def test_a_killed_fork_pays_for_no_answer_twice(provider, captured, tmp_path):
    path, out, released = tmp_path / "bug.failarium", tmp_path / "fork.failarium", threading.Event()
    fa.Archive.write(captured(), path)

    def stalling(body):
        if len(body["messages"]) > 1:
            released.wait()
        return clerk(body)

    provider.script = stalling
    arguments = ["fork", path, "--at", "1", "--live", "5", "--out", out]
    with subprocess.Popen([sys.executable, "-m", "failarium", *arguments]) as forking:
        wait_until(lambda: provider.count == 2 and list(tmp_path.glob("*.paid-*/*.tape")))
        forking.kill()
    released.set()

    assert fa.fork(path, at=1, live=5, out=out).live_calls == 1
    assert not list(tmp_path.glob("*.paid-*"))


@pytest.mark.slow
def test_minimize_holds_the_earlier_answers_and_asks_only_about_the_refusal(provider, captured):
    def refusing(body):
        results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
        if "" in results:
            return Refusal("a tool's result is empty")
        return [("look_up", {"order": "" if len(results) == 5 else f"A-{len(results)}"})]

    provider.script = refusing
    case = captured()

    small = fa.minimize(case, live=20, effort="quick")

    assert (len(case.tape), len(small.case.tape), small.status) == (7, 2, "minimal")
    assert small.case.minimization.turns == (6, 7)
    assert 0 < small.live_calls == provider.count < small.calls
