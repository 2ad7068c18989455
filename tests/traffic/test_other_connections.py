"""What a block does with connections that are not its HTTP, and with other libraries' patches."""

import asyncio
import contextlib
import inspect
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from unittest import mock

import httpx
import pytest

import failarium as fa
from support.clients import client
from support.origin import origin

pytestmark = pytest.mark.filterwarnings("error::failarium.FailariumWarning")


def echo_path(visit):
    visit.reply(visit.path)


@pytest.fixture
def server():
    with origin(echo_path) as server:
        yield server


@pytest.fixture
def database():
    """The address of a server that repeats each line."""

    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                self.wfile.write(line)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server.server_address
        server.shutdown()


def query(sock, line=b"SELECT 1\n"):
    sock.sendall(line)
    return sock.recv(100)


def by_socket(address):
    with socket.create_connection(address) as sock:
        return query(sock)


def by_stream(address, loop):
    async def ask():
        reader, writer = await asyncio.open_connection(*address)
        with contextlib.closing(writer):
            writer.write(b"SELECT 1\n")
            return await reader.readline()

    return pytest.importorskip(loop).run(ask())


@pytest.mark.parametrize("way", ["socket", "pooled", "asyncio", "uvloop"])
def test_a_database_is_named_when_recording_and_reached_and_listed_in_playback(database, way):
    def work(case=None):
        if way == "pooled":
            return query(pooled)
        return by_socket(database) if way == "socket" else by_stream(database, way)

    place = "{}:{}".format(*database)
    with socket.create_connection(database) as pooled:
        with pytest.warns(fa.FailariumWarning, match=place), fa.record() as run:
            assert work() == b"SELECT 1\n"
        with fa.playback(run.case) as played:
            assert work() == b"SELECT 1\n"
        result = fa.replay(run.case, program=work)

    assert [(note.kind, note.url) for note in run.case.tape.notes] == [("unrecorded", f"//{place}")]
    assert (played.traffic.connections, played.traffic.misses) == ((place,), ())
    assert result.notes == (f"a connection to {place} was left to the network",)


def test_a_connection_that_sends_nothing_is_named_as_it_was_dialed(database):
    with pytest.warns(fa.FailariumWarning), fa.record() as run:
        socket.create_connection(("localhost", database[1])).close()

    assert [note.url for note in run.case.tape.notes] == [f"//localhost:{database[1]}"]


def test_a_stored_value_that_reads_like_a_request_reaches_its_database(database):
    with fa.playback(fa.Case(command=["unused"])), socket.create_connection(database) as sock:
        query(sock)
        assert query(sock, b"GET / HTTP/1.1\r\n") == b"GET / HTTP/1.1\r\n"


@pytest.mark.parametrize("pooled", [False, True])
def test_another_protocol_never_reaches_a_provider_under_playback(database, pooled, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://{}:{}/v1".format(*database))
    line = b"\x00binary\n"
    with (
        socket.create_connection(database) as earlier,
        pytest.warns(fa.FailariumWarning, match="no readable HTTP"),
        fa.playback(fa.Case(command=["unused"])) as played,
        contextlib.suppress(ConnectionResetError),
        earlier if pooled else socket.create_connection(database) as sock,
    ):
        assert query(sock, line) != line

    assert len(played.traffic.misses) == 1


@pytest.mark.parametrize("is_on_tape", [False, True])
def test_a_request_that_is_written_in_pieces_is_never_sent_under_playback(server, is_on_tape):
    def program(_):
        with socket.create_connection(server.server_address) as sock:
            for byte in b"POST /pay HTTP/1.1\r\nHost: shop\r\n\r\n":
                sock.send(bytes([byte]))
            sock.recv(100)

    with fa.record() as run, client("urllib") as post:
        if is_on_tape:
            post(server.url)

    assert len(fa.replay(run.case, program=program).outcome.misses) == 1
    assert len(server.visits) == is_on_tape


def test_a_websocket_is_reported_when_recording_and_refused_in_playback():
    def upgrade():
        with socket.create_connection(server.server_address) as sock:
            head = "GET / HTTP/1.1\r\nHost: {}:{}\r\nUpgrade: websocket\r\n\r\n"
            return query(sock, head.format(*server.server_address).encode()).split()[1]

    with origin(lambda visit: visit.start(101)) as server:
        with pytest.warns(fa.FailariumWarning, match="a WebSocket"), fa.record() as run:
            assert upgrade() == b"101"
        with pytest.warns(fa.FailariumWarning, match="a WebSocket"), fa.playback(run.case):
            assert upgrade() == b"424"

    assert (len(run.case.tape.notes), len(server.visits)) == (1, 1)


def test_a_response_that_is_not_http_reaches_the_client_and_is_reported(database):
    request = b"GET / HTTP/1.0\r\n\r\n"
    with (
        pytest.warns(fa.FailariumWarning, match="a response that could not be read"),
        fa.record(),
        socket.create_connection(database) as sock,
        sock.makefile("rb") as answer,
    ):
        assert (sock.sendall(request) or answer.read(len(request))) == request


def test_code_outside_a_block_is_left_alone_but_cannot_reach_what_a_playback_answers(
    server, database
):
    def outsiders():
        calls = [(post, other.url + "/theirs"), (by_socket, database)]
        return [outside.apply(function, [argument]) for function, argument in calls]

    expected = [(200, b"/theirs"), b"SELECT 1\n"]
    # The threads of this pool start at once, and it tells them nothing of its callers.
    with client("requests") as post, origin(echo_path) as other, ThreadPool(1) as outside:
        with pytest.warns(fa.FailariumWarning, match="outside every"), fa.record() as run:
            assert (post(server.url + "/mine")[0], outsiders()) == (200, expected)
        with fa.playback(run.case) as played:
            assert outsiders() == expected
            assert outside.apply(post, [server.url + "/mine"]) == (200, b"/mine")

    assert (len(run.case.tape), len(run.case.tape.notes), len(server.visits)) == (1, 1, 1)
    assert played.traffic.connections == ()


def test_a_server_that_runs_inside_the_block_is_no_outbound_connection():
    with fa.record() as run, origin(echo_path) as server, client("urllib") as post:
        post(server.url)

    assert (len(run.case.tape), run.case.tape.notes) == (1, ())


def test_a_request_that_an_httpx_transport_hands_to_another_client_is_recorded_once(server):
    with client("requests") as post:
        inner = httpx.MockTransport(
            lambda sent: httpx.Response(200, stream=httpx.ByteStream(post(str(sent.url))[1]))
        )
        with fa.record() as run:
            for transport in (inner, fa.transport(inner), httpx.HTTPTransport(verify=False)):
                with httpx.Client(transport=transport) as sender:
                    assert sender.post(server.url + "/once").text == "/once"

    assert (len(run.case.tape), run.case.tape.notes) == (3, ())


@pytest.mark.slow
def test_a_forked_child_keeps_only_its_own_block_and_leaves_the_parents_working(server):
    source = """
import os, sys, threading, urllib.request, failarium as fa
def get(): return urllib.request.urlopen(sys.argv[1] + "/a").read()
def child():
    read, write = os.pipe()
    if not os.fork():
        os.close(write), print(get(), flush=True), os.write(done[1], b"."), os.read(read, 1)
        os._exit(0)  # only once the parent has ended
    os.read(done[0], 1)
done, opened = os.pipe(), threading.Event()
with fa.record() as run:
    get(), get()
outsider = threading.Thread(target=lambda: (opened.wait(), child()))
outsider.start()
with fa.playback(run.case) as played:
    get(), child(), opened.set(), outsider.join(), get()
print(played.traffic.used)
"""
    command = [sys.executable, "-Wignore", "-c", source, server.url]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout

    assert printed.split("\n") == ["b'/a'", "b'/a'", "(0, 1)", ""]
    assert len(server.visits) == 3


PATCHED = [
    (httpx.HTTPTransport, "handle_request"),
    (httpx.AsyncHTTPTransport, "handle_async_request"),
    (subprocess.Popen, "__init__"),
    (threading.Thread, "start"),
    (ThreadPoolExecutor, "submit"),
    (socket, "getaddrinfo"),
    (ssl.SSLSocket, "read"),
    (asyncio.SelectorEventLoop, "create_connection"),
]


def test_patches_keep_signatures_and_are_gone_after_the_block():
    def looks():
        functions = [getattr(*patched) for patched in PATCHED]
        return [
            (inspect.signature(f), inspect.iscoroutinefunction(f), f.__doc__) for f in functions
        ]

    before = looks(), [getattr(*patched) for patched in PATCHED], dict(vars(socket.socket))
    with fa.record():
        assert looks() == before[0]

    assert (looks(), [getattr(*patched) for patched in PATCHED], vars(socket.socket)) == before


def test_a_patch_made_inside_a_block_outlasts_it_and_nothing_is_recorded_twice(server):
    original, seen = httpx.HTTPTransport.handle_request, []

    def get():
        return httpx.get(server.url, verify=False)

    with pytest.MonkeyPatch.context() as patch:
        with fa.record():
            below = httpx.HTTPTransport.handle_request
            patch.setattr(
                httpx.HTTPTransport, "handle_request", lambda *args: seen.append(1) or below(*args)
            )
        get()
        with fa.record() as run:
            get()
    with fa.record() as later:
        get()

    assert (len(seen), len(run.case.tape), len(later.case.tape)) == (2, 1, 1)
    assert httpx.HTTPTransport.handle_request is original


def test_mocks_that_were_set_up_before_a_block_go_on_answering():
    import requests
    import responses

    answer = httpx.Response(200, stream=httpx.ByteStream(b"mocked"))
    with (
        responses.RequestsMock() as mocked,
        mock.patch.object(httpx.HTTPTransport, "handle_request", return_value=answer) as handle,
    ):
        mocked.get("http://shop.test/", body="mocked")
        with fa.record():
            assert requests.get("http://shop.test/").text == "mocked"
            assert httpx.get("http://shop.test/", verify=False).text == "mocked"
        assert httpx.HTTPTransport.handle_request is handle

    assert len(handle.call_args.args) == 1
