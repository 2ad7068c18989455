"""`@tool` in this process: what is recorded, who answers, and what faults and shrinking do."""

import asyncio
import dataclasses
import datetime as dt
import inspect
import json
import sqlite3
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import attrs
import httpx
import openai
import pytest
import requests

import failarium as fa
from support.provider import serve


@dataclasses.dataclass
class Order:
    id: str
    total: float
    items: list[str]


ran = []


@pytest.fixture(autouse=True)
def _nothing_has_run():
    ran.clear()


@fa.tool
def lookup(order: str, day: dt.datetime | None = None, limit: float = 10) -> Order:
    """Find an order."""
    ran.append(order)
    return Order(order, 49.0, ["ink", "pen", "broken", "pad"])


@fa.tool(effect=True)
def get_refund(order: str) -> str:
    ran.append(order)
    return "ok"


def recorded(program):
    with suppress(Exception), fa.record() as run:
        program(None)
    ran.clear()
    return run.case


def calls_in(case):
    return [(e.request.url.removeprefix("tool://program/"), e.request.body) for e in case.tape]


def test_outside_failarium_a_tool_is_the_function_that_it_was():
    @fa.tool
    async def later(n: int = 1) -> int:
        return n

    assert lookup("A-1").id == "A-1"
    assert (lookup.__name__, lookup.__doc__) == ("lookup", "Find an order.")
    assert str(inspect.signature(later)) == "(n: int = 1) -> int"
    assert inspect.iscoroutinefunction(later)
    assert asyncio.run(later()) == 1


def test_marking_and_calling_a_tool_imports_nothing_heavy():
    code = "import sys, failarium as fa; fa.tool(len)(''); print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"attrs", "cattrs", "asyncio", "socket", "ssl", "h11"}.intersection(loaded)


def test_methods_of_every_kind_and_builtins_replay_without_running():
    class Shop:
        @fa.tool
        def total(self, order, *more, **options):
            return ran.append(order) or 1

        @fa.tool
        @classmethod
        def opened(cls, day):
            return ran.append(day) or 2

        @staticmethod
        @fa.tool(name="tax rate")
        async def rate(land):
            return ran.append(land) or 3

    new_id = fa.tool(uuid.uuid4)

    def program(_):
        with sqlite3.connect(":memory:") as db:
            total = Shop().total("A-1", {2, 1}, db=db)
        return total, Shop.opened(day=dt.date.min), asyncio.run(Shop.rate("fr")), new_id()

    with fa.record() as run:
        real = program(None)
    ran.clear()
    with fa.playback(run.case):
        assert program(None) == real

    assert ran == []
    assert calls_in(run.case) == [
        ("Shop/total", b'{"order":"A-1","more":[[1,2]],"db":"<Connection>"}'),
        ("Shop/opened", b'{"day":"0001-01-01"}'),
        ("Shop/tax%20rate", b'{"land":"fr"}'),
        ("uuid4", b"{}"),
    ]


def test_a_miss_is_inconclusive_names_the_argument_and_never_runs_the_body():
    case = recorded(lambda _: get_refund("A-1"))

    def swallowing(_):
        with suppress(Exception):
            get_refund("A-2")

    replay = fa.replay(case, program=swallowing)

    assert (replay.verdict, ran) == (fa.Verdict.INCONCLUSIVE, [])
    assert 'order: recorded "A-1", sent "A-2"' in str(replay.outcome.misses[0])


def test_an_ignored_argument_may_differ_and_a_secret_is_not_stored():
    @fa.tool
    def login(password, nonce):
        return {"access_token": "dummy-token-5f2c9a81b7d3", "raw": password.encode()}

    def program(_):
        return login("dummy-pass-77c1e0", uuid.uuid4())

    with fa.record(ignore=["nonce"]) as run:
        program(None)

    assert fa.replay(run.case, program=program).outcome.misses == ()
    assert b"dummy-" not in run.case.tape[0].request.body + run.case.tape[0].response.body


def test_what_a_body_does_itself_stays_off_the_tape_while_others_go_on():
    with serve(["Hello"]) as provider, ThreadPoolExecutor(1) as pool:
        inside, go_on = threading.Event(), threading.Event()

        def ask(text):
            client = requests if text in ("thread", "body") else httpx
            return client.post(f"{provider.url}/api/chat", json={"messages": [], "n": text}).text

        @fa.tool
        def agent():
            thread = threading.Thread(target=ask, args=["thread"])
            thread.start()
            thread.join()
            pool.submit(lambda: (ask("pool"), lookup("nested"))).result()
            inside.set()
            go_on.wait()
            return ask("body")

        with fa.record() as outer, fa.record() as inner:
            worker = threading.Thread(target=agent)
            worker.start()
            inside.wait()
            pool.submit(ask, "program").result()
            go_on.set()
            worker.join()

    assert provider.count == 4
    for run in (outer, inner):
        assert [json.loads(e.request.body).get("n") for e in run.case.tape] == [None, "program"]


def test_a_recording_inside_a_playback_gets_the_tapes_answer():
    case = recorded(lambda _: lookup("A-1"))

    with fa.playback(case), fa.record() as again:
        lookup("A-1")

    assert (ran, again.case.tape[0].response.body) == ([], case.tape[0].response.body)


def test_a_call_that_was_cancelled_waits_to_be_cancelled_again():
    @fa.tool
    async def slow():
        await asyncio.Event().wait()

    async def program(_):
        await asyncio.wait_for(slow(), 0.02)

    case = recorded(lambda _: asyncio.run(program(None)))

    assert b"TimeoutError" in fa.replay(case, program=program).outcome.stderr
    assert case.tape[0].response.ending == "open"


def agent(provider, tools):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="dummy", max_retries=0)

    def program(_):
        history = [{"role": "user", "content": "Go."}]
        while True:
            said = client.chat.completions.create(model="m", messages=history).choices[0].message
            history.append(said.model_dump(exclude_none=True))
            if not said.tool_calls:
                return
            for call in reversed(said.tool_calls):
                result = tools[call.function.name](**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})

    return program


def test_a_call_is_counted_once_even_if_the_framework_converted_its_arguments():
    def converting(order, day):
        return lookup(order, dt.datetime.fromisoformat(day), limit=10.0)

    asked = [("lookup", {"order": order, "day": "2026-03-01T09:00Z"}) for order in ("A-1", "A-2")]
    with serve([asked, "Done."]) as provider:
        program = agent(provider, {"lookup": converting})
        case = recorded(program)

    calls = fa.replay(case, program=program).outcome.calls

    assert [(c.asked, c.exchange, c.result["id"]) for c in calls] == [(0, 2, "A-1"), (0, 1, "A-2")]


def test_minimizing_drops_calls_and_items_of_results():
    def checking(order):
        if "broken" in lookup(order).items and order == "A-2":
            raise ValueError("a broken item")

    turns = [[("lookup", {"order": f"A-{n}"})] for n in range(3)]
    with serve(turns) as provider:
        program = agent(provider, {"lookup": checking})
        case = recorded(program)

    small = fa.minimize(case, program=program).case

    assert (len(small.tape), ran) == (2, [])
    assert json.loads(small.tape[1].response.body)["items"] == ["broken"]


def faulted(case, *mutations):
    fault = fa.Fault(id="f", select=fa.Select(tool="lookup", occurrence=1), mutations=mutations)
    return attrs.evolve(case, faults=[fault])


@pytest.mark.parametrize(
    ("mutation", "expected"),
    [
        ({"operation": "delete", "path": "$.total"}, "total=None"),
        ({"operation": "set", "path": "$.id", "value": 7, "within": "result"}, "id=7"),
        ({"operation": "change_type", "path": "$.total", "type": "string"}, "total='49.0'"),
        ({"operation": "duplicate", "path": "$.items"}, "'pad', 'pad']"),
        ({"operation": "reverse", "path": "$.items"}, "['pad', 'broken'"),
        ({"operation": "truncate", "max_bytes": 5}, "ValueError: injected fault"),
        ("empty_success", "Order(id=None, total=None, items=None)"),
        ({"operation": "status", "code": 500}, "ConnectionError: injected fault"),
        ({"operation": "reject", "status": 403}, "PermissionError: injected fault"),
        ("reject", "ConnectionError: injected fault: lookup failed with status 429"),
        ({"operation": "headers", "values": {"A": "b"}}, "total=49.0"),
        ({"operation": "delay", "seconds": 0.01}, "total=49.0"),
        ("timeout", "TimeoutError: injected fault"),
        ("reset", "ConnectionResetError"),
        ("committed_response_lost", "ConnectionResetError"),
    ],
)
def test_each_fault_action_reaches_the_caller(mutation, expected):
    def program(_):
        return lookup("A-1")

    outcome = fa.replay(faulted(recorded(program), mutation), program=program).outcome

    assert expected in (outcome.stdout + outcome.stderr).decode()
    assert (outcome.misses, ran) == ((), [])


def test_a_hang_lasts_until_the_run_is_over():
    def program(_):
        return lookup("A-1")

    case = attrs.evolve(faulted(recorded(program), "hang"), timeout=0.1)

    assert fa.replay(case, program=program).outcome.timed_out


def retrying(_):
    for step in (fa.tool(len, name="add"), lookup, get_refund):
        try:
            step("A-1")
        except OSError:
            step("A-1")


def test_an_effect_is_in_the_ledger_with_no_plan():
    case = faulted(recorded(retrying), "reset")

    ledger = fa.replay(case, program=retrying).outcome.traffic.ledger

    assert [(entry.tool, entry.committed) for entry in ledger if entry.effect] == [
        ("get_refund", True)
    ]


def test_a_derived_plan_catches_a_repeated_effect_and_lets_any_other_call_repeat():
    stress = fa.stress(recorded(retrying), program=retrying)

    failed = [case.name for case in stress.cases if not case.passed]
    assert failed == ["get_refund-response-lost", "get_refund-reset"]
    assert ran == []


def test_an_effect_that_raised_when_it_was_recorded_is_still_counted():
    pay = fa.tool(lambda order: 1 / 0, effect=True, name="pay")

    def program(_):
        with suppress(ZeroDivisionError):
            pay("A-1")

    plan = fa.stress_plan(recorded(program))

    assert [effect.name for effect in plan.effects] == ["pay"]


@pytest.mark.parametrize(
    ("mutation", "caught", "not_caught"),
    [
        ("reset", [requests.ConnectionError, httpx.ReadError, openai.APIError], httpx.ConnectError),
        ("timeout", [TimeoutError, requests.Timeout, httpx.TimeoutException], ConnectionError),
    ],
)
def test_a_fault_is_caught_as_the_error_of_any_loaded_client(mutation, caught, not_caught):
    case = faulted(recorded(lambda _: lookup("A-1")), mutation)

    with fa.playback(case), pytest.raises(OSError, match="lookup") as raised:
        lookup("A-1")

    assert [kind for kind in [*caught, not_caught] if isinstance(raised.value, kind)] == caught


def test_objects_of_an_ordinary_class_are_told_apart_by_what_identifies_them():
    class Account:
        def __init__(self, number):
            self.number, self.calls, self.session_id = number, 0, uuid.uuid4()

        @fa.tool
        def pay(self, other):
            self.calls += 1
            return f"{self.number} to {other.number}"

    def pay(pairs):
        accounts = {number: Account(number) for number in "ABC"}
        return [accounts[payer].pay(accounts[payee]) for payer, payee in pairs]

    with fa.playback(recorded(lambda _: pay(["AB", "AC", "BC"]))):
        assert pay(["BC", "AC", "AB"]) == ["B to C", "A to C", "A to B"]


@pytest.mark.parametrize(("module", "name"), [("agno.agent.agent", "Agent"), ("agno.team", "Team")])
def test_the_agent_that_agno_passes_in_is_left_out(module, name):
    injected = dataclasses.make_dataclass(name, ["id"])
    injected.__module__ = module
    find = fa.tool(lambda order, agent: order, name="find")

    case = recorded(lambda _: find("A-1", injected(uuid.uuid4())))

    assert calls_in(case) == [("find", b'{"order":"A-1"}')]


@pytest.mark.parametrize(("key", "passes"), [("k-1", True), ("", False), (" ", False)])
def test_an_empty_idempotency_key_is_no_key(key, passes):
    pay = fa.tool(lambda order, idempotency_key: None, effect=True, name="pay")

    def program(_):
        with suppress(OSError):
            return pay("A-1", key)
        return pay("A-1", key)

    assert fa.stress(recorded(program), program=program).passed is passes


def test_a_sync_tool_that_returns_a_coroutine_is_told_where_the_mark_belongs():
    with pytest.warns(fa.FailariumWarning, match="on the async def"), fa.record():
        fa.tool(lambda: asyncio.sleep(0), name="nap")().close()


@pytest.mark.slow
def test_an_orm_row_is_reported_when_it_is_recorded():
    orm = pytest.importorskip("sqlalchemy.orm")

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    with pytest.warns(fa.FailariumWarning, match="Row cannot be stored"), fa.record():
        fa.tool(lambda: Row(1), name="row")()


def test_an_exceptions_attributes_act_as_they_did_or_make_the_run_inconclusive():
    @fa.tool
    def fail():
        error = OSError(111, "refused")
        error.args = ("shop.test",)
        error.orig = sqlite3.OperationalError("locked")
        error.response, error.headers = requests.Response(), httpx.Headers()
        error.response.status_code = 404
        raise error

    def handling(read):
        def program(_):
            try:
                fail()
            except OSError as error:
                return read(error)

        return fa.replay(recorded(program), program=program)

    known = handling(
        lambda e: (e.errno, e.orig, bool(e.response), isinstance(e.response, requests.Response))
    )

    assert known.outcome.stdout == b"(111, OperationalError('locked'), False, True)\n"
    for read in (lambda e: e.headers == {}, lambda e: len(e.headers)):
        assert handling(read).verdict is fa.Verdict.INCONCLUSIVE
