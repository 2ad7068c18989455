"""Whatever an edit leaves is valid for its provider. The random walks are seeded."""

import json
import random

import attrs
import pytest

import failarium as fa
from failarium import sdk
from failarium_plugins.reducers.chat import Chat
from failarium_plugins.reducers.payload import Payload
from failarium_plugins.reducers.text import Text
from support import histories
from support.answers import CHAT, GOOGLE, MESSAGES, RESPONSES, response
from support.histories import CITED, RICH, SCHEMA, problems, schema_problems

REDUCERS = {"chat": Chat(), "payload": Payload(), "text": Text()}


def some(items, chance):
    share = chance.choice([0, 0.5, 0.9])
    return tuple(item for item in items if chance.random() < share)


def reduced(reducer, value, chance):
    """One candidate that a reducer offers, at any depth."""
    moves = [move for move in reducer.moves(value) if not isinstance(move, sdk.Replace)]
    drops = [move for move in moves if isinstance(move, sdk.Drop)]
    if not moves:
        return value
    move = chance.choice(drops if drops and chance.random() < 0.4 else moves)
    if isinstance(move, sdk.Drop):
        return move.rebuild(list(some(move.items, chance)))
    return move.put(reduced(REDUCERS.get(move.reducer, move.reducer), move.value, chance))


def edited(conversation, chance):
    def message(old):
        if chance.random() < 0.7:
            return old
        field = chance.choice(["text", "calls", "results"])
        new = (
            chance.choice(["", " ", "x"]) if field == "text" else some(getattr(old, field), chance)
        )
        return attrs.evolve(old, **{field: new})

    changes = {
        "messages": tuple(message(m) for m in conversation.messages if chance.random() < 0.8),
        "system": "\n".join(some(conversation.system.split("\n"), chance)),
        "tools": some(conversation.tools, chance),
        "stream": False,
    }
    return attrs.evolve(conversation, **dict(some(changes.items(), chance)))


def test_every_written_request_is_valid(protocol):
    for seed in range(60):
        chance, request = random.Random(seed), RICH[protocol]
        for _ in range(3):
            conversation = edited(protocol.adapter.read_request(request), chance)
            request = protocol.adapter.write_request(request, conversation)
            assert problems(protocol, json.loads(request.body)) == set(), seed


def test_every_reduced_request_is_valid(protocol):
    for seed in range(25):
        chance, body = random.Random(seed), json.loads(RICH[protocol].body)
        for _ in range(8):
            body = reduced(Chat(), body, chance)
            assert problems(protocol, body) == set(), seed


@pytest.mark.parametrize("reducer", ["chat", "payload"])
def test_every_reduced_schema_of_an_mcp_tool_is_valid(reducer):
    for seed in range(100):
        chance, listing = random.Random(seed), {"tools": [{"name": "f", "inputSchema": SCHEMA}]}
        for _ in range(6):
            listing = reduced(REDUCERS[reducer], listing, chance)
            for tool in listing.get("tools", []):
                assert schema_problems(tool.get("inputSchema", SCHEMA)) == set(), seed


def test_every_reduced_mcp_result_is_one_that_the_sdk_reads():
    from mcp.types import CallToolResult

    image = {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png"}
    blocks = [
        {"type": "text", "text": "Three orders are late today.", "annotations": {"priority": 1}},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "All of a file."}},
        {"type": "resource_link", "uri": "file:///b.txt", "name": "b"},
        image,
    ]
    for seed in range(100):
        chance = random.Random(seed)
        result = {"content": blocks, "isError": False, "resultType": "complete"}
        for _ in range(6):
            result = reduced(Payload(), result, chance)
            CallToolResult.model_validate(result)
            assert all(block == image for block in result["content"] if block["type"] == "image")
            assert all(block.get("text") != "" for block in result["content"])


def test_a_list_of_types_keeps_one():
    result = fa.reduce({"type": ["string", "null"]}, lambda v: "type" in v, reducer="payload")

    assert result.value == {"type": ["string"]}


def test_a_rule_that_the_original_broke_stays_broken():
    body = {"contents": GOOGLE.turn([("a", "f", {}, "ok")])}

    result = fa.reduce(body, lambda body: "functionCall" in json.dumps(body), reducer="chat")

    assert problems(GOOGLE, result.value) == problems(GOOGLE, body) != set()


def test_a_chat_request_that_asks_for_thinking_is_not_taken_for_anthropics():
    body = json.loads(RICH[CHAT].body) | {"thinking": {"type": "enabled"}}

    result = fa.reduce(body, lambda b: "thinking" in b and "Got 1" in str(b), reducer="chat")

    assert problems(CHAT, result.value) == set()


def named_events(events):
    return response([f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events])


def anthropic_answer(stream):
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": {"n": 1}} for id in "ab"]
    blocks = [
        histories.THINKS,
        {"type": "text", "text": "I will search."},
        *histories.SEARCH,
        *uses,
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    whole = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    if not stream:
        whole |= {"content": blocks, "stop_reason": "tool_use"}
        return response([json.dumps(whole)], "application/json")
    events = [{"type": "message_start", "message": whole | {"content": []}}]
    for index, block in enumerate(blocks):
        start, deltas = block, []
        if "text" in block:
            start = {"type": "text", "text": ""}
            deltas = [
                {"type": "citations_delta", "citation": c} for c in block.get("citations", [])
            ]
            deltas.append({"type": "text_delta", "text": block["text"]})
        elif "input" in block:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage})
    return named_events([*events, {"type": "message_stop"}])


def responses_answer(stream):
    search = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "q"}}
    calls = [
        {"type": "function_call", "id": f"fc_2_{id}", "call_id": id, "name": "f", "arguments": "{}"}
        for id in "ab"
    ]
    output = [histories.reasoning(1), search, histories.reasoning(2), histories.cited_message(2)]
    whole = {"id": "resp", "object": "response", "output": output + calls}
    if not stream:
        return response([json.dumps(whole)], "application/json")
    events = [("created", {"response": whole | {"output": []}})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(("output_item.added", at | {"item": item | empty}))
        for part in item.get("content", []):
            inside = at | {"content_index": 0}
            events += [
                ("content_part.added", inside | {"part": part | {"text": "", "annotations": []}}),
                ("output_text.delta", inside | {"delta": CITED, "logprobs": []}),
                ("output_text.annotation.added", inside | {"annotation": part["annotations"][0]}),
                ("output_text.done", inside | {"text": CITED, "logprobs": []}),
                ("content_part.done", inside | {"part": part}),
            ]
        if "arguments" in item:
            events.append(("function_call_arguments.delta", at | {"delta": "{}"}))
        events.append(("output_item.done", at | {"item": item}))
    events.append(("completed", {"response": whole}))
    return named_events(
        {"type": f"response.{kind}", "sequence_number": n, **fields}
        for n, (kind, fields) in enumerate(events)
    )


def test_what_the_sdk_makes_of_an_edited_answer_is_valid_in_the_next_request(protocol, stream):
    build = {MESSAGES: anthropic_answer, RESPONSES: responses_answer}.get(protocol)
    calls = [(name, {"n": 1}) for name in "fgh"]
    original = build(stream) if build else protocol.answer(CITED, calls, stream=stream)
    adapter, request = protocol.adapter, protocol.request()
    for seed in range(4):
        chance, answer = random.Random(seed), original
        texts = [chance.choice(["x", "I will search. "]), ""]
        edits = chance.sample(["text"] * 2 + ["call"] * 3, 5)
        for edit in edits[:-1] if edits[-1] == "call" else edits[:-2]:  # Something must be left.
            before = adapter.describe(request, answer)
            text, calls = before.text, list(before.calls)
            if edit == "text":
                text = texts.pop(0)
                answer = adapter.with_text(answer, text)
            else:
                index = chance.randrange(len(calls))
                del calls[index]
                answer = adapter.with_call(answer, index, None)

            own = [(call.name, call.arguments) for call in calls if call.name != "web_search"]
            assert protocol.parse(answer, stream=stream) == (text, own)
            history = [protocol.user("Go"), *protocol.history_after(answer, stream=stream)]
            assert problems(protocol, {protocol.history: history}) == set(), seed


def test_an_answer_that_loses_everything_has_no_empty_block_and_no_reasoning(stream):
    for protocol, answer in [(MESSAGES, anthropic_answer), (RESPONSES, responses_answer)]:
        answer = protocol.adapter.with_text(answer(stream), "")
        for _ in range(3):
            answer = protocol.adapter.with_call(answer, 0, None)

        assert protocol.parse(answer, stream=stream) == ("", [])
        assert b"thinking" not in answer.body
        assert b"reasoning" not in answer.body
        assert b'"text"' not in answer.body


def test_a_signature_passes_to_the_next_call_in_a_chat_answer_from_gemini():
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    first, second = CHAT.turn([(id, "f", {}, "") for id in "ab"])[0]["tool_calls"]
    whole = {"choices": [{"message": {"tool_calls": [first | signed, second]}}]}

    answer = CHAT.adapter.with_call(response([json.dumps(whole)], "application/json"), 0, None)

    assert json.loads(answer.body)["choices"][0]["message"]["tool_calls"] == [second | signed]
