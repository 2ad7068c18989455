"""Putting something from inside a statement in the statement's place."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from failarium import sdk
from failarium_plugins.reducers._layout import Block

_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_HEADER = re.compile(r"\w+ (?P<condition>.+):\s*\n")
_TWO_WORDS = re.compile(r"""(?<=[\w)\]}"'])[ \t]+(?=[\w"'])|:?\s*\n\s*""")
_ASSIGNED = re.compile(r"[^=(\n]++=(?!=)\s*+")
_WORD = re.compile(r"\w*\W?")
"""A lone word is most likely a keyword or a filler, and not worth a call."""

_LONGEST = 200
"""Dropping words leaves a longer statement only if it is no code, or if most of it is needed."""


def lifts(text: str, blocks: Sequence[Block], pairs: Sequence[sdk.Pair]) -> Iterator[str]:
    """`text` with one statement replaced by a body, a condition or an expression from within it.

    No one word can go from `for a in X: b` or `[X for a in b]`, though only `X` may count.
    """
    for start, end in _statements(text, blocks):
        end = start + len(text[start:end].rstrip())
        if end - start <= _LONGEST:
            inside = [pair for pair in pairs if start <= pair.start and pair.end <= end]
            bodies = [block for block in blocks if block.depth == 1 and start < block.start < end]
            found = [textwrap.dedent(text[body.start : body.end]).rstrip() for body in bodies]
            found += _expressions(text, start, end, inside)
            for new in dict.fromkeys(found):
                if not _WORD.fullmatch(new):
                    yield text[:start] + new + text[end:]


def _statements(text: str, blocks: Sequence[Block]) -> list[tuple[int, int]]:
    """The outermost blocks, each with the clauses that carry it on."""
    spans: list[tuple[int, int]] = []
    for block in blocks:
        if not block.depth:
            carries_on = spans and _CLAUSE.match(text, block.start)
            spans.append((spans.pop()[0] if carries_on else block.start, block.end))
    return spans


def _expressions(text: str, start: int, end: int, pairs: Sequence[sdk.Pair]) -> Iterator[str]:
    header = _HEADER.match(text, start, end)
    if header:
        yield header["condition"]
        yield f"({header['condition']})"  # Some expressions are no statement without brackets.
    if assignment := _ASSIGNED.match(text, start, end):
        yield text[assignment.end() : end]
    brackets = [pair for pair in pairs if pair.mark in "([{"]
    if header or pairs:
        yield from _runs(text, start, end, pairs)
    for pair in brackets:
        yield " ".join(text[pair.inner_start : pair.inner_end].split())  # on one line
        yield from _runs(text, pair.inner_start, pair.inner_end, pairs)


def _runs(text: str, start: int, end: int, pairs: Sequence[sdk.Pair]) -> Iterator[str]:
    """The stretches that no keyword interrupts. A keyword is told by the bare space beside it."""
    inside = [pair for pair in pairs if start <= pair.start and pair.end <= end]
    for gap in _TWO_WORDS.finditer(text, start, end):
        if not any(pair.start < gap.start() < pair.end for pair in inside):
            yield text[start : gap.start()]
            start = gap.end()
    yield text[start:end]
