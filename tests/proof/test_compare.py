import hashlib

import attrs
import pytest

import failarium as fa
from support.experiments import shell
from support.provider import AGENTS, serve
from support.tools import cli, refused

MIXED = "echo same; case $FAILARIUM_TRIAL in 0) exit 2;; 2) echo bad; exit 1;; esac; echo good"
AGENT = """import json, os, socket
def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]})
    host, _, path = os.environ["OPENAI_BASE_URL"][7:].partition("/")
    with socket.create_connection(host.split(":")) as link:
        head = f"POST /{path}/chat/completions HTTP/1.1\\r\\nHost: {host}\\r\\nConnection: close"
        link.sendall(f"{head}\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}".encode())
        link.makefile("rb").read()
for line in open("questions.txt"):
    ask(line)
exit(1)
"""


def test_one_run_gives_a_clean_pass_against_a_sighting():
    result = fa.compare(fa.repeat(shell(MIXED), trials=3))

    assert (result.first.trial, result.second.trial, result.warnings) == (1, 2, ())
    assert result.stdout_diff.splitlines()[-3:] == [" same", "-good", "+bad"]
    assert result.second.stdout.sha256 == hashlib.sha256(b"same\nbad\n").hexdigest()


def test_named_trials_win_and_a_poor_contrast_is_warned_of():
    run = fa.repeat(shell(MIXED), trials=2)

    assert "did not show the target" in fa.compare(run).warnings[0]
    assert fa.compare(run, trials=(1, 1)).same
    with refused("validation_error", "has no trial 2"):
        fa.compare(run, trials=(0, 2))
    with refused("validation_error", "nothing to compare with"):
        fa.compare(run.case)


def test_two_runs_give_their_rates_and_an_exact_test():
    before = fa.repeat(shell("[ $FAILARIUM_TRIAL -ge 8 ]"))
    after = fa.repeat(shell("[ $FAILARIUM_TRIAL -ge 1 ]"))

    result = fa.compare(before, after)

    assert (result.first.rate.hits, result.second.rate.hits, result.warnings) == (8, 1, ())
    assert result.p_value == pytest.approx(2 * (10 * 45 + 10) / 167_960)


def test_runs_under_other_conditions_are_not_comparable():
    case = shell("true", env={"MODEL": "small"})
    other = attrs.evolve(case, env={"MODEL": "large"}, predicate=fa.exit_code(2))

    result = fa.compare(fa.repeat(case, trials=1), fa.repeat(other, trials=1, jobs=2))

    assert result.changes[0] == fa.Change("environment", "MODEL", "'small'", "'large'")
    assert [change.field for change in result.changes] == ["environment", "target", "concurrency"]
    assert len(result.warnings) == 3


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Cases of an agent that asks each line of a file. The model changes its mind in the last."""
    root, found = tmp_path_factory.mktemp("agent"), []
    (root / "agent.py").write_text(AGENT)
    with serve(["yes"]) as provider, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", provider.env["OPENAI_BASE_URL"])
        for questions, answer in [
            ("a\nb", "yes"),
            ("a\nb", "yes"),
            ("a\nc", "yes"),
            ("a\nb", "no"),
        ]:
            (root / "questions.txt").write_text(questions)
            provider.script = [answer]
            found.append(fa.capture(["python", "-S", "agent.py"], root=root))
    return found


@pytest.mark.slow
def test_it_finds_the_first_exchange_that_differs_by_more_than_ids(recordings):
    case, again, other_question, other_answer = recordings

    asked, answered = (fa.compare(case, other).traffic for other in (other_question, other_answer))

    assert fa.compare(case, again).traffic is None
    assert (asked.exchange, asked.part, asked.differences[0].sent) == (1, "request", '"c"')
    assert (answered.exchange, answered.part, answered.differences[0].path) == (
        0,
        "response",
        "text",
    )


@pytest.mark.slow
def test_the_ids_of_tool_calls_are_no_difference(project, monkeypatch):
    root = project({path.name: path.read_bytes() for path in AGENTS.glob("*.py")})
    with serve() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.env["OPENAI_BASE_URL"])
        first, second = (fa.capture(["python", "plain_http.py"], root=root) for _ in range(2))

    assert first.tape[1].request.body != second.tape[1].request.body
    assert fa.compare(first, second).same


@pytest.mark.slow
def test_a_saved_trial_shows_where_it_left_the_recording(recordings, tmp_path):
    case, _, other, _ = recordings
    fa.repeat(attrs.evolve(case, files=other.files), trials=1, out=tmp_path / "run")

    shown = cli("compare", fa.Archive.write(case, tmp_path / "case"), tmp_path / "run").stdout

    assert "at exchange 2" in shown
    assert 'body.messages[0].content: "b" -> "c"' in shown
    assert "was inconclusive" in shown


def test_a_fix_may_reword_its_requests_but_may_not_leave_the_recording(recordings, project):
    case, passing = recordings[0], AGENT.replace("exit(1)", "")
    quick = {"predicate": fa.exit_code(1), "trials": 1, "baseline_trials": 1}

    reworded = project({"agent.py": passing.replace("ask(line)", "ask(line + ' please')")}, "a")
    further = project({"agent.py": passing + "ask('more')"}, "b")

    assert "only a live run" in " ".join(fa.verify_fix(case, root=reworded, **quick).notes)
    assert fa.verify_fix(case, root=further, **quick).candidate.trials[0].doubt.kind == "miss"
