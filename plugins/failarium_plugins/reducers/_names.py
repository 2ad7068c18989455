"""The names in a text, which the engine shortens everywhere at once."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Han. They put no space between words, so each character counts as one."""

_LETTER = rf"[^\W{UNSPACED}]"

# In `\nname`, the first letter belongs to the escape.
_START = rf"(?:(?<=\\[nrt])|(?<!{_LETTER})(?<!\\))"

NAME = re.compile(rf"{_START}{_LETTER}++")

# What is left of `eu-west`, `app.log` or `Order Total` once one word of it, or both, is a letter.
_JOINED = rf"{_LETTER}[-./:]{_LETTER}++|{_LETTER}++[-./:]{_LETTER}|{_LETTER} {_LETTER}"
_TWO_WORDS = re.compile(rf"{_START}(?=({_JOINED})(?!{_LETTER}))")


def names(text: str) -> list[str]:
    """Each use of a word, and of two words that may be one name."""
    return NAME.findall(text) + _TWO_WORDS.findall(text)


def renamed(text: str, new: Mapping[str, str]) -> str:
    """`text` with new names. A name that is only a piece of a longer word stays."""
    if not new:
        return text
    any_of = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    return re.sub(rf"{_START}(?:{any_of})(?!{_LETTER})", lambda match: new[match[0]], text)


def renamed_keys(mapping: Mapping[str, T], rename: Callable[[str], str]) -> Mapping[str, T]:
    """`mapping` with new keys, or as it is if two of them would become one."""
    changed = {rename(key): value for key, value in mapping.items()}
    return changed if len(changed) == len(mapping) else mapping
