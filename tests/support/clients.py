"""HTTP clients of every build behind one call: `post(url, body)` gives the status and the body.

Each keeps its connections for as long as it is open. The async ones run on a loop in a thread of
their own, which many callers share as a service's tasks would.
"""

import asyncio
import http.client
import queue
import socket
import ssl
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import h11

PATIENCE = 30


def _context(ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the system's roots is slow.
    if ca:
        context.load_verify_locations(ca)
    return context


@contextmanager
def _urllib(ca, proxy, timeout):
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=_context(ca)),
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
    )

    def post(url, body=b"", headers=()):
        try:
            answer = opener.open(urllib.request.Request(url, body, dict(headers)), timeout=timeout)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read()

    yield post


@contextmanager
def _requests(ca, proxy, timeout):
    import requests

    options = {"verify": ca or True, "timeout": timeout, "proxies": {"all": proxy} if proxy else {}}

    def post(url, body=b"", headers=()):
        answer = session.post(url, body, headers=dict(headers), **options)
        return answer.status_code, answer.content

    with requests.Session() as session:
        yield post


@contextmanager
def _botocore(ca, proxy, timeout):
    from botocore.awsrequest import AWSRequest
    from botocore.httpsession import URLLib3Session

    proxies = {"http": proxy, "https": proxy} if proxy else None
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]  # as its clients set
    session = URLLib3Session(ca or True, proxies, timeout, socket_options=no_delay)

    def post(url, body=b"", headers=()):
        answer = session.send(AWSRequest("POST", url, dict(headers), body).prepare())
        return answer.status_code, answer.content

    yield post
    session.close()


def _request(url, body, headers):
    lines = [f"POST {url.path or '/'} HTTP/1.1", f"Host: {url.netloc}"]
    lines += [f"{name}: {value}" for name, value in (*headers, ("Content-Length", len(body)))]
    return "\r\n".join([*lines, "", ""]).encode()


@contextmanager
def _sockets(ca, _, timeout):
    """A client that no hook knows by name."""
    idle = queue.SimpleQueue()

    def post(url, body=b"", headers=()):
        url = urlsplit(url)
        try:
            sock = idle.get_nowait()
        except queue.Empty:
            port = url.port or socket.getservbyname(url.scheme)
            sock = socket.create_connection((url.hostname, port), timeout)
            if url.scheme == "https":
                sock = _context(ca).wrap_socket(sock, server_hostname=url.hostname)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answer = http.client.HTTPResponse(sock)
        try:
            sock.sendall(_request(url, body, headers))
            sock.sendall(body)
            answer.begin()
            return answer.status, answer.read()
        finally:
            sock.close() if answer.will_close or not answer.isclosed() else idle.put(sock)
            answer.close()

    yield post
    while not idle.empty():
        idle.get().close()


@contextmanager
def _running(kind):
    if kind == "uvloop":
        import uvloop
    loop = uvloop.new_event_loop() if kind == "uvloop" else asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(PATIENCE)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def _aiohttp(kind, ca, proxy, timeout):
    import aiohttp

    async def start():
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_context(ca)),
            timeout=aiohttp.ClientTimeout(sock_read=timeout),
        )

    async def post(url, body=b"", headers=()):
        async with session.post(url, data=body, headers=headers, proxy=proxy) as answer:
            return answer.status, await answer.read()

    with _running(kind) as run:
        session = run(start())
        yield lambda *args, **options: run(post(*args, **options))
        run(session.close())


@contextmanager
def _streams(kind, ca, _, timeout):
    """An async client that no hook knows by name."""
    idle = []

    async def post(url, body=b"", headers=()):
        url = urlsplit(url)
        if idle:
            reader, writer = idle.pop()
        else:
            tls = _context(ca) if url.scheme == "https" else None
            port = url.port or socket.getservbyname(url.scheme)
            reader, writer = await asyncio.open_connection(url.hostname, port, ssl=tls)
        writer.writelines([_request(url, body, headers), body])
        parser, events = h11.Connection(h11.CLIENT), []
        parser.send(h11.Request(method="POST", target="/", headers=[("Host", "-")]))
        try:
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(await asyncio.wait_for(reader.read(1 << 16), timeout))
                elif not isinstance(event, h11.InformationalResponse):
                    events.append(event)
        finally:
            is_fit = parser.their_state is h11.DONE
            idle.append((reader, writer)) if is_fit else writer.transport.abort()
        return events[0].status_code, b"".join(event.data for event in events[1:])

    async def close():
        for _, writer in idle:
            writer.transport.abort()

    with _running(kind) as run:
        yield lambda *args, **options: run(post(*args, **options))
        run(close())


_LIBRARIES = {
    "urllib": _urllib,
    "requests": _requests,
    "botocore": _botocore,
    "aiohttp": partial(_aiohttp, "asyncio"),
    "aiohttp-uvloop": partial(_aiohttp, "uvloop"),
}
_OWN = {
    "sockets": _sockets,
    "streams": partial(_streams, "asyncio"),
    "streams-uvloop": partial(_streams, "uvloop"),
}
LIBRARIES, ALL = list(_LIBRARIES), [*_LIBRARIES, *_OWN]


def client(name, ca=None, *, proxy=None, timeout=PATIENCE):
    """Open a client that trusts the authority in the file `ca`. Only libraries take a proxy."""
    return (_LIBRARIES | _OWN)[name](ca, proxy, timeout)
