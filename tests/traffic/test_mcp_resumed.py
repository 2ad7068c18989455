"""MCP calls and subscriptions that take more than one request."""

import json
from typing import Annotated

import anyio
import httpx
import pytest
from pydantic import BaseModel

import failarium as fa
from failarium import sdk
from support.audit import mcp_server, recorded

URL = "http://127.0.0.1:9/mcp"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def rpc(id, method, **params):
    body = json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    return sdk.Request(url=URL, headers=[("Mcp-Session-Id", "s")], body=body.encode())


def resume(event):
    headers = {"Mcp-Session-Id": "s", "Last-Event-ID": event}
    return sdk.Request(method="GET", url=URL, headers=headers.items())


def stream(*events):
    texts = (e if isinstance(e, str) else f"data: {json.dumps(e)}\n\n" for e in events)
    frames = tuple(sdk.Frame(text.encode()) for text in texts)
    return sdk.Response(headers=[("Content-Type", "text/event-stream")], frames=frames)


def played(pairs, requests):
    """The run's calls, and the messages in each answer."""
    tape = fa.Tape(fa.Exchange(request=asked, response=said) for asked, said in pairs)
    with fa.playback(fa.Case(command=["x"], tape=tape)) as run, httpx.Client(verify=False) as http:
        sent = [http.request(r.method, r.url, headers=r.headers, content=r.body) for r in requests]
    lines = ([line[6:] for line in s.text.splitlines() if line[6:7] == "{"] for s in sent)
    return run.traffic.calls, [list(map(json.loads, each)) for each in lines]


def test_results_on_resumed_streams_go_to_their_calls_under_the_new_ids():
    pairs = [
        (rpc(1, "tools/call", name="a"), stream("id: a1\ndata:\n\n", "id: cut\ndata: [")),
        (rpc(2, "tools/call", name="b"), stream("id: b1\ndata:\n\n")),
        (resume("a1"), stream("id: a2\ndata:\n\n")),
        (resume("b1"), stream({"id": 2, "result": {"isError": True}})),
        (resume("a2"), stream({"id": 1, "result": {}})),
    ]
    asked = [rpc(2, "tools/call", name="a"), rpc(1, "tools/call", name="b")]

    calls, answers = played(pairs, [*asked, resume("b1"), resume("a1"), resume("a2")])

    assert [(c.tool, c.delivered, c.error) for c in calls] == [
        ("a", True, False),
        ("b", True, True),
    ]
    assert [message["id"] for answer in answers for message in answer] == [1, 2]


def test_a_notification_names_its_own_subscription():
    def note(id):
        return {
            "method": "notifications/tools/list_changed",
            "params": {"_meta": {SUBSCRIPTION: id}},
        }

    def requests(first):
        listens = [rpc(first + n, "subscriptions/listen", to=n) for n in range(2)]
        return [*listens, rpc(first + 2, "tools/call", name="a")]

    said = [stream(note(1)), stream(note(2)), stream(note(1), note(2), {"id": 3, "result": {}})]

    _, answers = played(zip(requests(1), said, strict=True), requests(2))

    assert answers == [[note(2)], [note(3)], [note(2), note(3), {"id": 4, "result": {}}]]


class Sure(BaseModel):
    yes: bool


@pytest.mark.slow
def test_a_call_that_asks_for_confirmation_is_one_call_and_one_commit():
    from mcp import Client, types
    from mcp.server.mcpserver import Elicit, Resolve

    def ask() -> Elicit[Sure]:
        return Elicit("Really?", Sure)

    def refund(order: str, sure: Annotated[Sure, Resolve(ask)]) -> str:
        return "refunded"

    async def agree(context, params):
        return types.ElicitResult(action="accept", content={"yes": True})

    async def program(_):
        async with Client(url, elicitation_callback=agree) as client:
            await client.call_tool("refund", {"order": "A-1"})

    with mcp_server(refund) as url:
        case = recorded(lambda _: anyio.run(program, None))

    (call,) = fa.replay(case, program=program).outcome.calls
    result = fa.stress(case, program=program, only=["baseline", "refund-response-lost"])

    assert call.result["content"][0]["text"] == "refunded"
    commits = [[(e.delivered, e.ambiguous) for e in c.ledger if e.committed] for c in result.cases]
    assert commits == [[(True, False)], [(False, True)]]
