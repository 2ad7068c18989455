"""Ids that a program makes anew in each run, and values that only look like them."""

import base64
import json
import uuid

import attrs
import httpx
import pytest

import failarium as fa
from support.answers import CHAT
from support.audit import recorded
from support.origin import origin
from support.provider import serve

pytestmark = pytest.mark.filterwarnings("ignore:the tape has no answer")
CLIENT = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))
SHAPES = {
    "uuid": [str(uuid.UUID(int=n * 7**44 % 2**128, version=4)) for n in (1, 2)],
    "short hex": ["8f3a9c21", "77bc01de"],
    "hex that reads as a number": ["482913", "7b0e1d"],
    "prefixed": ["cart_9fKq2LxP", "cart_Zt41mQ8v"],
    "url-safe": ["-x_Qe7Lk29ZpW1", "Hd72_Lk-9qWx0a"],
    "base64": [base64.b64encode(raw).decode() for raw in (b"\xfb\xff12345x", b"qwertyui")],
    "ticket": ["T-4821", "T-90377"],
    "number": ["48291377", "5520193"],
    "letters": ["qwhzkeab", "mitoraxp"],
    "hash mark": ["#5673", "#1204"],
    "file name": ["report_20261225_161901.csv", "report_20261226_090000.csv"],
    "temporary path": ["/tmp/tmpabcdefgh", "/tmp/tmpstuvwaxy"],
    "clock": ["run-1735139656123", "run-1735139699999"],
}


def shopping(url, new_id, *, stream=False, rounds=1):
    """An agent whose `create` makes a cart, and whose `pay` fails on what is in it."""

    def program(_):
        carts, messages = {}, [CHAT.user("Buy")]
        while calls := CHAT.ask(url, messages, stream=stream)[1]:
            ((id, name, arguments),) = calls
            call = {"name": name, "arguments": json.dumps(arguments)}
            messages.append({"role": "assistant", "tool_calls": [{"id": id, "function": call}]})
            if name == "pay":
                raise ValueError(f"{carts[arguments['cart']]} in {arguments['cart']} is no price")
            carts[cart := new_id()] = "1,299" if len(carts) + 1 >= rounds else "7"
            messages.append({"role": "tool", "tool_call_id": id, "content": cart})

    return program


def model(rounds=1, argument="cart"):
    def script(body):
        results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
        return [("create", {})] if len(results) < rounds else [("pay", {argument: results[-1]})]

    return script


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_quotes_the_id_of_this_run_whatever_its_shape(shape, stream):
    then, now = SHAPES[shape]
    with serve(model()) as provider:
        case = recorded(shopping(provider.url, lambda: then, stream=stream))

    result = fa.replay(case, program=shopping(provider.url, lambda: now, stream=stream))

    assert result.matched
    assert then.encode() in result.outcome.stderr


@pytest.mark.slow
def test_such_a_run_shrinks_and_the_result_replays():
    def program(case):
        cart = iter(lambda: uuid.uuid4().hex[:12], None)
        return shopping(provider.url, lambda: next(cart))(case)

    with serve(model(rounds=6)) as provider:
        case = recorded(program)

    small = fa.minimize(case, program=program, effort="quick")

    assert (small.status, len(small.case.tape)) == ("minimal", 2)
    assert fa.replay(small.case, program=program).matched


@pytest.mark.parametrize(
    ("argument", "then", "now"), [("amount", "129900", "130000"), ("cart", "1299", "1300")]
)
def test_an_amount_is_not_rebound(argument, then, now):
    with serve(model(argument=argument)) as provider:
        case = recorded(shopping(provider.url, lambda: then))

    result = fa.replay(case, program=shopping(provider.url, lambda: now))

    assert (len(result.outcome.misses), result.outcome.traffic.tolerated) == (1, ())


def test_an_id_from_the_cases_own_files_is_data():
    then, now = SHAPES["uuid"][0][:13], SHAPES["uuid"][1][:13]
    with serve(model()) as provider:
        case = attrs.evolve(recorded(shopping(provider.url, lambda: then)), files={"cart": then})

    assert fa.replay(case, program=shopping(provider.url, lambda: now)).outcome.misses


def test_a_number_that_may_come_from_the_cases_database_is_data():
    with serve(model()) as provider:
        case = recorded(shopping(provider.url, lambda: "482913"))
    case = attrs.evolve(case, files={"shop.db": (482913).to_bytes(4)})

    assert fa.replay(case, program=shopping(provider.url, lambda: "771204")).outcome.misses


def echo(visit):
    visit.reply(json.dumps({"path": visit.path, "orders": SHAPES["prefixed"]}))


def test_a_server_echoes_the_id_of_this_run_and_a_pair_is_one_to_one():
    first, second, third = (str(uuid.uuid4()) for _ in range(3))
    with origin(echo) as server, fa.record() as run:
        for verb in ("PUT", "GET"):
            CLIENT.request(verb, f"{server.url}/carts/{first}")

    with fa.playback(run.case) as played:
        made = CLIENT.put(f"{server.url}/carts/{second}")
        other = CLIENT.get(f"{server.url}/carts/{third}")
        same = CLIENT.get(f"{server.url}/carts/{second}")

    assert made.json()["path"] == same.json()["path"] == f"/carts/{second}"
    assert other.status_code == 424
    assert [(each.recorded, each.sent) for each in played.traffic.tolerated] == [(first, second)]


@pytest.mark.parametrize("other", [SHAPES["prefixed"][1], "cart_Xw83nB2k"])
def test_a_refund_of_another_order_than_the_server_named_is_a_miss(other):
    with origin(echo) as server, fa.record() as run:
        order = CLIENT.get(f"{server.url}/orders").json()["orders"][0]
        CLIENT.post(f"{server.url}/refunds/{order}")

    with fa.playback(run.case):
        CLIENT.get(f"{server.url}/orders")
        assert CLIENT.post(f"{server.url}/refunds/{other}").status_code == 424
