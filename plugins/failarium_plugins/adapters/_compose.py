"""What composed responses share: ids, and the framing of a body."""

import hashlib
from collections.abc import Iterable
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._json import Object

CREATED = 1_700_000_000
"""When every composed response says that it was made. Some clients take 0 for a missing time."""

_ID_LENGTH = 24  # as in OpenAI's call ids, which may be 40 characters long in all


def new_id(prefix: str, request: sdk.Request, number: int = 0) -> str:
    """An id that only this request gives, wherever it is sent."""
    return prefix + hashlib.sha256(b"%d:%b" % (number, request.body)).hexdigest()[:_ID_LENGTH]


def arguments_of(call: sdk.ToolCall) -> Any:
    return {} if call.arguments is None else call.arguments


def arguments_text(call: sdk.ToolCall) -> str:
    arguments = arguments_of(call)
    return arguments if isinstance(arguments, str) else sdk.dump_json(arguments).decode()


def json_response(value: Any) -> sdk.Response:
    return respond("application/json", [sdk.dump_json(value)])


def sse_response(
    events: Iterable[Object], *, named: bool = False, end: bytes = b""
) -> sdk.Response:
    """Server-sent events. If they are `named`, each has its `type` on an `event:` line."""
    chunks = []
    for event in events:
        name = f"event: {event['type']}\n".encode() if named else b""
        chunks.append(b"%bdata: %b\n\n" % (name, sdk.dump_json(event)))
    return respond("text/event-stream", [*chunks, end])


def respond(media_type: str, chunks: Iterable[bytes]) -> sdk.Response:
    frames = tuple(sdk.Frame(chunk) for chunk in chunks if chunk)
    return sdk.Response(headers=(("Content-Type", media_type),), frames=frames)
