"""The in-process transport for httpx and httpx2, which have the same interface."""

import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import Any

from failarium._model.tape import NO_STATUS, Headers
from failarium._traffic import content_encoding
from failarium._traffic.recorder import PendingExchange
from failarium._traffic.response_schedule import Head, Pause, ResponseSchedule
from failarium._traffic.session import TrafficSession
from failarium._util import cancel
from failarium._wire.http_connection import from_wire, to_wire

PASSING = "failarium.passing"
"""Marks, among a request's extensions, one that is already on its way to the real server."""
_ERROR, _MESSAGE = "Failarium-Error", "Failarium-Message"

_PlayedStep = Head | bytes | float


def handle(session: TrafficSession, request: Any, send: Callable[[Any], Any]) -> Any:
    """Answer an httpx request from the session, or else by `send`, and record that."""
    request.read()
    call = _HttpxCall(session, request)
    if isinstance(call.answer, ResponseSchedule):
        steps = call.steps(call.answer)
        while not isinstance(step := next(steps), Head):
            time.sleep(step if isinstance(step, float) else 0)
        return call.played(step, steps)
    try:
        response = send(call.onward())
    except Exception as error:
        call.failed(call.answer, error)
        raise
    return call.tapped(call.answer, response)


async def handle_async(
    session: TrafficSession, request: Any, send: Callable[[Any], Awaitable[Any]]
) -> Any:
    await request.aread()
    call = _HttpxCall(session, request)
    if isinstance(call.answer, ResponseSchedule):
        steps = call.steps(call.answer)
        while not isinstance(step := next(steps), Head):
            await _sleep(step if isinstance(step, float) else 0)
        return call.played(step, steps)
    try:
        response = await send(call.onward())
    except Exception as error:
        call.failed(call.answer, error)
        raise
    return call.tapped(call.answer, response)


def library_of(value: object) -> Any:
    """httpx or httpx2, whichever `value` is from."""
    return sys.modules[type(value).__module__.partition(".")[0]]


class _HttpxCall:
    def __init__(self, session: TrafficSession, request: Any) -> None:
        self._session, self._request, self._library = session, request, library_of(request)
        self._url, self._headers = (
            str(request.url).partition("#")[0],
            from_wire(request.headers.raw),
        )
        self.answer = session.begin(request.method, self._url, self._headers, request.content)

    def onward(self) -> Any:
        url, headers = self._url, content_encoding.with_known_offer(self._headers)
        stream = self._request.stream
        if not self._session.options.record:
            onward = self._session.onward(self._request.method, url, headers, self._request.content)
            url, headers, stream = onward.url, onward.headers, self._library.ByteStream(onward.body)
        return self._library.Request(
            self._request.method,
            url,
            headers=to_wire(headers),
            stream=stream,
            extensions={**self._request.extensions, PASSING: True},
        )

    def failed(self, pending: PendingExchange, error: Exception) -> None:
        pending.head(NO_STATUS, ((_ERROR, type(error).__name__), (_MESSAGE, str(error))))
        pending.end("reset")

    def tapped(self, pending: PendingExchange, response: Any) -> Any:
        pending.head(response.status_code, from_wire(response.headers.raw))
        return self._library.Response(
            response.status_code,
            headers=response.headers.raw,
            stream=_stream_types(self._library)[0](response.stream, pending, self._library),
            extensions=response.extensions,
        )

    def played(self, head: Head, steps: Iterator[_PlayedStep]) -> Any:
        stream = _stream_types(self._library)[1](steps)
        return self._library.Response(head.status, headers=to_wire(head.headers), stream=stream)

    def steps(self, delivery: ResponseSchedule) -> Iterator[_PlayedStep]:
        """The delivery with its pauses as seconds to sleep, and its mishaps as httpx's errors."""
        for step in delivery.steps():
            if isinstance(step, Pause):
                yield from self._naps(step)
            else:
                yield step
        if delivery.abort:
            raise self._library.ReadError("Connection reset by peer")
        if delivery.ending == "reset":
            raise self._error(delivery.response.headers)

    def _naps(self, pause: Pause) -> Iterator[float]:
        patience = (self._request.extensions.get("timeout") or {}).get("read")
        started = time.monotonic()
        while seconds := pause.left():
            if self._session.closed.is_set():
                raise self._library.ReadError("the playback is over")
            if patience is not None and time.monotonic() - started > patience:
                raise self._library.ReadTimeout("timed out")
            yield float(min(seconds, cancel.POLL_SECONDS))

    def _error(self, headers: Headers) -> Exception:
        recorded = dict(headers)
        kinds = {
            name: kind
            for name, kind in vars(self._library).items()
            if isinstance(kind, type) and issubclass(kind, self._library.TransportError)
        }
        kind = kinds.get(recorded.get(_ERROR, ""), self._library.RemoteProtocolError)
        error: Exception = kind(recorded.get(_MESSAGE, "the server closed the connection"))
        return error


class _Tap:
    """A real response's stream, taken down as the program reads it."""

    def __init__(self, stream: Any, pending: PendingExchange, library: Any) -> None:
        self._stream, self._take, self._library = stream, pending, library

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._take.data(chunk)
                yield chunk
        except Exception as error:
            self._broke(error)
            raise
        self._take.end("complete")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._take.data(chunk)
                yield chunk
        except Exception as error:
            self._broke(error)
            raise
        self._take.end("complete")

    def close(self) -> None:
        self._take.settle()
        self._stream.close()

    async def aclose(self) -> None:
        self._take.settle()
        await self._stream.aclose()

    def _broke(self, error: Exception) -> None:
        self._take.end("open" if isinstance(error, self._library.TimeoutException) else "reset")


class _Played:
    def __init__(self, steps: Iterator[_PlayedStep]) -> None:
        self._steps = steps

    def __iter__(self) -> Iterator[bytes]:
        for step in self._steps:
            if isinstance(step, bytes):
                yield step
            elif isinstance(step, float):
                time.sleep(step)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for step in self._steps:
            if isinstance(step, bytes):
                yield step
            elif isinstance(step, float):
                await _sleep(step)


@cache
def _stream_types(library: Any) -> list[type]:
    """Each library insists that a stream derive from its own classes."""
    bases = (library.SyncByteStream, library.AsyncByteStream)
    return [type(ours.__name__, (ours, *bases), {}) for ours in (_Tap, _Played)]


async def _sleep(seconds: float) -> None:
    import anyio  # httpx depends on it, and runs on whichever event loop it does.

    await anyio.sleep(seconds)
