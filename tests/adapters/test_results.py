"""Each result reaches its call, wherever and under whichever id it comes."""

import json

import httpx
import pytest

import failarium as fa
from failarium import sdk
from failarium.testing import check_adapter
from failarium_plugins.adapters.background import OpenAIBackground
from support.answers import CHAT, GOOGLE, HOST, MESSAGES, RESPONSES, response, sse
from support.audit import recorded
from support.origin import origin

MINTED = "pyd_ai_" + "0" * 32
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "pay", "arguments": "{}"}


def whole(value):
    return response([json.dumps(value)], "application/json")


def calls(*pairs):
    """The tool, the result and the error of each call, when these exchanges are played back."""
    tape = fa.Tape(fa.Exchange(request=asked, response=said) for asked, said in pairs)
    with fa.playback(fa.Case(command=["x"], tape=tape)) as run, httpx.Client(verify=False) as http:
        for asked, _ in pairs:
            http.request(asked.method, asked.url, headers=asked.headers, content=asked.body)
    assert not run.traffic.misses
    return [(c.tool, c.result, c.error) if c.delivered else c.tool for c in run.traffic.calls]


def gemini(*parts):
    return whole({"candidates": [{"content": {"role": "model", "parts": list(parts)}}]})


@pytest.mark.parametrize(
    ("given", "sent"), [({}, {"id": MINTED}), ({}, {"id": "0"}), ({"id": "g1"}, {})]
)
def test_a_gemini_result_needs_no_matching_id(given, sent):
    asked = [{"functionCall": {"name": name, "args": {}, **given}} for name in "ab"]
    results = [{"functionResponse": {"name": "b", "response": {"n": 2}, **sent}}]
    history = [GOOGLE.user("Hi"), {"role": "model", "parts": asked}, {"parts": results}]

    found = calls((GOOGLE.request(), gemini(*asked)), (GOOGLE.request(history), gemini()))

    assert found == ["a", ("b", {"n": 2}, False)]


def test_a_result_counts_once_when_the_program_adds_an_answer_after_it():
    said = CHAT.answer(None, [("pay", {})])
    id = CHAT.adapter.describe(CHAT.request(), said).calls[0].id
    history = [CHAT.user("Hi"), *CHAT.turn([(id, "pay", {}, "paid")])]
    history += [{"role": "assistant", "content": "Paid."}, CHAT.user("Again")]

    found = calls(
        (CHAT.request(), said),
        (CHAT.request(history), said),  # This server gives the same id every time.
        (CHAT.request([*history, CHAT.user("Well?")]), CHAT.answer("No.", [])),
    )

    assert found == [("pay", "paid", False), "pay"]


def test_a_tool_that_the_provider_runs_has_its_result_in_an_answer():
    items = [
        {"type": "mcp_call", "id": "mcp_1", "name": "pay", "arguments": "{}", "error": "declined"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "tool_search_call", "id": "tsc_1", "call_id": None, "status": "completed"},
        {"type": "tool_search_output", "call_id": None, "tools": ["pay"]},
        {"type": "shell_call", "call_id": "c2", "status": "completed"},
        {"type": "shell_call_output", "call_id": "c2", "output": "ran"},
        {"type": "file_search_call", "id": "fs_1", "status": "searching"},
        CALL,
    ]
    error = {"type": "web_fetch_tool_result_error"}
    use = {"type": "server_tool_use", "id": "s1", "name": "web_fetch", "input": {}}
    result = {"type": "web_fetch_tool_result", "tool_use_id": "s1", "content": error}
    code = [
        {"executableCode": {"code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "no"}},
    ]

    assert calls((RESPONSES.request(), whole({"output": items}))) == [
        ("pay", "declined", True),
        ("web_search", None, False),
        ("tool_search", ["pay"], False),
        ("shell", "ran", False),
        *("file_search", "pay"),
    ]
    assert calls(  # The turn was paused between the two.
        (MESSAGES.request(), whole({"content": [use]})),
        (MESSAGES.request(), sse({"index": 0, "content_block": result})),
    ) == [("web_fetch", error, True)]
    assert calls((GOOGLE.request(), gemini(*code))) == [("code_execution", "no", True)]
    assert b'"parts":[]' in GOOGLE.adapter.with_call(gemini(*code), 0, None).body


def test_an_answer_that_is_fetched_again_has_its_calls_once():
    fetch = sdk.Request(method="GET", url=f"{HOST}/v1/responses/resp_1")
    begun = {
        "type": "response.output_item.added",
        "output_index": 0,
        "item": CALL | {"arguments": "{"},
    }
    done = whole({"id": "resp_1", "status": "completed", "output": [CALL]})
    output = {"type": "function_call_output", "call_id": "c1", "output": "paid"}

    found = calls(
        (RESPONSES.request(background=True, stream=True), sse(begun)),
        (fetch, whole({"id": "resp_1", "status": "in_progress", "output": []})),
        (fetch, done),
        (RESPONSES.request([output], previous_response_id="resp_1"), whole({"id": "resp_2"})),
        (fetch, done),
    )

    assert found == [("pay", "paid", False)]
    check_adapter(OpenAIBackground(), [(fetch, done)])


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1beta/interactions/i1", {"x-goog-api-key": "dummy"}, ["pay"]),
        ("/v1/interactions/i1", {}, []),
        ("/surveys/7/responses/resp_1", {}, []),
    ],
)
def test_only_what_is_surely_a_models_answer_is_read_when_fetched(path, headers, expected):
    fetch = sdk.Request(method="GET", url=HOST + path, headers=headers.items())

    assert calls((fetch, whole({"steps": [CALL], "output": [CALL]}))) == expected


def test_blank_members_beside_a_call_are_passed_over():
    def said(*tool_calls):
        blank = {"name": "", "arguments": ""}
        return whole({"choices": [{"message": {"function_call": blank, "tool_calls": tool_calls}}]})

    function = {"type": "function", "function": {"name": "a"}, "custom": {"name": "", "input": ""}}
    custom = {"type": "custom", "function": {"name": ""}, "custom": {"name": "b", "input": "x"}}
    new = sdk.ToolCall(name="a", arguments={"n": 1})

    assert calls((CHAT.request(), said(function, custom)), (CHAT.request(), said())) == ["a", "b"]
    assert (
        rb'"name":"a","arguments":"{\"n\":1}"'
        in CHAT.adapter.with_call(said(function), 0, new).body
    )


@pytest.mark.slow
def test_a_conversation_in_background_mode_shrinks_and_is_finished():
    def respond(visit):
        number = sum(method == "POST" for method, *_ in visit.server.visits)
        call = CALL | {"call_id": f"c{number}", "arguments": json.dumps({"n": number})}
        output = [call] if visit.command == "GET" else []
        visit.reply(json.dumps({"id": f"resp_{number}", "output": output}))

    def program(_, bad=4):
        body = {"model": "m", "input": "Hi", "background": True}
        with httpx.Client(base_url=f"{server.url}/v1", verify=False) as http:
            while True:
                said = http.post("/responses", json=body).raise_for_status().json()
                while not said["output"]:
                    said = http.get(f"/responses/{said['id']}").raise_for_status().json()
                (item,) = said["output"]
                if item["type"] == "message":
                    return item["content"][0]["text"]
                if json.loads(item["arguments"])["n"] == bad:
                    raise ValueError("the bug")
                result = {
                    "type": "function_call_output",
                    "call_id": item["call_id"],
                    "output": "ok",
                }
                body |= {"input": [result], "previous_response_id": said["id"]}

    with origin(respond) as server:
        case = recorded(program)

    small = fa.minimize(case, program=program, effort="quick").case

    assert len(case.tape) == 8
    assert len(small.tape) <= 2
    with fa.playback(small, finish=True):
        assert program(None, bad=None) == "Done."
