"""Looking inside compressed files. What is found there is reported, and cannot be replaced."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from failarium._util.blob import CHUNK, Blob

ZIP = b"PK\x03\x04"
_STREAMS: dict[bytes, Callable[[IO[bytes]], IO[bytes] | io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MOST_BYTES = 32 << 20
"""Of the file, and of what it unpacks to. A small file can unpack to any size."""
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile)


def unpacked(blob: Blob) -> Iterator[bytes]:
    """The content of a ZIP, gzip, bzip2 or xz file, as far as it can be read. Others give none."""
    left = _MOST_BYTES
    with suppress(*_UNREADABLE, zlib.error, lzma.LZMAError):
        for member in _members(blob) if blob.size <= _MOST_BYTES else ():
            for chunk in iter(partial(member.read, CHUNK), b""):
                yield chunk
                left -= len(chunk)
                if left <= 0:
                    return
            yield b"\n"


def _members(blob: Blob) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    for magic, open_stream in _STREAMS.items():
        if blob.read(0, len(magic)) == magic:
            yield open_stream(io.BytesIO(blob.read()))
    if blob.read(0, len(ZIP)) == ZIP:
        archive = zipfile.ZipFile(io.BytesIO(blob.read()))
        yield from map(archive.open, archive.infolist())
