"""Search: find cases in a folder, and group those that have the same failure."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from failarium import _archive
from failarium._archive import reader
from failarium._archive.bundle import sealed
from failarium._report import progress
from failarium._report.failure import failure_of
from failarium._report.told import told_turns
from failarium._util import limits
from failarium._util.errors import FailariumError, invalid
from failarium._util.public import public
from failarium._util.to_json import Result
from failarium._util.validators import check_count
from failarium._util.wording import brief, count, safe
from failarium._workflows.registry import search_text
from failarium._workflows.registry.index import Index, Row

_MOST_TERMS = 100


@public
@attrs.frozen(kw_only=True)
class FoundCase:
    """One case that a search found. `Archive.read(found.path)` opens it."""

    path: Path
    case_id: str
    name: str
    bytes: int
    """The size of its file."""
    minimized: bool


@public
@attrs.frozen(kw_only=True)
class DuplicateCases:
    """The cases that a search found with the same failure."""

    failure: str
    count: int
    cases: tuple[FoundCase, ...] = attrs.field(repr=lambda cases: f"({cases[0]!r}, ...)")
    """The smallest first."""


@public
@attrs.frozen(kw_only=True, repr=False)
class SearchResult(Result):
    """What a search found. Its counts are of all matches, whatever `limit` left out."""

    query: str
    groups: tuple[DuplicateCases, ...]
    """The commonest failure first."""
    count: int
    failures: int
    searched: int
    sealed: int
    """How many sealed cases the folder has. They are never opened."""
    problems: tuple[str, ...]
    """Why each file that could not be read was passed over."""

    def __repr__(self) -> str:
        found = f"{self.count:,} of {count(self.searched, 'case')}"
        found += f", {count(self.failures, 'failure')}"
        return f"<SearchResult for {brief(self.query, 60)!r}: {found}>"


def search_cases(
    query: str,
    folder: str | os.PathLike[str] = ".",
    *,
    recursive: bool = False,
    limit: int | None = None,
    on_case: Callable[[Path, int], object] | None = None,
) -> SearchResult:
    """Find the cases in `folder` that have every word of `query`. Nothing is run.

    Only files that are new or changed since the last search are read.

    Args:
        query: Words and "quoted phrases", matched anywhere and in any letter case. Put `failure:`,
            `output:`, `prompt:`, `answer:`, `argument:`, `result:`, `tool:`, `model:`, `fault:`,
            `name:` or `id:` before one to look only there. `tool=refund` asks for exactly that
            name. An empty query finds every case.
        recursive: Look in subfolders too.
        limit: List at most this many failures, and this many cases of each.
        on_case: Called with the path of each file that has to be read, and the number to come.
    """
    if not isinstance(query, str):
        raise invalid(f"a query is text, not {query!r:.60}; the folder comes second")
    check_count("limit", limit)
    limits.check("the query", len(terms := list(search_text.terms(query))), _MOST_TERMS, "words")
    home = Path(folder)
    names = list(_archive.names(home, recursive=recursive))
    with progress.or_shown(on_case, progress.reading_line) as tell:

        def describe(name: str, left: int) -> Row:
            if tell:
                tell(home / name, left)
            return _row(home / name, name)

        index = Index(
            folder=home, recursive=recursive, fields=search_text.FIELDS, describe=describe
        )
        rows = index.search(names, terms)
    found = [(name, *json.loads(summary)) for name, kind, summary in rows if kind == "case"]
    groups = search_text.grouped(found, lambda case: case[1], lambda case: (case[2], case[0]))
    return SearchResult(
        query=query,
        groups=tuple(_duplicates(home, *group, limit) for group in groups[:limit]),
        count=len(found),
        failures=len(groups),
        searched=len(names) - len(rows) + len(found),
        sealed=sum(kind == "sealed" for _, kind, _ in rows),
        problems=tuple(sorted(why for _, kind, why in rows if kind in ("invalid", "unread"))),
    )


def _row(path: Path, name: str) -> Row:
    if sealed.is_sealed(path):
        return "sealed", "", {}
    try:
        with reader.opened(path) as file:  # `Archive.read` would open one that was just sealed.
            case, size = reader.read(file, name), os.fstat(file.fileno()).st_size
        texts = search_text.texts(case, told_turns(case.tape)[0], name)
    except FailariumError as error:
        lasting = error.code in ("format_error", "integrity_error", "limit_exceeded")
        return "invalid" if lasting else "unread", safe(str(error)), {}
    summary = [str(failure_of(case)), size, case.id, case.name, case.minimization is not None]
    return "case", json.dumps(summary), texts


def _duplicates(home: Path, failure: str, cases: list[Any], limit: int | None) -> DuplicateCases:
    listed = (
        FoundCase(path=home / file, case_id=case_id, name=name, bytes=size, minimized=minimized)
        for file, _, size, case_id, name, minimized in cases[:limit]
    )
    return DuplicateCases(failure=failure, count=len(cases), cases=tuple(listed))
