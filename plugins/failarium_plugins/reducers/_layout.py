"""The structure that most text shows without a grammar: blocks, lists and tables.

All of it is guesswork, and may be: a wrong guess only makes a candidate that the predicate refuses.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from failarium.sdk import Pair

_LINE = re.compile(r"([ \t]*+)([^\r\n]*+)(?:[ \t]*+(?:\r\n?|\n))*+")
_THEN_A_WORD = re.compile(r"\s*+(?=\w)")
_SEPARATOR = re.compile(r"[,;|]++\s*+")


@attrs.define
class Block:
    """A line, with the lines that are indented under it or that finish what it opens."""

    start: int
    indent: int
    depth: int
    body_start: int
    """Where its first line ends, with any blank lines after it."""
    reach: int
    """Lines that start before this belong to it, however they are indented."""
    end: int = 0
    body_end: int = 0
    """Where its closing line starts, if it has one."""


def find_blocks(text: str, pairs: Sequence[Pair]) -> list[Block]:
    """A block for each line that is not blank and does not just close a pair."""
    openers = {pair.inner_end: pair.start for pair in pairs if not pair.quoted}
    unopened = list(reversed(pairs))
    statements = _has_statements(text)
    blocks: list[Block] = []
    stack: list[Block] = []
    for line in _LINE.finditer(text):
        start, end = line.span()
        if start == end:
            continue
        indent, opener = len(line[1]), openers.get(line.end(1))
        while stack and _is_over(stack[-1], start, indent, opener):
            stack.pop().end = start
        if opener is None or not stack:
            stack.append(Block(start, indent, len(stack), body_start=end, reach=end))
            blocks.append(stack[-1])
        else:
            stack[-1].body_end = start
        while unopened and unopened[-1].start < end:
            stack[-1].reach = max(stack[-1].reach, unopened.pop().end)
        if statements and not line[2].rstrip().endswith((";", "}")):
            stack[0].reach = max(stack[0].reach, end + 1)
    for block in stack:
        block.end = len(text)
    return blocks


def _has_statements(text: str) -> bool:
    """Whether semicolons, not line ends, finish statements."""
    return (text.count(";\n") + text.count(";\r\n")) * 10 > text.count("\n")


def _is_over(block: Block, start: int, indent: int, opener: int | None) -> bool:
    if opener is not None:
        return block.start > opener
    return block.reach <= start and indent <= block.indent


@attrs.frozen
class Piece:
    """A span that may go. What follows it up to `after` joins it to the next of its `group`."""

    start: int
    end: int
    after: int
    group: int = 0


def find_lists(text: str, pairs: Sequence[Pair]) -> list[list[Piece]]:
    """For each depth of brackets, the elements of the lists there."""
    children: dict[int, list[Pair]] = defaultdict(list)
    lists = [(0, Pair(-1, 0, len(text), len(text), "("))]
    stack = [lists[0][1]]
    for pair in pairs:
        while pair.start >= stack[-1].end:
            stack.pop()
        if stack[-1].quoted:
            continue  # What a string holds is more often prose than a list.
        children[stack[-1].start].append(pair)
        if not pair.quoted:
            lists.append((len(stack), pair))
        stack.append(pair)
    levels: dict[int, list[Piece]] = defaultdict(list)
    for depth, pair in lists:
        inside = [child for child in children[pair.start] if child.start >= pair.inner_start]
        elements = list(_elements(text, pair, inside))
        if len(elements) > 1 or depth:
            levels[depth] += elements
    return [levels[depth] for depth in range(max(levels, default=-1) + 1)]


def _elements(text: str, around: Pair, inside: list[Pair]) -> Iterator[Piece]:
    """Elements end at a separator, at a brace before a word, or where one pair follows another."""
    start = at = around.inner_start
    previous = None
    for pair in (*inside, None):
        stop = pair.start if pair else around.inner_end
        if previous and previous.mark == "{" and (gap := _THEN_A_WORD.match(text, at, stop)):
            yield Piece(start, at, gap.end(), around.start)
            start = gap.end()
        for separator in _SEPARATOR.finditer(text, at, stop):
            if separator.start() > start and separator.end() < around.inner_end:
                yield Piece(start, separator.start(), separator.end(), around.start)
                start = separator.end()
        if pair and previous and pair.mark == previous.mark and not text[at:stop].strip():
            yield Piece(start, at, stop, around.start)
            start = stop
        previous, at = pair, pair.end if pair else stop
    if start < around.inner_end:
        yield Piece(start, around.inner_end, around.inner_end, around.start)


@attrs.frozen
class Table:
    """Lines that one mark splits alike, as in CSV and in most logs."""

    mark: str
    rows: Sequence[tuple[Sequence[str], str]]
    """Each row's cells, and its line end."""
    width: int

    def join(self, columns: Sequence[int]) -> str:
        """The text with only these columns, and whatever a row has past the last of them all."""
        return "".join(
            self.mark.join([*(cells[index] for index in columns), *cells[self.width :]]) + ending
            for cells, ending in self.rows
        )


def find_table(text: str) -> Table | None:
    for mark in "\t,;| ":
        rows: list[tuple[Sequence[str], str]] = []
        cells = []
        for cell, ending in re.findall(
            rf'((?:"[^"]*+"|(?!\r\n)[^\n{mark}])*+)([{mark}]|\r?\n|\Z)', text
        ):
            cells.append(cell)
            if ending != mark:
                rows += [(cells, ending)] if cells != [""] or ending else []
                cells = []
        widths = [len(cells) for cells, _ in rows]
        # Two lines of prose can have as many words as each other by chance.
        least, spread = (4, 0) if mark == " " else (2, 1)
        if len(rows) >= least and min(widths) > 2 and max(widths) - min(widths) <= spread:
            return Table(mark, rows, min(widths))
    return None
