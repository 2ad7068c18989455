"""How a derived plan spells its ids and its JSONPaths."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any

HASH_DIGITS = 12
_FIELD = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}[0-9]?")
"""A key that looks like part of a schema. Any other may be data, which a plan must not quote."""


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:120] or "tool"


def unused(id: str, taken: Collection[str]) -> str:
    spellings = (f"{id}-{number}" if number > 1 else id for number in count(1))
    return next(spelling for spelling in spellings if spelling not in taken)


def fields(root: Any, depth: int) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each named field and its value, outermost first. An array has its first item read."""
    queue: list[tuple[tuple[Any, ...], Any]] = [((), root)]
    for path, value in queue:
        if path and isinstance(path[-1], str):
            yield path, value
        if len(path) < depth and isinstance(value, dict):
            queue += [((*path, key), item) for key, item in value.items() if _FIELD.fullmatch(key)]
        elif len(path) < depth and isinstance(value, list) and value:
            queue.append(((*path, 0), value[0]))


def json_path(steps: Sequence[str | int]) -> str:
    return "$" + "".join(f".{s}" if str(s).isidentifier() else f"[{s!r}]" for s in steps)
