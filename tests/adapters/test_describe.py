import json

import attrs
import pytest

from failarium import sdk
from failarium_plugins.adapters.generic import Generic
from failarium_plugins.adapters.openai_chat import OpenAIChat
from support.answers import (
    CHAT,
    GOOGLE,
    MESSAGES,
    OLLAMA,
    PROTOCOLS,
    RESPONSES,
    request,
    response,
    sse,
)

CALLS = [("lookup", {"order": "A-1"}), ("refund", {"cents": 5})]


def calls_in(protocol, answer):
    return [
        (c.name, c.arguments) for c in protocol.adapter.describe(protocol.request(), answer).calls
    ]


def key(protocol, *args, **fields):
    return protocol.adapter.describe(protocol.request(*args, **fields), None).key


def test_an_adapter_finds_what_the_sdk_finds(protocol, stream):
    answer = protocol.answer("Two things to do.", CALLS, stream=stream)

    meaning = protocol.adapter.describe(protocol.request(), answer)

    assert protocol.parse(answer, stream=stream) == ("Two things to do.", CALLS)
    assert (meaning.text, calls_in(protocol, answer)) == ("Two things to do.", CALLS)
    assert (meaning.kind, meaning.route, meaning.prompt) == ("model", "test-model", "Hello")
    assert meaning.usage == sdk.Usage(input_tokens=20, output_tokens=7)
    assert {call.id for call in meaning.calls} - {None} <= set(meaning.issued)


def test_a_request_gives_its_new_results_and_the_ids_it_quotes(protocol):
    old = protocol.turn([("a", "f", {}, "old")])
    said = [{"role": "assistant", "content": "Next."}]
    new = protocol.turn([("b", "f", {}, "one"), ("c", "g", {}, "two")])
    history = [protocol.user("Go"), *old, *said, *new, protocol.user("Hurry")]

    meaning = protocol.adapter.describe(protocol.request(history), None)

    contents = [{"output": "one"}, {"output": "two"}] if protocol is GOOGLE else ["one", "two"]
    assert [result.content for result in meaning.results] == contents
    assert meaning.quoted == (() if protocol in (OLLAMA, GOOGLE) else ("a", "b", "c"))
    assert meaning.prompt == "Hurry"


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("An error occurred while running the tool. Please try again.", True),
        ("Error: no such order", True),
        ("KeyError('total')", True),
        ('{"error": "no such order"}', True),
        ("Bad id\n\nFix the errors and try again.", True),
        ('{"error": null, "total": 5}', False),
        ("Errors found: 0", False),
        ("No Error: all is well", False),
    ],
)
def test_a_result_that_reads_like_an_error_is_one(content, error):
    asked = CHAT.request(CHAT.turn([("a", "f", {}, content)]))

    assert CHAT.adapter.describe(asked, None).results[0].error is error


@pytest.mark.parametrize(
    ("protocol", "path", "route"),
    [
        (CHAT, "/openai/deployments/mine/chat/completions?api-version=1", "mine"),
        (CHAT, "/v1beta/openai/chat/completions/", ""),
        (RESPONSES, "/backend-api/codex/responses", ""),
        (MESSAGES, "/gateway/anthropic/v1/messages?beta=true", ""),
        (MESSAGES, "/v1/projects/p/publishers/anthropic/models/c@1:streamRawPredict", "c@1"),
        (OLLAMA, "/ollama/api/chat", "m"),
        (
            GOOGLE,
            "/v1/projects/p/publishers/google/models/g-3:streamGenerateContent?alt=sse",
            "g-3",
        ),
        (None, "/v1/messages/count_tokens", None),
        (None, "/v1/embeddings", None),
    ],
)
def test_each_protocol_is_known_under_any_base_path_to_its_adapter_alone(protocol, path, route):
    body = {"messages": [], "input": [], "contents": []} | (
        {"model": "m"} if protocol is OLLAMA else {}
    )

    meanings = {each: each.adapter.describe(request(path, body), None) for each in PROTOCOLS}

    found = {each: meaning.route for each, meaning in meanings.items() if meaning}
    assert found == ({protocol: route} if protocol else {})


def test_a_protocol_can_be_given_another_path():
    asked = request("/llm/v2/ask", {"model": "m", "messages": []})

    assert OpenAIChat().describe(asked, None) is None
    assert OpenAIChat(path="/llm/*").describe(asked, None).route == "m"


@pytest.mark.parametrize(
    ("protocol", "field"),
    [
        (CHAT, "user"),
        (RESPONSES, "prompt_cache_key"),
        (MESSAGES, "metadata"),
        (OLLAMA, "keep_alive"),
        (GOOGLE, "labels"),
    ],
)
def test_volatile_fields_are_not_part_of_the_question(protocol, field):
    assert key(protocol, **{field: "random"}) == key(protocol) != key(protocol, seed=1)


def test_call_ids_count_only_if_the_provider_made_them():
    def with_id(id):
        return key(CHAT, CHAT.turn([(id, "f", {}, "ok")]))

    assert with_id("pyd_ai_" + "1" * 32) == with_id("pyd_ai_" + "2" * 32)
    assert with_id("call_1") != with_id("call_2")


def test_a_stored_response_is_a_link_in_the_thread():
    first = RESPONSES.adapter.describe(RESPONSES.request(), RESPONSES.answer("Hi", [], stream=True))
    (id,) = first.issued

    second = RESPONSES.adapter.describe(RESPONSES.request("More", previous_response_id=id), None)

    assert (second.quoted, second.prompt) == ((id,), "More")


@pytest.mark.parametrize("index", [{}, {"index": 0}, {"index": None}])
def test_chat_fragments_are_assembled_without_a_usable_index(index):
    fragments = [
        {"id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"function": {"arguments": ": 1}"}},
        {"id": "b", "function": {"name": "g", "arguments": '{"y'}},
    ]
    answer = sse(*({"choices": [{"delta": {"tool_calls": [f | index]}}]} for f in fragments))

    assert calls_in(CHAT, answer) == [("f", {"x": 1}), ("g", '{"y')]


def test_chat_calls_may_be_interleaved_custom_or_in_the_old_form():
    fragments = [
        {"index": 0, "id": "a", "function": {"name": "f"}},
        {"index": 1, "id": "b", "custom": {"name": "sql", "input": "SELECT"}},
        {"index": 0, "function": {"arguments": "[1]"}},
    ]
    streamed = sse(*({"choices": [{"delta": {"tool_calls": [f]}}]} for f in fragments))
    old = sse({"choices": [{"message": {"function_call": {"name": "f", "arguments": "{}"}}}]})

    assert calls_in(CHAT, streamed) == [("f", [1]), ("sql", "SELECT")]
    assert calls_in(CHAT, old) == [("f", {})]


def test_built_in_tools_are_calls_too():
    items = [
        {"type": "reasoning", "id": "r"},
        {"type": "local_shell_call", "call_id": "a", "action": {"command": ["ls"]}},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
    ]
    blocks = [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}]

    assert calls_in(RESPONSES, sse({"output": items})) == [
        ("local_shell", {"command": ["ls"]}),
        ("patch", "+x"),
    ]
    assert calls_in(MESSAGES, sse({"content": blocks})) == [("web_search", {"query": "q"})]


def test_gemini_may_stream_one_json_array():
    events = sdk.read_events(GOOGLE.answer("Some text to say", CALLS, stream=True))
    array = response([json.dumps([event.json() for event in events], indent=1)], "application/json")

    assert calls_in(GOOGLE, array) == CALLS
    assert calls_in(GOOGLE, GOOGLE.adapter.with_call(array, 0, None)) == CALLS[1:]


def test_the_generic_adapter_matches_only_what_it_is_told_to():
    asked = request("/refunds", {})

    assert Generic().describe(asked, None) is None
    assert Generic(host="example.*").describe(asked, None) is None
    assert Generic(host="127.0.0.1", path="/orders/*").describe(asked, None) is None
    assert Generic(host="127.0.0.1:9").describe(asked, None).route == "POST /refunds"


def test_the_generic_adapter_makes_an_endpoint_a_tool():
    refunds = Generic(path="/refunds", route="refund", volatile="nonce")
    refused = response(['{"why": "late"}'], "application/json", status=409)

    posted = refunds.describe(
        request("/refunds?nonce=1", {"order": {"id": 7, "nonce": 1}}), refused
    )
    got = refunds.describe(attrs.evolve(request("/refunds?id=7&nonce=1", {}), body=b""), None)

    assert posted.key == refunds.describe(request("/refunds", {"order": {"id": 7}}), None).key
    assert posted.calls == (sdk.ToolCall(name="refund", arguments={"order": {"id": 7}}),)
    assert posted.results == (sdk.ToolResult(content={"why": "late"}, name="refund", error=True),)
    assert got.calls[0].arguments == {"id": "7"}


def test_the_generic_adapter_finds_whole_calls_by_their_shape(protocol):
    model = Generic(path="*", kind="model")

    meaning = model.describe(protocol.request(), protocol.answer("Hi", CALLS, stream=False))

    assert [(call.name, call.arguments) for call in meaning.calls] == CALLS
