"""Gemini's Interactions API, as google-genai parses it."""

import json

import attrs
import httpx
import pytest

import failarium as fa
from failarium import sdk
from failarium.testing import check_adapter
from failarium_plugins.adapters.gemini_interactions import GeminiInteractions
from support.answers import HOST, _reach, request, response, sse

ADAPTER = GeminiInteractions()
TEXT = {"type": "text", "text": "Let me look."}
CALL = {"type": "function_call", "id": "c1", "name": "refund", "arguments": {"order": 7}}
SEARCH = {"type": "google_search_call", "id": "s1", "arguments": {"queries": ["tides"]}}
FOUND = {"type": "google_search_result", "call_id": "s1", "result": [], "is_error": True}
RESULT = {"type": "function_result", "call_id": "c0", "result": "ok"}
BODY = {
    "model": "gemini-3-flash",
    "input": [{"type": "user_input", "content": [TEXT]}, CALL | {"id": "c0"}, RESULT],
    "tools": [{"type": "function", "name": "refund"}, {"type": "google_search"}],
}
HEAD = {"id": "i1", "status": "requires_action"}
STREAMED = [
    (SEARCH | {"arguments": {}}, [{"type": SEARCH["type"], "arguments": SEARCH["arguments"]}]),
    (FOUND | {"is_error": None}, [{"type": FOUND["type"], "result": [], "is_error": True}]),
    ({"type": "model_output"}, [TEXT | {"text": "Let me"}, TEXT | {"text": " look."}]),
    (
        CALL | {"arguments": {}},
        [{"type": "arguments_delta", "arguments": p} for p in ('{"order"', ": 7}")],
    ),
]


def answer(stream):
    if not stream:
        steps = [SEARCH, FOUND, {"type": "model_output", "content": [TEXT]}, CALL]
        return response([json.dumps(HEAD | {"steps": steps})], "application/json")
    events = [
        {"event_type": "interaction.created", "interaction": HEAD | {"status": "in_progress"}}
    ]
    for index, (step, deltas) in enumerate(STREAMED):
        events.append({"event_type": "step.start", "index": index, "step": step})
        events += [{"event_type": "step.delta", "index": index, "delta": d} for d in deltas]
        events.append({"event_type": "step.stop", "index": index})
    return sse(*events, {"event_type": "interaction.completed", "interaction": HEAD})


def parsed(said, stream):
    """The type of each step, and the status."""
    from google import genai

    given = _reach(httpx, said)[1]
    options = {"base_url": HOST, "client_args": given, "async_client_args": given}
    with genai.Client(api_key="dummy", http_options=options) as client:
        reply = client.interactions.create(model="m", input="Hi", stream=stream)
        if not stream:
            return [step.type for step in reply.steps], reply.status
        events = list(reply)
    starts = [event for event in events if event.event_type == "step.start"]
    assert [event.index for event in starts] == list(range(len(starts)))
    return [event.step.type for event in starts], events[-1].interaction.status


@pytest.mark.slow  # Importing this part of the SDK takes seconds.
def test_steps_are_read_edited_and_composed(stream):
    asked, said = request("/v1beta/interactions", BODY | {"stream": stream}), answer(stream)

    meaning = ADAPTER.describe(asked, said)
    bare = ADAPTER.with_call(ADAPTER.with_call(said, 0, None), 0, None)
    composed = ADAPTER.compose(asked, sdk.Answer(text="So.", calls=meaning.calls[1:]))

    calls = [(call.name, call.arguments) for call in meaning.calls]
    assert calls == [("google_search", {"queries": ["tides"]}), ("refund", {"order": 7})]
    assert (meaning.text, meaning.results[0].id) == ("Let me look.", "c0")
    assert meaning.hosted_results == (sdk.ToolResult(content=[], id="s1", error=True),)
    assert parsed(bare, stream) == (["model_output"], "completed")
    assert "model_output" not in parsed(ADAPTER.with_text(said, ""), stream)[0]
    assert parsed(composed, stream) == (["model_output", "function_call"], "requires_action")


@pytest.mark.parametrize(
    "given", [BODY["input"], "Hi", TEXT, [TEXT]], ids=["steps", "text", "one", "many"]
)
def test_it_conforms_with_each_form_of_input(given):
    asked = request("/v1beta/interactions", BODY | {"input": given})

    check_adapter(ADAPTER, [(asked, answer(stream=given == "Hi"))])


def test_a_call_that_google_holds_keeps_a_result():
    body = BODY | {"input": [RESULT], "previous_interaction_id": "i0"}
    asked = request("/v1beta/interactions", body)
    more = attrs.evolve(ADAPTER.read_request(asked), messages=(sdk.Message(role="user", text="?"),))

    meaning = ADAPTER.describe(ADAPTER.write_request(asked, more), None)
    small = fa.reduce(body, lambda b: "previous_interaction_id" in b, reducer="chat").value

    assert (meaning.quoted, meaning.orphans) == (("i0", "c0"), ())
    assert [step["call_id"] for step in small["input"] if "call_id" in step] == ["c0"]
