"""`record` and `playback` inside the program's own process."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import pytest

import failarium as fa
from support.origin import origin
from support.provider import serve
from support.tools import refused

libraries = pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])


def streamed(visit):
    visit.stream("application/x-ndjson")
    for piece in (visit.path, "\n", ""):
        visit.chunk(piece)


def get(url):
    return httpx.get(url, verify=False).text  # Loading the system's roots is slow, and needless.


@libraries
def test_sync_async_and_threaded_requests_are_recorded_and_played_back(library):
    async def gather():
        async with library.AsyncClient() as client:
            answers = await asyncio.gather(*(client.get(f"{server.url}/async{n}") for n in "12"))
        return [answer.text for answer in answers]

    def work():
        with library.Client() as client, ThreadPoolExecutor(4) as pool:
            with client.stream("GET", server.url + "/stream") as answer:
                pieces = list(answer.iter_raw())
            threaded = pool.map(lambda n: client.get(f"{server.url}/{n}").text, range(8))
            return pieces, asyncio.run(gather()), list(threaded)

    with origin(streamed) as server, fa.record() as run:
        live = work()
    with fa.playback(run.case) as played:
        again = work()

    assert live == again
    assert live[:2] == ([b"/stream", b"\n"], ["/async1\n", "/async2\n"])
    assert (len(run.case.tape), played.traffic.misses) == (11, ())


@libraries
def test_the_explicit_transport_records_its_own_client_and_patches_nothing(library):
    async def ask():
        async with library.AsyncClient(transport=fa.transport()) as client:
            return (await client.get(server.url + "/async")).text

    unpatched = library.HTTPTransport.handle_request
    with library.Client(transport=fa.transport()) as client:
        with origin(streamed) as server:
            assert client.get(server.url + "/outside").text == "/outside\n"
            with fa.record(patch=False) as run:
                live = client.get(server.url + "/sync").text, asyncio.run(ask())
                get(server.url + "/other-client")
                assert library.HTTPTransport.handle_request is unpatched
            with fa.record() as patched:
                client.get(server.url)
        with fa.playback(run.case, patch=False):
            assert (client.get(server.url + "/sync").text, asyncio.run(ask())) == live

    assert (len(run.case.tape), len(patched.case.tape)) == (2, 1)
    assert library.HTTPTransport.handle_request is unpatched


def test_two_recordings_at_once_each_get_their_own_threads_traffic():
    together = threading.Barrier(2)

    def record(name):
        with fa.record() as run, ThreadPoolExecutor(1) as inner:
            together.wait(30)
            inner.submit(get, f"{server.url}/{name}").result()
            together.wait(30)
        return [exchange.response.body for exchange in run.case.tape]

    with origin(streamed) as server, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(record, "ab")) == [[b"/a\n"], [b"/b\n"]]


def test_work_in_a_shared_pool_belongs_to_the_block_that_submitted_it():
    together = threading.Barrier(2)

    def record(name):
        with fa.record() as run:
            together.wait(30)
            shared.submit(get, url=f"{server.url}/{name}").result()
            together.wait(30)
        return [exchange.response.body for exchange in run.case.tape]

    with origin(streamed) as server, ThreadPoolExecutor(1) as shared, ThreadPoolExecutor() as pool:
        assert list(pool.map(record, "ab")) == [[b"/a\n"], [b"/b\n"]]


@pytest.mark.filterwarnings("ignore:not recorded. a request from a thread outside")
def test_a_request_that_may_belong_to_either_of_two_recordings_is_reported():
    def ask():
        opened.wait(30)
        get(server.url)

    opened = threading.Event()
    (outsider := threading.Thread(target=ask)).start()
    with origin(streamed) as server, fa.record(), fa.record() as run:
        opened.set()
        outsider.join()

    assert (len(run.case.tape), [note.kind for note in run.case.notes]) == (0, ["warning"])


def test_a_block_that_raises_gives_a_case_that_a_callable_replays(project, monkeypatch, tmp_path):
    import openai

    def agent():
        messages = [{"role": "user", "content": "hello"}]
        stream = openai.OpenAI().chat.completions.create(model="m", messages=messages, stream=True)
        return int("".join(chunk.choices[0].delta.content or "" for chunk in stream))

    with serve(["not a number"]) as provider, monkeypatch.context() as patch:
        for name, value in provider.env.items():
            patch.setenv(name, value)
        with (
            pytest.raises(ValueError, match="invalid literal"),
            fa.record(root=project({"a.txt": "a"})) as run,
        ):
            agent()
    case = fa.Archive.read(fa.Archive.write(run.case, tmp_path / "a.failarium"))

    assert "invalid literal" in case.expected.signature.error
    assert "dummy-openai-key" not in repr(case.tape.exchanges)
    assert fa.replay(case, program=lambda case: agent()).matched
    assert fa.replay(case, program=lambda case: case.files["a.txt"]).verdict is fa.Verdict.NOT_SEEN
    assert "OPENAI_API_KEY" not in os.environ
    with refused("validation_error", "program="):
        fa.replay(case)


@pytest.mark.slow
def test_a_script_that_records_itself_replays_as_a_command(project, tmp_path):
    source = """
import sys, httpx, failarium as fa
try:
    with fa.record(root=".") as run:
        raise KeyError(httpx.get(sys.argv[1]).text)
finally:
    fa.Archive.write(run.case, "bug.failarium", force=True)
"""
    root = project({"main.py": source})
    with origin(streamed) as server:
        subprocess.run([sys.executable, "main.py", server.url], cwd=root, capture_output=True)

    result = fa.replay(fa.Archive.read(root / "bug.failarium"))

    assert result.matched
    assert result.outcome.traffic.used == (0,)


def test_a_callable_may_be_async_exit_or_hang():
    async def answer(case):
        return case.name

    case, release = fa.Case(command=["unused"], name="mine"), threading.Event()

    assert fa.replay(case, program=answer).outcome.stdout == b"mine\n"
    assert fa.replay(case, program=lambda case: sys.exit(7)).outcome.exit_code == 7
    assert fa.replay(case, program=lambda case: release.wait(), timeout=0.05).outcome.timed_out
    release.set()


def test_transport_errors_are_raised_again_as_they_were():
    def errors():
        with pytest.raises(httpx.ReadTimeout):
            httpx.get(server.url, timeout=httpx.Timeout(30, read=0.05), verify=False)
        with pytest.raises(httpx.RemoteProtocolError):
            get(server.url + "/drop")

    def respond(visit):
        visit.close_connection = visit.path == "/drop" or visit.server.over.wait()

    with origin(respond) as server, fa.record() as run:
        errors()
    with fa.playback(run.case):
        errors()


def test_the_hosts_run_goes_on_when_its_recording_fails():
    with (
        origin(streamed) as server,
        pytest.warns(fa.FailariumWarning, match="not recorded"),
        fa.record(max_body=3) as run,
    ):
        assert get(server.url + "/long") == "/long\n"

    with refused("limit_exceeded"):
        _ = run.case
