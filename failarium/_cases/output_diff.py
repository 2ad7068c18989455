"""Comparing a run's output with the captured one, and saying briefly how the two differ."""

import difflib
from collections.abc import Sequence
from itertools import islice

from failarium._model.case import Case
from failarium._model.outcome import Outcome, Stream
from failarium._redact.secrets import Redactor
from failarium._traffic.ignore import ignoring
from failarium._util import limits
from failarium._util.blob import CHUNK, Blob, Spool
from failarium._util.regex import compile_regex

_WINDOW = 64 << 10
_CONTEXT = 4 << 10
_LINES_COMPARED = 2000
_LINES_SHOWN = 200
_LINE_WIDTH = 500
_LIBRARY = r"""[^\s"'(]*/lib(?:64)?/python3[\d.]*t?/"""
_INSTALLATION = (
    (_LIBRARY + "(?:site|dist)-packages/", b"<packages>/"),
    # The standard library's lines move with each patch release.
    (_LIBRARY + r"""([\w/]+\.py"?)(?:, line \d+)?""", rb"<python>/\1"),
    (r"""File "[^"\n]*/bin/([\w.-]+)", line \d+""", rb"File <scripts>/\1"),
)


def comparable(case: Case, actual: Outcome, stream: Stream) -> tuple[Blob, Blob]:
    """One stream of the captured run and of another, with all masked that may differ."""
    before, after = case.expected.stream(stream), actual.stream(stream)
    if before == after:
        return before, after
    before = Spool().add(Redactor().stream(before.chunks()))  # Other writers leave key shapes in.
    if max(before.size, after.size) > limits.REGEX_BYTES:
        return before, after
    return Blob.of(_masked(case, before.read())), Blob.of(_masked(case, after.read()))


def _masked(case: Case, output: bytes) -> bytes:
    for pattern, stand_in in _INSTALLATION:
        output = compile_regex(pattern).sub(stand_in, output)
    output = ignoring(case.tape.ignore).mask(output)
    for pattern in case.varies:
        output = compile_regex(f"(?m){pattern}").sub(b" ", output)
    # A log lines its columns up around what varies, and may leave a repeated time blank.
    return compile_regex(" +").sub(b" ", output) if case.varies else output


def diff(before: Blob, after: Blob, labels: tuple[str, str]) -> str:
    """A unified diff from the first difference on, cut short if long. Empty for equal content."""
    if before == after:
        return ""
    first = _first_difference(before, after)
    start = 0
    if first > _WINDOW // 2:
        lead = before.read(first - _CONTEXT, first)
        start = first - _CONTEXT + lead.find(b"\n") + 1
        labels = f"{labels[0]}, from byte {start:,}", f"{labels[1]}, from byte {start:,}"
    old, new = (_lines(blob.read(start, start + _WINDOW)) for blob in (before, after))
    # Comparing takes quadratic time, so it gets only so many lines past those in common.
    reach = _in_common(old, new) + _LINES_COMPARED
    changes = difflib.unified_diff(old[:reach], new[:reach], *labels)
    lines = list(islice(changes, _LINES_SHOWN + 1))
    cut = max(len(old), len(new)) > reach or max(before.size, after.size) > start + _WINDOW
    shown = "".join(map(_printable, lines[:_LINES_SHOWN]))
    return shown + ("... (cut short)\n" if cut or len(lines) > _LINES_SHOWN else "")


def _first_difference(before: Blob, after: Blob) -> int:
    for index, (old, new) in enumerate(zip(before.chunks(), after.chunks(), strict=False)):
        if old != new:
            return index * CHUNK + _in_common(old, new)
    return min(before.size, after.size)


def _in_common(old: Sequence[object], new: Sequence[object]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))


def _lines(data: bytes) -> list[str]:
    return [line.decode(errors="backslashreplace") for line in data.splitlines(keepends=True)]


def _printable(line: str) -> str:
    if len(line) > _LINE_WIDTH:
        return line[:_LINE_WIDTH] + "...\n"
    return line if line.endswith("\n") else line + "\n\\ No newline at end\n"
