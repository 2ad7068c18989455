"""`record(keep=...)`: a case for each failure, nothing for the rest, and no harm to the host."""

import asyncio
import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import failarium as fa
from support.provider import serve
from support.tools import refused

URL = "https://shop.test/echo"


@pytest.fixture
def client():
    """A client whose server says back what it is sent."""

    def echo(request):
        return httpx.Response(200, stream=httpx.ByteStream(request.read()))

    return httpx.Client(transport=fa.transport(httpx.MockTransport(echo)))


@pytest.fixture
def keep(tmp_path):
    return tmp_path / "failures"


def test_a_failure_is_kept_and_its_exception_says_where(client, keep):
    with (
        pytest.raises(KeyError) as caught,
        fa.record(keep=keep, name="../ticket 7", files={"task.txt": "é"}) as run,
    ):
        raise KeyError(client.post(URL, content="total").text)

    assert list(keep.iterdir()) == [run.path]
    assert run.path.name == f"ticket-7-{run.case.id[:12]}.failarium"
    assert fa.Archive.read(run.path).id == run.case.id
    assert (run.case.files["task.txt"], len(run.case.tape)) == ("é".encode(), 1)
    assert caught.value.__notes__ == [f"Failarium kept this run in {run.path}"]


@pytest.mark.parametrize(
    ("ending", "kept"),
    [
        (SystemExit(3), True),
        (SystemExit(0), False),
        (KeyboardInterrupt(), False),
        (asyncio.CancelledError(), False),
        (GeneratorExit(), False),
    ],
)
def test_being_stopped_is_no_failure(ending, kept, keep):
    with pytest.raises(type(ending)), fa.record(keep=keep):
        raise ending

    assert keep.exists() == kept


def test_a_crash_is_kept_as_itself_when_the_predicate_is_about_something_else(keep):
    def crash(case=None):
        raise KeyError("total")

    with pytest.raises(KeyError), fa.record(keep=keep, predicate=fa.tool_failed()) as run:
        crash()

    assert fa.replay(run.case, program=crash).matched


def test_a_pass_writes_nothing_and_says_nothing_of_a_missing_root(client, keep, tmp_path):
    with fa.record(keep=keep, root=tmp_path / "missing") as run:
        client.post(URL, content="total")

    assert (run.path, list(tmp_path.iterdir())) == (None, [])
    with refused("validation_error", "only a real failure"):
        _ = run.case


@pytest.mark.slow
def test_a_pass_leaves_no_traffic_in_memory_even_if_a_thread_outlives_it(client, keep):
    done, runs = threading.Event(), []

    def passes():
        with fa.record(keep=keep) as run:
            threading.Thread(target=done.wait).start()
            client.post(URL, content=b"%d" % len(runs) * 200_000)
        runs.append(run)

    passes()
    tracemalloc.start()
    try:
        for _ in range(10):
            passes()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        done.set()

    assert held < 400_000  # the size of one exchange


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"keep": "/dev/null/failures"}, "not written: cannot write"),
        ({"root": "/dev/null"}, "not recorded: the root"),
        ({"max_body": 2}, "not recorded: .*past the limit"),
        ({"timeout": -1}, "not recorded: a timeout"),
        ({"files": {"task.txt": 7.5}}, "not recorded"),
    ],
)
def test_the_hosts_run_goes_on_when_recording_fails(options, warning, client, keep):
    with (
        pytest.warns(fa.FailariumWarning, match=warning),
        pytest.raises(KeyError, match="total"),
        fa.record(**{"keep": keep, **options}) as run,
    ):
        raise KeyError(client.post(URL, content="total").text)

    assert run.path is None


def test_runs_side_by_side_keep_their_own_traffic(client, keep):
    everyone = threading.Barrier(4)

    def work(number):
        with fa.record(keep=keep):
            everyone.wait()
            text = client.post(URL, content=str(number)).text
            everyone.wait()
            assert number % 2, text

    with ThreadPoolExecutor(4) as pool:
        for number in range(4):
            pool.submit(work, number)

    tapes = [fa.Archive.read(file).tape for file in keep.iterdir()]
    assert sorted([e.request.body for e in tape] for tape in tapes) == [[b"0"], [b"2"]]


def test_a_recording_inside_another_block_sends_by_way_of_that_block():
    with serve(["Hello"]) as provider, fa.record() as outer, fa.record() as inner:
        url = f"{provider.url}/api/chat"
        answer = httpx.post(url, json={"messages": []}).text

    with fa.playback(outer.case), fa.record() as again:
        assert httpx.post(url, json={"messages": []}).text == answer

    assert [len(run.case.tape) for run in (outer, inner, again)] == [1, 1, 1]


SCRIPT = """\
import sys
import failarium as fa
with fa.record(keep=sys.argv[1], root="."):
    float(open("total.txt").read())
"""


@pytest.mark.slow
def test_a_kept_script_replays_as_a_command_and_keeps_nothing_more(project, keep):
    root = project({"task.py": SCRIPT, "total.txt": "1,299.00"})
    subprocess.run([sys.executable, "task.py", keep], cwd=root, capture_output=True)
    [kept] = keep.iterdir()

    assert fa.replay(fa.Archive.read(kept)).matched
    assert list(keep.iterdir()) == [kept]


def test_a_case_that_a_function_shrank_does_not_claim_a_script_that_it_lost(project):
    def crash(case):
        raise KeyError("total")

    root = project({"task.py": "raise KeyError('total')"})
    with pytest.raises(KeyError), fa.record(root=root, command=["python", "task.py"]) as run:
        crash(None)

    small = fa.minimize(run.case, program=crash).case

    assert not small.files
    assert fa.replay(small, program=crash).matched
    with refused("validation_error", "program="):
        fa.replay(small)
