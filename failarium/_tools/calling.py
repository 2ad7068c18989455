"""One call of a tool, while something is listening.

The call is offered to each route in turn: the block that the caller is in, any block around that,
and the proxy of the run that started this process. A recording takes note and passes it on. The
first route that plays a tape answers, and that is the end. If none answers, the body runs, set
aside so that nothing that it does is recorded. The recordings then get whatever came back.

The request's body is the arguments, and the response's body is the result itself. So a fault's
JSONPath, `ignore` and the reducers see the tool's own data, with no envelope around it.
"""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from http import HTTPStatus
from time import sleep
from typing import Any, NoReturn
from urllib.parse import quote

from failarium._tools import arguments, exceptions, hints, values
from failarium._tools.classes import UnstorableError
from failarium._tools.fault_errors import fault_error
from failarium._util.errors import FailariumError
from failarium._wire import tool_bodies, tool_route
from failarium._wire.tool_route import Route, ToolReply

_RAISED, _UNSTORED = HTTPStatus.INTERNAL_SERVER_ERROR.value, HTTPStatus.NOT_IMPLEMENTED.value
_FAULT_ERRORS: dict[int, type[OSError]] = {
    HTTPStatus.UNAUTHORIZED: PermissionError,
    HTTPStatus.FORBIDDEN: PermissionError,
    HTTPStatus.REQUEST_TIMEOUT: TimeoutError,
    HTTPStatus.GATEWAY_TIMEOUT: TimeoutError,
}


class TapedFunction:
    """What is the same for every call of one tool."""

    def __init__(self, function: Callable[..., Any], name: str, effect: bool) -> None:
        self.function, self.name, self.effect = function, name, effect
        # Methods of two classes may share a name, so the class is part of the address.
        owners = getattr(function, "__qualname__", "").rpartition("<locals>.")[2].split(".")[:-1]
        path = "/".join(quote(part, safe="", errors="replace") for part in [*owners, name])
        self.url = tool_route.ORIGIN + path

    @cached_property
    def parameters(self) -> arguments.Parameters:
        return arguments.Parameters(self.function)

    @cached_property
    def returns(self) -> Any:
        return hints.of_function(self.function).get("return", Any)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with _CallInProgress(self) as call:
            if player := call.begin(args, kwargs):
                for seconds in player.wait():
                    sleep(seconds)
                return call.played(player)
            call.run()
            call.result = self.function(*args, **kwargs)
            return call.result

    async def call_async(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with _CallInProgress(self) as call:
            if player := call.begin(args, kwargs):
                await _sleep(0)  # The body would most likely have let other tasks run.
                for seconds in player.wait():
                    await _sleep(seconds)
                return call.played(player)
            call.run()
            call.result = await self.function(*args, **kwargs)
            return call.result


class _CallInProgress(ExitStack):
    def __init__(self, tool: TapedFunction) -> None:
        super().__init__()
        self._tool = tool
        self._recorders: list[Route] = []
        self.result: Any = None

    def begin(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Route | None:
        """Return the route that will answer, or None if the body is to run."""
        body = b""
        for route in _routes(self._tool.url):
            self.callback(route.close)
            body = body or self._arguments(args, kwargs)
            if route.begin(body, effect=self._tool.effect):
                return route
            self._recorders.append(route)
        return None

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        try:
            return _dump(self._tool.parameters.describe(args, kwargs))
        except Exception:  # Calls then match by their order alone.
            return b"{}"

    def run(self) -> None:
        """Get ready for the body to run. However the block then ends, that is recorded."""
        self.push(partial(self._ran, sys.exception()))
        # One of each kind will do: the innermost block's also hides those around it.
        for aside in {type(route): route.aside for route in reversed(self._recorders)}.values():
            block = aside()
            block.__enter__()
            # contextlib would write to the exception, which a frozen one does not allow.
            self.callback(block.__exit__, None, None, None)

    def _ran(
        self, handled: BaseException | None, _: object, error: BaseException | None, __: object
    ) -> None:
        if error is None:
            self._record(HTTPStatus.OK.value, lambda: values.store(self.result, self._tool.returns))
        # A call that was stopped has no answer. Its replay waits, to be stopped likewise.
        elif not exceptions.is_interruption(error):
            self._record(_RAISED, lambda: {"error": exceptions.store(error, handled)})

    def _record(self, status: int, store: Callable[[], Any]) -> None:
        if not self._recorders:
            return
        try:
            reply = ToolReply(status, _dump(store()))
        except Exception as failure:  # The host's run matters more than its recording.
            why = str(failure) if isinstance(failure, UnstorableError) else repr(failure)
            what = f"the result of the tool {self._tool.name}: {why}"
            reply = ToolReply(_UNSTORED, _dump({"error": {"type": "failarium", "message": what}}))
            for route in self._recorders:
                route.lacks(what)
        for route in self._recorders:
            route.end(reply)

    def played(self, player: Route) -> Any:
        """Return the result that a tape gave, or raise what it gave instead."""
        reply = player.reply
        for route in self._recorders:
            route.end(reply)

        def lacking(what: str) -> NoReturn:
            player.lacks(what)
            raise FailariumError(f"the tape lacks {what}", code="unavailable")

        if HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return self._restored(reply, lacking)
        error = self._error(reply, lacking)
        context = error.__context__
        try:
            raise error
        finally:  # Inside an `except` clause, raising has just overwritten it.
            object.__setattr__(error, "__context__", context or error.__context__)

    def _restored(self, reply: ToolReply, lacking: values.ReportGap) -> Any:
        try:
            data = json.loads(reply.body)
        except (ValueError, RecursionError):
            if not reply.faulted:
                lacking(f"a readable result of the tool {self._tool.name}")
            raise ValueError(f"injected fault: the result of {self._tool.name} is cut") from None
        if reply.imported and not reply.faulted:
            data = values.from_text(data, reply.body.decode(errors="replace"), self._tool.returns)
        if reply.faulted and data == {}:
            data = hints.empty(self._tool.returns)
        try:
            return values.Restorer(lacking).restore(data, self._tool.returns)
        except Exception as failure:  # A fault, or an edit, may have left anything there.
            why = str(failure)
        return lacking(f"a result of the tool {self._tool.name} that can be restored: {why}")

    def _error(self, reply: ToolReply, lacking: values.ReportGap) -> BaseException:
        name, stored = self._tool.name, {}
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            stored = dict(json.loads(reply.body)["error"])
        if reply.status == _RAISED and "frames" in stored:
            with suppress(Exception):
                return exceptions.restore(stored, values.Restorer(lacking))
        if reply.status == tool_route.BROKEN:
            return fault_error(ConnectionResetError, f"the connection broke during {name}")
        if reply.faulted:
            kind = _FAULT_ERRORS.get(reply.status, ConnectionError)
            return fault_error(kind, f"injected fault: {name} failed with status {reply.status}")
        if reply.status == HTTPStatus.FAILED_DEPENDENCY:  # The session has counted this miss.
            return FailariumError(str(stored.get("message")), code="unavailable")
        is_explained = reply.status == _UNSTORED
        return lacking(
            str(stored.get("message")) if is_explained else f"a readable error of {name}"
        )


def _routes(url: str) -> Iterator[Route]:
    listeners = list(tool_route.listeners)
    proxies = [each for each in listeners if isinstance(each, tool_route.Proxy)]
    if len(proxies) < len(listeners):
        from failarium._wire import tool_blocks

        yield from tool_blocks.routes_of_caller(url)
    if proxies and not tool_bodies.is_inside():
        yield tool_route.ProxyRoute(proxies[0], url, partial(tool_bodies.running, proxies[0]))


def _dump(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.


async def _sleep(seconds: float) -> None:
    import asyncio

    try:
        asyncio.get_running_loop()
        loop: Any = asyncio
    except RuntimeError:
        loop = sys.modules.get("trio")
    if loop:
        await loop.sleep(seconds)
    else:  # The coroutine is being driven by hand.
        sleep(seconds)
