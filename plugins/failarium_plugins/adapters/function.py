"""Calls of the functions that a program marks with `@failarium.tool`."""

from typing import Any
from urllib.parse import unquote

from failarium import sdk

_NOT_JSON = object()


class Function:
    """`CALL tool://program/NAME`. The request is the arguments, and the response is the result."""

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        if request.method != "CALL" or not request.url.startswith("tool://"):
            return None
        arguments = sdk.load_json(request.body)
        if not isinstance(arguments, dict):
            return None
        name = unquote(request.url.rpartition("/")[2])
        is_answered = response is not None and response.status != 0
        return sdk.Meaning(
            kind="tool",
            route=f"function {name}",
            key=arguments,
            calls=(sdk.ToolCall(name=name, arguments=arguments),),
            results=(_result(name, response),) if response and is_answered else (),
            effect=request.header("failarium-effect") == "true",
        )


def _result(name: str, response: sdk.Response) -> sdk.ToolResult:
    content: Any = sdk.load_json(response.body, _NOT_JSON)
    if content is _NOT_JSON:
        return sdk.ToolResult(name=name, content=response.body.decode(errors="replace"), error=True)
    if response.status < 300:
        return sdk.ToolResult(name=name, content=content)
    error = content.get("error") if isinstance(content, dict) else None
    if isinstance(error, dict):
        content = f"{str(error.get('type')).rpartition(':')[2]}: {error.get('message')}"
    # 501 stands for a result that could not be stored. The tool itself did not fail.
    return sdk.ToolResult(name=name, content=content, error=response.status != 501)
