"""An adapter for the made-up Acme model API, written with `failarium.sdk` alone.

A request is `POST /acme/think` with `{"engine", "log", "trace"}`. Each entry of the log is
`{"say": text}` or `{"ticket": id, "gave": result}`. The answer is NDJSON, and each line is
`{"say": text}` or `{"ticket": id, "use": tool, "with": arguments}`.
"""

from typing import Any

from failarium import sdk


class Acme:
    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        if not request.url.partition("?")[0].endswith("/acme/think"):
            return None
        body = sdk.load_json(request.body)
        if not isinstance(body, dict) or not isinstance(body.get("log"), list):
            return None
        results = [
            sdk.ToolResult(id=str(entry["ticket"]), content=entry.get("gave"))
            for entry in _having("ticket", body["log"])
        ]
        lines = [event.json() for event in sdk.read_events(response)] if response else []
        calls = [
            sdk.ToolCall(
                id=str(line.get("ticket")), name=str(line["use"]), arguments=line.get("with")
            )
            for line in _having("use", lines)
        ]
        return sdk.Meaning(
            kind="model",
            route=str(body.get("engine")),
            key={name: value for name, value in body.items() if name != "trace"},  # It is random.
            quoted=tuple(str(result.id) for result in results),
            issued=tuple(str(call.id) for call in calls),
            calls=tuple(calls),
            results=tuple(results),
            text="".join(str(line["say"]) for line in _having("say", lines)),
        )


def _having(key: str, items: list[Any]) -> list[dict[str, Any]]:
    """A stream may be cut or malformed, so nothing about its shape is taken on trust."""
    return [item for item in items if isinstance(item, dict) and key in item]
