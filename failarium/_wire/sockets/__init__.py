"""Recording and answering any client that speaks HTTP/1 on Python's sockets.

Clients have little in common above their connections, so that is where they are caught: at the
calls by which plain text enters a socket, a TLS socket or an event loop's transport.

**A request decides, not a connection.** A pool hands one connection to many blocks in turn, and may
have opened it before any of them. So whenever a write begins with a request line, `connection` asks
which block the writer is in.

**Recording only listens.** The client makes its own connection, through its own proxy and with its
own checks of the certificate. A `tap` parses a copy of the bytes, and reports them to the session.

**Playback diverts.** The client's connection is swapped for one to the block's `ProxyServer`, which
answers as it does a child process. The client still has a real socket, so its timeouts and its
`select` work, and a fault reaches it as a server's would. TLS on that socket is skipped. Each
answer says `Connection: close`, which keeps the socket out of the pool.

The swap comes at one of two moments. If the place is known to speak HTTP, `dialing` swaps as the
client connects, so no server and no DNS are needed. Any other connection is made for real, since it
may be a database's, and is swapped if a request is about to be written to it.

Native code that opens its own sockets, such as libcurl, libpq or gRPC, passes unseen.
"""

from failarium._wire.patches import Patches
from failarium._wire.sockets import blocking, clients, event_loops


def install(patches: Patches) -> None:
    """Add the hooks that are missing. Each block calls it, as a client may be newly imported."""
    blocking.install(patches)
    event_loops.install(patches)
    clients.install(patches)
