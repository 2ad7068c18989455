"""What a block adds to each request, by client: python benchmarks/clients.py"""

import socket
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx
from measure import medians_ms

import failarium as fa
from support import clients
from support.origin import origin

REQUESTS, BODY, ROUND_TRIPS = 20, b"x" * 10_000, 2000


def requests(post, url, block):
    with block() as opened:
        for number in range(REQUESTS):
            post(f"{url}/{number}", BODY)
    return opened


@contextmanager
def httpx_client():
    """The baseline: httpx is caught above its sockets."""
    with httpx.Client() as client:
        yield lambda url, body: client.post(url, content=body)


def passing():
    """A run that passes leaves no case, so this is the cost of listening alone."""
    return fa.record(keep="unused")


def round_trips(near, far, block):
    with block():
        for _ in range(ROUND_TRIPS):
            near.sendall(b"PING\r\n")
            far.recv(100)


print(f"{'client':16} {'plain':>9} {'recorded':>16} {'played back':>16}")
with origin(lambda visit: visit.reply(BODY[:1000])) as server:
    for name in ("httpx", *clients.ALL):
        with httpx_client() if name == "httpx" else clients.client(name) as post:
            work = partial(requests, post, server.url)
            playing = partial(fa.playback, work(fa.record).case)
            times = medians_ms(partial(work, nullcontext), partial(work, passing), repeats=40)
            # A playback closes the pool's connection, so it does not take turns with the others.
            times += medians_ms(partial(work, playing), repeats=40)
        plain, *others = (taken / REQUESTS for taken in times)
        cells = (f"{taken:5.2f} ms {taken / plain:5.2f} x" for taken in others)
        print(f"{name:16} {plain:6.2f} ms", *cells)
        server.visits.clear()

with (
    socket.create_server(("127.0.0.1", 0)) as listener,
    socket.create_connection(listener.getsockname()) as near,
    listener.accept()[0] as far,
):
    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ways = (partial(round_trips, near, far, block) for block in (nullcontext, passing))
    plain, recorded = (1000 * taken / ROUND_TRIPS for taken in medians_ms(*ways, repeats=20))
print(f"a write and a read of another protocol: {plain:.1f} µs, and {recorded:.1f} µs in a block")
