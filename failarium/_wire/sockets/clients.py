"""What a few well-known clients can tell before they connect. Any other works without it.

Knowing that a connection is for HTTP, a playback diverts it even if its place is not on the tape.
The request is then a miss, where it would otherwise fail for want of a server.
"""

import socket
import sys
from typing import Any

from failarium._wire.patches import Hook, Patches
from failarium._wire.places import Place
from failarium._wire.sockets import dialing, transports


def install(patches: Patches) -> None:
    hooks: list[tuple[str, str, str, Hook]] = [
        ("http.client", "HTTPConnection", "connect", _connect),
        ("urllib3.connection", "HTTPConnection", "connect", _connect),
        ("urllib3.connection", "HTTPSConnection", "connect", _connect),
        ("aiohttp.connector", "BaseConnector", "connect", _connect_aiohttp),
        ("aiohttp.resolver", "AsyncResolver", "resolve", _resolve_with_aiodns),
    ]
    for module, name, method, hook in hooks:
        # None is imported for this: a client that is not loaded yet has no pool either.
        owner = getattr(sys.modules.get(module), name, None)
        if isinstance(owner, type) and hasattr(owner, method):
            patches.wrap(owner, method, hook)


def _connect(real: Any, connection: Any, /, *args: Any, **options: Any) -> Any:
    place = Place.of_address((getattr(connection, "host", None), getattr(connection, "port", None)))
    with dialing.speaking_http(place):
        return real(connection, *args, **options)


async def _connect_aiohttp(real: Any, pool: Any, /, req: Any, *args: Any, **options: Any) -> Any:
    url = req.proxy or req.url
    with dialing.speaking_http(Place.of_address((url.raw_host, url.port))):
        connection = await real(pool, req, *args, **options)
    # One that uvloop opened outside a block has a transport that is not watched yet.
    connection.protocol.transport = transports.watched(connection.protocol.transport)
    return connection


async def _resolve_with_aiodns(
    real: Any, resolver: Any, /, host: str, port: int = 0, family: int = socket.AF_INET
) -> Any:
    """aiodns asks the name servers itself, so it gives way to the loop's look-up."""
    if dialing.LookUp(host, port).is_needless():
        return await sys.modules["aiohttp.resolver"].ThreadedResolver().resolve(host, port, family)
    return await real(resolver, host, port, family)
