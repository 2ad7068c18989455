"""The plaintext of bundle-v2: a gzipped tar of regular files, streamed in both directions.

`tarfile` parses each header block, but does not drive the reading: it loads an extended header of
any size, expands sparse files, and takes a damaged header for the end of the archive.
"""

import itertools
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from tarfile import BLOCKSIZE

import attrs

from failarium._archive.bundle.envelope import malformed
from failarium._model.files import parents, path_problem
from failarium._util import limits
from failarium._util.blob import CHUNK
from failarium._util.errors import FailariumError, invalid

ENTRY_BYTES = 256 * limits.MIB
TOTAL_BYTES = 1024 * limits.MIB

_WHOLE = "FAILARIUM.whole"
"""The PAX record that names the file of which an entry is one piece."""
_EXTENDED_BYTES, _EXTENDED_RECORDS = 8192, 64
_GZIP = 16 + zlib.MAX_WBITS


@attrs.frozen(kw_only=True)
class TarEntry:
    """A file to pack."""

    path: str
    size: int
    read: Callable[[int, int], Iterable[bytes]]
    """Gives exactly the bytes from one offset to another."""
    is_case: bool = False
    """A case is compressed already, and is cut into pieces if it is too large for one entry."""


def pack(entries: Sequence[TarEntry], label: str) -> Iterator[bytes]:
    """The plaintext. What `unpack` would refuse is refused before any of it is made."""
    tally = _Totals(label, invalid)
    pieces = [piece for entry in entries for piece in _pieces(entry)]
    for info, _, _ in pieces:
        tally.add(info.name, info.size)
    level = 0 if all(entry.is_case for entry in entries) else 6
    return _deflate(_blocks(pieces), level)


def unpack(plaintext: Iterable[bytes], label: str) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each file's path and content, which must be read before the next file is asked for."""
    for path, chunks in itertools.groupby(_Reader(plaintext, label), key=lambda pair: pair[0]):
        yield path, (chunk for _, chunk in chunks)


_TarPiece = tuple[tarfile.TarInfo, TarEntry, int]


def _pieces(entry: TarEntry) -> Iterator[_TarPiece]:
    starts = range(0, entry.size, ENTRY_BYTES) if entry.is_case else range(0)
    limits.check(repr(entry.path), entry.size, TOTAL_BYTES if entry.is_case else ENTRY_BYTES)
    for number, start in enumerate(starts or [0], 1):
        info = tarfile.TarInfo(entry.path)
        info.size, info.mode = min(entry.size - start, ENTRY_BYTES), 0o600
        if len(starts) > 1:
            info.name, info.pax_headers = f"{entry.path}.{number:03}", {_WHOLE: entry.path}
        yield info, entry, start


def _blocks(pieces: Iterable[_TarPiece]) -> Iterator[bytes]:
    for info, entry, start in pieces:
        yield info.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield from entry.read(start, start + info.size)
        yield bytes(-info.size % BLOCKSIZE)
    yield bytes(2 * BLOCKSIZE)


def _deflate(chunks: Iterable[bytes], level: int) -> Iterator[bytes]:
    deflater = zlib.compressobj(level, wbits=_GZIP)
    yield from filter(None, map(deflater.compress, chunks))
    yield deflater.flush()


class _Totals:
    """The rules for a bundle's content, which bind the writer and the reader alike."""

    def __init__(self, label: str, refusal: Callable[[str], FailariumError]) -> None:
        self._label, self._refusal = label, refusal
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._size = 0

    def add(self, path: str, size: int) -> None:
        if problem := path_problem(path) or self._clash(path):
            raise self._refusal(f"the path {path!r} {problem}")
        self._files.add(path)
        self._folders.update(parents(path))
        self._size += size
        limits.check(f"{path!r} in {self._label}", size, ENTRY_BYTES)
        limits.check(f"the content of {self._label}", self._size, TOTAL_BYTES)
        limits.check(self._label, len(self._files), limits.FILES, "files")
        limits.check(self._label, len(self._folders), limits.FILES, "folders")

    def _clash(self, path: str) -> str | None:
        if path in self._files:
            return "occurs twice"
        if path in self._folders or not self._files.isdisjoint(parents(path)):
            return "makes one name both a file and a folder"
        return None


class _Reader:
    """Iterates over the chunks of every file, each with its path. An empty file has one chunk."""

    def __init__(self, plaintext: Iterable[bytes], label: str) -> None:
        self._source, self._label = iter(plaintext), label
        self._inflater = zlib.decompressobj(_GZIP)
        self._inflated, self._at = b"", 0

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        tally, joining = _Totals(self._label, self._malformed), None
        while info := self._entry():
            path, whole = info.name.removeprefix("./"), info.pax_headers.get(_WHOLE)
            tally.add(path, info.size)
            if whole is not None and whole != joining:
                tally.add(whole, 0)
            joining = whole
            for start in range(0, info.size or 1, CHUNK):
                yield whole or path, self._take(min(CHUNK, info.size - start))
            self._take(-info.size % BLOCKSIZE)
        # Only the end of the gzip stream has its checksum.
        if len(padding := self._read(CHUNK)) == CHUNK or any(padding):
            raise self._malformed("there is data after the end of its tar")

    def _entry(self) -> tarfile.TarInfo | None:
        info, records = self._header(), {}
        if info and info.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME):
            limits.check(f"an extended header in {self._label}", info.size, _EXTENDED_BYTES)
            data = self._take(info.size + -info.size % BLOCKSIZE)[: info.size]
            long_name = info.type == tarfile.GNUTYPE_LONGNAME
            records = {"path": _text(data.rstrip(b"\0"))} if long_name else self._records(data)
            if (info := self._header()) is None:
                raise self._malformed("its tar was cut short")
        if info is None:
            return None
        info.name, info.pax_headers = records.get("path", info.name), records
        plain = info.type in (tarfile.REGTYPE, tarfile.AREGTYPE)
        if not plain or any(key.startswith("GNU.sparse.") for key in records):
            raise self._malformed(f"{info.name!r} is a link, folder or device, not a regular file")
        if records.get("size", str(info.size)) != str(info.size):
            raise self._malformed(f"{info.name!r} is given two sizes")
        return info

    def _header(self) -> tarfile.TarInfo | None:
        if not any(block := self._take(BLOCKSIZE)):
            return None
        try:
            info = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError as error:
            raise self._malformed(f"its content is not a sound tar ({error})") from None
        if info.size < 0:
            raise self._malformed(f"{info.name!r} has a negative size")
        return info

    def _records(self, data: bytes) -> dict[str, str]:
        """The records of a PAX header. Each is `LENGTH KEY=VALUE` and a line feed."""
        records: dict[str, str] = {}
        what = f"an extended header in {self._label}"
        count = 0
        while data:
            count += 1
            limits.check(what, count, _EXTENDED_RECORDS, "records")
            digits = data[:8].partition(b" ")[0]
            length = int(digits) if digits.isdigit() else 0
            key, equals, value = data[len(digits) + 1 : length].partition(b"=")
            if not (equals and value.endswith(b"\n") and length <= len(data)):
                raise self._malformed("an extended header in its tar is damaged")
            records[_text(key)], data = _text(value[:-1]), data[length:]
        return records

    def _take(self, size: int) -> bytes:
        if len(data := self._read(size)) < size:
            raise self._malformed("its tar was cut short")
        return data

    def _read(self, size: int) -> bytes:
        while len(self._inflated) - self._at < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or next(self._source, b"")
            try:
                more = self._inflater.decompress(packed, CHUNK)
            except zlib.error as error:
                raise self._malformed(f"its content is not sound gzip ({error})") from None
            if not (packed or more):
                raise self._malformed("its gzip stream was cut short")
            self._inflated, self._at = self._inflated[self._at :] + more, 0
        data = self._inflated[self._at : self._at + size]
        self._at += len(data)
        return data

    def _malformed(self, why: str) -> FailariumError:
        return malformed(self._label, why)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
