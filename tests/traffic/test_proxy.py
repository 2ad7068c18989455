"""What crosses the proxy arrives as it was sent, at capture and on replay."""

import gzip
import json
import socket
import subprocess
import sys
import threading
import zlib
from urllib.parse import urlsplit

import attrs
import pytest
import zstandard

import failarium as fa
from failarium import sdk
from failarium._traffic import session
from failarium._wire.http_connection import splice
from support.origin import capture_script, origin, private_authority, replay_script
from support.tools import refused


def echo(visit):
    visit.reply(visit.body or visit.path)


def test_a_stream_passes_as_it_arrives_and_replays_with_its_boundaries(project):
    heard = threading.Event()

    def respond(visit):
        if visit.path == "/heard":
            visit.reply()
            visit.server.over.wait(0.2)
            return heard.set()
        visit.stream()
        visit.chunk("data: 1\n\nda")
        heard.wait(30)
        visit.chunk("ta: 2\n\n")
        return visit.chunk("")

    with origin(respond) as server:
        source = """
            import time
            started, stream = time.monotonic(), fetch("/events")
            print(stream.read1())
            fetch("/heard").read()
            print(stream.read1(), stream.read(), time.monotonic() - started > 0.19)
        """
        case = capture_script(project, source, server.url)

    frames = case.tape[0].response.frames
    assert [frame.data for frame in frames] == [b"data: 1\n\nda", b"ta: 2\n\n"]
    assert frames[1].delay >= 0.19
    assert case.expected.stdout == b"b'data: 1\\n\\nda'\nb'ta: 2\\n\\n' b'' True\n"
    assert fa.replay(case, realtime=True).matched


def test_a_stream_of_very_many_pieces_is_replayed_whole(project):
    with origin(lambda visit: visit.reply()) as server:
        case = capture_script(project, "fetch('/events')", server.url)
    pieces = tuple(sdk.Frame(b"%d " % n) for n in range(1500))
    exchange = attrs.evolve(case.tape[0], response=sdk.Response(frames=pieces))
    case = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=[exchange]))

    replay = replay_script(case, "sys.stdout.buffer.write(fetch('/events').read())")

    assert replay.outcome.stdout == exchange.response.body


@pytest.mark.slow
def test_replay_is_instant_unless_real_time_is_asked_for(project):
    with origin(echo) as server:
        case = capture_script(project, "print(fetch('/a').read())", server.url)
    slow = fa.sdk.Response(frames=(fa.sdk.Frame(b"/a", 3600.0),))
    tape = attrs.evolve(case.tape, exchanges=[attrs.evolve(case.tape[0], response=slow)])

    assert fa.replay(attrs.evolve(case, tape=tape)).matched
    assert fa.replay(attrs.evolve(case, tape=tape), realtime=True, timeout=0.3).outcome.timed_out


@pytest.mark.slow
def test_a_stream_that_never_ends_is_stored_unfinished_and_replayed_open(project):
    def respond(visit):
        if visit.command == "POST":
            return visit.reply('{"jsonrpc":"2.0","id":1,"result":{}}')
        visit.stream()
        visit.chunk("data: hello\n\n")
        return visit.server.over.wait()

    with origin(respond) as server:
        source = """
            import select
            stream = fetch("/mcp", headers={"Mcp-Session-Id": "s"})
            print(stream.read1())
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}}
            print(fetch("/mcp", call).read(), select.select([stream], [], [], 0.1)[0])
        """
        case = capture_script(project, source, server.url)

    assert [e.response.ending for e in case.tape] == ["open", "complete"]
    assert case.expected.stdout.endswith(b" []\n")
    assert fa.replay(case).matched


@pytest.mark.slow
def test_broken_refused_and_abandoned_exchanges_fail_the_same_way_again(project):
    def respond(visit):
        visit.close_connection = True
        if visit.path == "/short":
            visit.start(200, [("Content-Length", 100)])
            visit.wfile.write(b"abc")
        elif visit.path == "/slow":
            visit.server.over.wait()

    with socket.socket() as deaf, origin(respond) as server:
        deaf.bind(("127.0.0.1", 0))
        source = f"""
            nobody = "http://127.0.0.1:{deaf.getsockname()[1]}/"
            for url in (URL + "/short", URL + "/drop", URL + "/slow", nobody):
                try:
                    urllib.request.urlopen(url, timeout=0.5 if "slow" in url else 30).read()
                except Exception as error:
                    print(repr(error))
        """
        with pytest.warns(fa.FailariumWarning, match="could not connect"):
            case = capture_script(project, source, server.url)

    assert [(e.response.status, e.response.ending) for e in case.tape] == (
        [(200, "reset"), (0, "reset"), (0, "open"), (0, "reset")]
    )
    assert b"3 bytes read, 97 more expected" in case.expected.stdout
    assert fa.replay(case).matched


def test_every_byte_value_comes_back_and_binary_bodies_are_listed_as_unscanned(project):
    with origin(echo) as server:
        source = "print(fetch('/', bytes(range(256)) * 40).read() == bytes(range(256)) * 40)"
        case = capture_script(project, source, server.url)

    assert case.tape[0].request.body == case.tape[0].response.body == bytes(range(256)) * 40
    assert [(note.kind, note.what) for note in case.tape.notes] == [
        ("unscanned", "a binary request body"),
        ("unscanned", "a binary response body"),
    ]
    assert fa.replay(case).outcome.stdout == b"True\n"


def test_coded_bodies_are_stored_plain_and_delivered_coded(project):
    coders = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}

    def respond(visit):
        coding = visit.path[1:]
        body = coders.get(coding, bytes)(b"plain " + gzip.decompress(visit.body))
        visit.reply(body, headers=[("Content-Encoding", coding)])

    with origin(respond) as server:
        source = """
            import gzip, zlib
            def ask(coding):
                headers = {"Content-Encoding": "gzip", "Accept-Encoding": "br, gzip"}
                answer = fetch("/" + coding, gzip.compress(b"text", mtime=os.getpid()), headers)
                assert answer.headers["Content-Encoding"] == coding
                return answer.read()
            print(gzip.decompress(ask("gzip")), zlib.decompress(ask("deflate")))
            print(ask("zstd")[:4], ask("unheard-of"))
        """
        case = capture_script(project, source, server.url)

    assert {(e.request.body, e.response.body) for e in case.tape} == {(b"text", b"plain text")}
    assert server.visits[0][2]["Accept-Encoding"] == "gzip"
    assert [note.what for note in case.tape.notes] == ["a response body coded as unheard-of"]
    assert case.expected.exit_code == 0
    assert fa.replay(case).matched


def test_uploads_redirects_and_bodiless_answers_replay(project):
    def respond(visit):
        if visit.path == "/old":
            return visit.reply(status=302, headers=[("Location", "/new")])
        return visit.start(204) if visit.command == "DELETE" else visit.reply(visit.path)

    with origin(respond) as server:
        source = """
            import uuid
            edge = uuid.uuid4().hex
            form = f"--{edge}\\r\\n\\r\\nfile\\r\\n--{edge}--\\r\\n".encode()
            media = f"multipart/form-data; boundary={edge}"
            print(fetch("/up", form, {"Content-Type": media}).read())
            print(fetch("/chunked", iter([b"a", b"b"]), {"Expect": "100-continue"}).read())
            print(fetch("/old").read())
            for method in ("HEAD", "DELETE"):
                answer = urllib.request.urlopen(urllib.request.Request(URL + "/x", method=method))
                print(answer.status, answer.headers["Content-Length"], answer.read())
        """
        case = capture_script(project, source, server.url)

    assert case.expected.stdout == b"b'/up'\nb'/chunked'\nb'/new'\n200 2 b''\n204 None b''\n"
    assert case.tape[1].request.body == b"ab"
    assert fa.replay(case).matched


def test_a_redirect_keeps_a_client_at_the_door_and_its_key_from_other_hosts(project, monkeypatch):
    def moved(visit):
        target = "/v1/b" if visit.path == "/v1/a" else other.url + "/c"
        visit.reply(status=302, headers=[("Location", target)])

    with origin(echo) as other, origin(moved) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        source = """
            del os.environ["http_proxy"], os.environ["HTTP_PROXY"]
            URL = os.environ["OPENAI_BASE_URL"]
            print(URL, fetch("/a", headers={"Authorization": "Bearer k"}).read())
        """
        case = capture_script(project, source, "unused")

    assert case.expected.stdout == f"{server.url}/v1 b'/c'\n".encode()
    assert [v[2]["Authorization"] for v in server.visits + other.visits] == ["Bearer k"] * 2 + [
        None
    ]
    assert fa.replay(case).matched


@pytest.mark.slow
def test_threads_and_child_processes_are_all_recorded_and_replayed(project):
    with origin(echo) as server:
        source = """
            import subprocess, threading
            def work(name):
                for n in range(10):
                    if fetch(f"/{name}/{n}").read() != f"/{name}/{n}".encode():
                        os._exit(1)
            if len(sys.argv) > 2:
                sys.exit(work(sys.argv[2]))
            children = [subprocess.Popen([sys.executable, "-S", *sys.argv, c]) for c in "ab"]
            for n in range(16):
                threading.Thread(target=work, args=[n]).start()
            print([child.wait() for child in children])
        """
        case = capture_script(project, source, server.url)

    result = fa.replay(case)

    assert (case.expected.exit_code, case.expected.stdout) == (0, b"[0, 0]\n")
    assert result.matched
    assert sorted(result.outcome.traffic.used) == list(range(180))


@pytest.mark.slow
def test_a_server_with_an_untrusted_certificate_is_not_spoken_to(project, tmp_path):
    tls, _ = private_authority(tmp_path)

    with origin(echo, tls=tls) as server, pytest.warns(fa.FailariumWarning, match="certificate"):
        case = capture_script(project, "fetch('/')", server.url)

    assert (case.expected.exit_code, server.visits) == (1, [])


@pytest.mark.slow
def test_the_users_own_proxy_is_used_for_http_and_https(project, tmp_path, monkeypatch):
    def relay(visit):
        if visit.command != "CONNECT":
            return visit.reply("by proxy")
        visit.start(200)
        visit.close_connection = True
        with socket.create_connection(("127.0.0.1", secure.server_port)) as onward:
            return splice(visit.connection, onward)

    tls, trusted = private_authority(tmp_path)
    with (
        origin(echo, tls=tls) as secure,
        origin(echo) as plain,
        origin(echo) as near,
        origin(relay) as proxy,
    ):
        for name in ("HTTP_PROXY", "https_proxy"):
            monkeypatch.setenv(name, proxy.url.replace("//", "//me:pw@"))
        monkeypatch.setenv("NO_PROXY", urlsplit(near.url).netloc)
        monkeypatch.setenv("SSL_CERT_FILE", trusted)
        source = f"""
            for URL in {[secure.url, plain.url, near.url]}:
                print(fetch("/x").read())
        """
        case = capture_script(project, source, "unused")

    assert case.expected.stdout == b"b'/x'\nb'by proxy'\nb'/x'\n"
    assert [(v[0], v[2]["Proxy-Authorization"]) for v in proxy.visits] == (
        [("CONNECT", "Basic bWU6cHc="), ("GET", "Basic bWU6cHc=")]
    )
    assert fa.replay(case).matched


def test_a_client_without_the_token_is_not_relayed(project):
    with origin(echo) as server:
        source = """
            import http.client
            host = URL.removeprefix("http://")
            for method, target in [("GET", URL), ("CONNECT", host), ("GET", f"/no/http/{host}/")]:
                door = http.client.HTTPConnection(os.environ["http_proxy"].partition("@")[2])
                door.request(method, target, headers={"Proxy-Authorization": "Basic YTpi"})
                print(door.getresponse().status)
        """
        case = capture_script(project, source, server.url)

    assert (case.expected.stdout, server.visits) == (b"407\n407\n403\n", [])


TUNNEL = """
    import base64, http.client
    user, door = os.environ["http_proxy"].removeprefix("http://").split("@")
    link = http.client.HTTPConnection(door)
    password = {"Proxy-Authorization": "Basic " + base64.b64encode(user.encode()).decode()}
    link.set_tunnel(URL.partition("//")[2], headers=password)
    link.connect()
"""


def test_a_websocket_works_at_capture_and_is_reported_by_name(project):
    def respond(visit):
        visit.start(101, [("Upgrade", "websocket"), ("Connection", "Upgrade")])
        visit.wfile.write(visit.rfile.read(4).upper())
        visit.close_connection = True

    source = """
    link.request("GET", "/ws", headers={"Upgrade": "websocket", "Connection": "Upgrade"})
    if b" 101 " in link.sock.recv(9999):
        link.sock.sendall(b"ping")
        print(link.sock.recv(4))
    """
    with origin(respond) as server, pytest.warns(fa.FailariumWarning, match="a WebSocket"):
        case = capture_script(project, TUNNEL + source, server.url)

    result = fa.replay(case)

    assert case.expected.stdout == b"b'PING'\n"
    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert "WebSocket" in result.outcome.misses[0].reason


@pytest.mark.slow
def test_grpc_passes_unread_at_capture_and_is_reported_by_name(project, tmp_path, monkeypatch):
    tls, trusted = private_authority(tmp_path)
    tls.set_alpn_protocols(["h2"])
    monkeypatch.setenv("SSL_CERT_FILE", trusted)
    source = """
    import ssl
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    print(context.wrap_socket(link.sock, server_hostname="127.0.0.1").selected_alpn_protocol())
    """
    with origin(echo, tls=tls) as server, pytest.warns(fa.FailariumWarning, match="gRPC"):
        case = capture_script(project, TUNNEL + source, server.url)

    assert case.expected.stdout == b"h2\n"
    assert "gRPC" in fa.replay(case).outcome.misses[0].reason


@pytest.mark.parametrize("sent", [10, 300_000])
def test_a_body_past_the_limit_is_an_error_but_reaches_its_destination(project, sent):
    def respond(visit):
        visit.reply(b"y" * (300_010 - len(visit.body)))

    source = f"fetch(f'/got/{{len(fetch(\"/\", b\"x\" * {sent}).read())}}', b'x' * 300_000).read()"
    with origin(respond) as server, refused("limit_exceeded", "max_body"):
        capture_script(project, source, server.url, max_body=1000)

    assert (len(server.visits[0][3]), server.visits[1][1]) == (sent, f"/got/{300_010 - sent}")


def test_too_many_exchanges_are_an_error_but_all_are_answered(project, monkeypatch):
    monkeypatch.setattr(session, "MAX_EXCHANGES", 3)

    with origin(echo) as server, refused("limit_exceeded", "more than 3 requests"):
        capture_script(project, "for n in range(5): fetch('/').read()", server.url)

    assert len(server.visits) == 5


def test_hosts_in_a_selected_no_proxy_are_left_alone(project, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    with origin(echo) as server:
        inherited = capture_script(project, "fetch('/').read()", server.url)
        selected = capture_script(project, "fetch('/').read()", server.url, env=["NO_PROXY"])

    assert (len(inherited.tape), len(selected.tape), len(server.visits)) == (1, 0, 2)


def test_a_miss_is_never_sent_on(project):
    with origin(echo) as server:
        case = capture_script(project, "fetch('/a').read()", server.url)
        result = replay_script(case, "print(fetch('/b').read().decode())")

    assert len(server.visits) == 1
    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert "no recorded answer" in json.loads(result.outcome.stdout)["error"]["message"]


@pytest.mark.slow
def test_a_case_with_recording_off_starts_no_server_and_loads_none_of_its_parts(project, tmp_path):
    case = fa.capture(["sh", "-c", "echo $PATH"], root=project({"a": ""}), traffic=False)
    path = fa.Archive.write(case, tmp_path / "plain.failarium")
    check = (
        "import failarium as fa, sys; assert fa.replay(fa.Archive.read(sys.argv[1])).matched;"
        "print({'h11', 'ssl', 'cryptography', 'zstandard', 'stevedore'} & sys.modules.keys())"
    )

    assert case.tape.mode is None
    assert subprocess.check_output([sys.executable, "-c", check, path]) == b"set()\n"
