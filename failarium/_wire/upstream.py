"""The way to real servers: straight there, or through the proxy that the user already has."""

import base64
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from failarium._model.tape import Headers
from failarium._wire.http_connection import HttpConnection, to_wire

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CONNECT_SECONDS = 30


class Upstream:
    """Connects as the program would have, given the variables `env`. Certificates are verified."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    @classmethod
    def like(cls, env: Mapping[str, str]) -> "Upstream":
        """For a program with the variables `env`, on a host whose own say how to get out."""
        return cls({**os.environ, **env})

    def open(self, url: SplitResult) -> HttpConnection:
        """A connection on which to ask for `url`, in the form that `address` gives."""
        proxy = self._proxy(url)
        sock = self.tunnel(url) if url.scheme == "https" else _connect(proxy or url)
        if url.scheme == "https":
            sock = self._context.wrap_socket(sock, server_hostname=url.hostname)
        sock.settimeout(None)
        return HttpConnection(sock, h11.CLIENT)

    def address(self, url: SplitResult) -> tuple[str, Headers]:
        """The request target for `url`, and the headers that a proxy on the way wants."""
        if url.scheme == "http" and (proxy := self._proxy(url)):
            return url.geturl(), _credentials(proxy)
        return (url.path or "/") + (f"?{url.query}" if url.query else ""), ()

    def tunnel(self, url: SplitResult) -> socket.socket:
        """A plain stream of bytes to the host and port of `url`."""
        proxy = self._proxy(url)
        sock = _connect(proxy or url)
        if proxy:
            with ExitStack() as failing:
                link = HttpConnection(failing.enter_context(sock), h11.CLIENT)
                target = url.netloc if url.port else f"{url.netloc}:{_port(url)}"
                headers = to_wire((("Host", target), *_credentials(proxy)))
                link.send(h11.Request(method="CONNECT", target=target, headers=headers))
                link.send(h11.EndOfMessage())
                status = getattr(link.receive(seconds=_CONNECT_SECONDS), "status_code", None)
                if status != 200:
                    raise OSError(f"the proxy at {proxy.hostname} answered {status}")
                failing.pop_all()
        return sock

    def _proxy(self, url: SplitResult) -> SplitResult | None:
        names = (f"{url.scheme}_proxy", "all_proxy")
        value = next(filter(None, map(self._variable, names)), None)
        if value is None:
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(url.netloc, {"no": self._variable("no_proxy")}):
            return None
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme != "http":
            raise OSError(f"your proxy is {proxy.scheme}://, and only http:// can be chained")
        return proxy

    def _variable(self, name: str) -> str:
        return self._env.get(name, self._env.get(name.upper(), ""))

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        for file in filter(None, map(self._env.get, CA_VARIABLES)):
            with suppress(OSError):
                context.load_verify_locations(file)
        if folder := self._env.get("SSL_CERT_DIR"):
            context.load_verify_locations(capath=folder)
        return context


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _connect(url: SplitResult) -> socket.socket:
    sock = socket.create_connection((url.hostname or "", _port(url)), _CONNECT_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _credentials(proxy: SplitResult) -> Headers:
    if proxy.username is None:
        return ()
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return (("Proxy-Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"),)
