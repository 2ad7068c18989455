"""What a `@tool` gives back on replay: its values and its exceptions, as they were."""

import asyncio
import collections
import dataclasses
import datetime as dt
import enum
import errno
import inspect
import json
import math
import sqlite3
import subprocess
import sys
import threading
import traceback
import uuid
import zoneinfo
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import attrs
import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from support.tools import refused

T = TypeVar("T")


class State(enum.Enum):
    OPEN = "open"
    CLOSED = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True)
class Order:
    id: str
    total: Decimal
    state: State = State.OPEN
    parts: "list[Order]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class RushOrder(Order):
    hours: int = 1


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]

    def __post_init__(self):
        self.count = len(self.items)

    def __repr__(self):
        return f"Page({self.items}, {self.count})"


@attrs.frozen(cache_hash=True)
class Price:
    _cents: int = attrs.field(converter=lambda euros: euros * 100)


class Customer(pydantic.BaseModel, extra="allow"):
    full_name: str = pydantic.Field(alias="fullName")
    since: dt.date | None = None
    site: pydantic.HttpUrl | None = None
    _visits: int = 3

    @pydantic.field_validator("full_name")
    @classmethod
    def _titled(cls, name):
        return f"Dr {name}"


class Row(NamedTuple):
    id: int
    at: dt.date


class Totals(TypedDict):
    net: Decimal


class Plain:
    def __init__(self, at):
        self.at = at

    def __repr__(self):
        return f"Plain({self.at!r})"


def replayed(value, hint=inspect.Parameter.empty):
    """What a tool that returned `value` gives on replay, and its result as the tape has it."""
    values = [value]

    def give():
        return values.pop()

    if hint is not inspect.Parameter.empty:
        give.__annotations__["return"] = hint
    give = fa.tool(give)
    with fa.record() as run:
        assert give() is value
    with fa.playback(run.case):
        return give(), json.loads(run.case.tape[0].response.body)


DAY = dt.date(2026, 3, 1)
ORDER = Order("A-1", Decimal("1.50"), parts=[Order("A-2", Decimal(2), State.CLOSED)])
VALUES = [
    (ORDER, Order),
    (RushOrder("A-1", Decimal(1)), Order),
    (RushOrder("A-1", Decimal(1)), Order | RushOrder | None),
    (None, Order | None),
    (Page([ORDER]), Page[Order]),
    ([Price(3)], Sequence[Price]),
    (Customer(fullName="Ada", site="https://shop.test/a", tier=DAY), Customer),
    (pydantic.RootModel[list[dt.date]]([DAY]), pydantic.RootModel[list[dt.date]]),
    ([Row(1, DAY)], list[Row]),
    ([(1, b"\xff\0a")], list[tuple[int, bytes]]),
    ((DAY, DAY), tuple[dt.date, ...]),
    ({"net": Decimal(1)}, Totals),
    ({1: {DAY}, (2, 3): frozenset()}, dict[int, set[dt.date]]),
    ({"$type": "tuple", "$value": 1}, dict[str, Any]),
    (collections.defaultdict(list, a=[1]), dict[str, list[int]]),
    (collections.Counter("aab"), collections.Counter[str]),
    (dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("CET")), dt.datetime),
    ([dt.timedelta(days=-3, microseconds=1), dt.time(9)], list[dt.time | dt.timedelta]),
    (uuid.UUID(int=7), Annotated[uuid.UUID, "an id"]),
    (Path("a/b"), Path),
    (Access.READ | Access.WRITE, Access),
    (State.OPEN, Literal[State.OPEN]),
    ([-math.inf, 1, 1.0, True], list[float]),
    ("2026-03-01", dt.date),
    (DAY, str | dt.date),
    ("12", int),
    ("nan", float),
    ("\ud800 é", str),
    (SimpleNamespace(at=DAY), "NoSuchName"),
]


@pytest.mark.parametrize(("value", "hint"), VALUES, ids=lambda each: ascii(each)[:30])
def test_a_result_comes_back_as_it_was_with_its_annotation_or_with_none(value, hint):
    for again, _ in (replayed(value, hint), replayed(value)):
        assert (type(again), repr(again)) == (type(value), repr(value))
        assert again == value


@pytest.mark.slow
@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.text() | st.dates(), inner)
        ),
        max_leaves=8,
    ),
    st.sampled_from([Any, float, bytes | None, list[dt.date], dict[str, Order], tuple[State, ...]]),
)
def test_no_annotation_changes_a_result(value, hint):
    assert repr(replayed(value, hint)[0]) == repr(value)


def test_an_annotated_result_is_plain_json_on_the_tape():
    _, stored = replayed(Order("A-1", Decimal("1.50")), Order)

    assert stored == {"id": "A-1", "total": "1.50", "state": "open", "parts": []}


def test_a_model_keeps_which_fields_were_set_and_its_private_values():
    again, _ = replayed(Customer(fullName="Ada"), Customer)

    assert again.model_dump(exclude_unset=True) == {"full_name": "Dr Ada"}
    assert again._visits == 3


def test_an_ordinary_class_is_restored_if_the_annotation_names_it():
    assert repr(replayed(Plain(DAY), Plain)[0]) == repr(Plain(DAY))


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value", [threading.Lock(), Plain(1), iter([1]), cycle(), 10**5000], ids=type
)
def test_a_result_that_cannot_be_stored_harms_no_real_run_and_is_a_miss_later(value):
    runs = []

    @fa.tool
    def give():
        runs.append(1)
        return value

    with pytest.warns(fa.FailariumWarning, match="result of the tool give"), fa.record() as run:
        assert give() is value
    replay = fa.replay(run.case, program=lambda _: give())

    assert (replay.verdict, len(runs)) == (fa.Verdict.INCONCLUSIVE, 1)


def answering(case, status, body):
    response = fa.sdk.Response(status=status, frames=(fa.sdk.Frame(json.dumps(body).encode()),))
    exchange = attrs.evolve(case.tape[0], response=response)
    return attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=[exchange]))


@pytest.mark.parametrize("name", ["this:Zen", "subprocess:Popen", "os:system", f"{__name__}:Plain"])
def test_a_tape_can_neither_import_a_module_nor_build_any_object(name):
    give = fa.tool(lambda: 1)
    with fa.record() as run:
        give()

    replay = fa.replay(answering(run.case, 200, {"$type": name}), program=lambda _: give())

    assert replay.verdict is fa.Verdict.INCONCLUSIVE
    assert "this" not in sys.modules


class DeclinedError(LookupError):
    def __init__(self, order, *, code):
        super().__init__(f"{order.id} was declined")
        self.order, self.code = order, code


class LockedError(Exception):
    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return f"locked: {self.lock.locked()}"


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


def declined():
    error = DeclinedError(ORDER, code=51)
    error.add_note("try another card")
    raise error


def chained():
    try:
        {}["total"]
    except KeyError as error:
        try:
            raise ValueError("no total") from error
        except ValueError:
            float(
                "1,299.00",
            )


def raising(error):
    def fail():
        raise error

    return fail


FAILURES = {
    "own constructor": declined,
    "chain": chained,
    "file": lambda: Path("/nonexistent/file").read_text(),
    "sqlite": lambda: sqlite3.connect(":memory:").execute("select * from orders"),
    "json": lambda: json.loads("{"),
    "unicode": lambda: b"\xff".decode(),
    "pydantic": lambda: Customer(since="never"),
    "syntax": lambda: compile("1 +", "<code>", "exec"),
    "attribute": lambda: ORDER.totl,
    "process": raising(subprocess.CalledProcessError(2, ["ls"], b"out")),
    "message from a lock": raising(LockedError()),
    "frozen": raising(FrozenError(7)),
    "group": raising(ExceptionGroup("both", [KeyError(1), OSError(errno.EIO, "disk")])),
    "exit": lambda: sys.exit(3),
    "stop": lambda: next(iter(())),
    "wrong call": raising,
}


def caught(function):
    try:
        function()
    except BaseException as error:
        return error


def both_errors(fail):
    fail = fa.tool(fail)
    with fa.record() as run:
        real = caught(fail)
    with fa.playback(run.case):
        return real, caught(fail)


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_an_exception_comes_back_with_its_class_message_and_traceback(fail):
    real, again = both_errors(fail)

    assert again is not real
    assert isinstance(again, type(real))
    assert traceback.format_exception(again) == traceback.format_exception(real)


def test_an_exception_keeps_what_handlers_read():
    _, own = both_errors(declined)
    _, missing = both_errors(FAILURES["file"])
    _, invalid = both_errors(FAILURES["pydantic"])

    assert (type(own), own.order, own.code) == (DeclinedError, ORDER, 51)
    assert (missing.errno, missing.filename) == (errno.ENOENT, "/nonexistent/file")
    assert invalid.errors()[0]["loc"] == ("fullName",)


def test_a_tool_that_fails_inside_a_handler_keeps_both_errors():
    fail = fa.tool(chained)

    def handling():
        try:
            raise OSError("first")
        except OSError:
            fail()

    with fa.record() as run:
        real = caught(handling)
    with fa.playback(run.case):
        again = caught(handling)

    assert traceback.format_exception(again) == traceback.format_exception(real)
    assert "OSError: first\n" in traceback.format_exception(again)


def test_a_handler_that_reads_what_could_not_be_stored_makes_the_run_inconclusive():
    @fa.tool
    def fetch():
        httpx.Response(404, request=httpx.Request("GET", "https://shop.test")).raise_for_status()

    def reading(name):
        return lambda _: getattr(caught(fetch).response, name)

    with fa.record() as run:
        caught(fetch)

    assert fa.replay(run.case, program=reading("status_code")).outcome.stdout == b"404\n"
    assert fa.replay(run.case, program=reading("text")).verdict is fa.Verdict.INCONCLUSIVE


def test_a_tape_cannot_make_a_traceback_show_a_line_that_it_does_not_hold(tmp_path):
    (tmp_path / "settings.py").write_text("PASSWORD = 'private'\n")
    fail = fa.tool(declined)
    with fa.record() as run:
        caught(fail)
    body = json.loads(run.case.tape[0].response.body)
    body["error"]["frames"][0] |= {"file": str(tmp_path / "settings.py"), "line": 1}

    with fa.playback(answering(run.case, 500, body)):
        shown = "".join(traceback.format_exception(caught(fail)))

    assert "settings.py" in shown
    assert "private" not in shown


def test_what_cannot_be_a_tool_is_refused_when_it_is_marked():
    def items():
        yield 1

    async def later():
        await asyncio.sleep(0)
        yield 1

    for wrong, why in [(items, "generator"), (later, "generator"), (Order, "def"), ("pay", "def")]:
        with refused("validation_error", why):
            fa.tool(wrong)
