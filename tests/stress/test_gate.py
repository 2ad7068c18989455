"""Whole plans against whole programs, and what becomes of the cases that fail."""

import json
import multiprocessing
import subprocess
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor

import attrs
import pytest

import failarium as fa
from support.faulting import call, exchange, failures, fault, post, recording, tool
from support.incidents import LOOP, SAFE, UNSAFE, write_incident
from support.tools import REFERENCE_VECTORS, cli, cli_json, needs, needs_reference_vectors, refused

INCIDENTS = REFERENCE_VECTORS / "incidents"
PASSPHRASE = "correct horse battery"
STEPS = recording(
    *(tool("step", {"n": n}, {"ok": True}) for n in range(6)),
    tool("refund", {"payment": "a"}, {"done": True}),
)
REFUND = fa.Effect(name="refund", select=fa.Select(tool="refund"))
ONCE = fa.Assertion(id="once", type="exactly_once_effect", effect="refund")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """An incident's program runs on a copy of the current folder, if it lies in there."""
    monkeypatch.chdir(tmp_path)


def retrying(_):
    call("refund", {"payment": "a"}) or call("refund", {"payment": "a"})


@pytest.mark.slow
@needs_reference_vectors
def test_the_reference_incident_tells_a_defensive_loop_from_an_unsafe_one():
    safe = fa.stress(INCIDENTS / "agent-reliability", program=SAFE)
    unsafe = fa.stress(INCIDENTS / "agent-reliability", program=UNSAFE)

    assert [case.passed for case in safe.cases] == [True] * 5
    assert failures(unsafe) == {
        "baseline": [],
        "refund-response-lost": [
            "refund-exactly-once",
            "verify-ambiguous-refund",
            "bounded-refund-calls",
        ],
        "policy-field-missing": ["no-refund-on-unknown-policy"],
        "refund-arguments-missing": ["no-refund-on-malformed-arguments"],
        "refund-tool-missing": ["no-refund-with-missing-tool"],
    }


@pytest.mark.slow
@needs_reference_vectors
@pytest.mark.parametrize(("tries", "status"), [(1, 0), (2, 3)])
def test_the_stdio_incident_stays_for_a_retry_and_is_judged_at_the_end_of_input(tries, status):
    params = {"name": "payment.refund", "arguments": {"payment_id": "pay_1"}}
    asked = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params} for n in (8, 9)]
    lines = "".join(json.dumps(message) + "\n" for message in asked[:tries])
    source = INCIDENTS / "mcp-stdio-reliability"

    served = cli("stress", source, "--stdio", "--only", "refund-response-lost", input=lines)

    assert served.returncode == status, served.stderr
    assert [json.loads(line)["id"] for line in served.stdout.splitlines()] == [9] * (tries - 1)


@pytest.mark.slow
def test_a_stdio_server_that_exits_on_its_third_call_can_be_injected(tmp_path):
    log = []
    for n in range(4):
        head = {"jsonrpc": "2.0", "id": n}
        asked = {**head, "method": "tools/call", "params": {"name": "step", "arguments": {"n": n}}}
        log += [("client_to_server", asked), ("server_to_client", {**head, "result": {}})]
    folder = write_incident(tmp_path / "incident", [], None)
    (folder / "mcp.log").write_text(
        "\n".join(json.dumps({"version": 1, "direction": way, "message": m}) for way, m in log)
    )

    def client(_):
        command = ["failarium", "mcp", "wrap", "--", "no-such-server"]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as server:
            for way, message in log[::2]:
                print(json.dumps(message), file=server.stdin)
                assert "result" in json.loads(server.stdout.readline() or "{}"), way

    plan = fa.Plan(faults=[fault(id="exit", tool="step", occurrence=3, reset=True)])
    result = fa.stress(folder, plan=plan, program=client)

    assert failures(result) == {"baseline": [], "exit": ["run/exit"]}
    assert [entry.delivered for entry in result.cases[1].ledger] == [True, True, False]


@pytest.mark.slow
def test_a_failing_case_is_a_file_that_replays_without_the_incident_or_the_project(
    project, tmp_path
):
    root = project({"loop.py": LOOP.read_text()})
    write_incident(root / "incident")

    data = cli_json("stress", "incident", "--", "python", "loop.py", "--unsafe", cwd=root, status=3)
    saved = [fa.Archive.read(root / case["file"]) for case in data["cases"][1:]]
    root.rename(tmp_path / "gone")

    verdicts = [(case["fault"], case["passed"]) for case in data["cases"]]
    assert verdicts[:2] == [(None, True), ("lost", False)]
    assert [fa.replay(case).matched for case in saved] == [True] * 4
    assert fa.replay(saved[0], program=SAFE).verdict is fa.Verdict.NOT_SEEN


@pytest.mark.slow
@needs("bwrap")
def test_cases_run_isolated_and_in_other_processes(project, tmp_path):
    root, incident = project({"loop.py": LOOP.read_text()}), write_incident(tmp_path / "incident")
    options = {"program": ["python", "-S", "loop.py", "--unsafe"], "root": root, "isolate": True}

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        (failed,) = fa.stress(incident, only=["lost"], executor=executor, **options).cases

    assert [check.id for check in failed.failures] == ["once", "verified"]
    assert failed.case.expected.isolated


@pytest.mark.slow
def test_a_sealed_incident_runs_and_its_failing_cases_stay_sealed(tmp_path):
    fa.bundle.seal(write_incident(tmp_path / "incident"), tmp_path / "i.inferno", PASSPHRASE)
    options = {"only": ["lost"], "report_dir": tmp_path / "out", "passphrase": PASSPHRASE}

    (failed,) = fa.stress(tmp_path / "i.inferno", program=UNSAFE, **options).cases

    assert failed.file.read_bytes().startswith(b'{"format":"infernosim.bundle"')


@pytest.mark.slow
def test_minimize_leaves_the_one_fault_and_the_turns_that_matter():
    def agent(case):
        for known in case.tape:  # It takes as many steps as it has answers for.
            if (params := json.loads(known.request.body)["params"])["name"] == "step":
                call("step", params["arguments"])
        retrying(case)

    faults = [
        fault(id="odd", tool="step", status=201),
        fault(id="cut", kind="mcp_tool_result", occurrence=7, reset=True),
    ]
    plan = fa.Plan(effects=[REFUND], faults=faults, assertions=[ONCE])
    (failed,) = fa.stress(STEPS, plan=plan, program=agent, only=["odd+cut"]).cases

    small = fa.minimize(failed.case, program=agent, effort="quick").case

    assert [fault.id for fault in small.faults] == ["cut"]
    assert {json.loads(each.request.body)["params"]["name"] for each in small.tape} == {"refund"}
    assert fa.replay(small, program=agent).matched


def test_a_retry_under_a_new_idempotency_key_is_caught_and_one_under_the_same_key_is_not():
    def keyed():
        return {"payment": "a", "idempotency_key": str(uuid.uuid4())}

    case = recording(tool("step", {}, {"ok": True}), tool("refund", keyed(), {"done": True}))
    second = fault(id="second", occurrence=2, reset=True)
    plan = attrs.evolve(fa.stress_plan(case), faults=[second])

    def same_key(_):
        call("step", {})
        call("refund", arguments := keyed()) or call("refund", arguments)

    def new_key(_):
        call("step", {})
        call("refund", keyed()) or call("refund", keyed())

    assert fa.stress(case, plan=plan, program=same_key).passed
    caught = fa.stress(case, plan=plan, program=new_key)
    assert failures(caught) == {"baseline": [], "second": ["refund-at-most-once"]}
    assert fa.replay(caught.cases[1].case, program=new_key).matched


def test_a_pair_finds_what_neither_fault_does_alone():
    def agent(_):
        if not call("refund", {"payment": "a"}) and not call("step", {"n": 0}):
            call("refund", {"payment": "a"})

    lost = fault(id="lost", tool="refund", occurrence=1, committed_response_lost=True)
    plan = fa.Plan(
        effects=[REFUND], faults=[lost, fault("reject", id="busy", tool="step")], assertions=[ONCE]
    )

    assert failures(fa.stress(STEPS, plan=plan, program=agent, pairs=5, jobs=2)) == {
        "baseline": [],
        "lost": [],
        "busy": ["run/fired"],
        "lost+busy": ["once"],
    }


def test_every_way_to_fail_gives_a_case_that_replays():
    def agent(_):
        result = call("step", {"n": 0})
        if result == {"ok": "true"}:
            call("step", {"n": 99})
        return result["ok"]

    faults = [
        fault({"operation": "delete", "path": "$..ok"}, id="crash"),
        fault({"operation": "change_type", "path": "$..ok", "type": "string"}, id="stray"),
        fault({"operation": "delete", "path": "$.nowhere"}, id="idle"),
        fault({"operation": "set", "path": "$..ok", "value": "maybe"}, id="said"),
    ]
    options = {"program": agent, "predicate": fa.stdout_contains("maybe")}
    result = fa.stress(STEPS, plan=fa.Plan(faults=faults), **options)

    assert list(failures(result).values()) == [
        [], ["run/exit"], ["run/recorded"], ["run/fired"], ["run/predicate"],
    ]  # fmt: skip
    assert all(fa.replay(each.case, program=agent).matched for each in result.cases[1:])
    assert fa.stress(STEPS, plan=fa.Plan(faults=faults[:1], exit_codes=[0, 1]), **options).passed


def test_a_hang_fails_its_case_and_is_what_the_saved_case_looks_for():
    def agent(_):
        call("step", {"n": 0})

    plan = fa.Plan(faults=[fault("hang")])
    (hung,) = fa.stress(STEPS, plan=plan, program=agent, only=["fault"], timeout=1).cases

    assert repr(hung.case.predicate) == "timed_out() & fault_fired('fault')"


def test_with_no_plan_every_derived_fault_fires_and_the_blind_retry_is_caught(tmp_path):
    case = recording(
        tool("get_order", {"id": "A-1"}, {"total": 5, "items": [{"sku": "x"}], "ann@x.test": 1}),
        tool("refund", {"payment": "a"}, {"done": True}),
        exchange("/orders/A-1/notes", {"saved": True}),
    )

    def agent(_):
        call("get_order", {"id": "A-1"})
        retrying(case)
        post("/orders/A-1/notes")

    plan = fa.stress_plan(case)
    found = failures(fa.stress(case, program=agent))

    assert [effect.name for effect in plan.effects] == ["refund", "post-shop.test"]
    assert {
        "get_order-no-total",
        "get_order-items-repeated",
        "get_order-no-items.0.sku",
    } < found.keys()
    assert found["refund-response-lost"] == ["refund-at-most-once"]
    assert found["refund-rejected"] == []
    assert not any("run/fired" in failed for failed in found.values())
    starter = fa.write_plan(plan, tmp_path / "plan.yaml")
    assert fa.stress_plan(case, plan=starter) == plan
    assert not any(content in starter.read_text() for content in ("A-1", "ann@"))


def test_an_interrupted_run_keeps_its_finished_cases_and_does_not_pass(tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    plan = fa.Plan(faults=[fault(status=201)])
    result = fa.stress(STEPS, plan=plan, program=retrying, on_case=stop, report_dir=tmp_path)

    assert (result.status, result.passed, len(result.cases)) == ("interrupted", False, 1)
    assert (tmp_path / "stress.junit.xml").read_text().count("<skipped") == 1


def test_nothing_runs_without_a_command_from_the_user(tmp_path):
    incident = write_incident(tmp_path / "incident")
    (incident / "incident.json").write_text('{"command": ["false"]}')

    with refused("validation_error", "has no command"):
        fa.stress(incident)
    with refused("execution_error", "no-such-program"):
        fa.stress(incident, program=["no-such-program"], root=incident)
    with refused("validation_error", "no recorded traffic"):
        fa.stress(attrs.evolve(STEPS, tape=fa.Tape(), command=[sys.executable]))


@pytest.mark.slow
def test_a_command_can_tell_a_reset_from_a_lost_response():
    program = "import urllib.request as r; r.urlopen('http://shop.test/pay', b'{}')"
    pay = fa.Select(path_regex="/pay")
    plan = fa.Plan(
        effects=[fa.Effect(name="pay", select=pay)],
        faults=[
            fa.Fault(id="reset", select=pay, reset=True),
            fa.Fault(id="lost", select=pay, committed_response_lost=True),
        ],
    )
    case = attrs.evolve(recording(exchange("/pay", {})), command=["python", "-c", program])

    reset, lost = fa.stress(case, plan=plan, only=["reset", "lost"]).cases

    assert reset.case.expected.signature.error.startswith("ConnectionResetError")
    assert lost.case.expected.signature.error.startswith("http.client.RemoteDisconnected")


def test_a_secret_in_a_plan_reaches_no_saved_case_and_no_report(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", named := "correct-horse-battery")
    shaped = "sk-ant-" + "a1" * 12
    change = {"operation": "set", "path": "$.result.structuredContent.done", "value": shaped}
    leak = fault(change, tool="refund", status=500, headers={"X-Key": named}, description=named)
    plan = fa.Plan(effects=[REFUND], faults=[leak], assertions=[ONCE])
    case = attrs.evolve(STEPS, secrets=["SHOP_TOKEN"])

    with pytest.warns(fa.FailariumWarning, match="a secret in the plan"):
        result = fa.stress(case, plan=plan, program=retrying, report_dir=tmp_path)

    saved = fa.Archive.read(result.cases[1].file)
    written = repr(saved.faults) + saved.description + (tmp_path / "stress.json").read_text()
    assert named not in written
    assert shaped not in written
    assert fa.replay(saved, program=retrying).matched


def test_a_minimized_case_holds_a_retried_answer_once_so_later_answers_keep_their_place():
    polls = recording(*(tool("poll", {}, {"state": state}) for state in ("pending", "done")))

    def polling(_):
        if [call("poll", {}) for _ in range(3)] == [None, {"state": "pending"}, {"state": "done"}]:
            raise RuntimeError("done too late")

    plan = fa.Plan(faults=[fault(tool="poll", occurrence=1, reset=True)])
    (failed,) = fa.stress(polls, plan=plan, program=polling, only=["fault"]).cases

    small = fa.minimize(failed.case, program=polling, effort="quick").case

    assert fa.replay(small, program=polling).matched
    assert len(small.tape) == 2
