"""Every HTTP client is recorded and played back in process."""

import asyncio
import contextlib
import gzip
import http.client
import importlib
import os
import queue
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

import failarium as fa
from failarium import sdk
from failarium._wire.http_connection import splice
from support import clients
from support.answers import response
from support.clients import client
from support.faulting import fault, recording
from support.origin import origin, private_authority
from support.provider import serve

pytestmark = pytest.mark.filterwarnings("error::failarium.FailariumWarning")
every_client = pytest.mark.parametrize("name", clients.ALL)
libraries = pytest.mark.parametrize("name", clients.LIBRARIES)
schemes = pytest.mark.parametrize("scheme", ["http", "https"])


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return private_authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def ca(authority):
    return authority[1]


@pytest.fixture
def server(scheme, authority):
    with origin(shop, tls=authority[0] if scheme == "https" else None) as server:
        yield server


def shop(visit):
    if visit.path in ("/events", "/broken"):
        visit.stream()
        for event in ("data: 1\n\n", "data: 2\n\n"):
            visit.chunk(event)
        visit.close_connection = visit.path == "/broken" or visit.chunk("")
    elif visit.path == "/to-the-end":
        visit.start(headers=[("Connection", "close")])
        visit.wfile.write(b"no length")
    elif visit.path == "/coded":
        visit.reply(gzip.compress(b"coded"), headers=[("Content-Encoding", "gzip")])
    else:
        visit.reply(visit.path.encode() + visit.body)


def paths(server):
    return [visit[1] for visit in server.visits]


def one_answer(url):
    request = sdk.Request(method="POST", url=url)
    return recording(fa.Exchange(request=request, response=response(["recorded"], "text/plain")))


def outcome(post, url):
    try:
        return post(url)
    except Exception as error:
        return error


@pytest.mark.slow
@every_client
@schemes
def test_a_recording_plays_back_to_a_new_client_with_no_server(name, scheme, authority, ca):
    def work():
        with client(name, ca) as post:
            answers = [post(f"{url}/upload", bytes(range(256)) * 4000), post(f"{url}/events")]
            answers += [post(f"{url}/to-the-end"), post(f"{url}/last", b"!")]
            return answers, type(outcome(post, f"{url}/broken"))

    with origin(shop, tls=authority[0] if scheme == "https" else None) as server:
        url = server.url
        with fa.record() as run:
            live = work()
    with fa.playback(run.case) as played:
        again = work()

    tape = run.case.tape
    assert live == again
    assert live[0][1:] == [(200, b"data: 1\n\ndata: 2\n\n"), (200, b"no length"), (200, b"/last!")]
    assert [exchange.request.url for exchange in tape] == [url + path for path in paths(server)]
    assert [frame.data for frame in tape[1].response.frames] == [b"data: 1\n\n", b"data: 2\n\n"]
    assert [exchange.response.ending for exchange in tape] == ["complete"] * 4 + ["reset"]
    assert (played.traffic.used, played.traffic.connections) == ((0, 1, 2, 3, 4), ())


@every_client
@schemes
def test_a_pooled_connection_serves_each_block_in_turn_and_then_no_block(name, server, ca):
    with client(name, ca) as post:
        post(server.url + "/before")
        with fa.record() as first:
            post(server.url + "/first")
        with fa.record() as second:
            post(server.url + "/second")
        connections = len(server.connections)
        with fa.playback(first.case):
            assert post(server.url + "/first") == (200, b"/first")
        assert post(server.url + "/between") == (200, b"/between")
        with pytest.warns(fa.FailariumWarning, match="no answer"), fa.playback(second.case):
            assert [post(server.url + path)[0] for path in ("/second", "/new")] == [200, 424]
        assert post(server.url + "/after") == (200, b"/after")

    assert paths(server) == ["/before", "/first", "/second", "/between", "/after"]
    assert (len(first.case.tape), len(second.case.tape)) == (1, 1)
    assert connections == (3 if name == "urllib" else 1)


@every_client
@pytest.mark.parametrize("scheme", ["http"])
def test_recordings_and_playbacks_side_by_side_share_one_client(name, server):
    together = threading.Barrier(6)

    def work(block, user):
        with block:
            together.wait(30)
            answers = [post(f"{server.url}/{user}/{turn}")[1] for turn in range(3)]
            together.wait(30)
        assert answers == [f"/{user}/{turn}".encode() for turn in range(3)]
        return block

    with client(name) as post, ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(work, [fa.record() for _ in range(6)], "abcdef"))
        server.visits.clear()
        blocks = [fa.playback(run.case) for run in runs[:3]] + [fa.record() for _ in range(3)]
        runs += list(pool.map(work, blocks, "abcxyz"))[3:]

    for user, run in zip("abcdefxyz", runs, strict=True):
        assert [e.response.body.decode() for e in run.case.tape] == [f"/{user}/{n}" for n in "012"]
    assert sorted(paths(server)) == [f"/{user}/{turn}" for user in "xyz" for turn in range(3)]


@every_client
@schemes
def test_playback_asks_no_name_server(name, scheme, ca, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it looked a name up"))

    with client(name, ca) as post, fa.playback(one_answer(f"{scheme}://shop.test/total")):
        assert post(f"{scheme}://shop.test/total") == (200, b"recorded")


@every_client
@pytest.mark.parametrize("scheme", ["http"])
def test_a_request_to_a_server_that_the_tape_does_not_know_is_a_miss(name, server):
    case = one_answer("http://shop.test/")
    with (
        client(name) as post,
        pytest.warns(fa.FailariumWarning, match="no answer"),
        fa.playback(case) as played,
    ):
        assert post(server.url + "/refund")[0] == 424

    assert ([miss.url for miss in played.traffic.misses], paths(server)) == (
        [server.url + "/refund"],
        [],
    )


@every_client
@pytest.mark.parametrize("scheme", ["https"])
def test_while_recording_a_client_still_rejects_a_certificate(name, server, tmp_path):
    _, another = private_authority(tmp_path)
    with client(name, another) as post, pytest.warns(fa.FailariumWarning), fa.record():
        error = outcome(post, server.url)

    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert server.visits == []


@libraries
@schemes
def test_the_users_proxy_carries_a_recording_and_playback_needs_none(name, server, scheme, ca):
    def relay(visit):
        if visit.command != "CONNECT":
            return visit.reply("/total")
        with socket.create_connection(("127.0.0.1", server.server_port)) as onward:
            visit.start()
            visit.close_connection = True
            return splice(visit.connection, onward)

    with origin(relay) as proxy, client(name, ca, proxy=proxy.url) as post:
        # The proxy's own connection onward comes from outside the block.
        with fa.record() as run:
            assert post(server.url + "/total") == (200, b"/total")
        with fa.playback(run.case):
            assert post(server.url + "/total") == (200, b"/total")
    with client(name, ca, proxy=proxy.url) as post, fa.playback(run.case):
        assert post(server.url + "/total") == (200, b"/total")

    assert [exchange.request.url for exchange in run.case.tape] == [server.url + "/total"]
    assert (len(proxy.visits), len(server.visits)) == (1, scheme == "https")


@every_client
@pytest.mark.parametrize("pooled", [False, True], ids=["new", "pooled"])
@pytest.mark.parametrize("scheme", ["http"])
def test_a_reset_and_a_hang_reach_the_client_as_its_own_errors(name, server, pooled):
    def suffer(action, **options):
        with client(name, **options) as post:
            while pooled and isinstance(outcome(post, server.url), Exception):
                pass  # On a busy machine, even the real server may be too slow for it.
            with fa.playback(attrs.evolve(one_answer(server.url + "/"), faults=[fault(action)])):
                return repr(outcome(post, server.url + "/")).lower()

    assert any(word in suffer("reset") for word in ("reset", "closed", "disconnected"))
    assert "timeout" in suffer("hang", timeout=0.03)


def test_a_program_that_timed_out_waiting_for_an_answer_is_let_go():
    def program(case):
        threads.put(threading.current_thread())
        with client("urllib", timeout=None) as post:
            post("http://shop.test/")

    threads = queue.SimpleQueue()
    case = attrs.evolve(one_answer("http://shop.test/"), faults=[fault("hang")])

    assert fa.replay(case, program=program, timeout=0.2).outcome.timed_out
    (thread := threads.get(timeout=30)).join(30)
    assert not thread.is_alive()


@libraries
@pytest.mark.parametrize("scheme", ["http"])
def test_a_coded_body_is_stored_plain_and_only_known_codings_are_offered(name, server):
    offer, is_raw = [("Accept-Encoding", "br, gzip")], name in ("urllib", "botocore")
    with client(name) as post:
        with fa.record() as run:
            live = post(server.url + "/coded", headers=offer)[1]
        with fa.playback(run.case):
            again = post(server.url + "/coded", headers=offer)[1]

    assert [gzip.decompress(b) if is_raw else b for b in (live, again)] == [b"coded"] * 2
    assert run.case.tape[0].response.body == b"coded"
    assert server.visits[0][2]["Accept-Encoding"].strip() == "gzip"


@pytest.mark.parametrize("name", ["botocore", "aiohttp", "aiohttp-uvloop"])
@schemes
def test_a_client_that_waits_for_100_continue_gets_it(name, server, ca):
    expect = [("Expect", "100-continue")]
    with client(name, ca) as post:
        with fa.record() as run:
            live = post(server.url + "/put", b"-body", expect)
        with fa.playback(run.case):
            assert post(server.url + "/put", b"-body", expect) == live == (200, b"/put-body")

    assert (run.case.tape[0].request.body, len(server.visits)) == (b"-body", 1)


@every_client
@pytest.mark.parametrize("scheme", ["http"])
def test_an_ignored_url_is_not_sent_and_a_recording_goes_by_the_block_around_it(name, server):
    with client(name) as post:
        with fa.record(ignore=[server.url + "/stats*"]) as outer, fa.record() as inner:
            assert [post(server.url + path)[0] for path in ("/stats", "/total")] == [404, 200]
        with fa.playback(outer.case), fa.record() as replayed:
            assert post(server.url + "/total") == (200, b"/total")

    assert paths(server) == ["/total"]
    assert [len(run.case.tape) for run in (outer, inner, replayed)] == [1, 2, 1]


@pytest.mark.parametrize("name", ["requests", "aiohttp", "aiohttp-uvloop"])
def test_an_answer_that_the_client_gave_up_on_is_recorded_as_unfinished(name, authority, ca):
    with (
        origin(lambda visit: visit.server.over.wait(), tls=authority[0]) as server,
        client(name, ca, timeout=(clients.PATIENCE, 0.03) if name == "requests" else 0.03) as post,
        fa.record() as run,
    ):
        assert "timeout" in repr(outcome(post, server.url)).lower()

    assert [exchange.response.ending for exchange in run.case.tape] == ["open"]


def test_a_stream_is_passed_on_as_it_arrives_and_one_that_is_left_stays_open():
    def endless(visit):
        visit.stream()
        visit.chunk("data: 1\n\n")
        visit.server.over.wait()

    def first_event():
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", server.server_port)
        ) as link:
            link.request("GET", "/")
            return link.getresponse().readline()

    with origin(endless) as server, fa.record() as run:
        assert first_event() == b"data: 1\n"
    with fa.playback(run.case):
        assert first_event() == b"data: 1\n"

    assert run.case.tape[0].response.ending == "open"


@pytest.mark.parametrize("scheme", ["http"])
def test_requests_may_be_pipelined_chunked_and_written_in_pieces(server, tmp_path):
    (file := tmp_path / "body").write_bytes(b"-file")

    def work():
        with socket.create_connection(server.server_address) as sock, file.open("rb") as body:
            sock.sendmsg([b"HEAD /a HTTP/1.1\r\nHost: shop\r\n\r\n", b"POST /b HTTP/1.1\r\n"])
            for byte in b"Host: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n!\r\n0\r\n\r\n":
                sock.send(bytes([byte]))
            sock.sendall(b"POST /c HTTP/1.0\r\nHost: shop\r\nContent-Length: 5\r\n\r\n")
            sock.sendfile(body)
            return b"".join(iter(lambda: sock.recv(7), b""))

    with fa.record() as run:
        work()
    with fa.playback(run.case) as played:
        assert work().endswith(b"/c-file")

    assert [exchange.response.body for exchange in run.case.tape] == [b"", b"/b!", b"/c-file"]
    assert (played.traffic.used, len(server.visits)) == ((0, 1, 2), 3)


@libraries
def test_a_server_that_was_down_is_reported_and_is_down_again(name):
    with socket.socket() as unused, client(name) as post:
        unused.bind(("127.0.0.1", 0))
        url = "http://{}:{}/".format(*unused.getsockname())
        with pytest.warns(fa.FailariumWarning, match="could not connect"), fa.record() as run:
            live = outcome(post, url)
        with fa.playback(run.case):
            again = outcome(post, url)

    assert isinstance(live, Exception)
    assert type(again) is type(live)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@schemes
def test_a_protocol_with_its_own_buffer_may_write_as_soon_as_it_is_connected(loop, server, ca):
    class Client(asyncio.BufferedProtocol):
        def __init__(self):
            self.buffer, self.text, self.done = bytearray(4096), b"", asyncio.Event()

        def connection_made(self, transport):
            transport.write(b"GET /total HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")

        def get_buffer(self, sizehint):
            return memoryview(self.buffer)  # asyncio reads TLS into slices of it

        def buffer_updated(self, nbytes):
            self.text += self.buffer[:nbytes]

        def connection_lost(self, error):
            self.done.set()

    async def ask():
        tls = ssl.create_default_context(cafile=ca) if server.url.startswith("https") else None
        connect = asyncio.get_running_loop().create_connection
        _, protocol = await connect(Client, *server.server_address, ssl=tls)
        await protocol.done.wait()
        return protocol.text

    with fa.record() as run:
        assert importlib.import_module(loop).run(ask()).endswith(b"/total")
    with fa.playback(run.case):
        assert importlib.import_module(loop).run(ask()).endswith(b"/total")

    assert len(server.visits) == 1


@pytest.mark.parametrize("scheme", ["http"])
def test_async_playbacks_in_many_tasks_each_answer_from_their_own_tape(server):
    import aiohttp

    async def ask(session, block, path):
        async with block as played:
            await asyncio.sleep(0)
            async with session.post(server.url + path) as answer:
                return await answer.text(), played

    async def main():
        async with aiohttp.ClientSession() as session:
            blocks = {path: fa.playback(one_answer(server.url + path)) for path in ("/a", "/b")}
            return await asyncio.gather(*(ask(session, b, path) for path, b in blocks.items()))

    results = [(text, played.traffic.used) for text, played in asyncio.run(main())]

    assert (results, server.visits) == ([("recorded", (0,))] * 2, [])


def test_playback_as_a_decorator_starts_the_tape_again_for_each_call():
    @fa.playback(one_answer("http://shop.test/"))
    def ask():
        with client("urllib") as post:
            return post("http://shop.test/")

    assert ask() == ask() == (200, b"recorded")


def dspy_sync():
    import dspy

    return dspy.LM("openai/m", model_type="chat", cache=False, api_base=base_url())("total?")[0]


async def dspy_async():
    import dspy

    model = dspy.LM("openai/m", model_type="chat", cache=False, api_base=base_url())
    return (await model.acall("total?"))[0]


async def litellm_stream():
    import litellm

    messages = [{"role": "user", "content": "total?"}]
    stream = await litellm.acompletion("openai/m", messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


def base_url():
    return os.environ["OPENAI_BASE_URL"]


@pytest.mark.slow
@pytest.mark.parametrize("ask", [dspy_sync, dspy_async, litellm_stream])
def test_a_framework_with_its_own_transport_replays_with_no_provider(ask, monkeypatch, tmp_path):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    pytest.importorskip(ask.__name__.partition("_")[0])

    def agent(case=None):
        answer = ask()
        return float(answer if isinstance(answer, str) else asyncio.run(answer))

    with serve(["1,299.00"]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ValueError, match="1,299"), fa.record() as run:
            agent()
        assert fa.replay(run.case, program=agent).matched

    assert fa.replay(run.case, program=agent).matched
    assert (len(run.case.tape), len(provider.requests)) == (1, 1)
