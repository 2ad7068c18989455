"""Searching a case for secrets and personal data, and replacing what the sender picks."""

import codecs
import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import attrs

from failarium._cases.walk import CasePart, host
from failarium._model.tape import Frame, Request, Response, Tape
from failarium._redact import http_credentials, messages, names, personal_data, stand_ins
from failarium._redact.compressed import unpacked
from failarium._redact.passwords import PASSWORD, PASSWORDS, TOKEN, WHOLE_VALUE
from failarium._redact.personal_data import PERSONAL_DATA, Detector
from failarium._redact.secrets import PREFIX, ByteEdit, Redactor, placeholder
from failarium._util.blob import Blob, Spool
from failarium._util.encoding import wide_codec
from failarium._util.public import public
from failarium.sdk._frames import unframed

KEY = "key"
"""The kind of what no recording would have stored: a provider's key, or a credential in traffic.
That is replaced without being asked for."""
VARIABLE = "variable"

DETECTORS = (*PASSWORDS, *PERSONAL_DATA)
KINDS = (KEY, *dict.fromkeys(detector.kind for detector in DETECTORS))


@public
@attrs.frozen(kw_only=True, order=True)
class Finding:
    """One value that looks like a secret or like personal data."""

    kind: str
    """Such as "email", "card" or "password". "variable" is the value of a withheld variable."""
    id: str
    """The same wherever the value stands. Give it to `redact` to replace only this value."""
    masked: str


def _finding(kind: str, value: str, *, secret: bool) -> Finding:
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:6]
    head, tail = value[: len(value) >= 6], "" if secret or len(value) < 10 else value[-2:]
    return Finding(kind=kind, id=f"{kind}-{digest}", masked=f"{head}***{tail}")


class FindingRedactor(Redactor):
    """An editor that replaces what it finds, each value by one stand-in wherever it stands.

    To search is to replace all, and throw the result away.
    """

    def __init__(
        self,
        detectors: Iterable[Detector],
        values: Mapping[str, tuple[str, Finding]],
        *,
        wanted: Callable[[Finding], bool] = lambda _: True,
        harmless: Iterable[str] = (),
    ) -> None:
        """`values` has what to replace in any spelling, by the name for its placeholder."""
        super().__init__()
        for name, (value, _) in values.items():
            if len(value.strip()) >= names.SHORTEST:
                self.add(name, value.strip())
        self._detectors, self._wanted, self._harmless = tuple(detectors), wanted, set(harmless)
        self._named = {name: finding for name, (_, finding) in values.items()}
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._part = CasePart("command")
        self._applying: list[Detector] = []
        self._spool = Spool()
        self.findings: defaultdict[CasePart, set[Finding]] = defaultdict(set)
        self.secrets: dict[Finding, str] = {}
        """The value of each password, which may also stand where nothing marks it as one."""
        self.stand_ins: set[str] = set()
        self.opaque: set[CasePart] = set()
        """The parts that are not all text, and so may hold what a search cannot see."""

    def text(self, text: str, part: CasePart, /) -> str:
        self._enter(part)
        if part.kind == "env" and names.holds_secret(part.name, text):
            self._applying.append(WHOLE_VALUE)
        return self.scrub_text(text, stand_ins.fitted(self.spans, binary=False))

    def blob(self, blob: Blob, part: CasePart, /) -> Blob:
        self._enter(part, part.name if part.kind == "file" else "")
        head = blob.read(0, stand_ins.SNIFF)
        if wide := wide_codec(head):
            try:
                narrow = self.stream(_recoded(blob.chunks(), wide, "utf-8"))
                return self._keep(_recoded(narrow, "utf-8", wide), blob)
            except UnicodeError:
                self._spool.cut()
        if stand_ins.is_binary(head):
            self.opaque.add(part)
        return self._edit(blob)

    def frames(self, frames: Sequence[Frame], part: CasePart, /) -> tuple[Frame, ...]:
        self._enter(part)
        binary = stand_ins.is_binary(unframed(Response(frames=tuple(frames))).body)
        if binary:
            self.opaque.add(part)
        return messages.rewrite(frames, stand_ins.fitted(self.spans, binary=binary))

    def search_traffic(self, tape: Tape) -> bool:
        """Find the credentials on a tape that was built by hand, or recorded under other rules."""
        bases = [(url, Request(url=url)) for _, url in tape.base_urls]
        sides = [(e.request.url, side) for e in tape for side in (e.request, e.response)]
        found = [
            (host(url), _finding(KEY, named.value, secret=True))
            for url, message in [*bases, *sides]
            for named in http_credentials.in_message(message)
            if named.secret and PREFIX not in named.value
        ]
        for part, finding in found:
            self.findings[part].add(finding)
        return bool(found)

    def spans(self, data: bytes, start: int = 0, /) -> Iterator[ByteEdit]:
        found = [self._detected(detector, data, start) for detector in self._applying]
        for begin, end, replacement, finding in heapq.merge(
            self._given(data, start), *found, key=lambda span: span[0]
        ):
            if finding.kind == TOKEN and end <= start:
                continue  # It has just been reported as a key or a password.
            # Of two that overlap, the second gives up only what the first has replaced.
            yield max(begin, start), max(end, start), replacement if end > start else b""
            start = max(end, start)
            # Not reached for a span that a stream holds back, which may have been cut short.
            self.findings[self._part].add(finding)

    def _enter(self, part: CasePart, path: str = "") -> None:
        """Begin on a piece of `part`. `path` is given for the content of a file."""
        self._part = part
        self._applying = [detector for detector in self._detectors if detector.applies_to(path)]

    def _edit(self, blob: Blob) -> Blob:
        if self._part.kind in ("file", "stdin"):
            return stand_ins.edited(blob, self, self._spool)
        return self._keep(self.stream(blob.chunks()), blob)

    def _keep(self, chunks: Iterable[bytes], original: Blob) -> Blob:
        edited = self._spool.add(chunks)
        return original if edited == original else edited

    def _given(self, data: bytes, start: int) -> Iterator[tuple[int, int, bytes, Finding]]:
        for begin, end, replacement, name in self.named_spans(data, start):
            key = data[begin:end].decode(errors="replace")
            if name in self._named:
                yield begin, end, replacement, self._named[name]
            elif PREFIX not in key:  # which is a JWT that was replaced before
                yield begin, end, replacement, _finding(KEY, key, secret=True)

    def _detected(
        self, detector: Detector, data: bytes, start: int
    ) -> Iterator[tuple[int, int, bytes, Finding]]:
        for begin, end, value in detector.find(data, start):
            same = personal_data.canonical(value)
            finding = _finding(detector.kind, same, secret=detector.stand_in is None)
            if value in self._harmless or value in self.stand_ins or not self._wanted(finding):
                continue
            if detector.stand_in is None:
                self.secrets[finding], other = value, placeholder(PASSWORD)
            else:
                numbers = self._numbers[detector.kind]
                number = numbers.setdefault(same, len(numbers) + 1)
                self.stand_ins.add(other := detector.stand_in(value, number))
            yield begin, end, other.encode(), finding


class Scanner(FindingRedactor):
    """One that only searches, and so stores nothing."""

    def _edit(self, blob: Blob) -> Blob:
        return self._keep(self.stream(chain(blob.chunks(), unpacked(blob))), blob)

    def _keep(self, chunks: Iterable[bytes], original: Blob) -> Blob:
        for _ in chunks:
            pass
        return original


def named(kind: str, name: str, value: str) -> tuple[str, Finding]:
    """A value that is known beforehand, and what to report where it is found."""
    return value, attrs.evolve(_finding(kind, value, secret=True), id=name)


def _recoded(chunks: Iterable[bytes], source: str, target: str) -> Iterator[bytes]:
    return (text.encode(target) for text in codecs.iterdecode(chunks, source))
