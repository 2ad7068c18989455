"""Dropping words and marks, in a way that tends to leave code well formed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from failarium import sdk
from failarium_plugins.reducers._names import UNSPACED

_LETTER = rf"[^\W_{UNSPACED}]"
_OPERATOR = r"[-+*/%&|^=!<>:?]{1,3}"
# A joint is a mark inside a word, an operator between operands, a dot after a string, or space.
_TOKEN = re.compile(
    rf"""
    (?P<joint>
        (?<={_LETTER})[-_.,:=/&](?={_LETTER})
      | (?<=[\w)\]])(?:[.=+]|,[ ]?)(?=[\w"'(\[{{])
      | (?<=[\w)\]}}"'])(?:[ ]{_OPERATOR}[ ]|,[ ])(?=\S)
      | (?<=["'])\.(?={_LETTER})
      | (?:\s|\\(?=\r?\n))*+
    )
    (?:{_LETTER}{{1,12}}+|</[\w:.-]++>|\S|\Z)
    """,
    re.VERBOSE,
)
_LAST_BREAK = re.compile(r"\\?\r?\n(?![^\n]*\n)[ \t]*")
_OPERAND_END = re.compile(r"""[\w)\]}"']""")
_OPERAND_START = re.compile(r"""[\w(\[{"']""")

_LOOSEST_FIRST = ("=", ":=", "", ",", "+", ".")
"""The empty string stands for space, and `+` for every other operator."""


class _Token(NamedTuple):
    joint: int
    """Where the space or the operator before it starts."""
    start: int
    end: int


def drop_words(text: str, pairs: Sequence[sdk.Pair]) -> sdk.Move[str]:
    """Any word or mark may go, and the two marks of a pair go together.

    Space only joins, and so does an operator as in `a.b` or `a = b`: it goes when either side does.
    """
    closers = {p.start: p.end - 1 for p in pairs if p.mark in ("(", "[", "{", "'", '"')}
    tokens = [
        _Token(*match.span("joint"), match.end()) for match in _TOKEN.finditer(text) if match[0]
    ]
    closing = set(closers.values())
    partners = {token.start: token for token in tokens if token.start in closing}
    following = {token.joint: token for token in tokens}

    def rebuild(kept: list[_Token]) -> str:
        kept += [partners[closers[token.start]] for token in kept if token.start in closers]
        parts: list[str] = []
        at = 0
        for token in sorted(kept):
            if token.joint == at:
                parts.append(text[at : token.end])
            else:
                joint = _joint(text, following[at], token) if parts else ""
                parts.append(joint + text[token.start : token.end])
            at = token.end
        return "".join(parts)

    return sdk.drop(
        [token for token in tokens if token.start not in closing], rebuild, name="words"
    )


def _joint(text: str, first_gone: _Token, right: _Token) -> str:
    """What should join two tokens once those between them have gone."""
    left = first_gone.joint
    if (newline := text.rfind("\n", left, right.start)) >= 0:
        match = _LAST_BREAK.search(text, max(newline - 2, left), right.start)
        assert match
        return match[0]
    if not (_OPERAND_END.match(text, left - 1) and _OPERAND_START.match(text, right.start)):
        return ""
    joint = min(text[left : first_gone.start], text[right.joint : right.start], key=_tightness)
    # Only two words need space between them.
    if not (text[left - 1].isalnum() and text[right.start].isalnum()):
        return joint.strip()
    return joint or " " * (" " in text[left : right.start])


def _tightness(joint: str) -> int:
    """Of two joints the looser stays: `a = b.c` without `b` is `a = c`. No joint comes last."""
    if not joint:
        return len(_LOOSEST_FIRST)
    mark = joint.strip()
    return _LOOSEST_FIRST.index(mark if mark in _LOOSEST_FIRST else "+")
