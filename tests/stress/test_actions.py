"""What each fault action does to what a client gets."""

import json
import subprocess
import sys

import attrs
import httpx
import pytest

import failarium as fa
from failarium import sdk
from failarium.testing import check_fault_action
from support.answers import PROTOCOLS, response
from support.faulting import call, exchange, fault, played, post, recording, tool
from support.tools import REPOSITORY, refused

ORDER = {"id": "7", "paid": True, "items": [1, 2], "note": "héllo"}
FRAMINGS = {
    "application/json": "{}",
    "text/event-stream": ": hi\r\n\r\nevent: order\r\ndata: {}\r\n\r\ndata: [DONE]\r\n\r\n",
    "application/x-ndjson": '{{"other":1}}\n{}\n',
    "application/json-seq": '\x1e{}\n\x1e{{"other":1}}\n',
}
EDITS = [
    ({"operation": "delete", "path": "$.items[0]"}, {"items": [None, 2]}),
    ({"operation": "delete", "path": "$.items[-1]", "shift": True}, {"items": [1]}),
    ({"operation": "set", "path": "$.paid", "value": {"a": None}}, {"paid": {"a": None}}),
    ({"operation": "change_type", "path": "$.paid", "type": "string"}, {"paid": "true"}),
    (
        {"operation": "change_type", "path": "$['id','note']", "type": "number"},
        {"id": 7, "note": 0},
    ),
    ({"operation": "duplicate", "path": "$.items"}, {"items": [1, 2, 2]}),
    ({"operation": "reverse", "path": "$.items"}, {"items": [2, 1]}),
    ({"operation": "truncate", "path": "$.note", "max_bytes": 2}, {"note": "h"}),
]
CALLS = [("lookup", {"order": "A-1", "full": True}), ("lookup", {"order": "B-2", "full": True})]


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def got(answer, *mutations, **fields):
    case = recording(exchange("/order", answer))
    return played(case, lambda: post("/order"), fault(*mutations, **fields))[0]


@pytest.mark.parametrize("media_type", FRAMINGS)
@pytest.mark.parametrize(("mutation", "change"), EDITS)
def test_an_edit_changes_the_json_and_keeps_the_framing(media_type, mutation, change):
    text = FRAMINGS[media_type].format(compact(ORDER))

    answer = got(response([text[:9], text[9:]], media_type), mutation)

    assert answer.text == FRAMINGS[media_type].format(compact(ORDER | change))


def test_delete_removes_a_member_and_truncate_cuts_the_bytes():
    assert "paid" not in got(ORDER, {"operation": "delete", "path": "$.paid"}).json()
    assert got(ORDER, {"operation": "truncate", "max_bytes": 5}).content == b'{"id"'


def test_status_and_headers_change_the_head_alone():
    answer = got(ORDER, status=429, headers={"Retry-After": 1, "Content-Type": "text/x"})

    assert (answer.status_code, answer.json()) == (429, ORDER)
    assert (answer.headers["retry-after"], answer.headers["content-type"]) == ("1", "text/x")
    assert answer.headers["x-failarium-fault"] == "fault"


def test_each_ending_is_what_a_client_would_meet():
    case = recording(exchange("/order", ORDER))

    assert got(ORDER, timeout="1ms").status_code == 504
    assert isinstance(got(ORDER, reset=True), httpx.ReadError)
    assert isinstance(got(ORDER, committed_response_lost=True), httpx.RemoteProtocolError)
    for slow in (fault("hang"), fault(delay="1m")):
        error, traffic = played(case, lambda: post("/order", timeout=0.01), slow)
        assert isinstance(error, httpx.ReadTimeout)
        assert not traffic.ledger[0].delivered
    answer, traffic = played(case, lambda: post("/order"), fault(delay="20ms"))
    assert (answer.json(), traffic.ledger[0].delivered) == (ORDER, True)


def test_an_empty_success_still_answers_its_json_rpc_request():
    case = recording(tool("find", {}, ORDER))

    _, traffic = played(case, lambda: call("find", {}), fault("empty_success"))

    assert traffic.calls[0].reply == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert got(response(["no"], status=500), "empty_success").json() == {}


def test_a_tools_result_is_edited_in_both_places_where_mcp_has_it():
    drop = fault({"operation": "delete", "path": "$.b", "within": "result"})

    _, traffic = played(
        recording(tool("find", {}, {"a": 1, "b": 2})), lambda: call("find", {}), drop
    )

    expected = {"structuredContent": {"a": 1}, "content": [{"text": '{"a":1}'}]}
    assert traffic.calls[0].result == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS, ids=repr)
def test_one_of_several_parallel_calls_can_be_the_target(protocol, stream):
    request = protocol.request()
    recorded = fa.Exchange(request=request, response=protocol.answer(None, CALLS, stream=stream))

    def heard(mutation):
        def ask():
            with httpx.Client(verify=False) as client:
                return client.post(request.url, content=request.body)

        answer, _ = played(recording(recorded), ask, fault(mutation, tool="lookup", call=2))
        again = response([answer.text], answer.headers["content-type"])
        return [(c.name, c.arguments) for c in protocol.adapter.describe(request, again).calls]

    lacking = {"operation": "delete", "path": "$.order", "within": "arguments"}
    assert heard(lacking) == [CALLS[0], ("lookup", {"full": True})]
    assert heard("drop_call") == CALLS[:1]
    if stream:
        assert CALLS[1] not in heard("cut_in_call")


def test_occurrence_and_repeat_count_retries():
    case = recording(exchange("/order", {"n": 1}), exchange("/order", {"n": 2}))

    def poll():
        return [post("/order").json().get("n") for _ in range(5)]

    assert played(case, poll, fault("reject", occurrence=2, repeat=2))[0] == [1, None, None, 2, 2]
    assert played(case, poll, fault("reject", repeat=1))[0] == [None, 1, 2, 2, 2]


def test_every_field_of_a_selector_must_hold():
    case = recording(
        exchange("/order", ORDER), tool("find", {"a": 1}, {}), tool("find", {"a": 2}, {})
    )

    def hit(**select):
        def program():
            return post("/order"), call("find", {"a": 1}), call("find", {"a": 2})

        ledger = played(case, program, fault(status=500, **select))[1].ledger
        return [entry.number for entry in ledger if entry.faults]

    assert hit(kind="http_response", method="post", host_regex=r"^shop\.test$") == [1]
    assert hit(tool="find") == hit(path_regex="mcp") == [2, 3]
    assert hit(identity=fa.Call(tool="find", arguments={"a": 2}).identity[:8]) == [3]
    assert hit(tool="find", method="GET") == hit(provider="openai") == hit(host_regex="x") == []


@attrs.frozen
class Broken:
    def apply(self, response, meaning):
        return response.body[10**6]


def test_a_broken_action_is_an_error_and_not_a_verdict():
    with refused("plugin_error", "Broken failed: IndexError"):
        got(ORDER, Broken())


@pytest.mark.slow
@pytest.mark.parametrize(
    "action",
    [
        *(mutation for mutation, _ in EDITS),
        {"operation": "delete", "path": "$.order", "within": "arguments"},
        {"operation": "delete", "path": "$.id", "within": "result"},
        {"operation": "status", "code": 500},
        {"operation": "headers", "values": {"A": "b"}},
        {"operation": "delay", "seconds": 1},
        *["truncate", "empty_success", "cut_in_call", "drop_call", "reject", "timeout"],
        *["reset", "hang", "committed_response_lost"],
    ],
    ids=str,
)
def test_the_installed_actions_keep_the_contract(action):
    model = PROTOCOLS[0].request(), PROTOCOLS[0].answer(None, CALLS[:1], stream=True)
    on_calls = "call" in str(action) or "arguments" in str(action)

    check_fault_action(
        action, [model] if on_calls else [exchange("/", ORDER), tool("t", {}, ORDER)]
    )


@attrs.frozen
class Fragile:
    def apply(self, response, meaning):
        return sdk.Delivery(response, delay=len(json.loads(response.body)))


@attrs.frozen
class Idle:
    def apply(self, response, meaning):
        return sdk.Delivery(response)


@pytest.mark.parametrize(("action", "promise"), [(Fragile(), "copes with"), (Idle(), "gives None")])
def test_the_conformance_check_names_the_broken_promise(action, promise):
    with pytest.raises(AssertionError, match=promise):
        check_fault_action(action, [exchange("/", ORDER)])


@pytest.mark.slow
def test_a_third_party_action_is_found_by_its_entry_point(project):
    plugin = REPOSITORY / "examples" / "fault-plugin" / "failarium_stale.py"
    site = project(
        {
            plugin.name: plugin.read_text(),
            "stale-1.dist-info/METADATA": "Name: stale\nVersion: 1\n",
            "stale-1.dist-info/entry_points.txt": (
                "[failarium.faults]\nbackdate = failarium_stale:Backdate\n"
            ),
        }
    )
    program = "from urllib.request import *; print(urlopen('http://shop.test/', b'{}').read())"
    case = attrs.evolve(
        recording(exchange("/", {"at": "2026-03-01"})),
        command=[sys.executable, "-c", program],
        faults=[fault({"operation": "backdate", "days": 1})],
        predicate=fa.stdout_contains("2026-02-28"),
    )
    path = fa.Archive.write(case, site / "stale.failarium")

    assert (
        subprocess.run([sys.executable, "-m", "failarium", "replay", path], cwd=site).returncode
        == 0
    )
    with refused("validation_error", "no fault action is named 'backdate'"):
        fa.replay(case)
