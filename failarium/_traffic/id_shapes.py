"""Telling an id that a program made up from an amount or a word, by how two runs wrote it."""

import os.path
import re

from failarium._redact.names import is_readable, snake_case

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

_SHORTEST_RANDOM = 6
_SHORTEST_CODE = 4
"""A shorter value would also be found, and replaced, where it means something else."""
_LONG_NUMBER = 6
_NAMES_AN_ID = re.compile(
    r"(?:^|_)(?:[gu]uid|[pt]?ids?|key|token|nonce|ref|reference|handle"
    r"|ticket|session|thread|process|port)$"
)
_NAMES_AN_AMOUNT = re.compile(
    r"amount|balance|bytes|cents|cost|count|fee|limit|price|qty|quantity|score|size|sum|total|value"
)
_UNLIKE_A_WORD = re.compile(r"[^aeiouy]{4}|q[^u]|[jvxz][^aeiouyjvxzcpt]", re.IGNORECASE)
_NOT_ALPHANUMERIC = re.compile(r"([^A-Za-z0-9]+)")


def core(was: str, now: str) -> tuple[str, str]:
    """Two values without the whole parts that they begin and end with alike, such as "cart_"."""
    parts = [_NOT_ALPHANUMERIC.split(value) for value in (was, now)]
    for _ in ("from the start", "from the end"):
        shared = len(os.path.commonprefix(parts))  # noqa: RUF071
        parts = [each[shared:][::-1] for each in parts]
    return "".join(parts[0]), "".join(parts[1])


def look_random(was: str, now: str) -> bool:
    """Whether both were drawn by one generator. One of them may read as a word by chance."""
    if min(len(was), len(now)) < _SHORTEST_RANDOM or abs(len(was) - len(now)) > 2:
        return False
    return any(re.search("[A-Za-z]", value) and not is_readable(value) for value in (was, now))


def is_named_an_id(name: str) -> bool:
    return _NAMES_AN_ID.search(snake_case(name)) is not None


def look_like_codes(was: str, now: str, names: list[str]) -> bool:
    """Whether both are such as "T-4821" or 482913. `names` are the words that label them.

    An amount looks much the same, so this is only for values that are known to be used as ids.
    """
    names = list(map(snake_case, names))
    if min(len(was), len(now)) < _SHORTEST_CODE or any(map(_NAMES_AN_AMOUNT.search, names)):
        return False
    if len(was) == len(now) >= _SHORTEST_RANDOM and (was + now).isalpha():
        return any(map(_UNLIKE_A_WORD.search, (was, now)))
    if not all(re.search(r"\d|\w-\w", value) for value in (was, now)):
        return False
    if any(map(is_named_an_id, names)):
        return True
    shape = rf"[A-Za-z][\w-]*|\d{{{_LONG_NUMBER},}}"
    return all(re.fullmatch(shape, value) and re.search(r"\d{3}", value) for value in (was, now))
