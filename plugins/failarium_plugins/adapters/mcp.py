"""The Model Context Protocol, over HTTP or stdio, with a handshake or without."""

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
            if not _in_session(request):
                return None
            return sdk.Meaning(kind="other", route=request.method, key=None)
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
        calls: tuple[sdk.ToolCall, ...] = ()
        if method == "tools/call":
            key["arguments"] = params.get("arguments") or {}
            calls = (sdk.ToolCall(name=str(params.get("name")), arguments=key["arguments"]),)
        return sdk.Meaning(
            kind=_KINDS.get(method, "other"),
            route=method,
            key=key,
            issued=tuple(_label(m) for m in heard if "method" in m and "id" in m),
            calls=calls,
            results=tuple(
                _result(call.name, m) for call in calls for m in heard if "method" not in m
            ),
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
                if _SUBSCRIPTION in _object(params.get("_meta")):
                    params["_meta"][_SUBSCRIPTION] = now.get("id")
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
    return _object(_object(message.get("params")).get("_meta")).get("progressToken")


def _label(message: dict[str, Any]) -> str:
    return f"mcp-request-{message.get('id')}"


def _result(tool: str, message: dict[str, Any]) -> sdk.ToolResult:
    if "error" in message:
        return sdk.ToolResult(name=tool, content=message["error"], error=True)
    result = message.get("result")
    return sdk.ToolResult(name=tool, content=result, error=_object(result).get("isError") is True)


def _answer(asked: dict[str, Any], **outcome: Any) -> sdk.Response:
    body = sdk.dump_json({"jsonrpc": "2.0", "id": asked.get("id"), **outcome}) + b"\n"
    return sdk.Response(headers=(("Content-Type", "application/json"),), frames=(sdk.Frame(body),))
