"""The tape's member of an archive: JSON lines in one zstandard frame, each piece stored once."""

import base64
import io
import json
import re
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
from failarium._util.blob import CHUNK
from failarium._util.errors import FailariumError
from failarium._util.rope import Rope

_LEVEL, _WINDOW_LOG = 9, 27
_DEEPEST = 8
_BYTES_A_NODE = 16
"""A body is made of at most one node for each so many bytes, so that joining it is quick."""

_PIECE = re.compile(rb'\s*\{\s*"(?:text|base64)"\s*:\s*"')
"""How a line that holds part of a body begins."""
_EXCHANGE = re.compile(rb'\s*\{\s*"exchange"')
_LINE_COST = 100
"""A line counts as this many values, since it costs far more to read than one does."""
_PACKED_STEP = 256
"""Four bytes of zstandard can stand for 128 KiB, so this many unpack to at most 8 MiB."""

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
    plain = bytearray()
    for line in lines:  # Joining them would hold the content twice.
        plain += line + b"\n"
    limits.check("the tape's distinct content", len(plain), limits.FILE_BYTES)
    settings = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, source_size=len(plain), window_log=_WINDOW_LOG, enable_ldm=True, write_checksum=True
    )
    data = zstandard.ZstdCompressor(compression_params=settings).compress(plain)
    _check_counts(data, "the tape")  # Never write what the reader would refuse.
    return data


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
    """The tape in `data`, which anyone may have written. Errors call the archive `label`.

    It is unpacked three times, a little at a time, so that the quick checks come before the work.
    """
    what = f"the tape of {label}"
    with limits.memory_errors(what):
        _check_frame(data, what)
        _check_counts(data, what)
        return _load(data, what)


def _check_frame(data: bytes, what: str) -> None:
    """Refuse all but one whole frame of the size that it states. Nothing of it is kept."""
    import zstandard

    unpacker = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG).decompressobj()
    try:
        left = zstandard.frame_content_size(data)
        limits.check(what, left, limits.FILE_BYTES)
        for start in range(0, len(data), _PACKED_STEP):
            left -= len(unpacker.decompress(data[start : start + _PACKED_STEP]))
            if left < 0:
                break
        if left or not unpacker.eof or unpacker.unused_data:
            raise zstandard.ZstdError("it is not one whole frame of a stated size")
    except zstandard.ZstdError as error:
        raise FailariumError(f"{what} is damaged: {error}", code="integrity_error") from error


def _check_counts(data: bytes, what: str) -> None:
    """Refuse a small tape that unpacks to millions of tiny things.

    Real bodies may compress to any degree, so values are counted and bytes are not.
    """
    most = limits.TAPE_VALUES + limits.TAPE_VALUES_PER_BYTE * len(data)
    values = exchanges = 0
    for line in _lines(data, what):
        if _EXCHANGE.match(line):
            exchanges += 1
            limits.check(what, exchanges, MAX_EXCHANGES, "exchanges")
            most += limits.TAPE_VALUES_PER_EXCHANGE
        values += _LINE_COST
        if b"," in line:  # Without one there are few values, and a long body is slow to scan.
            values += decode.count_values(line.decode("latin-1"), most)
        limits.check(f"{what}, for its size", values, most, "or more values")


def _lines(data: bytes, what: str) -> Iterator[bytes]:
    """The lines of a sound frame, unpacked one at a time."""
    import zstandard

    unpacker = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG)
    with io.BufferedReader(unpacker.stream_reader(data), CHUNK) as stream:
        while line := stream.readline(limits.MANIFEST_BYTES + 1):
            if not _PIECE.match(line):
                limits.check(f"a line of {what}", len(line), limits.MANIFEST_BYTES, "or more bytes")
            yield line if line.endswith(b"\n") else line + stream.readline()


def _load(data: bytes, what: str) -> Tape:
    reel = _TapeBuilder(what)
    lines = _lines(data, what)

    def parse(line: bytes, cls: type[Any], number: int) -> Any:
        where = f"line {number:,} of {what}"
        document = decode.load_json_strictly(line, where, most_values=len(line))  # already counted
        return decode.decode(document, cls, what=where, code="format_error")

    settings: _StoredSettings = parse(next(lines, b""), _StoredSettings, 1)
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
        self._pieces: set[Rope] = set()
        self._repeated = 0

    def add(self, record: _Record) -> None:
        if sum(value is not None for value in attrs.astuple(record, recurse=False)) != 1:
            raise ValueError("a record has exactly one of text, base64, join and exchange")
        if record.exchange is not None:
            limits.check(self._what, len(self.exchanges) + 1, MAX_EXCHANGES, "exchanges")
            self.exchanges.append(self._exchange(record.exchange))
        elif record.join is not None:
            self._nodes.append(self._join(record.join))
        elif record.base64 is not None:
            self._add_piece(base64.b64decode(record.base64, validate=True))
        else:
            self._add_piece((record.text or "").encode())

    def _add_piece(self, data: bytes) -> None:
        rope = Rope(data)
        if rope in self._pieces:  # Failarium never writes one twice, but another writer may.
            self._repeated += rope.size
            limits.check(self._what, self._repeated, limits.TAPE_REPEATED_BYTES, "repeated bytes")
        self._pieces.add(rope)
        self._nodes.append((rope, 1, 1))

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
