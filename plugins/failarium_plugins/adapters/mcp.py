"""The Model Context Protocol, over HTTP or stdio, with a handshake or without."""

import json
import re
from collections.abc import Iterator
from typing import Any

from failarium import sdk

_KINDS: dict[str, Any] = {"tools/call": "tool", "tools/list": "tool_list"}
_FAMILIES = (
    "completion/",
    "logging/",
    "notifications/",
    "prompts/",
    "resources/",
    "server/",
    "subscriptions/",
    "tasks/",
    "tools/",
)
_ABOUT_THE_CLIENT = ("_meta", "clientInfo", "capabilities")
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LISTEN = "subscriptions/listen"
_EVENT_ID = re.compile(rb"^id: ?([^\r\n]+)", re.MULTILINE)
_LISTINGS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_INTERNAL_ERROR, _NO_SUCH_METHOD = -32603, -32601


class Mcp:
    """Matches on method and parameters, and leaves out ids, tokens and who the client is."""

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        if request.method in ("GET", "DELETE"):
            return _describe_stream(request, response) if _in_session(request) else None
        message = _message(request)
        if message is None:
            return None
        if "method" not in message:
            reply = {name: message.get(name) for name in ("id", "result", "error")}
            return sdk.Meaning(kind="other", route="reply", key=reply, quoted=(_label(message),))

        method, params = str(message["method"]), _object(message.get("params"))
        volatile = _ABOUT_THE_CLIENT if method == "initialize" else ("_meta", "requestId")
        key = {name: value for name, value in params.items() if name not in volatile}
        heard = [] if response is None else list(_heard(response))
        answers = [m for m in heard if "method" not in m]
        calls: tuple[sdk.ToolCall, ...] = ()
        subscriptions = (m for m in map(_subscription, heard) if m is not None)
        resumes = list(dict.fromkeys(_name(request, _LISTEN, id) for id in subscriptions))
        suspended = None if answers else _resumable_at(request, response)
        if method == _LISTEN:
            suspended = _name(request, _LISTEN, message.get("id"))
        if method == "tools/call":
            key["arguments"] = params.get("arguments") or {}
            calls = (sdk.ToolCall(name=str(params.get("name")), arguments=key["arguments"]),)
            # A tool may ask for more input, and the client then repeats the call with it.
            same_call = _name(request, method, params.get("name"), key["arguments"])
            if params.get("inputResponses") is not None or params.get("requestState") is not None:
                resumes.append(same_call)
            if any(_object(m.get("result")).get("resultType") == "input_required" for m in answers):
                suspended = same_call
        return sdk.Meaning(
            kind=_KINDS.get(method, "other"),
            route=method,
            key=key,
            issued=tuple(_label(m) for m in heard if "method" in m and "id" in m),
            calls=calls,
            results=tuple(_result(call.name, answer) for call in calls for answer in answers),
            suspended=suspended,
            resumes=tuple(resumes),
        )

    def readdress(
        self, response: sdk.Response, recorded: sdk.Request, sent: sdk.Request, /
    ) -> sdk.Response:
        was, now = _message(recorded) or {}, _message(sent) or {}
        if (was.get("id"), _token(was)) == (now.get("id"), _token(now)):
            return response
        events = []
        for event in sdk.read_events(response):
            message = event.json()
            if isinstance(message, dict):
                params = _object(message.get("params"))
                if "method" not in message and message.get("id") == was.get("id"):
                    message["id"] = now.get("id")
                if was.get("method") == _LISTEN and _subscription(message) == was.get("id"):
                    _meta(message)[_SUBSCRIPTION] = now.get("id")
                if "progressToken" in params and params["progressToken"] == _token(was):
                    if _token(now) is None:
                        continue
                    params["progressToken"] = _token(now)
                event = event.with_json(message)
            events.append(event)
        return sdk.write_events(response, events)

    def improvise(self, request: sdk.Request, /) -> sdk.Response | None:
        if request.method in ("GET", "DELETE"):
            return sdk.Response(status=405)  # how a server declines a stream or a goodbye
        message = _message(request) or {}
        if "id" not in message:
            return sdk.Response(status=202)
        return _answer(message, result={}) if message.get("method") == "ping" else None

    def greet(self, request: sdk.Request, /) -> sdk.Response | None:
        message = _message(request) or {}
        method, params = str(message.get("method")), _object(message.get("params"))
        if method == "server/discover":  # A client then falls back on `initialize`.
            return _answer(message, error={"code": _NO_SUCH_METHOD, "message": "Method not found"})
        if method == "initialize":
            server = {"name": "failarium", "version": "0"}
            offer = {"capabilities": {}, "serverInfo": server}
            return _answer(
                message, result={"protocolVersion": params.get("protocolVersion"), **offer}
            )
        if method in _LISTINGS and not params.get("cursor"):
            return _answer(message, result={_LISTINGS[method]: []})
        return _answer(message, result={}) if method == "logging/setLevel" else None

    def refuse(self, request: sdk.Request, message: str, /) -> sdk.Response:
        asked = _message(request) or {}
        if "method" not in asked:
            return sdk.Response(status=202)  # JSON-RPC has no way to answer a reply
        return _answer(asked, error={"code": _INTERNAL_ERROR, "message": message})


def _describe_stream(request: sdk.Request, response: sdk.Response | None) -> sdk.Meaning:
    """A GET that names the last event of an earlier stream gets the rest, with any result."""
    last = request.header("last-event-id")
    if last is None:
        return sdk.Meaning(kind="other", route=request.method, key=None)
    heard = [] if response is None else list(_heard(response))
    results = tuple(_result(None, m) for m in heard if "method" not in m and "id" in m)
    same_place = _name(request, "event", last)
    return sdk.Meaning(
        kind="other",
        route=request.method,
        key=last,
        issued=tuple(_label(m) for m in heard if "method" in m and "id" in m),
        results=results,
        suspended=None if results else _resumable_at(request, response) or same_place,
        resumes=(same_place,),
    )


def _resumable_at(request: sdk.Request, response: sdk.Response | None) -> str | None:
    """The name of the last event that has an id. A client passes over one that is cut short."""
    events = sdk.read_events(response) if response else []
    whole = (event.raw for event in events if event.raw.splitlines()[-1:] == [b""])
    ids = [id for raw in whole for id in _EVENT_ID.findall(raw)]
    return _name(request, "event", ids[-1].decode("latin-1")) if ids else None


def _name(request: sdk.Request, *parts: Any) -> str:
    """A name for `suspended` and `resumes`, which no other server or session shares."""
    return json.dumps([request.url, request.header("mcp-session-id"), *parts], sort_keys=True)


def _meta(message: dict[str, Any]) -> dict[str, Any]:
    return _object(_object(message.get("params") or message.get("result")).get("_meta"))


def _subscription(message: dict[str, Any]) -> Any:
    """The id of the request that opened the subscription which a message belongs to."""
    return _meta(message).get(_SUBSCRIPTION)


def _in_session(request: sdk.Request) -> bool:
    return any(name.lower().startswith("mcp-") for name, _ in request.headers)


def _message(request: sdk.Request) -> dict[str, Any] | None:
    body = request.body
    message = sdk.load_json(body) if b'"jsonrpc"' in body else None
    if not (isinstance(message, dict) and "jsonrpc" in message):
        return None
    method = str(message.get("method"))
    ours = method in ("initialize", "ping") or method.startswith(_FAMILIES)
    return message if ours or request.method == "STDIO" or _in_session(request) else None


def _heard(response: sdk.Response) -> Iterator[dict[str, Any]]:
    messages = (event.json() for event in sdk.read_events(response))
    return (message for message in messages if isinstance(message, dict))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _token(message: dict[str, Any]) -> Any:
    return _meta(message).get("progressToken")


def _label(message: dict[str, Any]) -> str:
    return f"mcp-request-{message.get('id')}"


def _result(tool: str | None, message: dict[str, Any]) -> sdk.ToolResult:
    if "error" in message:
        return sdk.ToolResult(name=tool, content=message["error"], error=True)
    result = message.get("result")
    return sdk.ToolResult(name=tool, content=result, error=_object(result).get("isError") is True)


def _answer(asked: dict[str, Any], **outcome: Any) -> sdk.Response:
    body = sdk.dump_json({"jsonrpc": "2.0", "id": asked.get("id"), **outcome}) + b"\n"
    return sdk.Response(headers=(("Content-Type", "application/json"),), frames=(sdk.Frame(body),))
