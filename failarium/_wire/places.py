"""The far end of a connection."""

import os
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_THIS_MACHINE = frozenset(("localhost", "127.0.0.1", "::1", "0.0.0.0", ""))


class Place(NamedTuple):
    """A host and a port, or the path of a Unix socket and None."""

    host: str
    port: int | None

    @classmethod
    def of_address(cls, address: Any) -> "Place | None":
        """The place that a socket address names. An unnamed Unix socket has none."""
        if isinstance(address, str | bytes):
            return cls(os.fsdecode(address), None) if address else None
        match address:
            case (str(host) | bytes(host), int(port), *_):
                return cls(os.fsdecode(host), port)
        return None

    @classmethod
    def of_url(cls, url: str) -> "Place | None":
        try:
            parts = urlsplit(url)
            port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        except ValueError:
            return None
        return cls(parts.hostname, port) if parts.hostname and port else None

    def canonical(self) -> "Place":
        """One spelling for the names that are known to be the same without a look-up."""
        host = self.host.lower().rstrip(".")
        return Place("localhost" if host in _THIS_MACHINE else host, self.port)

    def __str__(self) -> str:
        if self.port is None:
            return quote(self.host, safe="")
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def request_url(target: str, host: str, *, secure: bool) -> str:
    """The URL that a request asks for, from its request line and its `Host`."""
    if target.startswith(("http://", "https://")):  # as it is sent to a proxy
        return target
    scheme = "https" if secure else "http"
    path = target if target.startswith("/") else ""
    return f"{scheme}://{host.removesuffix(f':{_DEFAULT_PORTS[scheme]}')}{path}"
