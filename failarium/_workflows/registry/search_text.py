"""What a search knows of a case. The index and the site hold the same, and read a query alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any, TypeVar

from failarium._archive import SUFFIX
from failarium._model.case import Case
from failarium._model.outcome import STREAMS
from failarium._model.signature import ROOT
from failarium._report import excerpts
from failarium._report.failure import failure_of
from failarium._report.told import ToldTurn
from failarium._util.wording import safe
from failarium.sdk._frames import load_json

T = TypeVar("T")

FIELDS = (
    "failure",
    "name",
    "tool",
    "model",
    "fault",
    "output",
    "prompt",
    "answer",
    "argument",
    "result",
    "id",
)
QUOTES = "\"'`“”‘’"
TERM = rf"""(?:({"|".join(FIELDS)})(:|(?<=tool)=)\s*)?(?:["“]([^"”]*)["”]|'([^']*)'(?!\S)|(\S+))"""
"""A word or a quoted phrase, after any field's name. JavaScript reads this pattern too.

After `tool=`, it must be a whole line of that field, which is one tool's name.
"""
_ROLES = {
    "prompt": ("system", "user"),
    "answer": ("model",),
    "argument": ("call",),
    "result": ("result", "error", "response"),
}

SHORTEST_ID = 8
"""A shorter word, such as 429, is in some ids by chance, so it needs `id:` to be sought there."""

OUTPUT_BYTES = 32_000
"""Of each stream: half from its start, and half from its end."""
_LONGEST = 8000


def terms(query: str) -> Iterator[tuple[Sequence[str], str]]:
    """Each text that a case must have, after the fields in any of which it may be."""
    for field, sign, *spellings in re.findall(TERM, query.lower()):
        text = safe("".join(spellings).strip(f"{QUOTES} ")).removesuffix(SUFFIX)
        text = f"\n{text}\n" if sign == "=" else text
        yield [field] if field else FIELDS if len(text) >= SHORTEST_ID else FIELDS[:-1], text


def what_was_sought(query: str) -> str:
    """The query as it was understood, for a search that found nothing."""

    def described(fields: Sequence[str], text: str) -> str:
        exactly = "exactly " * text.startswith("\n")
        return f'{exactly}"{text.strip()}" in {fields[0] if len(fields) == 1 else "any field"}'

    return " and ".join(starmap(described, terms(query))) or "every case"


def texts(
    case: Case, told: Sequence[ToldTurn], file: str = "", output_bytes: int = OUTPUT_BYTES
) -> dict[str, str]:
    """The text of each field, in lower case, with a line break at each end."""
    meanings = [turn.meaning for turn in told if turn.meaning]
    said = [line for turn in told for line in turn.lines]
    ends = [excerpts.of_blob(case.expected.stream(name), output_bytes) for name in STREAMS]
    signature = case.expected.signature
    lines = {
        "failure": [str(failure_of(case)), str(signature) if signature.exit_code != 0 else ""],
        "name": [file.removesuffix(SUFFIX), case.name, case.description],
        "tool": [call.tool for turn in told for call in turn.calls],
        "model": [meaning.route for meaning in meanings if meaning.kind == "model"],
        "fault": [fault.id for fault in case.faults],
        "output": [text.replace(ROOT, "") for end in ends for text in (end.head, end.tail)],
        "id": [case.id],
        **{
            field: [_legible(line.text) for line in said if line.role in of]
            for field, of in _ROLES.items()
        },
    }

    def joined(field: str) -> str:
        text = "\n".join(dict.fromkeys(filter(None, lines[field])))
        if field in _ROLES:
            ends = excerpts.of_value(text, 2 * output_bytes)
            text = f"{ends.head}\n{ends.tail}"
        elif field != "output":
            text = text[:_LONGEST]
        return f"\n{safe(text).lower()}\n"

    return {field: joined(field) for field in FIELDS}


def _legible(text: str) -> str:
    """JSON is often written with escapes for all but ASCII, and nobody searches for those."""
    return excerpts.as_text(load_json(text, text)) if "\\u" in text else text


def grouped(
    cases: Iterable[T], failure: Callable[[T], str], order: Callable[[T], Any]
) -> list[tuple[str, list[T]]]:
    """The duplicates of each failure, the commonest failure first."""
    groups = defaultdict(list)
    for case in sorted(cases, key=order):
        groups[failure(case)].append(case)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
