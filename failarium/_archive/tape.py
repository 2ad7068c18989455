"""The tape's member of an archive: JSON lines in one zstandard frame, each piece stored once."""

import base64
import io
import json
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import attrs

from failarium._model import decode
from failarium._model.tape import (
    MAX_EXCHANGES,
    NO_STATUS,
    AdapterSetting,
    Exchange,
    Frame,
    Mode,
    Request,
    Response,
    ResponseEnding,
    Tape,
    TapeNote,
)
from failarium._util import limits
from failarium._util.errors import FailariumError
from failarium._util.rope import Rope

_LEVEL, _WINDOW_LOG = 9, 27
_DEEPEST = 8
_BYTES_A_NODE = 16
"""A body is made of at most one node for each so many bytes, so that joining it is quick."""

_Pairs = list[list[str]]


@attrs.frozen(kw_only=True)
class _StoredAdapter:
    name: str
    options: _Pairs


@attrs.frozen(kw_only=True)
class _StoredSettings:
    mode: Mode
    base_urls: _Pairs
    ignore: list[str]
    adapters: list[_StoredAdapter]
    notes: list[TapeNote]


@attrs.frozen(kw_only=True)
class _StoredExchange:
    method: str
    url: str
    request_headers: _Pairs
    request_body: int
    status: int
    response_headers: _Pairs
    response_body: int
    frames: list[list[int]]
    ending: ResponseEnding


@attrs.frozen(kw_only=True)
class _Record:
    text: str | None = None
    base64: str | None = None
    join: list[int] | None = None
    exchange: _StoredExchange | None = None


def dump(tape: Tape) -> bytes:
    import zstandard

    limits.check("the tape", len(tape), MAX_EXCHANGES, "exchanges")
    lines = (json.dumps(record, separators=(",", ":")).encode() for record in _records(tape))
    plain = b"\n".join(lines) + b"\n"
    limits.check("the tape's distinct content", len(plain), limits.FILE_BYTES)
    settings = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, source_size=len(plain), window_log=_WINDOW_LOG, enable_ldm=True, write_checksum=True
    )
    return zstandard.ZstdCompressor(compression_params=settings).compress(plain)


def _records(tape: Tape) -> Iterator[dict[str, Any]]:
    yield {
        "mode": tape.mode,
        "base_urls": tape.base_urls,
        "ignore": tape.ignore,
        "adapters": [attrs.asdict(setting) for setting in tape.adapters],
        "notes": [attrs.asdict(note) for note in tape.notes],
    }
    seen: set[bytes] = set()
    numbers: dict[bytes, int] = {}
    for exchange in tape:
        request, response = exchange.request, exchange.response
        asked, answered = request._body, Rope(response.body)
        for rope in (*asked.unseen(seen), *answered.unseen(seen)):
            numbers[rope.digest] = len(numbers)
            if isinstance(rope.parts, bytes):
                yield _piece(rope.parts)
            else:
                yield {"join": [numbers[part.digest] for part in rope.parts]}
        yield {
            "exchange": {
                "method": request.method,
                "url": request.url,
                "request_headers": request.headers,
                "request_body": numbers[asked.digest],
                "status": response.status,
                "response_headers": response.headers,
                "response_body": numbers[answered.digest],
                "frames": [[len(f.data), round(f.delay * 1000)] for f in response.frames],
                "ending": response.ending,
            }
        }


def _piece(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def load(data: bytes, label: str) -> Tape:
    """The tape in `data`, which anyone may have written. Errors call the archive `label`."""
    import zstandard

    what = f"the tape of {label}"
    try:
        size = zstandard.frame_content_size(data)
        limits.check(what, size, limits.FILE_BYTES)
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG)
        lines = io.BytesIO(decompressor.decompress(data, allow_extra_data=False))
    except zstandard.ZstdError as error:
        raise FailariumError(f"{what} is damaged: {error}", code="integrity_error") from error

    def parse(line: bytes, cls: type[Any], number: int) -> Any:
        where = f"line {number:,} of {what}"
        return decode.decode(
            decode.load_json_strictly(line, where), cls, what=where, code="format_error"
        )

    settings: _StoredSettings = parse(lines.readline(), _StoredSettings, 1)
    reel = _TapeBuilder(what)
    try:
        for number, line in enumerate(lines, 2):
            reel.add(parse(line, _Record, number))
        return Tape(
            reel.exchanges,
            mode=settings.mode,
            base_urls=settings.base_urls,
            ignore=tuple(settings.ignore),
            adapters=tuple(
                AdapterSetting(name=a.name, options=a.options) for a in settings.adapters
            ),
            notes=tuple(settings.notes),
        )
    except ValueError as error:
        raise FailariumError(f"{what} is not valid: {error}", code="format_error") from error


class _TapeBuilder:
    """The records read so far."""

    def __init__(self, what: str) -> None:
        self.exchanges: list[Exchange] = []
        self._what = what
        self._nodes: list[tuple[Rope, int, int]] = []  # each with its depth and count of nodes
        self._answered = 0

    def add(self, record: _Record) -> None:
        if sum(value is not None for value in attrs.astuple(record, recurse=False)) != 1:
            raise ValueError("a record has exactly one of text, base64, join and exchange")
        if record.exchange is not None:
            limits.check(self._what, len(self.exchanges) + 1, MAX_EXCHANGES, "exchanges")
            self.exchanges.append(self._exchange(record.exchange))
        elif record.join is not None:
            self._nodes.append(self._join(record.join))
        elif record.base64 is not None:
            self._nodes.append((Rope(base64.b64decode(record.base64, validate=True)), 1, 1))
        else:
            self._nodes.append((Rope((record.text or "").encode()), 1, 1))

    def _node(self, number: int) -> tuple[Rope, int, int]:
        if not 0 <= number < len(self._nodes):
            raise ValueError(f"a record refers to node {number}, which does not come before it")
        return self._nodes[number]

    def _join(self, numbers: list[int]) -> tuple[Rope, int, int]:
        if not numbers:
            raise ValueError("a join is empty")
        parts, depths, counts = zip(*map(self._node, numbers), strict=True)
        rope, depth, count = Rope(parts), max(depths) + 1, sum(counts) + 1
        limits.check(f"a body in {self._what}", rope.size, limits.FILE_BYTES)
        limits.check(f"a body in {self._what}", depth, _DEEPEST, "levels of joins")
        limits.check(
            f"a body in {self._what}", count, _DEEPEST + rope.size // _BYTES_A_NODE, "nodes"
        )
        return rope, depth, count

    def _exchange(self, stored: _StoredExchange) -> Exchange:
        rope = self._node(stored.response_body)[0]
        self._answered += rope.size
        limits.check(f"the responses in {self._what}", self._answered, limits.TOTAL_BYTES)
        sizes = [size for size, _ in stored.frames]
        longest = limits.TIMEOUT_SECONDS * 1000
        if sum(sizes) != rope.size or not all(n >= 0 <= ms <= longest for n, ms in stored.frames):
            raise ValueError(
                f"the frames of exchange {len(self.exchanges) + 1} do not fit its body"
            )
        if not (stored.status == NO_STATUS or 200 <= stored.status <= 999):
            raise ValueError(f"{stored.status} is not the status of a response")
        body = rope.read()
        frames = zip(accumulate(sizes), stored.frames, strict=True)
        return Exchange(
            request=Request(
                method=stored.method,
                url=stored.url,
                headers=stored.request_headers,
                body=self._node(stored.request_body)[0],
            ),
            response=Response(
                status=stored.status,
                headers=stored.response_headers,
                frames=tuple(Frame(body[end - n : end], ms / 1000) for end, (n, ms) in frames),
                ending=stored.ending,
            ),
        )
