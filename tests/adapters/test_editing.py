import pytest

from failarium import sdk
from support.answers import CHAT, MESSAGES, RESPONSES

TEXT = "Let me look at these three orders."
CALLS = [
    ("lookup", {"order": "A-1", "notes": "naïve\u2028text"}),
    ("refund", {"n": [1]}),
    ("ping", {}),
]


@pytest.fixture
def answer(protocol, stream):
    return protocol.answer(TEXT, CALLS, stream=stream)


@pytest.mark.parametrize("index", range(3))
def test_any_one_of_parallel_calls_can_be_dropped(protocol, stream, answer, index):
    edited = protocol.adapter.with_call(answer, index, None)

    assert protocol.parse(edited, stream=stream) == (TEXT, CALLS[:index] + CALLS[index + 1 :])


def test_an_answer_that_lost_every_call_is_a_final_answer(protocol, stream, answer):
    for _ in CALLS:
        answer = protocol.adapter.with_call(answer, 0, None)

    assert protocol.parse(answer, stream=stream) == (TEXT, [])


@pytest.mark.parametrize("arguments", [{}, {"n": ["far longer than it was before", "é\u2028"]}])
def test_a_changed_call_reaches_the_sdk(protocol, stream, answer, arguments):
    edited = protocol.adapter.with_call(answer, 1, sdk.ToolCall(name="other", arguments=arguments))

    assert protocol.parse(edited, stream=stream) == (
        TEXT,
        [CALLS[0], ("other", arguments), CALLS[2]],
    )


@pytest.mark.parametrize("text", ["", "Short", TEXT * 3])
def test_changed_text_reaches_the_sdk(protocol, stream, answer, text):
    assert protocol.parse(protocol.adapter.with_text(answer, text), stream=stream) == (text, CALLS)


def test_events_that_an_edit_empties_are_gone_and_the_rest_keep_their_bytes(protocol):
    answer = protocol.answer("word " * 200, CALLS, stream=True)

    after = [event.raw for event in sdk.read_events(protocol.adapter.with_text(answer, ""))]

    assert len(after) < 32
    changed = set(after) - {event.raw for event in sdk.read_events(answer)}
    # Responses repeats its items at the end. Anthropic numbers the blocks after the text anew.
    assert len(changed) == {RESPONSES: 1, MESSAGES: 16}.get(protocol, 0)


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_a_cut_stream_ends_inside_the_arguments(protocol):
    cut = protocol.adapter.cut_in_call(protocol.answer(None, CALLS[::-1], stream=True), 2)

    *whole, last = protocol.adapter.describe(protocol.request(), cut).calls
    assert [(call.name, call.arguments) for call in whole] == CALLS[:0:-1]
    assert last.arguments == '{"order": "A-1", "notes": "n'
    assert cut.ending == "complete"


def test_no_stream_that_was_cut_holds_the_whole_call(protocol, stream, answer):
    cut = protocol.adapter.cut_in_call(answer, 1)

    calls = protocol.adapter.describe(protocol.request(), cut).calls
    assert (CALLS[1] in [(call.name, call.arguments) for call in calls]) is not stream
