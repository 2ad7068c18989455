import json

import attrs
import pytest

from failarium import sdk
from support.answers import CHAT, GOOGLE, MESSAGES, OLLAMA, PROTOCOLS, RESPONSES, request
from support.histories import CITED, RICH, SCHEMA, THINKS, problems


def written(protocol, asked, **changes):
    conversation = attrs.evolve(protocol.adapter.read_request(asked), **changes)
    return protocol.adapter.write_request(asked, conversation)


def outline(conversation):
    return [
        (m.role, m.text, [(c.name, c.arguments) for c in m.calls], len(m.results))
        for m in conversation.messages
    ]


def changed(messages, at, **changes):
    return (*messages[:at], attrs.evolve(messages[at], **changes), *messages[at + 1 :])


def test_a_request_reads_the_same_in_every_protocol(protocol):
    conversation = protocol.adapter.read_request(RICH[protocol])

    calls = [(name, {"order": [n]}) for n, name in enumerate(["lookup", "refund", "ping"])]
    step = [
        ("assistant", CITED if protocol is RESPONSES else "Let me see.", calls, 0),
        ("user", "", [], 3),
    ]
    assert outline(conversation) == [
        ("user", "List my orders as JSON.", [], 0),
        *step,
        ("assistant", CITED, [], 0),
        ("user", "And the others?", [], 0),
        *step,
        *step,
    ]
    assert (conversation.model, conversation.system) == ("test-model", "Be brief.\nAnswer in JSON.")
    description = "" if protocol is MESSAGES else "Does it."
    assert conversation.tools == tuple(
        sdk.ToolDefinition(name=name, description=description, parameters=SCHEMA)
        for name in ("lookup", "refund")
    )


@pytest.mark.parametrize("origin", PROTOCOLS, ids=repr)
def test_a_conversation_can_be_written_in_any_other_protocol(protocol, origin):
    conversation = origin.adapter.read_request(RICH[origin])

    asked = protocol.adapter.write_request(protocol.request(), conversation)

    again = protocol.adapter.read_request(asked)
    assert problems(protocol, json.loads(asked.body)) == set()
    assert outline(again) == outline(conversation)
    assert attrs.evolve(again, messages=()) == attrs.evolve(conversation, messages=())


@pytest.mark.parametrize("schema", [SCHEMA, {"type": "object"}])
def test_an_output_schema_can_be_set_and_taken_away(protocol, schema):
    plain = protocol.request([protocol.user("Answer in JSON.")])

    asked = written(protocol, plain, output_schema=schema)

    assert protocol.adapter.read_request(asked).output_schema == schema
    assert protocol.adapter.read_request(written(protocol, asked, output_schema=None)) == (
        protocol.adapter.read_request(plain)
    )


def test_an_edited_call_and_result_are_written_in_place(protocol):
    messages = protocol.adapter.read_request(RICH[protocol]).messages
    calls = changed(messages[1].calls, 0, arguments={"new": 1})
    content = {"output": "new"} if protocol is GOOGLE else "new"
    results = changed(messages[2].results, 2, content=content)
    messages = changed(changed(messages, 1, calls=calls, text="Hm."), 2, results=results)

    asked = written(protocol, RICH[protocol], messages=messages)

    assert protocol.adapter.read_request(asked).messages == messages
    for kept in (b"c2ln", b"sig1", b"fc_1_0"):
        assert asked.body.count(kept) == RICH[protocol].body.count(kept)


def test_a_result_that_is_left_out_takes_its_own_call_along(protocol):
    history = protocol.turn([(f"c{n}", "f", {"n": n}, f"got {n}") for n in range(3)])
    asked = protocol.request([protocol.user("Go"), *history])
    messages = protocol.adapter.read_request(asked).messages

    asked = written(protocol, asked, messages=changed(messages, 2, results=messages[2].results[1:]))

    _, calls, results = protocol.adapter.read_request(asked).messages
    assert (calls.calls, results.results) == (messages[1].calls[1:], messages[2].results[1:])


def test_a_changed_system_prompt_keeps_its_cache_mark_and_all_else():
    body = json.loads(RICH[MESSAGES].body)

    asked = written(MESSAGES, RICH[MESSAGES], system="Be brief.")

    assert json.loads(asked.body) == body | {"system": body["system"][:1]}


def test_an_image_stays_when_the_text_beside_it_goes():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asked = CHAT.request([CHAT.user([{"type": "text", "text": "See?"}, image])])
    messages = changed(CHAT.adapter.read_request(asked).messages, 0, text="")

    body = json.loads(written(CHAT, asked, messages=messages).body)

    assert body["messages"] == [CHAT.user([image])]


def test_thinking_still_opens_a_turn_that_lost_its_first_answer():
    messages = MESSAGES.adapter.read_request(RICH[MESSAGES]).messages

    asked = written(MESSAGES, RICH[MESSAGES], messages=messages[4:5] + messages[7:])

    assert json.loads(asked.body)["messages"][1]["content"][0] == THINKS


def test_a_call_that_the_provider_holds_keeps_an_output():
    outputs = RESPONSES.turn([("a", "f", {}, "one"), ("b", "f", {}, "two")])[2:]
    asked = RESPONSES.request(outputs, previous_response_id="resp_1")
    messages = RESPONSES.adapter.read_request(asked).messages

    asked = written(
        RESPONSES, asked, messages=changed(messages, 0, results=messages[0].results[1:])
    )

    assert json.loads(asked.body)["input"] == [outputs[0] | {"output": "."}, outputs[1]]


def test_a_model_that_is_named_in_the_url_is_changed_there():
    asked = request("/v1beta/models/large:generateContent?key=k", {"contents": [GOOGLE.user("Hi")]})

    other = written(GOOGLE, asked, model="small", stream=True)

    assert other.url.endswith("/v1beta/models/small:streamGenerateContent?alt=sse&key=k")
    assert json.loads(other.body) == json.loads(asked.body)


@pytest.mark.parametrize(
    ("protocol", "fields", "hosted"),
    [
        (CHAT, {"web_search_options": {}}, {"web_search": True}),
        (OLLAMA, {"tools": [{"function": {"name": "f"}}]}, {"f": False}),
        (
            RESPONSES,
            {"tools": [{"type": "mcp", "server_label": "shop"}, {"type": "local_shell"}]},
            {"shop": True, "local_shell": False},
        ),
        (
            MESSAGES,
            {"tools": [{"type": "bash_20250124", "name": "bash"}], "mcp_servers": [{"name": "m"}]},
            {"bash": False, "m": True},
        ),
        (GOOGLE, {"tools": [{"googleSearch": {}}]}, {"googleSearch": True}),
    ],
)
def test_tools_that_the_provider_runs_are_known_and_can_be_left_out(protocol, fields, hosted):
    asked = protocol.request(**fields)

    tools = protocol.adapter.read_request(asked).tools

    assert {tool.name: tool.hosted for tool in tools} == hosted
    assert json.loads(written(protocol, asked, tools=()).body) == json.loads(
        protocol.request().body
    )


def test_a_hosted_tool_cannot_be_added(protocol):
    with pytest.raises(ValueError, match="'web_search' is run by a provider"):
        written(
            protocol,
            protocol.request(),
            tools=(sdk.ToolDefinition(name="web_search", hosted=True),),
        )
