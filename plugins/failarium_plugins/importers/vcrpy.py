"""vcrpy's cassettes, in YAML or JSON."""

from collections.abc import Iterator
from typing import Any

from failarium import sdk
from failarium_plugins.importers import _http
from failarium_plugins.importers._values import as_object, pick


class Vcrpy:
    """The stock layout, that of its older httpx stub, and Pydantic AI's with `parsed_body`."""

    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        first = next(trace.records("interactions"), {})
        return "uri" in as_object(first.get("request")) and "response" in first

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        for record in trace.records("interactions"):
            asked, answered = as_object(record.get("request")), as_object(record.get("response"))
            status = pick(answered.get("status"), "code") or answered.get("status_code")
            yield sdk.TracedCall(
                request=_http.request(
                    asked.get("method"), asked.get("uri"), _headers(asked), _body(asked)
                ),
                response=_http.response(status, _headers(answered), _body(answered)),
            )


def _headers(message: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, values in as_object(message.get("headers")).items():
        for value in values if isinstance(values, list) else [values]:
            yield name, value


def _body(message: dict[str, Any]) -> bytes:
    if "parsed_body" in message:
        return _http.as_json(message["parsed_body"])
    body = pick(message, "body", "content")
    return _http.as_bytes(body["string"] if isinstance(body, dict) and "string" in body else body)
