"""What a search knows of a case. The index and the site hold the same, and read a query alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from failarium._archive import SUFFIX
from failarium._model.case import Case
from failarium._model.outcome import STREAMS
from failarium._model.signature import ROOT
from failarium._report import excerpts
from failarium._report.abridge import abridged
from failarium._report.failure import failure_of
from failarium._traffic.interpret import interpreter
from failarium._util.wording import safe

T = TypeVar("T")

FIELDS = ("failure", "name", "tool", "model", "fault", "output", "id")
TERM = rf'(?:({"|".join(FIELDS)}):)?(?:"([^"]*)"|(\S+))'
"""A word or a quoted phrase, after any field's name. JavaScript reads this pattern too."""

SHORTEST_ID = 8
"""A shorter word, such as 429, is in some ids by chance, so it needs `id:` to be sought there."""

OUTPUT_BYTES = 32_000
"""Of each stream: half from its start, and half from its end."""
_LONGEST = 8000


def terms(query: str) -> Iterator[tuple[Sequence[str], str]]:
    """Each text that a case must have, after the fields in any of which it may be."""
    for field, phrase, word in re.findall(TERM, query.lower()):
        text = safe(phrase or word).removesuffix(SUFFIX)
        yield [field] if field else FIELDS if len(text) >= SHORTEST_ID else FIELDS[:-1], text


def texts(case: Case, file: str = "", output_bytes: int = OUTPUT_BYTES) -> dict[str, str]:
    """The text of each field, in lower case."""
    tape = abridged(case.tape)
    meanings = list(filter(None, map(interpreter(tape).meaning, tape)))
    ends = [excerpts.of_blob(case.expected.stream(name), output_bytes) for name in STREAMS]
    signature = case.expected.signature
    lines = {
        "failure": [str(failure_of(case)), str(signature) if signature.exit_code != 0 else ""],
        "name": [file.removesuffix(SUFFIX), case.name, case.description],
        "tool": [call.name for meaning in meanings for call in meaning.calls],
        "model": [meaning.route for meaning in meanings if meaning.kind == "model"],
        "fault": [fault.id for fault in case.faults],
        "output": [text.replace(ROOT, "") for end in ends for text in (end.head, end.tail)],
        "id": [case.id],
    }

    def joined(field: str) -> str:
        text = "\n".join(dict.fromkeys(filter(None, lines[field])))
        return safe(text if field == "output" else text[:_LONGEST]).lower()

    return {field: joined(field) for field in FIELDS}


def grouped(
    cases: Iterable[T], failure: Callable[[T], str], order: Callable[[T], Any]
) -> list[tuple[str, list[T]]]:
    """The duplicates of each failure, the commonest failure first."""
    groups = defaultdict(list)
    for case in sorted(cases, key=order):
        groups[failure(case)].append(case)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
