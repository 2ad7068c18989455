"""What HAR and vcrpy share: an HTTP exchange that was written down as JSON or YAML."""

import re
from collections.abc import Iterable
from typing import Any

from failarium import sdk

_MAGIC = {"gzip": b"\x1f\x8b", "x-gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd", "deflate": b"x"}
_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_MOST_FRAMES = 10_000


def as_bytes(body: Any) -> bytes:
    if body is None or isinstance(body, bytes):
        return body or b""
    return body.encode(errors="backslashreplace") if isinstance(body, str) else as_json(body)


def as_json(body: Any) -> bytes:
    try:
        return sdk.dump_json(body)
    except TypeError:
        raise ValueError("a body has binary data inside its JSON") from None


def request(method: Any, url: Any, pairs: Iterable[tuple[Any, Any]], body: bytes) -> sdk.Request:
    if not (isinstance(method, str) and isinstance(url, str)):
        raise ValueError("a request lacks its method or its URL")
    return sdk.Request(method=method.upper(), url=url, headers=_headers(pairs, body), body=body)


def response(status: Any, pairs: Iterable[tuple[Any, Any]], body: bytes) -> sdk.Response:
    if not str(status).lstrip("-").isdecimal():
        raise ValueError("a response lacks its status")
    if int(status) <= 0:  # A browser's word for a request that got no answer.
        return sdk.Response(status=0, ending="reset")
    headers = _headers(pairs, body)
    is_stream = any("text/event-stream" in value for _, value in headers)
    # The file does not say how a stream arrived, and servers send an event at a time.
    pieces = _AFTER_AN_EVENT.split(body, _MOST_FRAMES) if is_stream else [body]
    frames = tuple(sdk.Frame(piece) for piece in pieces if piece)
    return sdk.Response(status=int(status), headers=headers, frames=frames)


def _headers(pairs: Iterable[tuple[Any, Any]], body: bytes) -> list[tuple[str, str]]:
    """Less those that are no longer true: most tools decode a body, and keep its old headers."""
    kept = []
    for name, given in pairs:
        value = given.decode("latin-1") if isinstance(given, bytes) else str(given)
        lower = str(name).lower()
        is_decoded = lower == "content-encoding" and not _is_coded(body, value.lower())
        if not (is_decoded or lower == "content-length" or lower.startswith(":")):
            # Firefox joins the values of a repeated header with line breaks.
            kept += [(str(name), line) for line in value.splitlines() or [""]]
    return kept


def _is_coded(body: bytes, coding: str) -> bool:
    if coding in _MAGIC:
        return body.startswith(_MAGIC[coding])
    try:  # Brotli has no mark, but is hardly ever text.
        body.decode()
    except UnicodeDecodeError:
        return True
    return False
