"""Conversations are told apart, and kept in order, whatever a server does with call ids."""

import json

import pytest

import failarium as fa
from support.faulting import exchange, post, recording

PATH = "/v1/chat/completions"
IDS = {"unique": lambda name: name, "repeated": lambda name: "call_0", "absent": lambda name: None}


def answer(name, id):
    call = {"function": {"name": name, "arguments": "{}"}} | ({"id": id} if id else {})
    return {"role": "assistant", "tool_calls": [call]}


def after(messages, message):
    """The history once the message's call has been answered."""
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0].get("id"), "content": "ok"}
    return [*messages, message, result]


def conversation(task, names, id_of):
    messages = [{"role": "user", "content": task}]
    for name in names:
        message = answer(name, id_of(name))
        yield exchange(PATH, {"choices": [{"message": message}]}, {"messages": messages})
        messages = after(messages, message)


def ask(messages):
    return post(PATH, {"messages": messages}).json()["choices"][0]["message"]


def name_of(message):
    return message["tool_calls"][0]["function"]["name"]


@pytest.mark.parametrize("ids", IDS)
def test_changed_conversations_keep_their_own_answers_in_any_order(ids):
    first = conversation("count apples", ["a1", "a2", "a3"], IDS[ids])
    second = conversation("count pears", ["b1", "b2", "b3"], IDS[ids])
    case = recording(*(each for pair in zip(first, second, strict=True) for each in pair))
    heard = []

    with fa.playback(case, matching="loose"):
        histories = {
            fruit: [{"role": "user", "content": f"please count {fruit}"}]
            for fruit in ("apples", "pears")
        }
        for fruit in ["pears", "pears", "apples", "pears", "apples", "apples"]:
            message = ask(histories[fruit])
            histories[fruit] = after(histories[fruit], message)
            heard.append(name_of(message))

    assert heard == ["b1", "b2", "a1", "b3", "a2", "a3"]


@pytest.mark.slow
@pytest.mark.parametrize("ids", IDS)
def test_a_long_conversation_shrinks_to_the_two_turns_that_matter(ids):
    names = [f"step{number}" for number in range(12)]
    case = recording(*conversation("go", names, IDS[ids]), predicate=fa.exit_code(1))

    def program(case):
        messages, called = [{"role": "user", "content": "go"}], set()
        while not {"step3", "step9"} <= called:
            message = ask(messages)
            messages = after(messages, message)
            called.add(name_of(message))
        raise ValueError("both steps")

    small = fa.minimize(case, program=program, effort="quick").case

    kept = [json.loads(each.response.body)["choices"][0]["message"] for each in small.tape]
    assert list(map(name_of, kept)) == ["step3", "step9"]
    assert fa.replay(small, program=program).matched
