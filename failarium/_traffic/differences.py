"""How two requests differ, and which differences any two runs of one program would show."""

import json
import os.path
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from failarium._model.calls import Difference
from failarium._redact.secrets import PREFIX

FieldChange = tuple[str, Any, Any]
"""A path, the recorded value and the value sent."""

ABSENT = object()
_CONTEXT, _EXCERPT = 20, 80

_PLACES = (
    r"(?:<FAILARIUM_\w+>|/tmp|/private/tmp|(?:/private)?/var/folders/[\w+-]+/[\w+-]+/T)"
    r"(?:/tmp[\w.-]{6,}|/[\w.-]*[-_.](?=[a-zA-Z_]*\d)\w{6,})+",
    r"(?:localhost|127\.0\.0\.1):\d+",
    re.escape(PREFIX) + r"[\w-]+",
)
_DAY, _MONTH = "Mon|Tue|Wed|Thu|Fri|Sat|Sun", "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_MOMENTS_AND_IDS = (
    r"(?:<FAILARIUM_TEMP>|/tmp|(?:/private)?/var/folders)/[\w./+-]*",
    r"(?i:\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b)",
    r"(?<![0-9A-Za-z])[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}\b",
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?",
    r"\b\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M)?",
    rf"\b(?:{_DAY})[a-z]*,? (?:\d\d? (?:{_MONTH})[a-z]*|(?:{_MONTH})[a-z]* +\d\d?)",
    r"\b[12]\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?\b",
    r"(?<= at )0x[0-9a-f]{6,}",
)
_FOR_TOOLS = re.compile("|".join(_PLACES))
_FOR_MODELS = re.compile("|".join(_MOMENTS_AND_IDS + _PLACES))


def changes(recorded: Any, sent: Any, path: str = "") -> Iterator[FieldChange]:
    """Each innermost field in which two JSON values differ."""
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for name in {**recorded, **sent}:
            inner = f"{path}.{name}" if path else name
            yield from changes(recorded.get(name, ABSENT), sent.get(name, ABSENT), inner)
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index in range(max(len(recorded), len(sent))):
            was, now = (side[index] if index < len(side) else ABSENT for side in (recorded, sent))
            yield from changes(was, now, f"{path}[{index}]")
    elif recorded != sent or isinstance(recorded, bool) != isinstance(sent, bool):
        yield path, recorded, sent


def is_volatile(change: FieldChange, *, model: bool) -> bool:
    """Whether only a temporary path or a local port changed or, for a model, a time or a UUID.

    A tool gets less leeway: to it, another UUID or date is usually another question.
    """
    _, recorded, sent = change
    if not all(type(value) in (str, int, float) for value in (recorded, sent)):
        return False
    pattern = _FOR_MODELS if model else _FOR_TOOLS
    same_type = isinstance(recorded, str) == isinstance(sent, str)
    return same_type and pattern.sub("\0", str(recorded)) == pattern.sub("\0", str(sent))


def without_volatile(text: str) -> str:
    """`text` without the times, ids and places that a request to a model may differ in."""
    return _FOR_MODELS.sub("", text)


def drift(found: Iterable[FieldChange]) -> int:
    """How many times, ids and places differ in these volatile changes."""
    values = ([_FOR_MODELS.findall(str(value)) for value in change[1:]] for change in found)
    return sum(was != now for pair in values for was, now in zip_longest(*pair))


def distance(recorded: Any, sent: Any) -> int:
    """How many words one of two values has and the other lacks, volatile ones aside."""
    was, now = (
        Counter(re.findall(r"\w+", without_volatile(_text(value)))) for value in (recorded, sent)
    )
    return (was - now).total() + (now - was).total()


def report(change: FieldChange) -> Difference:
    path, *values = change
    texts = [None if value is ABSENT else _text(value) for value in values]
    start = max(len(os.path.commonprefix([text or "" for text in texts])) - _CONTEXT, 0)  # noqa: RUF071
    recorded, sent = (text and _excerpt(text, start) for text in texts)
    return Difference(path=path, recorded=recorded, sent=sent)


def _text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text.encode(errors="backslashreplace").decode()


def _excerpt(text: str, start: int) -> str:
    return "..." * (start > 0) + text[start:][:_EXCERPT] + "..." * (len(text) > start + _EXCERPT)
