"""The proxy: a loopback server that lasts for one run, and the variables that lead a program to it.

A child process cannot be patched, so its traffic is caught where it leaves. It arrives in one of
three ways, all on the same port:

- As a proxy's client. Most HTTP libraries obey `HTTPS_PROXY`. For HTTPS they send CONNECT, and the
  proxy ends the TLS itself, with a certificate from a throw-away authority (`certificates`). Only
  this run's variables trust that authority, and its key never leaves this process.
- By a base URL. Node's `fetch` ignores proxies, so a variable such as `OPENAI_BASE_URL` is pointed
  here. The real address rides in the path: `/TOKEN/https/api.openai.com/v1`.
- From `failarium mcp wrap`, which relays a stdio server's lines. MCP clients pass on few
  variables, so it finds the port in a made-up entry of `PATH`. So does `@tool` (`tool_route`).

A client in this process comes a fourth way: `sockets` swaps its connection for one from `divert`.

Each connection gets a thread and a `ProxyConnection`, which parses HTTP/1.1 and hands each request
to the run's `TrafficSession`. The session returns a recorded response to write, or tells the
connection to ask the real server and report what passes. So the proxy decides nothing about
matching, redaction or faults, and the in-process transport gets all of those unchanged.

Other users of the machine can reach a loopback port, so every request must carry a random token,
unless this process made the connection itself.
Under isolation the listening socket is made inside the sandbox, and is its only way out.
"""

import secrets
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from failarium._traffic.session import TrafficSession
from failarium._wire import providers
from failarium._wire.bypass import bypassed
from failarium._wire.diverted_connection import Diversion, DivertedConnection, diversions
from failarium._wire.http_connection import readable
from failarium._wire.mcp_wrap import signpost
from failarium._wire.proxy_connection import Address, ProxyConnection
from failarium._wire.upstream import CA_VARIABLES, Upstream

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_LAST_WORDS_SECONDS = 1.0


class ProxyServer:
    """Serves a session until it is closed. Only a client that knows the token is let in."""

    def __init__(
        self,
        session: TrafficSession,
        upstream: Upstream,
        listener: socket.socket | None = None,
        token: str | None = None,
    ) -> None:
        self._session = session
        self._upstream = upstream
        self._listener = listener or socket.create_server(("127.0.0.1", 0), backlog=1024)
        port = self._listener.getsockname()[1]
        self.address = Address(port=port, token=token or secrets.token_hex(16))
        self._stop, self._stopped = socket.socketpair()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._diverting = threading.Lock()
        self._expected: dict[object, Diversion] = {}
        self._thread = threading.Thread(target=self._accept, name="failarium-proxy", daemon=True)
        self._thread.start()

    def variables(self, env: Mapping[str, str], folder: Path) -> dict[str, str]:
        """What to add to a program's environment `env`. The CA's file is written in `folder`."""
        from failarium._wire.certificates import authority

        bundle = folder / "ca.pem"
        bundle.write_bytes(authority().pem + (_roots(env) if self._session.options.record else b""))
        added = {
            **dict.fromkeys(_PROXY_VARIABLES, self.address.proxy_url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), env.get("no_proxy", env.get("NO_PROXY", ""))),
            **dict.fromkeys((*CA_VARIABLES, "AWS_CA_BUNDLE", "GIT_SSL_CAINFO"), str(bundle)),
            "PATH": self.signposted(env.get("PATH")),
        }
        if self._session.tape.mode != "proxy":
            bases = ((name, providers.base_url(name, value)) for name, value in env.items())
            added |= {name: self.address.leading_to(url) for name, url in bases if url}
        return added

    def aliases(self, folder: Path) -> dict[str, str]:
        """What a program may print of `variables`, and what stands for it in every run."""
        return {
            **self.address.aliases(),
            str(folder / "ca.pem"): "failarium-ca.pem",
            self.signposted("/").removeprefix("/"): "",
        }

    def signposted(self, path: str | None) -> str:
        """A `PATH` by which `failarium mcp wrap` finds this proxy."""
        return signpost(path, self.address.port, self.address.token)

    def divert(self, diversion: Diversion) -> socket.socket:
        """Return a connection on which this proxy passes for the server at `diversion.place`."""
        sock = socket.socket()
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._diverting, bypassed():
                sock.connect(("127.0.0.1", self.address.port))
                self._expected[sock.getsockname()] = diversion
                diversions[sock.getsockname(), sock.getpeername()] = diversion
        except BaseException:
            sock.close()
            raise
        return sock

    def close(self) -> None:
        self._session.closed.set()
        with suppress(OSError):
            self._stop.shutdown(socket.SHUT_WR)  # A forked child may hold it open.
        self._stop.close()
        self._thread.join()
        connections = dict(self._connections)
        for sock in connections:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RD)  # What has arrived is still read.
        until = time.monotonic() + _LAST_WORDS_SECONDS
        for sock, thread in connections.items():
            thread.join(max(until - time.monotonic(), 0))
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with self._listener, self._stopped:
            self._listener.setblocking(False)
            while self._listener in readable([self._listener, self._stopped], None):
                try:
                    sock, peer = self._listener.accept()
                except OSError:  # Out of descriptors, or the client gave up.
                    if self._session.closed.wait(0.01):
                        return
                    continue
                self._connections[sock] = threading.Thread(
                    target=self._serve, args=[sock, peer], daemon=True
                )
                self._connections[sock].start()

    def _serve(self, sock: socket.socket, peer: object) -> None:
        with self._diverting:
            diversion = self._expected.pop(peer, None)
        # A block that is open in this process has no claim on what the proxy sends.
        with sock, suppress(OSError), bypassed():
            sock.setblocking(True)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # TLS takes a socket over, so it gets a copy, and `close` keeps hold of this one.
            if diversion is None:
                ProxyConnection(sock.dup(), self.address, self._session, self._upstream).serve()
            else:
                DivertedConnection(sock.dup(), self.address, diversion, self._upstream).serve()
        # The two ports may come round again, on a connection that needs its TLS.
        diversions.pop((peer, ("127.0.0.1", self.address.port)), None)
        del self._connections[sock]


def _roots(env: Mapping[str, str]) -> bytes:
    """The authorities that the program trusted before, for connections that pass unread."""
    files = [*map(env.get, CA_VARIABLES), ssl.get_default_verify_paths().cafile]
    roots = b""
    for file in dict.fromkeys(filter(None, files)):
        with suppress(OSError):
            roots += b"\n" + Path(file).read_bytes()
    return roots
