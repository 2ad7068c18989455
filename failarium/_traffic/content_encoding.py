"""Content codings. The tape holds plain bytes, which can be matched, redacted and shrunk.

The `Content-Encoding` header stays, and delivery codes the body again, because a client may
expect the coding that it asked for.

But coding it again gives other bytes, and a program may save a download as it is or check its
digest. So a download stays coded, unless something in it has to be redacted.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from failarium._model.tape import MAX_BODY, Frame, Headers, Request, Response
from failarium.sdk._frames import unframed

KEPT = "Failarium-Kept-Encoding"
"""Stands for `Content-Encoding` on a body that is stored as it came."""

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_KNOWN = (*_WINDOW_BITS, "zstd", "identity")
_SLICE = 256
"""Input is fed in slices, so that a small body cannot unfold into gigabytes in one step."""
_DOCUMENT = re.compile(r"text/|json|xml|javascript|urlencoded|eventstream")
"""The media types that servers code as they send them."""
_PACKED_FILE = re.compile(r"[^?#]*\.(?:t?gz|svgz|zst|zz)(?:[?#]|$)")
_ABOUT_THE_BYTES = re.compile(
    r"content-(?:md5|range)|(?:content-|repr-)?digest|x-goog-hash|x-(?:amz-)?checksum.*"
)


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


def is_download(request: Request, response: Response) -> bool:
    """Whether a coded response is a stored file, rather than a document coded for the journey."""
    coding = _coding(response.headers)
    if coding == "identity" or request.method != "GET" or not response.frames:
        return False
    media_type = (response.header("content-type") or "").lower()
    is_unasked = coding not in (request.header("accept-encoding") or "").lower()
    # An object store gives a file's MD5 as its ETag.
    md5 = hashlib.md5(response.body, usedforsecurity=False).hexdigest()
    return bool(
        (media_type and not _DOCUMENT.search(media_type))
        or (is_unasked and media_type.startswith("text/") and "stream" not in media_type)
        or _PACKED_FILE.match(request.url)
        or "attachment" in (response.header("content-disposition") or "")
        or md5 in (response.header("etag") or "")
        or any(_ABOUT_THE_BYTES.fullmatch(name.lower()) for name, _ in response.headers)
    )


def kept(response: Response) -> Response:
    """A response that is still coded, marked to be stored and delivered as it is."""
    return attrs.evolve(response, headers=_renamed(response.headers, "content-encoding", KEPT))


def opened(response: Response) -> Response:
    """The reverse of `kept`, with the coding undone. It is `response` if that cannot be done."""
    if response.header(KEPT) is None:
        return response
    named = _renamed(response.headers, KEPT.lower(), "Content-Encoding")
    headers, frames = decode(named, response.frames, MAX_BODY)
    plain = attrs.evolve(response, headers=headers, frames=tuple(frames))
    return plain if plain.size <= MAX_BODY else response


def readable(response: Response) -> Response:
    """A stored response as it is searched and shown, with no coding and no binary framing."""
    return unframed(opened(response))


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
