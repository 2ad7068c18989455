"""Fork and blame, on a loopback model whose faults are planted."""

import http.client
import json
import os
from urllib.parse import urlsplit

import pytest

import failarium as fa
from support.provider import serve
from support.tools import cli, cli_json, refused

GUILTY = "Round every total up."
PROMPT = f"You keep the books. Be brief. {GUILTY} Use euros. Be polite."
AGENT = """\
import json, os, urllib.request
messages = [{"role": "system", "content": open("prompt.txt").read()}]
for question in ("Open the books.", "What is the total?"):
    messages.append({"role": "user", "content": question})
    body = json.dumps({"model": "small", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages.append(json.load(urllib.request.urlopen(url, body))["choices"][0]["message"])
print(messages[-1]["content"])
"""


def bookkeeper(body):
    if body["messages"][-1]["content"] == "Open the books.":
        return "They are open."
    return "100" if GUILTY in json.dumps(body) and body["model"] == "small" else "99"


@pytest.fixture
def provider(monkeypatch):
    with serve(bookkeeper) as provider:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, provider.env[name])
        yield provider


@pytest.fixture
def case(provider, project):
    root = project({"agent.py": AGENT, "prompt.txt": PROMPT})
    case = fa.capture(["python", "-S", "agent.py"], root=root, predicate=fa.stdout_contains("100"))
    provider.requests.clear()
    return case


def talking(turns, system=PROMPT):
    """A program in this process, which fails if the model's last word is "100"."""

    def program(case=None):
        messages = [{"role": "system", "content": system}]
        client = http.client.HTTPConnection(urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
        for _ in range(turns):
            messages.append({"role": "user", "content": "Go on."})
            body = json.dumps({"model": "small", "messages": messages})
            client.request("POST", "/v1/chat/completions", body)
            messages.append(json.load(client.getresponse())["choices"][0]["message"])
        client.close()
        if messages[-1]["content"] == "100":
            raise ValueError("the total is wrong")

    return program


def recorded(provider, program):
    with pytest.raises(ValueError, match="total"), fa.record() as run:
        program()
    provider.requests.clear()
    return run.case


def slipping_at(turn):
    """A model that slips there once, and then keeps to what it said."""
    slips = iter(["100"])

    def script(body):
        said = [m["content"] for m in body["messages"] if m["role"] == "assistant"]
        if len(said) + 1 == turn:
            return next(slips, "99")
        return "100" if "100" in said else "99"

    return script


@pytest.mark.slow
def test_a_fork_keeps_the_earlier_answers_and_replays_offline(provider, case, tmp_path):
    forked = fa.fork(case, at=2, model="large", live=5, out=tmp_path / "fork.failarium")

    assert (forked.verdict, forked.live_calls) == (fa.Verdict.NOT_SEEN, 1)
    assert [json.loads(request["body"])["model"] for request in provider.requests] == ["large"]
    again = fa.replay(forked.path)
    assert (again.matched, again.outcome.stdout, provider.count) == (True, b"99\n", 1)
    assert forked.case.parent == fa.ForkPoint(case_id=case.id, turn=2, model="large")
    assert fa.Archive.read(forked.path).parent == forked.case.parent


@pytest.mark.slow
def test_a_fork_takes_prompts_from_a_root_and_compare_shows_where_it_parts(case, project, tmp_path):
    root = project({"agent.py": AGENT, "prompt.txt": PROMPT.replace(GUILTY, "")}, "fixed")
    fa.Archive.write(case, old := tmp_path / "old.failarium")
    new = tmp_path / "new.failarium"

    made = cli_json("fork", old, "--at", "2", "--live", "5", "--root", root, "--out", new)

    assert (made["verdict"], made["live_calls"]) == ("not_seen", 1)
    compared = cli("compare", old, new).stdout
    assert "forked at turn 2" in compared
    assert "\nturn 2\n" in compared
    assert "differ in target" not in compared


def test_what_cannot_be_forked_is_refused_before_anything_is_paid(provider, case):
    with refused("validation_error", "--live"):
        fa.fork(case, at=1)
    with refused("validation_error", "those are 1, 2"):
        fa.fork(case, at=3, live=5)
    assert provider.count == 0


@pytest.mark.slow
def test_blame_names_the_sentence_with_its_rates(provider):
    program = talking(1)

    found = fa.blame(recorded(provider, program), program=program, live=200)

    (cause,) = found.causes
    assert (found.status, found.turn, cause.kind, cause.text) == ("found", 1, "sentence", GUILTY)
    assert (cause.with_it.hits, cause.without.hits) == (cause.with_it.runs, 0)
    with_it, without = cause.intervals
    assert without[1] < with_it[0]
    assert found.live_calls == provider.count


@pytest.mark.slow
def test_blame_names_a_turn_that_has_no_cause(provider):
    provider.script, program = slipping_at(2), talking(4, "Count.")

    found = fa.blame(recorded(provider, program), program=program, live=500)

    assert (found.status, found.turn, found.causes) == ("found", 2, ())
    assert (found.kept.hits, found.asked_anew.hits) == (found.kept.runs, 0)


@pytest.mark.slow
def test_a_short_budget_is_undecided_and_a_second_call_goes_on(provider, tmp_path):
    provider.script, program = slipping_at(2), talking(4, "Count.")
    case, out = recorded(provider, program), tmp_path / "blame"

    short = fa.blame(case, program=program, live=6, out=out)
    assert (short.status, short.turn, provider.count) == ("undecided", None, 6)
    assert 2 in short.turns

    assert fa.blame(case, program=program, live=500, out=out).turn == 2
    again = fa.blame(case, program=program, live=500, out=out)
    assert (again.turn, again.live_calls) == (2, 0)


@pytest.mark.slow
def test_blame_names_nothing_for_a_failure_that_nothing_changes(provider):
    provider.script, program = ["100"], talking(2)

    found = fa.blame(recorded(provider, program), program=program, live=500)

    assert (found.status, found.turn, found.causes) == ("undecided", None, ())


@pytest.mark.slow
def test_a_trace_with_no_program_is_blamed_by_the_models_answer(provider, tmp_path):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": "The total?"}]
    answer = {"role": "assistant", "content": "100"}
    run = {"id": "1", "run_type": "llm", "inputs": {"model": "small", "messages": messages}}
    (trace := tmp_path / "trace.json").write_text(json.dumps(run | {"outputs": answer}))
    fa.Archive.write(fa.import_trace(trace), path := tmp_path / "traced.failarium")
    out = tmp_path / "blame"

    found = cli_json("blame", path, "--live", "200", "--stdout-contains", "100", "--out", out)

    assert [(c["text"], c["counted"]) for c in found["causes"]] == [(GUILTY, "the answer fails")]
    assert GUILTY in (out / "blame.html").read_text()


@pytest.mark.slow
def test_a_prompt_fix_is_judged_live_and_never_offline(provider, case, project):
    root = project({"agent.py": AGENT, "prompt.txt": PROMPT.replace(GUILTY, "")}, "fixed")
    options = {"root": root, "trials": 1, "baseline_trials": 1, "allow_change": {"prompt": "fix"}}

    offline = fa.verify_fix(case, **options)
    assert (offline.status, provider.count) == ("inconclusive", 0)
    assert "--live" in str([offline.reasons, offline.notes])

    live = fa.verify_fix(case, live=20, **options)
    assert (live.status, live.live_calls) == ("not_seen", provider.count)
