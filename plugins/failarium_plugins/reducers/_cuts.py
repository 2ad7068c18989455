"""Turning spans of text into moves."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from failarium import sdk
from failarium_plugins.reducers._layout import Pair, Piece

Edit = tuple[int, int, str]
"""A span, and the text to put there."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han
_LETTER = rf"[^\W_{_UNSPACED}]"
_TOKEN = re.compile(rf"((?<={_LETTER})[-_.,:=/&](?={_LETTER})|\s*+)({_LETTER}{{1,12}}+|\S|\Z)")
_SPACE = re.compile(r"\s")
_BREAK = re.compile(r"\r?\n[ \t]*")


def drop_pieces(text: str, pieces: Sequence[Piece], name: str) -> sdk.Move[str]:
    """Any of `pieces`, which are in order and apart, may go from `text`."""
    return sdk.drop(pieces, keeper(text, pieces), name=name)


def keeper(text: str, pieces: Sequence[Piece]) -> Callable[[list[Piece]], str]:
    """A function that gives `text` with only some of `pieces`."""
    edges = zip(
        [0, *(p.after for p in pieces)], [*(p.start for p in pieces), len(text)], strict=True
    )
    fixed = [(start, end) for start, end in edges if start < end]

    def rebuild(kept: list[Piece]) -> str:
        spans = [
            (piece.start, piece.after if later and later.group == piece.group else piece.end)
            for piece, later in itertools.pairwise([*kept, None])
            if piece
        ]
        return "".join([text[start:end] for start, end in sorted(spans + fixed)])

    return rebuild


def drop_words(text: str, pairs: Sequence[Pair]) -> sdk.Move[str]:
    """Any word or mark may go, and the two marks of a pair go together.

    Space, and a lone mark inside a word as in `a.b`, only joins: it goes when either side does.
    """
    closers = {pair.start: pair.end - 1 for pair in pairs if pair.mark in "([{'\""}
    tokens = [(*match.span(1), match.end()) for match in _TOKEN.finditer(text) if match[0]]
    closing = set(closers.values())
    partners = {token[1]: token for token in tokens if token[1] in closing}

    def rebuild(kept: list[tuple[int, int, int]]) -> str:
        kept += [partners[closers[start]] for _, start, _ in kept if start in closers]
        parts: list[str] = []
        at = 0
        for joint, start, end in sorted(kept):
            if joint == at:
                parts.append(text[joint:end])
            else:
                parts.append((_joint(text, at, joint, start) if parts else "") + text[start:end])
            at = end
        return "".join(parts)

    return sdk.drop([token for token in tokens if token[1] not in closing], rebuild, name="words")


def _joint(text: str, left: int, joint: int, right: int) -> str:
    """What should join two tokens once the text between `left` and `joint` has gone."""
    if (newline := text.rfind("\n", left, right)) >= 0:
        match = _BREAK.search(text, max(newline - 1, left), right)
        assert match
        return match[0]
    if not (text[left - 1].isalnum() and text[right : right + 1].isalnum()):
        return ""
    space = _SPACE.search(text, left, right)
    return space[0] if space else text[joint:right]


def try_edits(
    text: str, changes: Sequence[Sequence[Edit]], name: str, *, fine: bool = False
) -> sdk.Move[str]:
    """Any of `changes` may be made. To the engine, making a change is dropping it."""

    def rebuild(unmade: list[int]) -> str:
        made = sorted(set(range(len(changes))).difference(unmade))
        return edited(text, (edit for index in made for edit in changes[index]))

    return sdk.drop(range(len(changes)), rebuild, name=name, fine=fine)


def edited(text: str, edits: Iterable[Edit]) -> str:
    """`text` with `edits` made. Of two that overlap, the one that starts first has its way."""
    parts: list[str] = []
    at = 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= at:
            parts += text[at:start], new
        at = max(at, end)
    return "".join([*parts, text[at:]])
