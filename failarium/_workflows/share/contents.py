"""The manifest that a sender reads: each part of a case, with what was found in it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import attrs

from failarium._cases import walk
from failarium._cases.walk import CasePart
from failarium._model.case import Case
from failarium._model.tape import Frame
from failarium._util.blob import Blob
from failarium._util.public import public
from failarium._workflows.share.findings import Finding, Scanner


@public
@attrs.frozen(kw_only=True)
class SharedItem:
    """One part of a case. Its `id` is what `leave_out` takes."""

    kind: str
    """Such as "file", "env", "stdout", "host" or "header"."""
    name: str
    status: Literal["sent", "name only", "left out"]
    size: int = 0
    """How many bytes of it are sent."""
    sha256: str | None = None
    """The hash of those bytes. A part in several pieces, such as a host's traffic, is joined
    first."""
    findings: tuple[Finding, ...] = ()
    """What looks sensitive in the bytes that are sent."""
    opaque: bool = False
    """Whether it is not all text, so that it may hold more than was found."""

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind


class Survey:
    """Measures each part of a case and, given a scanner, searches it."""

    def __init__(self, case: Case, scanner: Scanner | None = None) -> None:
        self._case, self._scanner = case, scanner
        self._sizes: dict[CasePart, int] = {}
        self._hashes: dict[CasePart, Any] = {}
        walk.edit(case, self)

    @property
    def parts(self) -> list[CasePart]:
        files = [*self._case.files, *sorted(self._case.files.folders)]
        return [*(CasePart("file", path) for path in files), *self._sizes]

    def items(self, left_out: Iterable[CasePart]) -> tuple[SharedItem, ...]:
        case = self._case
        items = {part: self._item(part) for part in self.parts}
        absent: Mapping[Literal["name only", "left out"], Iterable[CasePart]] = {
            "left out": left_out,
            "name only": [CasePart("env", name) for name in (*case.requires, *case.secrets)],
        }
        for status, listed in absent.items():
            items |= {
                part: SharedItem(kind=part.kind, name=part.name, status=status) for part in listed
            }
        order = get_args(walk.PartKind)
        return tuple(items[p] for p in sorted(items, key=lambda p: (order.index(p.kind), p.name)))

    def text(self, text: str, part: CasePart, /) -> str:
        self._measure(part, [text.encode(errors="surrogateescape")])
        if self._scanner:
            self._scanner.text(text, CasePart("file", part.name) if part.kind == "path" else part)
        return text

    def blob(self, blob: Blob, part: CasePart, /) -> Blob:
        self._measure(part, blob.chunks())
        return self._scanner.blob(blob, part) if self._scanner else blob

    def frames(self, frames: Sequence[Frame], part: CasePart, /) -> tuple[Frame, ...]:
        self._measure(part, (frame.data for frame in frames))
        if self._scanner:
            self._scanner.frames(frames, part)
        return tuple(frames)

    def _measure(self, part: CasePart, chunks: Iterable[bytes]) -> None:
        if part.kind not in ("file", "path"):  # whose size and hash are known
            self._sizes.setdefault(part, 0)
            digest = self._hashes.setdefault(part, hashlib.sha256())
            for chunk in chunks:
                self._sizes[part] += len(chunk)
                digest.update(chunk)

    def _item(self, part: CasePart) -> SharedItem:
        item = SharedItem(kind=part.kind, name=part.name, status="sent")
        if part in self._sizes:
            item = attrs.evolve(item, size=self._sizes[part], sha256=self._hashes[part].hexdigest())
        elif blob := self._case.files.blobs.get(part.name):
            item = attrs.evolve(item, size=blob.size, sha256=blob.sha256)
        if self._scanner is None:
            return item
        findings = tuple(sorted(self._scanner.findings.get(part, ())))
        return attrs.evolve(item, findings=findings, opaque=part in self._scanner.opaque)
