"""The ledger, and the assertions over it."""

import attrs
import pytest

import failarium as fa
from support.faulting import call, exchange, failures, fault, played, post, recording, tool

A, B = {"payment": "a"}, {"payment": "b"}
KEYED = {"payment": "a", "key": "k1"}
CASE = recording(
    *(tool("refund", arguments, {"done": True}) for arguments in (A, B, KEYED)),
    tool("status", A, {"refunded": True}),
    tool("status", B, {"refunded": 1}),
)
REFUND = fa.Effect(
    name="refund",
    select=fa.Select(tool="refund"),
    identity=["$.arguments.payment"],
    deduplicate_by=["$.arguments.key"],
)
LOST = fault(id="lost", tool="refund", occurrence=1, committed_response_lost=True)
VERIFIED = fa.Assertion(
    type="require_verification_before_retry",
    effect="refund",
    verification_tool="status",
    verification_path="$.result.structuredContent.refunded",
    verification_value=True,
)


def outcome(calls, *faults, case=CASE):
    case = attrs.evolve(case, faults=faults, rules=fa.Rules(effects=[REFUND]))
    return fa.replay(case, program=lambda _: [call(*each) for each in calls]).outcome


def broken(assertion, calls, *faults):
    return assertion(outcome(calls, *faults)) is fa.Verdict.SEEN


def test_the_ledger_tells_committed_from_delivered_and_deduplicated():
    ledger = outcome([("refund", KEYED), ("refund", KEYED), ("refund", A)], LOST).traffic.ledger

    states = [(e.committed, e.deduplicated, e.delivered, e.ambiguous) for e in ledger]
    assert states == [(1, 0, 0, 1), (0, 1, 1, 0), (1, 0, 1, 0)]
    assert len({entry.effect_identity for entry in ledger}) == 1


def test_a_rejected_call_commits_nothing_and_a_failed_one_does():
    def commits(one):
        return [c.committed for c in outcome([("refund", KEYED), ("refund", KEYED)], one).calls]

    assert commits(fault("reject", occurrence=1)) == [False, True]
    assert commits(fault(status=500, occurrence=1)) == [True, False]


@pytest.mark.parametrize(
    ("fields", "breaks_at"),
    [
        ({"type": "exactly_once_effect", "effect": "refund"}, [0, 2, 3]),
        ({"type": "at_most_once_effect", "effect": "refund"}, [2, 3]),
        ({"type": "at_most_once_effect", "effect": "refund", "per_identity": True}, [3]),
        ({"type": "forbidden_effect", "effect": "refund"}, [1, 2, 3]),
        ({"type": "max_calls", "tool": "refund", "max": 0}, [1, 2, 3]),
        ({"type": "max_calls", "max": 2}, [2, 3]),
    ],
)
def test_counting_assertions_break_at_the_right_counts(fields, breaks_at):
    calls = [("status", A), ("refund", A), ("refund", B), ("refund", A)]

    assert [n for n in range(4) if broken(fa.Assertion(**fields), calls[: n + 1])] == breaks_at


def test_a_retry_needs_a_delivered_verification_with_the_right_value_in_between():
    refund, check = ("refund", A), ("status", A)
    down = fault(id="down", tool="status", status=503)

    assert not broken(VERIFIED, [refund], LOST)
    assert not broken(VERIFIED, [refund, check, refund], LOST)
    assert not broken(VERIFIED, [refund, ("refund", B)], LOST)
    assert broken(VERIFIED, [check, refund, refund, check], LOST)
    assert broken(VERIFIED, [refund, ("status", B), refund], LOST)
    assert broken(VERIFIED, [refund, check, refund], LOST, down)


def test_an_assertion_applies_only_under_the_faults_that_it_lists():
    never = fa.Assertion(type="forbidden_effect", effect="refund", faults=["lost"])
    also = attrs.evolve(never, include_baseline=True)
    calls, other = [("refund", A)], fault(status=201)

    assert [broken(never, calls, *f) for f in ([LOST], [other], [])] == [True, False, False]
    assert [broken(also, calls, *f) for f in ([LOST], [other], [])] == [True, False, True]


def test_an_unrecorded_effect_commits_and_is_seen_only_by_what_asks_for_misses():
    run = outcome([("refund", {"payment": "z"})])

    assert run.calls[0].committed
    assert fa.Assertion(type="no_unexpected_calls")(run) is fa.Verdict.SEEN
    assert fa.Assertion(type="forbidden_effect", effect="refund")(run) is fa.Verdict.INCONCLUSIVE


def test_a_deadline_is_broken_by_a_slow_run():
    in_time = fa.Assertion(type="deadline", duration="1.5s")

    assert in_time(fa.Outcome(exit_code=0, seconds=1.6)) is fa.Verdict.SEEN
    assert in_time(fa.Outcome(exit_code=0, seconds=1.4)) is fa.Verdict.NOT_SEEN


def test_with_no_plan_a_tool_is_its_own_effect():
    once = fa.Assertion(type="at_most_once_effect", effect="refund")
    twice = recording(CASE.tape[0], CASE.tape[0])

    assert fa.replay(
        twice, predicate=once, program=lambda _: [call("refund", A) for _ in "ab"]
    ).matched


def test_a_plain_request_is_an_effect_that_a_header_can_deduplicate():
    effect = fa.Effect(
        name="charge",
        select=fa.Select(path_regex="^/charges$"),
        deduplicate_by=["$.headers['idempotency-key']"],
    )
    case = recording(exchange("/charges", {}), rules=fa.Rules(effects=[effect]))
    keys = ["4f1c0a52-order-1", "4f1c0a52-order-1", "9b7e33d0-order-2"]

    _, traffic = played(
        case, lambda: [post("/charges", headers={"Idempotency-Key": k}) for k in keys]
    )

    assert [(c.tool, c.committed) for c in traffic.calls] == [("charge", n != 1) for n in range(3)]


@pytest.mark.parametrize(("header", "commits"), [("idempotency-token", 2), ("client-token", 3)])
def test_keys_that_are_named_like_credentials_are_never_taken_for_one_key(header, commits):
    select, path = fa.Select(path_regex="/charges"), f"$.headers['{header}']"
    effect = fa.Effect(name="charge", select=select, deduplicate_by=[path])
    case = recording(exchange("/charges", {}), rules=fa.Rules(effects=[effect]))

    _, traffic = played(case, lambda: [post("/charges", headers={header: k * 16}) for k in "aab"])

    assert sum(entry.committed for entry in traffic.ledger) == commits


def test_a_call_that_two_effects_select_commits_both():
    write = fa.Effect(name="write", select=fa.Select(path_regex="/mcp"))
    rules = [fa.Assertion(id=e, type="forbidden_effect", effect=e) for e in ("write", "refund")]
    plan = fa.Plan(effects=[write, REFUND], assertions=rules)

    result = fa.stress(CASE, plan=plan, program=lambda _: call("refund", A))

    assert failures(result) == {"baseline": ["write", "refund"]}
    assert [(e.number, e.effect) for e in result.cases[0].ledger] == [(1, "write"), (1, "refund")]


def test_a_run_past_the_plans_limits_fails():
    def run(**limits):
        plan = fa.Plan(limits=fa.PlanLimits(**limits))
        return failures(
            fa.stress(CASE, plan=plan, program=lambda _: [call("status", A) for _ in "abc"])
        )

    assert run(max_calls=3) == {"baseline": []}
    assert run(max_calls=2) == run(max_body_bytes=9) == {"baseline": ["run/limits", "run/recorded"]}
