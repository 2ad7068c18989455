"""`@tool` in a captured program, and what verify-fix says of a change inside one."""

import json
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from support.provider import serve
from support.tools import cli, needs

SHOP = """\
import failarium as fa

LIMIT = 1


def _parse(text):
    return float(text)


@fa.tool(effect=True)
def total(order: str) -> float:
    "Give an order's total."
    from errors import ShopError

    open(RAN, "a").write("x")
    try:
        return _parse("1,299.00") * LIMIT
    except ValueError as error:
        raise ShopError(order) from error


try:
    total("A-1")
except LookupError as error:
    print("caught", error)
    raise
"""
ERRORS = "class ShopError(LookupError):\n    pass\n"
COMMAND = [sys.executable, "shop.py"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The source, its case, and a file that grows whenever the body runs."""
    root = tmp_path_factory.mktemp("shop")
    ran = tmp_path_factory.mktemp("world") / "ran"
    source = SHOP.replace("RAN", repr(str(ran)))
    (root / "shop.py").write_text(source)
    (root / "errors.py").write_text(ERRORS)
    return source, fa.capture(COMMAND, root=root), ran


@pytest.mark.slow
def test_a_replay_prints_the_same_traceback_and_does_not_run_the_body(shop):
    _, case, ran = shop

    replay = fa.replay(case)

    assert replay.matched
    assert replay.outcome.stderr == case.expected.stderr
    assert case.expected.signature.where == "shop.py in total"
    assert [(c.tool, c.result) for c in replay.outcome.calls] == [("total", "ShopError: A-1")]
    assert ran.read_text() == "x"


@pytest.mark.slow
def test_a_command_that_is_recorded_in_place_has_its_tools_recorded(project, tmp_path):
    source = "import uuid, failarium as fa\nraise KeyError(fa.tool(uuid.uuid4)().int)"
    root = project({"shop.py": source})

    cli("record", "--out", tmp_path / "bug.failarium", "--", *COMMAND, cwd=root)

    assert fa.replay(tmp_path / "bug.failarium").matched


def verified(shop, project, old, new):
    source, case, _ = shop
    assert old in source
    root = project({"shop.py": source.replace(old, new), "errors.py": ERRORS})
    return fa.verify_fix(case, root=root, trials=1, baseline_trials=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('_parse("1,299.00")', '_parse("1299")', "total"),
        ("def _parse(text):\n    return float(text)", "import re\ndef _parse(t):\n re", "_parse"),
        ('_parse("1,299.00")', '_parse("1,299.00".replace(",", ""))', "total"),
        ("LIMIT = 1", "LIMIT = 2", "LIMIT"),
    ],
)
def test_a_fix_that_no_replay_runs_is_inconclusive(shop, project, old, new, name):
    result = verified(shop, project, old, new)

    assert result.status == "inconclusive"
    assert result.reasons[0].startswith(f"the only change is in {name}, which did not run")


@pytest.mark.slow
def test_a_fix_outside_the_tool_is_judged_as_ever(shop, project):
    assert verified(shop, project, "error)\n    raise\n", "error)\n").status == "not_seen"
    assert verified(shop, project, '"caught"', '"met"').status == "seen"


BUSY = """\
import asyncio, http.client, os, subprocess, sys, threading, uuid, failarium as fa
from urllib.parse import urlsplit

base = urlsplit(os.environ["OLLAMA_HOST"])
shared = http.client.HTTPConnection(base.netloc)
new_id = fa.tool(uuid.uuid4)

def ask(who):
    shared.request("POST", base.path + "/api/chat", '{"messages": [], "who": "%s"}' % who)
    return shared.getresponse().read()

def child(who):
    return subprocess.check_output([sys.executable, __file__, who])

@fa.tool
async def agent():
    ask("body"), new_id(), child("body's child")
    thread = threading.Thread(target=ask, args=["body's thread"])
    thread.start(), thread.join()
    await asyncio.sleep(0)
    return len(ask("body again"))

async def beside():
    ask("program")

async def main():
    await asyncio.gather(agent(), beside())
    print(child("program's child"))

if sys.argv[1:]:
    print(len(ask(sys.argv[1])), new_id())
else:
    asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=needs("bwrap"))])
def test_only_the_programs_own_calls_are_recorded_even_on_one_connection(
    project, monkeypatch, isolate
):
    with serve(["Hello"]) as provider:
        monkeypatch.setenv("OLLAMA_HOST", provider.url)
        case = fa.capture(COMMAND, root=project({"shop.py": BUSY}), isolate=isolate)

    replay = fa.replay(case, isolate=isolate)

    made = [json.loads(e.request.body).get("who", e.request.url) for e in case.tape]
    assert made == ["tool://program/agent", "program", "program's child", "tool://program/uuid4"]
    assert provider.count == 6
    assert (replay.outcome.stdout, replay.outcome.problems) == (case.expected.stdout, ())


WAITING = """\
import asyncio, os, failarium as fa

@fa.tool(effect=True)
async def pay(order): return "paid"

async def main():
    try:
        print(await asyncio.wait_for(pay("A-1"), 0.1 if os.path.exists("hangs") else None))
    except TimeoutError:
        print("gave up")

asyncio.run(main())
"""


@pytest.mark.slow
def test_a_hanging_tool_in_a_child_leaves_its_loop_running(project):
    case = fa.capture(COMMAND, root=project({"shop.py": WAITING}))
    hang = fa.Fault(id="hang", select=fa.Select(tool="pay"), mutations=["hang"])

    outcome = fa.replay(
        attrs.evolve(case, faults=[hang], files=case.files.added({"hangs": b""}))
    ).outcome

    assert outcome.stdout == b"gave up\n"
    assert [(entry.effect, entry.ambiguous) for entry in outcome.traffic.ledger] == [("pay", True)]


KEEPING = """\
import failarium as fa

@fa.tool
def total():
    return float(open("/nonexistent/total").read())

with fa.record(keep=KEEP, root="."):
    total()
"""


@pytest.mark.slow
def test_a_failure_that_was_kept_in_process_replays_as_a_command(project, tmp_path):
    root = project({"shop.py": KEEPING.replace("KEEP", repr(str(tmp_path / "kept")))})
    subprocess.run(COMMAND, cwd=root, capture_output=True)
    [kept] = (tmp_path / "kept").iterdir()

    replay = fa.replay(kept)

    assert replay.matched
    assert [call.tool for call in replay.outcome.calls] == ["total"]


@pytest.mark.slow
def test_a_block_inside_a_captured_command_records_the_call_too_and_nothing_else(project):
    source = """\
import time, failarium as fa
with fa.record() as run:
    now = fa.tool(time.time)()
print(now, [exchange.request.url for exchange in run.case.tape], run.case.tape.notes)
"""
    case = fa.capture(COMMAND, root=project({"shop.py": source}))

    assert case.expected.stdout.endswith(b" ['tool://program/time'] ()\n")
    assert fa.replay(case).outcome.stdout == case.expected.stdout
