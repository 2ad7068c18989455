"""HAR 1.2, as browsers, proxies and Polly.js write it."""

import base64
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from failarium import sdk
from failarium_plugins.importers import _http
from failarium_plugins.importers._values import as_list, as_object, parsed, seconds, word

_NO_BODY = "a body that the HAR file leaves out; save it with content"


class Har:
    """Each entry is one exchange."""

    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        first = next(trace.records("log", "entries"), {})
        return "url" in as_object(first.get("request")) and "response" in first

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        for entry in trace.records("log", "entries"):
            asked, answered = as_object(entry.get("request")), as_object(entry.get("response"))
            posted, content = as_object(asked.get("postData")), as_object(answered.get("content"))
            request = _http.request(
                asked.get("method"), asked.get("url"), _headers(asked, posted), _body(posted)
            )
            response = _http.response(
                answered.get("status"), _headers(answered, content), _body(content)
            )
            is_left_out = "text" not in content and content.get("size") not in (None, 0)
            yield sdk.TracedCall(
                request=request,
                response=None if is_left_out else response,
                start=seconds(entry.get("startedDateTime")),
                missing=(_NO_BODY,) * is_left_out,
            )


def _pairs(items: Any) -> list[tuple[str, Any]]:
    return [(word(item, "name"), item.get("value", "")) for item in map(as_object, as_list(items))]


def _headers(message: dict[str, Any], content: dict[str, Any]) -> list[tuple[str, Any]]:
    pairs = _pairs(message.get("headers"))
    if word(content, "mimeType") and all(name.lower() != "content-type" for name, _ in pairs):
        pairs.append(("Content-Type", content["mimeType"]))
    return pairs


def _body(content: dict[str, Any]) -> bytes:
    text = content.get("text")
    if text is None:
        return urlencode(_pairs(content.get("params"))).encode()
    is_hex = content.get("_isBinary") is True
    if content.get("encoding") != "base64" and not is_hex:
        return _http.as_bytes(text)
    try:
        # Polly.js has a JSON list of the pieces that arrived.
        pieces = as_list(parsed(text))
        return b"".join(map(bytes.fromhex if is_hex else base64.b64decode, pieces))
    except (ValueError, TypeError):
        raise ValueError("a body is not in the encoding that it names") from None
