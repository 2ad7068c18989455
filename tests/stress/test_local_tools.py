"""Plain functions count in the ledger once their result has gone back to the model."""

import contextlib
import json

import httpx
import pytest

import failarium as fa
from support.answers import Chat, Ollama, response
from support.faulting import call, exchange, failures, fault, post, recording, tool

ORDER = {"order": "A-1"}
PAY = fa.Effect(name="pay", select=fa.Select(tool="pay"))
BUSY = fault(id="busy", kind="llm_response", occurrence=2, status=429)


def conversation(*turns, protocol=Chat(), between=()):  # noqa: B008
    """A recording in which the model makes each turn's calls, and the loop that goes with it."""

    def loop(tools, *, tries=1):
        messages = [protocol.user("go")]
        while calls := ask(messages, tries):
            messages += protocol.turn([(*each, tools(*each[1:])) for each in calls])

    def ask(messages, tries):
        sent = protocol.request(messages)
        with httpx.Client(verify=False) as client:
            for _ in range(tries):
                with contextlib.suppress(httpx.TransportError):
                    answer = client.post(sent.url, content=sent.body)
                    if answer.is_success:
                        return calls_in(response([answer.text], "application/json"))
        raise OSError("no answer")

    def calls_in(answer):
        meaning = protocol.adapter.describe(protocol.request(), answer)
        return [(each.id, each.name, each.arguments) for each in meaning.calls]

    exchanges, messages = [], [protocol.user("go")]
    for number, calls in enumerate([*turns, []]):
        answer = protocol.answer("" if calls else "done", calls)
        exchanges.append(fa.Exchange(request=protocol.request(messages), response=answer))
        exchanges += between if number == 0 else ()
        messages = messages + protocol.turn([(*each, "ok") for each in calls_in(answer)])
    return recording(*exchanges), loop


def starting_over(loop, tools):
    def agent(_):
        for _ in range(2):
            with contextlib.suppress(OSError):
                loop(tools)
                break

    return agent


def failed(result):
    return {name: checks for name, checks in failures(result).items() if checks}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [Chat(), Ollama()], ids=repr)
@pytest.mark.parametrize("times", [1, 2])
def test_starting_over_pays_again_and_resending_a_result_does_not(protocol, times):
    case, loop = conversation(*[[("pay", ORDER)]] * times, protocol=protocol)
    paid = []

    def pay(_, arguments):
        paid.append(arguments)
        return "ok"

    def resending(_):
        with contextlib.suppress(OSError):
            loop(pay, tries=3)

    counts = []

    def count(*_):
        counts.append(paid.count(ORDER))
        paid.clear()

    careless = fa.stress(case, program=starting_over(loop, pay), on_case=count)

    assert [not each.passed for each in careless.cases] == [n > times for n in counts]
    assert not careless.passed
    assert failed(fa.stress(case, program=resending)) == {}


@pytest.mark.parametrize(
    "assertion",
    [
        fa.Assertion(id="once", type="exactly_once_effect", effect="pay"),
        fa.Assertion(id="once", type="max_calls", tool="pay", max=1),
    ],
)
def test_a_written_plan_counts_it_and_its_saved_case_shows_both_payments(assertion):
    case, loop = conversation([("pay", ORDER)])
    agent = starting_over(loop, lambda *_: "ok")
    plan = fa.Plan(effects=[PAY], faults=[BUSY], assertions=[assertion])

    result = fa.stress(case, plan=plan, program=agent)

    busy = result.cases[1]
    assert failed(result) == {"busy": ["once"]}
    assert [(e.number, e.kind) for e in busy.ledger if e.committed] == [
        (2, "local_tool"),
        (4, "local_tool"),
    ]
    assert sum(b"tool_calls" in each.response.body for each in busy.case.tape) == 2
    assert fa.replay(busy.case, program=agent).matched


@pytest.mark.parametrize(
    ("results", "passes"),
    [
        (["paid", "already paid"], True),
        (["Error: the bank is closed", "paid"], True),
        (['{"duplicate": false}', '{"duplicate": false}'], False),
    ],
)
def test_a_tool_that_says_it_did_nothing_commits_nothing(results, passes):
    case, loop = conversation([("pay", ORDER)])
    said = iter(results)

    result = fa.stress(
        case, program=starting_over(loop, lambda *_: next(said)), only=["model-2-reset"]
    )

    assert result.passed == passes


def test_only_tools_that_may_write_and_send_nothing_are_effects():
    names = ["getOrder", "calculator", "final_answer", "notify", "mark_as_read", "pay"]
    sent = exchange("/notify", {}, ORDER)
    case, _ = conversation([(name, ORDER) for name in names], between=[sent])

    effects = [effect.name for effect in fa.stress_plan(case).effects]

    assert effects == ["post-shop.test", "mark_as_read", "pay"]


def test_a_function_that_sends_a_keyed_request_is_judged_by_that_request():
    keyed = ORDER | {"idempotency_key": "refund-A-1"}
    case, loop = conversation([("pay", ORDER)], between=[exchange("/charges", {}, keyed)])

    def pay(*_):
        post("/charges", keyed)
        return "ok"

    assert failed(fa.stress(case, program=starting_over(loop, pay))) == {}


def test_a_servers_tool_is_counted_on_the_wire_and_not_again_from_its_result():
    sent = ORDER | {"tenant": "north"}
    case, loop = conversation([("pay", ORDER)], between=[tool("pay", sent, {})])
    plan = fa.Plan(effects=[PAY])

    def commits(tools):
        (baseline,) = fa.stress(case, plan=plan, program=lambda _: loop(tools)).cases
        return [entry.kind for entry in baseline.ledger if entry.committed]

    assert commits(lambda *_: json.dumps(call("pay", sent))) == ["mcp_tool_result"]
    assert commits(lambda *_: "held back for approval") == []
