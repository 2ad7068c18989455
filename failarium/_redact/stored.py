"""What a stored case shows, so that its replay is redacted as its capture was.

Requests and output are redacted before they are compared with the stored ones. But a case may have
been written by hand, or by a release with other rules. Hiding what it shows, or showing what it
hid, would then look like a difference. So on replay the case has the last word.
"""

import os
from collections.abc import Iterator
from functools import cached_property

from failarium._model.case import Case
from failarium._model.outcome import STREAMS
from failarium._model.tape import Request, Response
from failarium._redact import http_credentials
from failarium._util.blob import CHUNK


class StoredValues:
    """Reads the case only when asked. Most replays send nothing but placeholders, and never ask."""

    def __init__(self, case: Case | None) -> None:
        self._case = case
        self._on_tape: dict[bytes, bool] = {}

    @cached_property
    def credentials(self) -> set[tuple[str, str]]:
        """The name and value of all that the tape has where credentials go."""
        found = map(http_credentials.in_message, self._messages())
        return {(named.name, named.value) for values in found for named in values}

    def on_tape(self, value: bytes) -> bool:
        """Whether a body or a URL has `value`."""
        if value not in self._on_tape:
            self._on_tape[value] = any(
                value in message.body or value in getattr(message, "url", "").encode()
                for message in self._messages()
            )
        return self._on_tape[value]

    def shows(self, value: str) -> bool:
        """Whether the tape or the output has `value`."""
        raw = os.fsencode(value)
        streams = map(self._case.expected.stream, STREAMS) if self._case else ()
        pieces = (
            stream.read(at, at + CHUNK + len(raw))
            for stream in streams
            for at in range(0, stream.size, CHUNK)
        )
        return self.on_tape(raw) or any(raw in piece for piece in pieces)

    def _messages(self) -> Iterator[Request | Response]:
        for exchange in self._case.tape if self._case else ():
            yield from (exchange.request, exchange.response)
