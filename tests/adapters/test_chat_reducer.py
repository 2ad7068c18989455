import json

import pytest

import failarium as fa
from failarium.testing import check_reducer
from support.answers import CHAT, GOOGLE, OLLAMA, RESPONSES

UNION = {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}], "title": "Id"}


def function(name, **properties):
    properties = {"query": {"type": "string", "description": "What to look for."}, **properties}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": f"Does {name}.", "parameters": schema}


def conversation(protocol, **fields):
    history = [protocol.user("Please check every order in the shop.")]
    for turn in range(8):
        history += protocol.turn(
            [
                (
                    f"id{turn}{n}",
                    "lookup",
                    {"order": f"A-{turn}{n}", "full": True},
                    f"Order {turn}{n} is {'lost' if (turn, n) == (5, 1) else 'on time'}, I think.",
                )
                for n in range(3)
            ]
        )
    tools = protocol.tools([function("lookup"), function("refund")])
    return json.loads(protocol.request(history, tools=tools, temperature=0, **fields).body)


def orphans(protocol, body):
    """How many more calls than results there are, and the ids that lack one or the other."""
    links = [link for message in body[protocol.history] for link in protocol.adapter.links(message)]
    calls, results = (
        [link.id for link in links if link.is_result is side] for side in (False, True)
    )
    return len(calls) - len(results), set(calls) ^ set(results)


def test_a_call_and_its_result_only_ever_go_together(protocol):
    def fails(body):
        assert orphans(protocol, body) == (0, set())
        assert body[protocol.history]
        assert "[]" not in json.dumps([body[protocol.history], body.get("tools")])
        return "lost" in json.dumps(body)

    result = fa.reduce(conversation(protocol), fails, reducer="chat")

    opening = [protocol.user(".")] if protocol is GOOGLE else []  # Gemini refuses a call first.
    history = json.dumps(opening + protocol.turn([("id51", "lookup", {}, "lost")]))
    assert result.value == {"model": "test-model", protocol.history: json.loads(history)}


@pytest.mark.slow
@pytest.mark.parametrize("reducer", ["chat", "payload"])
def test_the_reducers_conform(protocol, reducer):
    history = [
        protocol.user("Go on"),
        *protocol.turn([("a", "f", {"n": 1}, "ok"), ("b", "f", {}, "")]),
    ]

    check_reducer(
        reducer, [protocol.request(history, tools=protocol.tools([function("f", id=UNION)])).body]
    )


def test_an_orphaned_result_is_found_without_making_another():
    body = conversation(CHAT)
    del body["messages"][13]["tool_calls"][0]

    def fails(body):
        assert orphans(CHAT, body)[1] <= {"id30"}
        return bool(orphans(CHAT, body)[1])

    result = fa.reduce(body, fails, reducer="chat")

    assert result.value["messages"] == [{"role": "tool", "tool_call_id": "id30", "content": ""}]


def test_one_union_among_eighty_tools_is_found_in_a_schema_that_stays_valid(protocol):
    functions = [function(f"tool{n}", **({"id": UNION} if n == 57 else {})) for n in range(80)]
    body = conversation(protocol) | {"tools": protocol.tools(functions)}

    result = fa.reduce(body, lambda body: "anyOf" in json.dumps(body), reducer="chat")

    (tool,) = protocol.tools(
        [
            {
                "name": "tool57",
                "parameters": {
                    "type": "object",
                    "properties": {"id": {"anyOf": [{"type": "null"}]}},
                    "required": ["id"],
                },
            }
        ]
    )
    assert json.dumps(result.value["tools"]).replace("string", "null") == json.dumps([tool])
    assert result.value[protocol.history] == [protocol.user(".")]
    assert result.calls < 40


def test_a_choice_of_tool_goes_with_that_tool():
    choice = {"type": "function", "function": {"name": "refund"}}

    def fails(body):
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        assert "tool_choice" not in body or "refund" in names
        return "lookup" in names

    assert (
        "tool_choice"
        not in fa.reduce(conversation(CHAT, tool_choice=choice), fails, reducer="chat").value
    )


def test_a_definition_stays_for_as_long_as_something_refers_to_it():
    tool = function("f", a={"$ref": "#/$defs/A"}, b={"$ref": "#/$defs/B"})
    tool["parameters"]["$defs"] = {"A": {"type": "string"}, "B": {"type": "integer"}}

    result = fa.reduce(
        {"tools": [tool]}, lambda body: "$defs/B" in json.dumps(body), reducer="chat"
    )

    assert result.value["tools"][0]["parameters"]["$defs"] == {"B": {"type": "integer"}}


def test_reasoning_stays_with_the_call_that_it_led_to():
    items = [
        RESPONSES.user("Go"),
        {"type": "reasoning", "id": "r"},
        *RESPONSES.turn([("a", "f", {}, "bad")]),
    ]

    result = fa.reduce({"input": items}, lambda body: "bad" in json.dumps(body), reducer="chat")

    assert result.value["input"] == items[1:]


@pytest.mark.parametrize("protocol", [CHAT, OLLAMA, GOOGLE], ids=repr)
def test_a_bare_list_of_messages_stays_one(protocol):
    messages = [
        protocol.user("Hello there"),
        *protocol.turn([("a", "f", {}, "ok")]),
        protocol.user("Stop it now"),
    ]

    result = fa.reduce(messages, lambda messages: "Stop" in json.dumps(messages), reducer="chat")

    assert result.value == [protocol.user("Stop")]


def test_a_chat_file_keeps_its_encoding():
    files = {
        "bug.chat.json": json.dumps(
            [CHAT.user("Bonjour"), CHAT.user("Café noir")], indent=2
        ).encode("utf-16")
    }

    result = fa.reduce(
        files, lambda files: "Café" in str([json.loads(f) for f in files.values()]), reducer="files"
    )

    assert result.value["bug.chat.json"].decode("utf-16") == '[{"role":"user","content":"Café"}]'
