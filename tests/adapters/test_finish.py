"""`finish=`: a fix goes on past the end of the tape, and a false one must not pass by it."""

import json

import attrs
import httpx
import pytest

import failarium as fa
from support.answers import CHAT
from support.audit import lookup_order, mcp_server, mcp_tool, recorded
from support.provider import Refusal, serve

ASKS = [[("lookup_order", {"order_id": f"A-{n}"})] for n in (36, 37)]


def agent(protocol, url, *, total=float, task="Add up.", stream=False, tell=json.dumps):
    """It crashes on the second order, unless `total` can read a comma."""

    def program(_):
        messages = [protocol.user(task)]
        while (answer := protocol.ask(url, messages, stream=stream))[1]:
            orders = [lookup_order(**arguments) for _, _, arguments in answer[1]]
            for order in orders:
                total(order["total"])
            messages += protocol.turn([(*answer[1][0], tell(orders[0]))])
        return answer[0]

    return program


def with_commas(text):
    return float(text.replace(",", ""))


def crash(protocol=CHAT, script=ASKS, **options):
    with serve(script) as provider:
        return recorded(agent(protocol, provider.url, **options)), provider.url


def test_a_fix_is_told_that_the_tape_ends_where_the_program_died():
    case, url = crash()

    result = fa.replay(case, program=agent(CHAT, url, total=with_commas))

    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert "the tape ends where the program died" in result.doubts[0]
    assert "--finish" in result.doubts[0]


def test_a_stand_in_closes_the_conversation_in_its_own_protocol(protocol, stream):
    case, url = crash(protocol, stream=stream)
    fix = agent(protocol, url, total=with_commas, stream=stream)

    result = fa.replay(case, program=fix, finish=True)

    assert (result.verdict, result.outcome.stdout) == (fa.Verdict.NOT_SEEN, b"Done.\n")
    assert "1 stand-in answer" in result.notes[0]
    assert len(result.outcome.traffic.tape) == len(case.tape)


def test_the_bug_itself_is_still_seen():
    case, url = crash()

    result = fa.replay(case, program=agent(CHAT, url), finish=True)

    assert (result.matched, result.notes) == (True, ())


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"task": "Add up nothing."}, "exchange 1 went to a request with other user text"),
        ({"tell": lambda order: "{}"}, "exchange 2 went to a request with other user text or tool"),
    ],
)
def test_a_run_that_told_the_model_something_else_gets_none(change, why):
    case, url = crash()
    other = agent(CHAT, url, total=with_commas, **change)

    result = fa.replay(case, program=other, finish=True, matching="loose")

    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert why in result.doubts[0]


def test_a_run_that_avoids_the_recorded_answers_gets_none():
    case, url = crash()

    result = fa.replay(case, program=agent(CHAT, url, task="Skip it."), finish=True)

    assert "never asked for exchange 1" in result.doubts[0]


def test_a_retry_of_a_recorded_request_gets_none():
    def program(_):
        return json.loads(CHAT.ask(provider.url, [CHAT.user("Hi")])[0])

    def retrying(_):
        CHAT.ask(provider.url, [CHAT.user("Hi")])
        return CHAT.ask(provider.url, [CHAT.user("Hi")])

    with serve(["no JSON"]) as provider:
        case = recorded(program)

    assert "the tape holds this" in fa.replay(case, program=retrying, finish=True).doubts[0]


def test_a_stand_in_does_not_judge_a_request_in_the_place_of_a_provider_that_refused_it():
    case, url = crash(script=[ASKS[0], Refusal("Bad history")])
    other = agent(CHAT, url, tell=repr)

    result = fa.replay(case, program=other, finish=True, matching="loose")

    assert "only the provider can judge" in result.doubts[0]


def test_a_stand_in_does_not_end_a_loop():
    def allowing(turns):
        def program(_):
            messages = [CHAT.user("Go.")]
            for _ in range(turns):
                if not (calls := CHAT.ask(provider.url, messages)[1]):
                    return
                messages += CHAT.turn([(*calls[0], "again")])
            raise RuntimeError("too many turns")

        return program

    with serve(lambda _: ASKS[0]) as provider:
        case = recorded(allowing(4))

    assert "repeating a call" in fa.replay(case, program=allowing(9), finish=True).doubts[0]


def test_a_stand_in_does_not_hide_a_wrong_answer():
    def asking(*questions):
        return lambda _: [CHAT.ask(provider.url, [CHAT.user(q)])[0] for q in questions][-1]

    with serve(["It is 5."]) as provider:
        case = recorded(asking("2 + 2?"))
    wrong = fa.stdout_contains("It is 5")

    result = fa.replay(case, program=asking("2 + 2?", "Sure?"), predicate=wrong, finish=True)

    assert "may have replaced its answer" in result.doubts[0]


def test_a_crash_after_a_stand_in_is_not_taken_for_the_bug():
    def reading(clean):
        def program(_):
            for question in ("One?", "Two?"):
                json.loads(clean(CHAT.ask(provider.url, [CHAT.user(question)])[0]))

        return program

    with serve(["```1```"]) as provider:
        case = recorded(reading(str))

    result = fa.replay(case, program=reading(lambda text: text.strip("`")), finish=True)

    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert "failed after a stand-in answer" in result.doubts[0]


def test_a_stand_in_fits_the_schema_that_the_request_asks_for():
    from typing import Literal

    import openai
    import pydantic

    class Line(pydantic.BaseModel):
        count: int = pydantic.Field(ge=1)

    class Report(pydantic.BaseModel):
        state: Literal["open", "closed"]
        first: Line
        rest: list[Line]
        note: str | None

    with (
        fa.playback(fa.Case(command=["x"], tape=fa.Tape(mode="in-process")), finish=True),
        openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="dummy") as client,
    ):
        answer = client.responses.parse(model="m", input="Report.", text_format=Report)

    assert answer.output_parsed == Report(state="open", first=Line(count=1), rest=[], note=None)


def test_a_saved_run_says_that_it_used_one(tmp_path):
    case, url = crash()
    fix = agent(CHAT, url, total=with_commas)

    run = fa.repeat(case, program=fix, finish=True, trials=2, out=tmp_path / "run")

    saved = fa.Run.read(tmp_path / "run")
    assert (run.not_seen, saved.conditions.finish) == (2, True)
    assert saved.endings[0].ended.endswith(", after a stand-in answer")
    assert saved.outcome(0).traffic.stand_ins == ("model",)


def test_mcp_gets_handshakes_and_listings_but_never_a_call():
    def calling(*orders):
        def program(_):
            with mcp_tool(url, "lookup_order") as lookup:
                return [lookup(order_id=order)["total"] for order in orders]

        return program

    with mcp_server(lookup_order) as url:
        whole = recorded(calling("A-1"))
    calls = [exchange for exchange in whole.tape if b"tools/call" in exchange.request.body]
    case = attrs.evolve(whole, tape=attrs.evolve(whole.tape, exchanges=calls))

    assert fa.replay(case, program=calling("A-1")).outcome.misses
    known = fa.replay(case, program=calling("A-1"), finish=True).outcome
    assert (known.stdout, known.misses) == (b"['12.50']\n", ())
    other = fa.replay(case, program=calling("A-1", "A-2"), finish=True).outcome
    assert [call.missed for call in other.calls] == [False, True]


def test_a_plain_request_never_gets_one():
    case, url = crash()

    def program(_):
        agent(CHAT, url, total=with_commas)(None)
        return httpx.post(f"{url}/refunds", json={}).status_code

    assert fa.replay(case, program=program, finish=True).outcome.stdout == b"424\n"
