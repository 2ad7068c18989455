import attrs
import pytest

from failarium import sdk
from support.answers import CHAT, GOOGLE, MESSAGES, OLLAMA, RESPONSES

CALLS = (
    sdk.ToolCall(name="lookup", arguments={"order": "naïve\u2028A-1"}, id="call_1"),
    sdk.ToolCall(name="ping", arguments={}, id="call_2"),
)
USAGE = sdk.Usage(input_tokens=20, output_tokens=7)
ANSWERS = {
    "text": sdk.Answer(text="Done.\n", usage=USAGE),
    "calls": sdk.Answer(calls=CALLS, usage=USAGE),
    "both": sdk.Answer(text="Let me look.", calls=CALLS, usage=USAGE),
    "nothing": sdk.Answer(usage=USAGE),
}


def asking(protocol, stream, text="Hello"):
    request = protocol.request([protocol.user(text)], stream_options={"include_usage": True})
    conversation = attrs.evolve(protocol.adapter.read_request(request), stream=stream)
    return protocol.adapter.write_request(request, conversation)


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_the_makers_sdk_and_the_adapter_read_a_composed_answer_as_given(protocol, stream, answer):
    request = asking(protocol, stream)

    response = protocol.adapter.compose(request, answer)

    calls = [(call.name, call.arguments) for call in answer.calls]
    assert protocol.parse(response, stream=stream) == (answer.text, calls)
    meaning = protocol.adapter.describe(request, response)
    assert sdk.Answer(text=meaning.text, calls=meaning.calls, usage=meaning.usage) == answer
    assert (response.header("content-type") == protocol.media_type) is stream


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_ids_come_from_the_request(protocol, stream):
    def ids(text):
        request = asking(protocol, stream, text)
        response = protocol.adapter.compose(
            request, sdk.Answer(calls=(sdk.ToolCall(name="f"),) * 2)
        )
        return [call.id for call in protocol.adapter.describe(request, response).calls]

    assert ids("Hello") == ids("Hello")
    assert len({*ids("Hello"), *ids("Goodbye")}) == 4


def test_ollama_streams_unless_told_not_to():
    response = OLLAMA.adapter.compose(OLLAMA.request(), ANSWERS["text"])

    assert [event.json()["done"] for event in sdk.read_events(response)] == [False, True]


def test_gemini_streams_a_json_array_unless_asked_for_events():
    request = asking(GOOGLE, True)
    request = attrs.evolve(request, url=request.url.removesuffix("?alt=sse"))

    (chunk,) = sdk.load_json(GOOGLE.adapter.compose(request, ANSWERS["text"]).body)

    assert chunk["candidates"][0]["content"]["parts"] == [{"text": "Done.\n"}]


def test_a_chat_stream_has_a_chunk_without_choices_only_if_usage_was_asked_for():
    response = CHAT.adapter.compose(CHAT.request(stream=True), ANSWERS["both"])

    assert all(event.json()["choices"] for event in sdk.read_events(response)[:-1])
