"""Placeholders for what a program reads, where a plain one would break the format around it.

Output and requests are only compared, so they get plain placeholders. Files and responses are
parsed: a JWT there stays a JWT, and binary data keeps its length and its checksums.
"""

import base64
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from failarium._redact import names
from failarium._redact.compressed import ZIP
from failarium._redact.secrets import ByteEdit, Finder, Redactor, placeholder
from failarium._util.blob import Blob, Spool
from failarium._util.encoding import wide_codec

SNIFF = 8192
"""How many bytes of a file decide whether it is binary. Git looks at about as many."""

_JWT = placeholder("jwt").encode()
_PERSONAL_CLAIM = re.compile(r"name|mail|phone|address|birth|picture|profile|upn")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x07\x0e-\x1a\x1c-\x1f]")
# Pickle, MessagePack and CBOR begin as no UTF-8 does. A PDF may be all text, but it holds offsets.
_BINARY_START = re.compile(rb"[\x80-\xbf]|%PDF")
_PNG = b"\x89PNG\r\n\x1a\n"
_ZIP_HEADER = 30
"""The fixed part of a member's header. It ends with the lengths of its name and its extra field."""


def is_binary(data: bytes) -> bool:
    """Whether data that begins so may hold lengths and offsets, and so must keep its own."""
    found = _BINARY_START.match(data) or _CONTROL_CHARACTER.search(data, 0, SNIFF)
    return found is not None and wide_codec(data) is None


def fitted(find: Finder, *, binary: bool) -> Finder:
    """`find`, with each replacement made to fit where it goes."""

    def fit(data: bytes, start: int = 0, /) -> Iterator[ByteEdit]:
        for begin, end, replacement in find(data, start):
            if replacement.endswith(_JWT):
                escape = replacement.removesuffix(_JWT)
                replacement = escape + _unsigned(data[begin + len(escape) : end])
            if binary:
                # One that is too long keeps its end, which is what tells it from others.
                excess = max(len(replacement) - (end - begin), 0)
                replacement = replacement[excess:].ljust(end - begin, b"-")
            yield begin, end, replacement

    return fit


def edited(blob: Blob, redactor: Redactor, spool: Spool) -> Blob:
    """A file with placeholders that fit it."""
    head = blob.read(0, SNIFF)
    clean = spool.add(
        redactor.stream(blob.chunks(), fitted(redactor.spans, binary=is_binary(head)))
    )
    if clean == blob:
        return blob
    if head.startswith((ZIP, _PNG)):
        return spool.add([_with_checksums(blob.read(), clean.read())])
    return clean


def _unsigned(token: bytes) -> bytes:
    """A JWT with the same header and claims, less the personal ones, that no server accepts."""
    if token.endswith(_JWT):
        return token
    try:
        header, payload, _ = token.split(b".")
        claims = json.loads(base64.urlsafe_b64decode(payload + b"=="))
        kept = _impersonal("", claims)
    except (ValueError, RecursionError):
        return _JWT
    if kept != claims:
        payload = base64.urlsafe_b64encode(json.dumps(kept, separators=(",", ":")).encode())
    return b".".join([header, payload.rstrip(b"="), _JWT])


def _impersonal(name: str, claim: Any) -> Any:
    if isinstance(claim, dict):
        return {key: _impersonal(f"{name}_{key}", value) for key, value in claim.items()}
    if isinstance(claim, list):
        return [_impersonal(name, item) for item in claim]
    if not isinstance(claim, str):
        return claim
    private = "@" in claim or _PERSONAL_CLAIM.search(name) or names.holds_secret(name, claim)
    return placeholder("claim") if private else Redactor().scrub_text(claim)


def _with_checksums(old: bytes, new: bytes) -> bytes:
    """`new` with the CRC-32 of each piece that changed put in place of the one that `old` had."""
    is_png = old.startswith(_PNG)
    result = new
    for piece in _png_chunks(old) if is_png else _zip_members(old):
        before, after = (
            zlib.crc32(data[piece]).to_bytes(4, "big" if is_png else "little")
            for data in (old, new)
        )
        if before != after:
            result = result.replace(before, after)  # A ZIP has each in two places.
    return result


def _png_chunks(data: bytes) -> Iterator[slice]:
    """A chunk is a length, a type, the content and a checksum. All but the content take 4 bytes."""
    at = len(_PNG)
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        yield slice(at + 4, end)
        at = end + 4


def _zip_members(data: bytes) -> Iterator[slice]:
    with suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            at = member.header_offset + _ZIP_HEADER
            at += sum(int.from_bytes(data[n : n + 2], "little") for n in (at - 4, at - 2))
            yield slice(at, at + member.compress_size)
