"""Conversations under `edit="all"`, which may rewrite what was said."""

import json

import pytest

import failarium as fa
from failarium import sdk
from support.answers import CHAT, MESSAGES, OLLAMA, RESPONSES
from support.audit import BAD_ORDER, audit, lookup_order, mcp_server, mcp_tool, recorded, script
from support.provider import Refusal, Stream, serve


def answers(protocol, case):
    """What the model says in a case: for each answer, its text and its calls' arguments."""
    meanings = [protocol.adapter.describe(e.request, e.response) for e in case.tape]
    return [(m.text, [call.arguments for call in m.calls]) for m in meanings if m]


def minimized(case, program, **options):
    small = fa.minimize(case, program=program, **{"effort": "quick", "edit": "all", **options})
    assert small.status == "minimal"
    assert fa.replay(small.case, program=program).matched
    return small


@pytest.mark.slow
def test_sixty_turns_shrink_to_two_with_a_tool_in_the_program(stream):
    def program(_):
        return audit(MESSAGES, provider.url, stream=stream)

    with serve(script(60)) as provider:
        case = recorded(program)

    small = minimized(case, program)

    assert (len(case.tape), len(small.case.tape)) == (60, 2)
    assert answers(MESSAGES, small.case) == [("", [{"order_id": BAD_ORDER}]), ("", [])]
    assert small.calls <= 100
    assert small.answers_held_fixed
    assert "held fixed" in small.notes[0]


@pytest.mark.slow
def test_sixty_turns_shrink_to_two_with_a_tool_on_an_mcp_server(stream):
    def program(_):
        with mcp_tool(url, "lookup_order") as lookup:
            return audit(OLLAMA, provider.url, stream=stream, lookup=lookup)

    with serve(script(60)) as provider, mcp_server(lookup_order) as url:
        case = recorded(program)

    small = minimized(case, program)

    assert answers(OLLAMA, small.case) == [("", [{}]), ("", [])]
    (call,) = fa.replay(small.case, program=program).outcome.calls
    assert call.result["content"] == [{"type": "text", "text": '{"total":"1,299.00"}'}]
    rest = [json.loads(e.request.body)["method"] for e in small.case.tape if e.request.url == url]
    assert rest == ["server/discover", "tools/call", "tools/list"]
    assert small.calls <= 100


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [CHAT, OLLAMA], ids=repr)
def test_turns_go_even_if_each_request_holds_only_the_last_one(protocol):
    def program(_):
        return audit(protocol, provider.url, window=2)

    turns = iter(script(45)[30:])
    with serve(lambda _: next(turns)) as provider:
        case = recorded(program)

    assert answers(protocol, minimized(case, program).case) == [
        ("", [{"order_id": BAD_ORDER}]),
        ("", []),
    ]


def test_one_of_parallel_calls_is_kept_in_a_stream_that_the_sdk_parses(protocol):
    def program(_):
        return audit(protocol, provider.url, stream=True)

    asks = [("lookup_order", {"order_id": f"A-{n}", "note": "soon"}) for n in range(35, 40)]
    with serve([asks, "Done."]) as provider:
        case = recorded(program)

    small = minimized(case, program)

    assert answers(protocol, small.case) == [("", [{"order_id": BAD_ORDER}]), ("", [])]


@pytest.mark.slow
def test_a_dropped_call_takes_its_tool_exchange_along():
    def program(_):
        with mcp_tool(url, "lookup_order") as lookup:
            return audit(CHAT, provider.url, lookup=lookup)

    asks = [("shop__lookup_order", {"order_id": f"A-{n}"}) for n in range(36, 39)]
    with serve([asks, "Done."]) as provider, mcp_server(lookup_order, script) as url:
        case = recorded(program)

    small = minimized(case, program)

    assert answers(CHAT, small.case) == [("", [{}]), ("", [])]
    assert sum(b"tools/call" in exchange.request.body for exchange in small.case.tape) == 1
    (listing,) = (e.response.body for e in small.case.tape if b"tools/list" in e.request.body)
    assert [tool["name"] for tool in json.loads(listing)["result"]["tools"]] == ["lookup_order"]


def test_model_text_shrinks_to_the_word_that_matters():
    def program(_):
        return RESPONSES.ask(provider.url, "Hi", stream=True)[0].encode("ascii")

    with serve(["Much was said before. " * 9 + "Voilà! And more came after."]) as provider:
        case = recorded(program)

    small = minimized(case, program, predicate=fa.stderr_contains("UnicodeEncodeError"))

    assert answers(RESPONSES, small.case)[0][0].strip("! ") == "Voilà"


def test_a_tool_that_really_runs_never_gets_part_of_a_command_or_a_path():
    given = {"filePath": "/tmp/build/cache/old", "options": {"cmd": ["rm", "x"]}}
    ran = []

    def lookup(why="", **arguments):
        ran.append(arguments)
        return {"total": "none"}

    def program(_):
        return audit(OLLAMA, provider.url, lookup=lookup)

    asks = [("tidy", {**given, "why": "it has been a long while"})]
    with serve([asks, "Done."]) as provider:
        case = recorded(program)

    assert answers(OLLAMA, minimized(case, program).case)[0] == ("", [given])
    assert all(arguments == given for arguments in ran)


def test_the_json_of_a_service_that_no_adapter_knows_shrinks_too():
    def program(_):
        import httpx

        with httpx.Client(verify=False) as client:
            return 1 / (
                client.post(provider.url + "/api/chat", json={"stream": False}).json()["eval_count"]
                - 7
            )

    with serve() as provider:
        case = recorded(program)

    assert minimized(case, program).case.tape[0].response.body == b'{"eval_count":7}'


def test_an_adapter_that_is_not_installed_gets_its_conversation_shrunk():
    class Local:
        def describe(self, request, response):
            body = json.loads(request.body)
            answered = response is not None and response.status == 200
            text = json.loads(response.body)["message"]["content"] if answered else ""
            return sdk.Meaning(kind="model", route="local", key=body, text=text)

    def program(_):
        import httpx

        said = []
        with httpx.Client(verify=False) as client:
            while said[-1:] != ["end"]:
                reply = client.post(provider.url + "/api/chat", json={"stream": False, "log": said})
                said.append(reply.json()["message"]["content"])
        return [int(word) for word in said[:-1]]

    words = iter(["1", "2", "three", "4", "end"])
    with serve(lambda _: next(words)) as provider:
        case = recorded(program)

    small = minimized(case, program, adapters=[Local()])

    assert [Local().describe(e.request, e.response).text for e in small.case.tape] == [
        "three",
        "end",
    ]
    assert small.answers_held_fixed


def refuse_orphans(turns):
    """A provider that gives these turns in order, and a bare 400 for a result with no call."""
    upcoming = iter(turns)

    def answer(body):
        orphan = (
            next((m for m in body["messages"] if m["role"] != "user"), {}).get("role") == "tool"
        )
        return Refusal("Bad request") if orphan else next(upcoming)

    return answer


@pytest.mark.slow
def test_an_orphaned_result_shrinks_to_the_fewest_turns_and_is_named():
    def program(_):
        return audit(CHAT, provider.url, window=6)

    turns = script(13)[:12]
    turns[-1] *= 2  # Two results push a call out of the window, and leave its result in.
    with serve(refuse_orphans(turns)) as provider:
        case = recorded(program)
    orphan = json.loads(case.tape[-1].request.body)["messages"][0]["tool_call_id"]

    small = minimized(case, program)

    assert [exchange.response.status for exchange in small.case.tape] == [200, 200, 200, 400]
    assert small.case.tape[-1].request.body == case.tape[-1].request.body
    assert small.notes[0] == f"exchange 4 sends the result of {orphan} without its call"
    assert len(small.notes) == 2


@pytest.mark.slow
def test_shrinking_makes_no_orphan_of_its_own():
    def program(_):
        return audit(CHAT, provider.url, window=6)

    def ask(*numbers):
        return [("lookup_order", {"order_id": f"A-{n}"}) for n in numbers]

    # Each turn fills half of the window, so that one call fewer cuts a turn in two.
    with serve(refuse_orphans([ask(1, 2), ask(3, 4), ask(5, 6), "Done."])) as provider:
        case = recorded(program)
    wanted = [fa.tool_called(arguments={"order_id": f"A-{n}"}) for n in (1, 3, 4, 5)]

    small = minimized(case, program, predicate=wanted[0] & wanted[1] & wanted[2] & wanted[3])

    assert all(CHAT.adapter.describe(e.request, None).orphans == () for e in small.case.tape)


@pytest.fixture
def unindexed():
    """A stream with five fragments of one call, none with an index, among 200 text events."""

    def event(**delta):
        chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]}
        return f"data: {json.dumps(chunk)}\n\n"

    pieces = ['{"ord', 'er_id"', ': "A', "-1", '"}']
    fragments = [{"function": {"arguments": piece}} for piece in pieces]
    fragments[0] = {
        "id": "c",
        "type": "function",
        "function": {"name": "f", "arguments": pieces[0]},
    }
    chunks = [event(content=f"word{n} ") for n in range(200)]
    for n, fragment in enumerate(fragments):
        chunks.insert(20 + 40 * n, event(tool_calls=[fragment]))
    return [*chunks, "data: [DONE]\n\n"]


@pytest.mark.slow
def test_a_malformed_stream_stays_as_it_was_less_what_was_dropped(unindexed):
    def program(_):
        from openai import OpenAI

        with OpenAI(base_url=provider.url, api_key="dummy") as client:
            chunks = list(client.chat.completions.create(model="m", messages=[], stream=True))
        calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
        return sorted(calls, key=lambda call: call.index)  # Any two fragments break this.

    with serve([Stream(unindexed)]) as provider:
        case = recorded(program)
    assert case.tape[0].response.body.decode() == "".join(unindexed)
    assert case.expected.exit_code == 1

    small = minimized(case, program, effort="full")

    events = [event.raw.decode() for event in sdk.read_events(small.case.tape[0].response)]
    assert ["tool_calls" in event for event in events] == [True, True, False]
    assert "".join(events).count('"index"') == 2  # Those of the choices: the calls still lack one.


def test_quick_effort_drops_a_long_run_of_reasoning_and_keeps_the_framework():
    def program(_):
        return int(CHAT.ask(provider.url, [], stream=True)[0])

    chunks = [frame.data.decode() for frame in CHAT.answer("seven", [], stream=True).frames]
    chunks[1:1] = [chunks[1].replace('"content"', '"reasoning"')] * 100
    with serve([Stream(chunks)]) as provider:
        case = recorded(program)

    body = minimized(case, program).case.tape[0].response.body

    assert b"reasoning" not in body
    assert b'"finish_reason": "stop"' in body
