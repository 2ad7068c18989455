"""Content that is known by its hash and read on demand, so that memory does not follow size."""

import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from failarium._util.public import public_in_sdk

CHUNK = 1 << 20


class Spool:
    """Append-only storage: memory at first, then a nameless temporary file.

    It lasts as long as any blob in it, and leaves nothing behind even if the process is killed.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(max_size=CHUNK)  # noqa: SIM115
        self._lock = threading.Lock()
        self._start = 0
        self._digest = hashlib.sha256()
        self.pending = 0
        """Bytes written since the last blob was cut."""
        weakref.finalize(self, self._file.close)

    def write(self, data: bytes) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._file.write(data)
        self._digest.update(data)
        self.pending += len(data)

    def cut(self) -> "Blob":
        """All that was written since the last cut, as a blob."""
        blob = Blob(self._digest.hexdigest(), self.pending, self, self._start)
        self._start, self.pending, self._digest = self._start + self.pending, 0, hashlib.sha256()
        return blob

    def add(self, chunks: Iterable[bytes]) -> "Blob":
        for chunk in chunks:
            self.write(chunk)
        return self.cut()

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


@public_in_sdk
@attrs.frozen(getstate_setstate=False)
class Blob:
    """Immutable bytes of any size. Blobs with the same content are equal."""

    sha256: str
    size: int
    _source: bytes | Spool = attrs.field(eq=False, repr=False)
    _offset: int = attrs.field(default=0, eq=False, repr=False)

    @classmethod
    def of(cls, content: "bytes | str | Blob") -> "Blob":
        """`content` as a blob. Text is stored as UTF-8."""
        if isinstance(content, Blob):
            return content
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        return cls(hashlib.sha256(data).hexdigest(), len(data), bytes(data))

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The content, or the part of it that `[start:stop]` would give."""
        if isinstance(self._source, bytes):
            return self._source[start:stop]
        span = range(self.size)[start:stop]
        return self._source.read(self._offset + span.start, len(span))

    def chunks(self) -> Iterator[bytes]:
        return (self.read(start, start + CHUNK) for start in range(0, self.size, CHUNK))

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.sha256, self.size, self.read())


EMPTY = Blob.of(b"")
