"""Sealed files: the envelope and its tar put together, and the rules for a passphrase."""

import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from failarium._archive import reader, writer
from failarium._archive.bundle import envelope, tar
from failarium._model.case import Case
from failarium._model.files import Files
from failarium._util.blob import CHUNK, Spool
from failarium._util.errors import FailariumError, invalid, os_errors

Passphrase = str | bytes

VARIABLE = "FAILARIUM_PASSPHRASE"
SUFFIXES = (".inferno", ".bundle")
"""What sealed files are usually called. They are known by their content, whatever their name."""
CASE_SUFFIX = ".failarium"

_SHORTEST = 12


def is_sealed(path: Path) -> bool:
    """Whether `path` is a bundle. What cannot be read is not one."""
    try:
        with reader.opened(path) as file:
            return envelope.recognise(file)
    except FailariumError:
        return False


def for_sealing(passphrase: Passphrase) -> bytes:
    """A passphrase's bytes, once it is seen to be long enough to seal with."""
    if len(raw := _raw(passphrase)) < _SHORTEST:
        raise invalid(f"a passphrase to seal with needs at least {_SHORTEST} bytes")
    return raw


def write(file: BinaryIO, entries: Sequence[tar.TarEntry], passphrase: bytes, label: str) -> None:
    envelope.write(file, tar.pack(entries, label), passphrase)


def write_case(file: BinaryIO, case: Case, passphrase: bytes) -> None:
    # The ZIP is made by seeking. A file with no name leaves nothing behind, even after a kill.
    with tempfile.TemporaryFile() as plain:
        writer.write(case, plain)
        size, read = plain.seek(0, os.SEEK_END), partial(span, plain, "the case")
        entry = tar.TarEntry(path=f"case{CASE_SUFFIX}", size=size, read=read, is_case=True)
        write(file, [entry], passphrase, "the case")


def span(file: BinaryIO, label: str, start: int, stop: int) -> Iterator[bytes]:
    """Exactly these bytes of `file`."""
    file.seek(start)
    for at in range(start, stop, CHUNK):
        if len(chunk := file.read(size := min(CHUNK, stop - at))) < size:
            raise changed(label)
        yield chunk


def changed(label: str) -> FailariumError:
    return FailariumError(f"{label} changed while it was being sealed; try again", code="io_error")


def content(path: Path, passphrase: Passphrase | None) -> Iterator[tuple[str, Iterator[bytes]]]:
    """The path and bytes of each file in a bundle, whose tag is verified before this returns."""
    with reader.opened(path) as file, os_errors(f"cannot read {path}"):
        if not envelope.recognise(file):
            raise envelope.malformed(str(path), "it does not begin as one")
        raw = _raw(os.environ.get(VARIABLE, "") if passphrase is None else passphrase)
        if not raw:
            raise invalid(f"opening {path} takes a passphrase; give one, or set {VARIABLE}")
        return tar.unpack(envelope.read(file, raw, str(path)), str(path))


def read_files(path: Path, passphrase: Passphrase | None) -> Files:
    """What a bundle holds, with no plain file that has a name."""
    spool = Spool()
    with os_errors(f"cannot unpack {path}"):
        return Files.of({name: spool.add(chunks) for name, chunks in content(path, passphrase)})


@contextmanager
def opened_case(path: Path, passphrase: Passphrase | None) -> Iterator[BinaryIO]:
    """The archive in a bundle: its only file, or else its only `.failarium` file."""
    names = []
    with os_errors(f"cannot unpack {path}"), tempfile.TemporaryFile() as plain:
        for name, chunks in content(path, passphrase):
            names.append(name)
            if name.endswith(CASE_SUFFIX) or len(names) == 1:
                plain.truncate(plain.seek(0))
                plain.writelines(chunks)
        if len([name for name in names if name.endswith(CASE_SUFFIX)] or names) != 1:
            raise FailariumError(
                f"{path} holds a folder of {len(names):,} files, not one case; "
                "unpack it with `failarium bundle open`",
                code="format_error",
            )
        plain.flush()
        raw = io.FileIO(os.dup(plain.fileno()))
    raw.name = path
    with reader.BoundedFile(raw) as file:
        yield file


def _raw(passphrase: Passphrase) -> bytes:
    if isinstance(passphrase, bytes):
        return passphrase
    if not isinstance(passphrase, str):
        raise invalid(f"a passphrase is text or bytes, not {type(passphrase).__name__}")
    try:
        return passphrase.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise invalid("the passphrase is not valid Unicode; give it as bytes") from None
