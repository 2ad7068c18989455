"""Content codings. The tape holds plain bytes, which can be matched, redacted and shrunk.

The `Content-Encoding` header stays, and delivery codes the body again, because a client may
expect the coding that it asked for.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from failarium._model.tape import Frame, Headers

KEPT = "Failarium-Kept-Encoding"
"""Stands for `Content-Encoding` on a body that could not be decoded and is stored as it came."""

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_KNOWN = (*_WINDOW_BITS, "zstd", "identity")
_SLICE = 256
"""Input is fed in slices, so that a small body cannot unfold into gigabytes in one step."""


def with_known_offer(headers: Headers) -> Headers:
    """A request's headers, with `Accept-Encoding` less the codings that cannot be undone."""
    return tuple((n, _known(v) if n.lower() == "accept-encoding" else v) for n, v in headers)


def _known(offer: str) -> str:
    kept = [item for item in offer.split(",") if item.split(";")[0].strip().lower() in _KNOWN]
    return ",".join(kept).strip() or "identity"


def decode(headers: Headers, frames: Sequence[Frame], most: int) -> tuple[Headers, list[Frame]]:
    """A message with its coding undone. It stops soon after `most` bytes."""
    coding = _coding(headers)
    if coding == "identity" or not frames:
        return headers, list(frames)
    try:
        return headers, list(_unfold(_decoder(coding), frames, most))
    except Exception:  # Each library has an error of its own for a damaged body.
        return _renamed(headers, "content-encoding", KEPT), list(frames)


def encode(headers: Headers, frames: Sequence[Frame]) -> tuple[Headers, list[Frame]]:
    """The reverse of `decode`. Each frame can still be decoded as soon as it arrives."""
    coding = _coding(headers)
    if coding == "identity" or coding not in _KNOWN or not frames:
        return _renamed(headers, KEPT.lower(), "Content-Encoding"), list(frames)
    encoder: Any
    if coding == "zstd":
        import zstandard

        encoder, flush = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
    else:
        encoder, flush = zlib.compressobj(1, wbits=_WINDOW_BITS[coding]), zlib.Z_SYNC_FLUSH
    coded = [Frame(encoder.compress(f.data) + encoder.flush(flush), f.delay) for f in frames]
    coded[-1] = Frame(coded[-1].data + encoder.flush(), coded[-1].delay)
    return headers, coded


def _coding(headers: Headers) -> str:
    named = [value for name, value in headers if name.lower() == "content-encoding"]
    return ",".join(named).strip().lower() or "identity"


def _renamed(headers: Headers, old: str, new: str) -> Headers:
    return tuple((new if name.lower() == old else name, value) for name, value in headers)


def _decoder(coding: str) -> Callable[[], Any]:
    if coding == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().decompressobj
    return lambda: zlib.decompressobj(_WINDOW_BITS[coding])


def _unfold(new: Callable[[], Any], frames: Sequence[Frame], most: int) -> Iterator[Frame]:
    decoder, delay = new(), 0.0
    for frame in frames:
        plain, delay = bytearray(), delay + frame.delay
        for start in range(0, len(frame.data), _SLICE):
            data = frame.data[start : start + _SLICE]
            while data and len(plain) <= most:
                decoder = new() if decoder.eof else decoder  # one body may hold several members
                plain += decoder.decompress(data)
                data = decoder.unused_data
        if plain:
            yield Frame(bytes(plain), delay)
            most, delay = most - len(plain), 0.0
