"""What a failed baseline stops, and what a saved case shows of the run that failed."""

import uuid

import attrs
import pytest

import failarium as fa
from support.faulting import call, exchange, fault, recording, tool
from support.tools import cli, cli_json

A = {"payment": "a"}
CASE = recording(tool("refund", A, {"id": 1}), tool("get_receipt", A, {"id": 1}))
LOST = ["refund-response-lost"]


def test_after_a_failed_baseline_nothing_else_starts():
    runs = []

    def broken(_):
        runs.append(1)
        raise RuntimeError("no database")

    result = fa.stress(CASE, program=broken, jobs=4)

    assert (result.status, result.passed, len(runs)) == ("baseline_failed", False, 1)
    assert result.not_run == tuple(fault.id for fault in fa.stress_plan(CASE).faults)


@pytest.mark.slow
def test_a_failed_baseline_exits_3_and_every_report_lists_the_rest(tmp_path):
    case = attrs.evolve(recording(exchange("/pay", {})), command=["false"])
    path = fa.Archive.write(case, tmp_path / "case.failarium")

    ran = cli("stress", path, "--report-dir", tmp_path)

    name = "post-shop.test-response-lost"
    assert ran.returncode == 3
    assert f"not run  {name}" in ran.stdout
    assert "Failed: 0 of 5 cases passed, 4 not run" in ran.stdout
    assert (tmp_path / "stress.junit.xml").read_text().count("the baseline failed") == 4
    assert all(name in (tmp_path / file).read_text() for file in ("stress.json", "stress.html"))


@pytest.mark.slow
def test_a_saved_case_shows_the_retry_the_miss_and_what_was_never_sent(tmp_path):
    def agent(_):
        call("refund", A) or (call("refund", A), call("refund", {"payment": "b"}))

    (lost,) = fa.stress(CASE, program=agent, only=LOST, report_dir=tmp_path).cases

    told = cli_json("inspect", lost.file)["conversation"]
    assert [(turn["calls"][0]["name"], turn["note"]) for turn in told] == [
        ("refund", ""),
        ("refund", "sent again"),
        ("refund", "not recorded"),
        ("get_receipt", "not sent in this run"),
    ]
    assert "Sent again" in fa.Archive.read(lost.file)._repr_html_()
    replay = fa.replay(lost.file, program=agent)
    assert (replay.matched, len(replay.outcome.misses)) == (True, 1)
    assert fa.stress_plan(lost.file) == fa.stress_plan(CASE)


def test_a_saved_case_answers_a_true_fix_as_the_recording_did():
    polls = recording(*(tool("poll", {}, {"n": n}) for n in range(3)))
    heard = []

    def agent(_):
        heard.append([call("poll", {}) for _ in range(3)])
        raise RuntimeError("gave up")

    def fixed(_):
        heard.append([call("poll", {}) for _ in range(4)])

    for matching in (fa.PlanMatching(), fa.PlanMatching(rules=[fa.MatchRule(methods=["POST"])])):
        plan = fa.Plan(faults=[fault(occurrence=1, reset=True)], matching=matching)
        (saved,) = fa.stress(polls, plan=plan, program=agent, only=["fault"]).cases

        assert len(saved.case.tape) == 4
        assert fa.replay(saved.case, program=fixed).verdict is fa.Verdict.NOT_SEEN
        assert heard[-1] == [None, {"n": 0}, {"n": 1}, {"n": 2}]


def test_a_case_whose_keys_are_new_in_each_try_still_shrinks_and_replays():
    def keyed(payment):
        return {"payment": payment, "idempotency_key": str(uuid.uuid4())}

    def agent(_):
        for payment in "ab":
            call("refund", keyed(payment)) or call("refund", keyed(payment))

    case = recording(*(tool("refund", keyed(payment), {"id": 1}) for payment in "ab"))
    (lost,) = fa.stress(case, program=agent, only=["refund-response-lost-2"]).cases

    small = fa.minimize(lost.case, program=agent, effort="quick").case

    assert [check.id for check in lost.failures] == ["refund-at-most-once"]
    assert fa.replay(small, program=agent).matched
