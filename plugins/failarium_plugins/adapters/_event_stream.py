"""AWS's binary event streams (`application/vnd.amazon.eventstream`).

A message is a prelude, headers, a payload and a CRC-32 of all three. The prelude is the length of
the message, the length of its headers and a CRC-32 of those two. Each number takes 4 bytes.

`InvokeModel` sends the model's own events in base64, inside events named "chunk". What is inside
counts as the payload, so that it can be read, searched and edited.
"""

import base64
import struct
import zlib
from collections.abc import Iterable

from failarium import sdk
from failarium_plugins.adapters._compose import respond
from failarium_plugins.adapters._json import Object, child, string

_LENGTHS = struct.Struct(">II")
_CRC = 4
_PRELUDE = _LENGTHS.size + _CRC
_STRING = 7
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""By a header's type. The other two, bytes and a string, begin with their length in 2 bytes."""
_CHUNK = "chunk"


class EventStreamFramer:
    """An `sdk.Framer`. It knows a stream by its checksums, whichever AWS service sent it."""

    def event_ends(self, body: bytes, /) -> list[int]:
        ends, start = [], 0
        while len(body) - start >= _PRELUDE + _CRC and _is_sound(body[start : start + _PRELUDE]):
            size, headers_size = _LENGTHS.unpack_from(body, start)
            fits = _PRELUDE + headers_size + _CRC <= size <= len(body) - start
            if not (fits and _is_sound(body[start : start + size])):
                break
            start += size
            ends.append(start)
        return ends

    def unwrap(self, raw: bytes, /) -> tuple[str | None, bytes]:
        headers, payload = _split(raw)
        name = _name(headers)
        inside = _inside(payload) if name == _CHUNK else None
        return name, payload if inside is None else inside

    def wrap(self, raw: bytes, data: bytes, /) -> bytes:
        headers, payload = _split(raw)
        if _name(headers) == _CHUNK and _inside(payload) is not None:
            data = sdk.dump_json(sdk.load_json(payload) | _chunk(data))
        return _message(headers, data)


def event_stream(events: Iterable[tuple[str, Object]]) -> sdk.Response:
    """A response that streams these events, each given by its name and its JSON."""
    messages = (_message(_headers(name), sdk.dump_json(value)) for name, value in events)
    return respond("application/vnd.amazon.eventstream", messages)


def chunk_stream(events: Iterable[Object]) -> sdk.Response:
    """A response that streams a model's own events, as `InvokeModel` does."""
    return event_stream((_CHUNK, _chunk(sdk.dump_json(event))) for event in events)


def _chunk(data: bytes) -> Object:
    return {"bytes": base64.b64encode(data).decode()}


def _inside(payload: bytes) -> bytes | None:
    chunk = child(sdk.load_json(payload))
    try:
        return base64.b64decode(string(chunk, "bytes"), validate=True) if "bytes" in chunk else None
    except ValueError:
        return None


def _sealed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC)


def _is_sound(data: bytes) -> bool:
    return _sealed(data[:-_CRC]) == data


def _message(headers: bytes, payload: bytes) -> bytes:
    size = _PRELUDE + len(headers) + len(payload) + _CRC
    return _sealed(_sealed(_LENGTHS.pack(size, len(headers))) + headers + payload)


def _split(raw: bytes) -> tuple[bytes, bytes]:
    """The headers and the payload of one message."""
    end = _PRELUDE + _LENGTHS.unpack_from(raw)[1]
    return raw[_PRELUDE:end], raw[end:-_CRC]


def _headers(name: str) -> bytes:
    texts = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return b"".join(
        bytes([len(key), *key.encode(), _STRING]) + len(text).to_bytes(2) + text.encode()
        for key, text in texts.items()
    )


def _name(headers: bytes) -> str | None:
    """The type of an event or of an exception.

    A header is the length of its name in 1 byte, the name, its type in 1 byte, and its value.
    """
    at = 0
    while at < len(headers):
        end = at + 1 + headers[at]
        key, kind = headers[at + 1 : end], int.from_bytes(headers[end : end + 1])
        if kind in _VALUE_SIZES:
            at = end + 1 + _VALUE_SIZES[kind]
            continue
        at = end + 3 + int.from_bytes(headers[end + 1 : end + 3])
        if key in (b":event-type", b":exception-type"):
            return headers[end + 3 : at].decode(errors="replace")
    return None
