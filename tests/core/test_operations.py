"""What all operations have in common: what they take, how they run it, and how they judge it."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time

import attrs
import httpx
import pytest

import failarium as fa
from support.experiments import FIXED, comma_case, commit, shell
from support.faulting import SHOP, exchange, post, recording
from support.tools import cli_json, refused

PASSPHRASE = "a dummy passphrase"
RUN_A_CASE = [fa.replay, fa.minimize, fa.repeat, fa.bisect, fa.verify_fix, fa.stress, fa.share]


def chat(question):
    return {"model": "m", "messages": [{"role": "user", "content": question}]}


def faulted_chat():
    answer = {"choices": [{"message": {"role": "assistant", "content": "Yes."}}]}
    fault = fa.Fault(id="busy", select=fa.Select(occurrence=1), status=503)
    asked = exchange("/v1/chat/completions", answer, chat("Refund it?"))
    return recording(asked, faults=[fault], predicate=fa.stdout_contains("200"))


@pytest.mark.slow
def test_every_operation_takes_a_path(tmp_path, project):
    case = comma_case()
    path = str(fa.Archive.write(case, tmp_path / "comma.failarium"))
    good = commit(tmp_path / "repo", {"main.sh": FIXED})
    bad = commit(tmp_path / "repo", {"main.sh": case.files["main.sh"].decode()})

    assert fa.replay(path).matched
    assert fa.minimize(path).case.files["input.txt"] == b","
    assert fa.repeat(path, trials=2, out=tmp_path / "run").seen == 2
    assert fa.bisect(path, repo=tmp_path / "repo", good=good, trials=1).first_bad == bad
    for subject in (path, tmp_path / "run"):
        assert fa.verify_fix(subject, root=project({"main.sh": FIXED})).passed
    assert fa.compare(path, tmp_path / "run").same
    assert fa.share(path, isolate=False).still_fails
    assert (fa.extract(path, tmp_path / "files") / "input.txt").read_text() == "1,299"
    assert (fa.export(path, tmp_path / "export") / "replay.sh").is_file()
    assert "a comma" in fa.report(path, tmp_path / "page.html", original=path).read_text()
    assert fa.with_spans(path, []).command == case.command


def test_playback_takes_a_path_and_testgen_a_case(tmp_path):
    case = recording(exchange("/total", {"total": 7}))

    written = fa.generate_tests(case, tmp_path / "tests")

    with fa.playback(written[-1]):
        assert post("/total").json() == {"total": 7}


@pytest.mark.parametrize("given", [7, None, "missing.failarium"])
def test_what_is_no_case_is_refused_by_name(given):
    with refused("validation_error", match=str(given)):
        fa.replay(given)


@pytest.mark.slow
def test_what_was_read_sealed_is_written_sealed_and_never_over_itself(tmp_path, monkeypatch):
    path = fa.Archive.write(comma_case(), tmp_path / "bug.bundle", passphrase=PASSPHRASE)
    monkeypatch.setenv("FAILARIUM_PASSPHRASE", PASSPHRASE)

    fa.minimize(path, out=tmp_path / "small")

    assert fa.bundle.unseal(tmp_path / "small", tmp_path / "opened", PASSPHRASE)
    with refused("conflict_error"):
        fa.minimize(path, out=path, force=True)
    with pytest.warns(fa.FailariumWarning, match="sealed") as warned:
        fa.repeat(path, trials=1, out=tmp_path / "run")
    assert warned[0].filename == __file__


@pytest.mark.parametrize("operation", RUN_A_CASE)
def test_a_mistyped_option_names_the_function_and_the_likely_option(operation):
    with pytest.raises(TypeError, match=rf"^{operation.__name__}\(\) .*'isolated'.*'isolate'"):
        operation(comma_case(), isolated=True)


@pytest.mark.parametrize("operation", RUN_A_CASE)
@pytest.mark.parametrize(
    "option", [{"matching": "fuzzy"}, {"max_output": 0}, {"adapters": "mcp"}, {"timeout": -1}]
)
def test_every_operation_checks_every_run_option(operation, option, project):
    root = project({"main.sh": FIXED})
    needed = {fa.bisect: {"good": "HEAD"}, fa.verify_fix: {"root": root}}.get(operation, {})

    with refused("validation_error", match=next(iter(option))):
        operation(comma_case(), **needed, **option)


def test_replay_is_judged_by_the_same_options_as_repeat():
    case = shell("exit 9")

    for options in ({"healthy_exits": [0]}, {"inconclusive_exits": [9]}, {"checkpoint": "ran"}):
        (trial,) = fa.repeat(case, trials=1, **options).trials
        replayed = fa.replay(case, **options)
        assert replayed.verdict is trial.verdict is fa.Verdict.INCONCLUSIVE
        assert replayed.doubts == (trial.doubt.message,)


def test_a_fault_that_never_fires_is_inconclusive_everywhere():
    case, why = faulted_chat(), "the case's fault never fired"

    def silent(case):
        return "no request"

    replayed = fa.replay(case, program=silent)

    assert (replayed.verdict, replayed.doubts) == (fa.Verdict.INCONCLUSIVE, (why,))
    assert fa.repeat(case, trials=1, program=silent).trials[0].doubt.message == why
    with refused("not_reproduced", match=why):
        fa.minimize(case, program=silent)


@pytest.mark.parametrize(
    ("matching", "retry", "verdict"),
    [
        (None, "Refund it now?", fa.Verdict.SEEN),
        ("strict", "Refund it now?", fa.Verdict.INCONCLUSIVE),
        ("strict", "Refund it?", fa.Verdict.SEEN),
    ],
)
def test_a_case_with_faults_matches_loosely_unless_told_not_to(matching, retry, verdict):
    def program(case):
        return [post("/v1/chat/completions", chat(retry)).status_code for _ in range(2)]

    assert fa.replay(faulted_chat(), program=program, matching=matching).verdict is verdict
    run = fa.repeat(faulted_chat(), trials=1, program=program, matching=matching)
    assert (run.trials[0].verdict, run.conditions.matching) == (verdict, matching or "loose")


@pytest.mark.slow
def test_the_command_line_has_the_same_options(tmp_path):
    path = fa.Archive.write(shell("exit 1"), tmp_path / "bug.failarium")
    options = ["--matching", "strict", "--max-output", "100", "--healthy-exit", "0"]

    replayed = cli_json("replay", path, *options, "--", "sh", "-c", "exit 9", status=4)

    assert replayed["doubts"] == ["it failed in another way: exit 9"]


class Slow(fa.Predicate):
    kind = "exit_code"  # It must not take over the built-in kind.

    def holds(self, outcome):
        return fa.Verdict.INCONCLUSIVE if self.doubt(outcome) else outcome.timed_out

    def doubt(self, outcome):
        return None if outcome.stdout else fa.Doubt("predicate", "it never began")

    def expected_problems(self):
        return frozenset({"timeout"})


def test_a_predicate_is_subclassed_through_public_members(tmp_path):
    hang = shell("echo begun; sleep 60")

    assert fa.replay(hang, predicate=Slow() & fa.stdout_contains("begun"), timeout=1).matched
    assert fa.replay(shell("true"), predicate=Slow()).doubts == ("it never began",)
    assert fa.Archive.read(fa.Archive.write(hang, tmp_path / "case")).predicate == fa.exit_code(1)
    with refused("validation_error", match="built-in"):
        attrs.evolve(hang, predicate=Slow())


def totals(*numbers):
    exchanges = [exchange("/total", number) for number in numbers]
    return recording(*exchanges, predicate=fa.stdout_contains(str(list(numbers))))


def test_async_trials_share_a_loop_and_so_a_semaphore_and_a_client():
    gate, client = asyncio.Semaphore(1), httpx.AsyncClient()

    async def ask():
        async with gate:
            await asyncio.sleep(0)  # The other task has to wait, which ties the gate to its loop.
            return (await client.post(f"{SHOP}/total", json={})).json()

    async def program(case):
        return await asyncio.gather(ask(), ask())

    assert fa.repeat(totals(1, 2), trials=3, program=program).seen == 3


def test_the_tasks_of_a_trial_end_with_it():
    left = []

    async def program(case):
        left.append(asyncio.create_task(asyncio.Event().wait()))

    async def hang(case):
        left.append(asyncio.current_task())
        await asyncio.Event().wait()

    fa.replay(totals(1), program=program)
    assert fa.replay(totals(1), program=hang, timeout=0.5).outcome.timed_out

    assert left[0].cancelled()
    assert left[1].cancelling()


def test_a_trial_ends_its_timers_and_waits_for_its_executor_jobs():
    left, statuses = [], []

    def job():
        time.sleep(0.2)
        statuses.append(post("/total").status_code)

    async def program(case):
        loop = asyncio.get_running_loop()
        left.extend([loop.call_later(60, print), asyncio.Task(asyncio.Event().wait())])
        loop.run_in_executor(None, job)

    fa.replay(totals(1), program=program)

    assert [each.cancelled() for each in left] == [True, True]
    assert statuses in ([200], [424])  # It was answered or refused, and never sent.


def test_an_async_predicate_of_an_outcome_is_refused():
    async def never(outcome):
        return False

    with pytest.raises(fa.FailariumError, match="cannot be async"):
        fa.replay(totals(1), program=lambda case: None, predicate=never)


def test_stress_does_not_pass_a_run_that_the_predicate_cannot_judge():
    def program(case):
        post("/total")

    result = fa.stress(totals(1), only=["baseline"], program=program, predicate=fa.failed_test("t"))

    assert not result.passed
    assert "could not judge the run: " in result.cases[0].checks[-1].failure


def test_a_program_that_blocks_the_loop_neither_spoils_later_trials_nor_gets_out():
    release, answered, statuses = threading.Event(), threading.Event(), []

    async def blocking(case):
        release.wait()
        statuses.append(post("/total").status_code)
        answered.set()

    async def program(case):
        return [post("/total").json()]

    assert fa.replay(totals(1), program=blocking, timeout=0.5).outcome.timed_out
    with pytest.warns(fa.FailariumWarning, match="still blocks the event loop"):
        assert fa.replay(totals(1), program=program).matched
    release.set()
    assert answered.wait(60)
    assert statuses == [424]


def test_an_async_predicate_may_replay_an_async_program():
    async def program(case):
        return [post("/total").json()]

    async def fails(text):
        return "b" in text and fa.replay(totals(1), program=program).matched

    assert fa.reduce("a\nb\n", fails).value == "b"


PLUGINS = """
import attrs
from failarium import sdk

@attrs.frozen
class JSONGarble:
    def apply(self, response, meaning, /):
        return sdk.Delivery(attrs.evolve(response, frames=(sdk.Frame(b"{"),)))

class Acme:
    def describe(self, request, response, /):
        if request.url.endswith("/ask"):
            return sdk.Meaning(kind="model", route="acme", key=None)
"""
USER = """
import json, attrs, failarium as fa, ours
from support.faulting import exchange, post, recording

ask = lambda case: post("/ask").text
fault = fa.Fault(id="garble", mutations=[ours.JSONGarble()])
case = recording(exchange("/ask", {}), faults=[fault], predicate=fa.fault_fired("garble"))
stored = fa.Archive.read(fa.Archive.write(case, "case.failarium"))
older = attrs.evolve(case, faults=[fa.Fault(id="garble", mutations=["jsongarble"])])
plan = fa.Plan(
    providers=[fa.PlanProvider(name="mine", type="acme-chat", path_regex="ask")],
    faults=[fa.Fault(id="busy", select=fa.Select(provider="mine"), status=503)],
)
print(json.dumps([
    stored.faults[0].mutations[0].operation,
    [fa.replay(each, program=ask).matched for each in (stored, older)],
    fa.stress(recording(exchange("/ask", {})), plan=plan, program=ask).passed,
]))
"""


@pytest.mark.slow
def test_a_plugin_is_stored_and_named_in_plans_as_its_entry_point_is(project, request):
    points = (
        "[failarium.faults]\njson_garble = ours:JSONGarble\n"
        "[failarium.adapters]\nacme-chat = ours:Acme\n"
    )
    site = project(
        {
            "ours-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: ours\nVersion: 1.0\n",
            "ours-1.0.dist-info/entry_points.txt": points,
            "ours.py": PLUGINS,
            "user.py": USER,
        }
    )
    env = {**os.environ, "PYTHONPATH": str(request.config.rootpath / "tests")}

    printed = subprocess.check_output([sys.executable, "user.py"], cwd=site, env=env)

    assert json.loads(printed) == ["json_garble", [True, True], True]


def test_a_plan_that_names_no_installed_adapter_is_refused():
    plan = fa.Plan(providers=[fa.PlanProvider(name="mine", type="acme", path_regex="ask")])

    with refused("validation_error", match=r"'acme'.*providers\[0\]\.type"):
        fa.stress_plan(totals(1), plan=plan)
