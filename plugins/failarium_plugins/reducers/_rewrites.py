"""Changes that must be made in several places at once, or that put other text in a place."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from failarium.sdk import Pair
from failarium_plugins.reducers._layout import Block, Piece
from failarium_plugins.reducers._names import renamed

Edit = tuple[int, int, str]
"""A span, and the text to put there."""

Places = dict[str, list[tuple[int, int]]]
"""Each token, and the spans in which it stands."""

MARKS = re.compile(r"[^\w\s]++")
_LEAD = re.compile(r"[\w.:-]++=?\Z")
_HEAD = re.compile(r"\w[^;{}\n]*\) ?\Z")
_LONGEST_LEAD = 60
_ASSIGNMENT = re.compile(r"\s*+(?:\w++ )?(?P<name>\w++) ?= ?(?P<value>[^;\r\n]++)")
_PREFIX = re.compile(r"</?([\w.-]++:)")
_SPACE = re.compile(r"(?:\s|\\(?=\r?\n))++")
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)


def find(token: re.Pattern[str], text: str) -> Places:
    places = defaultdict(list)
    for match in token.finditer(text):
        places[match[0]].append(match.span())
    return dict(places)


def unwrapped_blocks(text: str, blocks: Sequence[Block]) -> list[list[Edit]]:
    """For each block with a body: its first and closing lines go, and the body moves out."""
    changes = []
    for block, first in itertools.pairwise(blocks):
        if first.depth > block.depth:
            stop = block.body_end or block.end
            edits = [(block.start, block.body_start, ""), (stop, block.end, "")]
            for line in _INDENT.finditer(text, block.body_start, stop):
                left, right = line.start() + block.indent, line.start() + first.indent
                if left < right <= line.end():
                    edits.append((left, right, ""))
            changes.append(edits)
    return changes


def terms(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each pair: it goes whole, with the name before it, as in `f(x)` or `key="value"`."""
    return [[(_lead(text, pair), pair.end, "")] for pair in _by_end(pairs)]


def unwrapped_pairs(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each pair with content: the content takes its place, and that of the name before it."""
    return [
        [(_lead(text, pair), pair.inner_start, ""), (pair.inner_end, pair.end, "")]
        for pair in pairs
        if not pair.quoted and pair.inner_start < pair.inner_end
    ]


def zeros(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each empty string or list that is no call: a zero takes its place."""
    return [
        [(pair.start, pair.end, "0")]
        for pair in pairs
        if pair.inner_start == pair.inner_end and pair.mark not in "(<"
        if _lead(text, pair) == pair.start or text[pair.start - 1] in ":="
    ]


def joined_lines(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each pair of brackets that spans lines: the breaks next to either bracket go."""
    changes = []
    for pair in pairs:
        inner = text[pair.inner_start : pair.inner_end]
        if pair.mark in "([" and "\n" in inner and inner != inner.strip():
            left, right = (
                pair.inner_end - len(inner.lstrip()),
                pair.inner_start + len(inner.rstrip()),
            )
            changes.append([(pair.inner_start, left, ""), (right, pair.inner_end, "")])
    return changes


def _by_end(pairs: Sequence[Pair]) -> list[Pair]:
    """A search begins at the end of a list, so in this order it tries a pair before those in it."""
    return sorted(pairs, key=lambda pair: pair.end)


def _lead(text: str, pair: Pair) -> int:
    """Where the name before `pair` starts, or the head of a body, as in `if (a) {`."""
    before = max(pair.start - _LONGEST_LEAD, 0), pair.start
    match = (pair.mark == "{" and _HEAD.search(text, *before)) or _LEAD.search(text, *before)
    return match.start() if match and pair.mark != "<" else pair.start


def bare_tags(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each element whose name has a namespace: the prefix goes from both of its tags."""
    changes = []
    for pair in pairs:
        prefixes = [_PREFIX.match(text, at, pair.end) for at in (pair.start, pair.inner_end)]
        if prefixes[0]:
            changes.append([(*prefix.span(1), "") for prefix in prefixes if prefix])
    return changes


def closed_tags(text: str, pairs: Sequence[Pair]) -> list[list[Edit]]:
    """For each element with nothing in it: `<a></a>` becomes `<a/>`."""
    return [
        [(pair.inner_start - 1, pair.end, "/>")]
        for pair in pairs
        if pair.mark == "<" and pair.inner_end < pair.end
        if not text[pair.inner_start : pair.inner_end].strip()
    ]


def initials(places: Places) -> list[list[Edit]]:
    """For each use of a name that has two: its first letter stays. In `f(x=x)` one is a filler."""
    return [
        [(start + 1, end, "")]
        for name, spans in places.items()
        if len(name) > 1 and len(spans) == 2
        for start, end in spans
    ]


def indents(blocks: Sequence[Block]) -> list[list[Edit]]:
    """One change: every level is indented by one space, since lines must move together."""
    edits = [(block.start, block.start + block.indent, " " * block.depth) for block in blocks]
    return [edits] if any(block.indent > block.depth for block in blocks) else []


def spaces(text: str) -> list[list[Edit]]:
    """For each run of space that is longer than a character: it goes."""
    return [[(*run.span(), "")] for run in _SPACE.finditer(text) if len(run[0]) > 1]


def splices(text: str, places: Places) -> Iterator[str]:
    """`text` with the stretch cut out that leads from a token to its next use.

    What may follow a token once may often follow it anywhere, so this shortens chains and lists
    in any syntax.
    """
    for spans in places.values():
        for (start, _), (end, _) in itertools.pairwise(spans):
            yield text[:start] + text[end:]


def merges(text: str, places: Places, units: Sequence[Piece]) -> Iterator[str]:
    """`text` less the unit that brings in a name, with a like name or its value in each use."""
    before = {name: text[max(spans[0][0] - 4, 0) : spans[0][0]] for name, spans in places.items()}
    for unit in units:
        assignment = _ASSIGNMENT.match(text, unit.start, unit.end)
        for name, spans in places.items():
            if not unit.start <= spans[0][0] < unit.end <= spans[-1][0]:
                continue
            stand_ins = [
                other for other in places if other != name and before[other] == before[name]
            ]
            if assignment and assignment["name"] == name:
                stand_ins = [assignment["value"]]
            for new in stand_ins[:2]:
                yield renamed(text[: unit.start] + text[unit.after :], {name: new})
