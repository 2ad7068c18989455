import json
import sys

import attrs
import pytest

import failarium as fa
from support.answers import OLLAMA
from support.audit import audit, mcp_server, mcp_tool, recorded
from support.provider import AGENTS, serve
from support.tools import cli_json, refused

SEEN, NOT_SEEN = fa.Verdict.SEEN, fa.Verdict.NOT_SEEN


def refund(order: dict, urgent: bool = False) -> dict:
    """Refund an order."""
    if order["id"] == 2:
        raise LookupError("no such order")
    return {"total": "1"}


def swallowing(tool):
    def call(**arguments):
        try:
            return tool(**arguments)
        except Exception as error:
            return {"error": f"refund went wrong: {error}", "total": "0"}

    return call


@pytest.fixture(scope="module", params=["in the program", "on an MCP server"])
def outcome(request):
    """A run that exits 0 after three refunds, two of them alike and one a failure."""
    orders = [{"id": 1, "items": ["a", "b"]}, {"id": 2}, {"items": ["a", "b"], "id": 1}]
    turns = [[("refund", {"order": order, "urgent": True})] for order in orders]

    def program(_):
        if request.param == "in the program":
            return audit(OLLAMA, provider.url, lookup=swallowing(refund))
        with mcp_tool(url, "refund") as tool:
            return audit(OLLAMA, provider.url, lookup=swallowing(tool))

    with serve([*turns, "Done."]) as provider, mcp_server(refund) as url:
        case = recorded(program)
    return fa.replay(case, program=program).outcome


@pytest.mark.parametrize(
    ("predicate", "verdict"),
    [
        (fa.tool_called("refund", times=3), SEEN),
        (fa.tool_called("refund", times=4), NOT_SEEN),
        (fa.tool_called("lookup"), NOT_SEEN),
        (fa.tool_called(arguments={"order": {"id": 1}}, times=2), SEEN),
        (fa.tool_called(arguments={"order": {"items": ["a"]}}), NOT_SEEN),
        (fa.tool_called(arguments={"urgent": 1}), NOT_SEEN),
        (fa.call_repeated(2, tool="refund"), SEEN),
        (fa.call_repeated(3), NOT_SEEN),
        (fa.tool_failed(), SEEN),
        (fa.tool_failed("refund", containing="refund"), SEEN),
        (fa.tool_failed(containing="disk full"), NOT_SEEN),
        (fa.tool_failed("lookup"), NOT_SEEN),
    ],
    ids=repr,
)
def test_predicates_see_calls_wherever_the_tool_runs(outcome, predicate, verdict):
    assert outcome.exit_code == 0
    assert predicate(outcome) is verdict


def test_call_predicates_are_stored_and_read_as_they_were_written(tmp_path):
    text = "tool_called('a', arguments={'n': [1]}, times=2) & call_repeated(3) & tool_failed()"
    predicate = (
        fa.tool_called("a", arguments={"n": [1]}, times=2) & fa.call_repeated(3) & fa.tool_failed()
    )

    fa.Archive.write(fa.Case(command=["true"], predicate=predicate), tmp_path / "a.failarium")

    assert fa.Archive.read(tmp_path / "a.failarium").predicate == predicate
    assert repr(predicate) == text


@pytest.mark.parametrize(
    "build",
    [
        lambda: fa.tool_called(""),
        lambda: fa.tool_called("a", arguments=[1]),
        lambda: fa.tool_called("a", arguments={"n": object()}),
        lambda: fa.call_repeated(0),
        lambda: fa.tool_failed(containing=None),
    ],
)
def test_a_call_predicate_that_makes_no_sense_is_refused(build):
    with refused("validation_error"):
        build()


@pytest.mark.slow
def test_a_loop_can_be_the_failure_and_running_out_of_answers_is_not_one():
    def program(_):
        return audit(OLLAMA, provider.url, lookup=swallowing(refund))

    with serve([[("refund", {"order": {"id": 2}})]] * 25 + ["I give up."]) as provider:
        case = recorded(program, predicate=fa.call_repeated(25))
    cut = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=case.tape[:10]))

    small = fa.minimize(case, program=program, predicate=fa.call_repeated(3), effort="quick")

    assert fa.replay(case, program=program).matched
    assert (
        fa.replay(cut, program=program, predicate=fa.call_repeated(3)).verdict
        is fa.Verdict.INCONCLUSIVE
    )
    assert len(small.case.tape) == 4
    assert fa.replay(small.case, program=program).matched


@pytest.mark.slow
def test_the_flags_build_the_same_predicates(tmp_path, monkeypatch):
    with serve() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.env["OPENAI_BASE_URL"])
        case = fa.capture([sys.executable, "plain_http.py"], root=AGENTS)
    fa.Archive.write(case, path := tmp_path / "bug.failarium")
    called = [
        "--tool-called",
        "lookup_order",
        "--with-arguments",
        json.dumps({"order_id": "A-1001"}),
    ]

    assert cli_json("replay", path, *called, "--call-repeated", "1")["matched"]
    assert not cli_json("replay", path, *called, "--times", "2", status=3)["matched"]
    assert "--tool-called" in cli_json("replay", path, "--times", "2", status=2)["message"]
