"""A loopback HTTP server that answers as a test's function says, and scripts that call it."""

import contextlib
import socket
import ssl
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import failarium as fa
from failarium._wire.certificates import Authority


class Visit(BaseHTTPRequestHandler):
    """What a test's function gets: `path`, `headers` and `body`, and ways to answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            self.body += self.rfile.read(size + 2)[:-2]
        if self.headers.get("Transfer-Encoding"):
            self.rfile.readline()
        self.server.visits.append((self.command, self.path, self.headers, self.body))
        self.server.respond(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer  # noqa: N815

    def start(self, status=200, headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"", status=200, headers=()):
        body = body.encode() if isinstance(body, str) else body
        self.start(status, [*headers, ("Content-Length", len(body))])
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def stream(self, media_type="text/event-stream", headers=()):
        self.start(200, [("Content-Type", media_type), ("Transfer-Encoding", "chunked"), *headers])

    def chunk(self, data):
        """One chunk of a stream. An empty one ends it."""
        data = data.encode() if isinstance(data, str) else data
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def origin(respond, *, tls=None):
    """Serve for the length of the block. The server has `url`, `visits` and `over`, an event."""
    with Server(("127.0.0.1", 0), Visit) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.respond, server.visits, server.connections = respond, [], []
        server.over = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()
            for connection in server.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def private_authority(folder) -> tuple[ssl.SSLContext, str]:
    """A TLS context for a loopback server, and the file by which a client would trust it."""
    authority = Authority()
    (folder / "private-ca.pem").write_bytes(authority.pem)
    return authority.context("127.0.0.1"), str(folder / "private-ca.pem")


PRELUDE = """
import json, os, sys, urllib.error, urllib.request
URL = sys.argv[1]

def fetch(path, data=None, headers={}, **options):
    data = json.dumps(data).encode() if isinstance(data, dict) else data
    try:
        return urllib.request.urlopen(urllib.request.Request(URL + path, data, headers), **options)
    except urllib.error.HTTPError as error:
        return error
"""


def script(source):
    return PRELUDE + textwrap.dedent(source)


def capture_script(project, source, url, files=(), **options):
    """Capture a script that has `URL` and `fetch(path, data, headers)`."""
    root = project({"main.py": script(source), **dict(files)})
    return fa.capture([sys.executable, "-S", "main.py", url], root=root, **options)


def replay_script(case, source, **options):
    """Replay a case's tape to another script."""
    return fa.replay(
        case, program=[sys.executable, "-Sc", script(source), case.command[-1]], **options
    )
