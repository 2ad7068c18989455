"""InfernoSIM's incident folder, read as a case. It has traffic and a plan, and never a command."""

# ruff: noqa: N815

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from failarium._archive import json_lines
from failarium._archive.bundle import sealed
from failarium._model import decode
from failarium._model.tape import MAX_BODY, MAX_EXCHANGES, Frame, Headers, Tape, TapeNote
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._traffic.match_rules import ANY_SERVER, BODY_UNKNOWN
from failarium._traffic.options import TrafficOptions
from failarium._traffic.recorder import PendingExchange
from failarium._traffic.response_schedule import instant
from failarium._traffic.session import TrafficSession
from failarium._util import limits
from failarium._util.errors import FailariumError, os_errors
from failarium._wire import mcp_stdio, mcp_wrap
from failarium.sdk._frames import dump_json

OUTBOUND, MCP, PLAN, SPANS = "outbound.log", "mcp.log", "replay.yaml", "agent-spans.jsonl"
_SIGNS = (OUTBOUND, MCP, "inbound.log", "incident.json")
_BREAK = re.compile(r"[\r\n\0]")


@attrs.frozen(kw_only=True)
class _LoggedFrame:
    delay: int = attrs.field(
        default=0,
        validator=[attrs.validators.ge(0), attrs.validators.le(limits.DELAY_SECONDS * 10**9)],
    )
    bodyB64: str = ""
    bodySha256: str = ""


@attrs.frozen(kw_only=True)
class _Outbound:
    method: str = attrs.field(validator=attrs.validators.matches_re(r"[A-Za-z-]+"))
    url: str
    status: int = attrs.field(
        default=0, validator=[attrs.validators.ge(0), attrs.validators.le(999)]
    )
    grpcServiceMethod: str = ""
    headers: dict[str, list[str]] = attrs.field(factory=dict)
    bodyB64: str = ""
    bodyTruncated: bool = False
    bodyRedacted: bool = False
    responseHeaders: dict[str, list[str]] = attrs.field(factory=dict)
    responseBodyB64: str = ""
    responseBodyTruncated: bool = False
    responseFrames: list[_LoggedFrame] = attrs.field(factory=list)


@attrs.frozen(kw_only=True)
class _LoggedMessage:
    version: Literal[1]
    direction: Literal["client_to_server", "server_to_client"]
    message: Any


def files_of(path: Path, passphrase: sealed.Passphrase | None) -> Mapping[str, bytes] | None:
    """An incident's files, from a folder or a bundle. None if `path` holds something else."""
    if path.is_dir():
        with os_errors(f"cannot read {path}"):
            present = [path / name for name in (*_SIGNS, PLAN, SPANS) if (path / name).is_file()]
            for file in present:
                limits.check(str(file), file.stat().st_size, limits.INCIDENT_LOG_BYTES)
            files: Mapping[str, bytes] = {file.name: file.read_bytes() for file in present}
    elif path.suffix != sealed.CASE_SUFFIX and sealed.is_sealed(path):
        files = sealed.read_files(path, passphrase)
    else:
        return None
    return files if any(name in files for name in _SIGNS) else None


def tape_of(files: Mapping[str, bytes], label: str, redactor: Redactor) -> Tape:
    """An incident's traffic. It passes through the recorder, which takes the secrets out."""
    session = TrafficSession(Tape(mode="proxy"), TrafficOptions(record=True), redactor, PathMask())
    delays = []
    records = json_lines.values(files.get(OUTBOUND, b""), f"{label}/{OUTBOUND}")
    calls = sum(isinstance(r, dict) and r.get("type") == "OutboundCall" for _, r in records)
    limits.check(f"{label}/{OUTBOUND}", calls, MAX_EXCHANGES, "calls")
    for where, record in records:
        if isinstance(record, dict) and record.get("type") != "OutboundCall":
            what = f"a record of the type {record.get('type')!r:.40}"
            session.note(TapeNote(kind="unrecorded", what=what, url=OUTBOUND))
        elif (
            call := _decoded(record, _Outbound, where)
        ).method == "CONNECT" or call.grpcServiceMethod:
            session.note(TapeNote(kind="unrecorded", what="a tunnel or gRPC", url=call.url))
        else:
            delays.append(_record(session, call, where))
    mcp_stdio.StdioRecorder(session, ANY_SERVER).record(
        _spoken(files.get(MCP, b""), f"{label}/{MCP}")
    )
    tape = session.finish().tape
    if not tape:
        message = f"{label} has no traffic to replay: no OutboundCall in {OUTBOUND}, no {MCP}"
        raise FailariumError(message, code="format_error")

    def as_logged(at: int) -> Any:
        """The recorder timed the reading of the log. The log has the real delays."""
        response = instant(tape[at].response)
        if at < len(delays) and len(delays[at]) == len(response.frames):
            frames = (
                Frame(f.data, delay) for f, delay in zip(response.frames, delays[at], strict=True)
            )
            response = attrs.evolve(response, frames=tuple(frames))
        return attrs.evolve(tape[at], response=response)

    return attrs.evolve(tape, exchanges=map(as_logged, range(len(tape))))


def _decoded(record: Any, cls: Any, where: str) -> Any:
    if isinstance(record, dict):
        record = {name: value for name, value in record.items() if value is not None}
    return decode.decode(record, cls, what=where, code="format_error")


def _record(session: TrafficSession, call: _Outbound, where: str) -> list[float]:
    """Pass one call through the recorder, and give its frames' delays."""
    try:
        limits.check(where, len(call.responseFrames), limits.INCIDENT_FRAMES, "frames")
        url = urlsplit(call.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("its url is not an absolute HTTP URL")
        frames = call.responseFrames or [_LoggedFrame(bodyB64=call.responseBodyB64)]
        chunks = [_bytes(frame.bodyB64, frame.bodySha256) for frame in frames]
        body, asked, answered = (
            _bytes(call.bodyB64),
            _pairs(call.headers),
            _pairs(call.responseHeaders),
        )
        call.url.encode()
    except ValueError as error:
        raise FailariumError(f"{where} is not valid: {error}", code="format_error") from error
    if call.bodyTruncated or call.bodyRedacted or not (body or call.method in ("GET", "HEAD")):
        asked += ((BODY_UNKNOWN, "true"),)
    if call.responseBodyTruncated:
        session.note(TapeNote(kind="unrecorded", what="part of a response body", url=call.url))
    take = session.begin(call.method.upper(), call.url, asked, body)
    assert isinstance(take, PendingExchange)
    take.head(call.status or 502, answered)  # 0 is a transport failure, and replays as 502
    for chunk in chunks:
        take.data(chunk)
    take.end("complete")
    return [round(frame.delay / 1e9, 3) for frame in frames]


def _bytes(encoded: str, sha256: str = "") -> bytes:
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise ValueError("a body is not in base64") from None
    if sha256 and hashlib.sha256(data).hexdigest() != sha256.lower():
        raise ValueError("a frame does not match its SHA-256")
    return data


def _pairs(headers: dict[str, list[str]]) -> Headers:
    pairs = tuple((name, value) for name, values in headers.items() for value in values)
    if any(_BREAK.search(name + value) for name, value in pairs):
        raise ValueError("a header has a line break in it")
    return pairs


def _spoken(log: bytes, label: str) -> Iterator[bytes]:
    """The session's lines, as `mcp wrap` reports them."""
    records = json_lines.values(log, label)
    limits.check(label, len(records), MAX_EXCHANGES, "messages")
    for where, record in records:
        said = _decoded(record, _LoggedMessage, where)
        decode.check_depth(said.message, where)
        limits.check(where, len(line := dump_json(said.message)), MAX_BODY)
        mark = (
            mcp_wrap.FROM_CLIENT if said.direction == "client_to_server" else mcp_wrap.FROM_SERVER
        )
        yield mark + line + b"\n"
