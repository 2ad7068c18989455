"""A short, readable account of how two outputs differ, whatever their size."""

import difflib
from collections.abc import Sequence
from itertools import islice

from failarium._util.blob import CHUNK, Blob

_WINDOW = 64 << 10
_CONTEXT = 4 << 10
_LINES_COMPARED = 2000
_LINES_SHOWN = 200
_LINE_WIDTH = 500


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
