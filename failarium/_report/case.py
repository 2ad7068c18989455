"""The viewer: one case as one page, whose size is bounded whatever the case holds."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from failarium._model.case import Case
from failarium._model.minimization import Extent
from failarium._model.outcome import STREAMS
from failarium._report import excerpts
from failarium._report.abridge import abridged
from failarium._report.excerpts import Excerpt, Marker
from failarium._report.failure import clues_of, failure_of
from failarium._report.pages import render
from failarium._report.plot import plot
from failarium._report.timeline import Room, timeline
from failarium._traffic.imported import is_imported
from failarium._traffic.turns import turns
from failarium._util.blob import Blob
from failarium._util.to_json import to_document
from failarium._util.wording import brief, size, some

_MOST_FILES = 500
_FILE_BYTES, _ALL_FILES_BYTES = 40_000, 600_000
_OUTPUT_BYTES = 100_000
_MOST_NAMED = 40


class ShownFile(NamedTuple):
    path: str
    size: int
    text: Excerpt | None
    why_not: str
    raised: bool
    """Whether the error was raised in it."""


class Removal(NamedTuple):
    kind: str
    before: int
    after: int
    named: list[str]
    """What went, where the original is at hand."""


def page(
    case: Case,
    *,
    file: str | None = None,
    original: Case | None = None,
    download: str | None = None,
    stress_id: str | None = None,
    blame: Any = None,
) -> str:
    """The page of a case.

    Args:
        file: The name by which the reader has the case's file.
        download: Where a site keeps that file, beside the page and below the index.
        stress_id: The id of the row that leads here from a stress report, one folder up.
    """
    output = {name: case.expected.stream(name) for name in reversed(STREAMS)}
    return render(
        "case.html",
        **outline(case, original, Room(), blamed=blame and blame.turn),
        file_name=file,
        stress_id=stress_id,
        is_imported=any(is_imported(exchange.request) for exchange in case.tape),
        download=download,
        blame=blame,
        files=list(_files(case)),
        stdin=case.stdin and _file("standard input", case.stdin, _FILE_BYTES),
        output=[
            (name, blob.size, excerpts.of_blob(blob, _OUTPUT_BYTES))
            for name, blob in output.items()
            if blob.size
        ],
        spelled=lambda fault: json.dumps(to_document(fault), ensure_ascii=False),
    )


def outline(
    case: Case, original: Case | None, room: Room, blamed: int | None = None
) -> dict[str, Any]:
    """What the page and the notebook view both show."""
    forked_at = case.parent.turn if case.parent else None
    shown = timeline(case.tape, room, case, wanted=[blamed, forked_at])
    return {
        "case": case,
        "failure": failure_of(case),
        "marker": Marker(clues_of(case)),
        "turn_marker": Marker(shown.clues),
        "timeline": shown,
        "removals": _removals(case, original),
        "plot": case.minimization and plot(case.minimization.curve),
    }


def _files(case: Case) -> Iterator[ShownFile]:
    """The file that raised the error, then those that the command names, then the shallowest."""
    raised, named = case.expected.signature.where.partition(" in ")[0], set(case.command)
    ranked = sorted(case.files, key=lambda p: (p != raised, p not in named, p.count("/"), p))
    left = _ALL_FILES_BYTES
    for path in ranked[:_MOST_FILES]:
        file = _file(path, case.files.blobs[path], _FILE_BYTES * (left > 0), raised=path == raised)
        left -= min(file.size, _FILE_BYTES) if file.text else 0
        yield file


def _file(path: str, blob: Blob, most: int, *, raised: bool = False) -> ShownFile:
    why_not = "empty" if not blob.size else "not shown" if not most else ""
    why_not = why_not or "binary" * (not excerpts.is_text(blob))
    return ShownFile(
        path, blob.size, None if why_not else excerpts.of_blob(blob, most), why_not, raised
    )


def _removals(case: Case, original: Case | None) -> list[Removal]:
    if original is not None:
        before, after, named = Extent.of(original), Extent.of(case), _gone(original, case)
    elif case.minimization is not None:
        before, after, named = case.minimization.before, case.minimization.after, {}
    else:
        return []
    return [
        Removal(kind, getattr(before, kind), getattr(after, kind), named.get(kind, []))
        for kind in ("exchanges", "faults", "files", "variables")
        if getattr(before, kind)
    ]


def _gone(original: Case, case: Case) -> dict[str, list[str]]:
    def calls(of: Case) -> Counter[str]:
        return Counter(call.tool for turn in turns(abridged(of.tape)) for call in turn.calls)

    def listed(**groups: list[str]) -> list[str]:
        return [
            f"{verb} {some((brief(name) for name in names), _MOST_NAMED)}"
            for verb, names in groups.items()
            if names
        ]

    was, kept = original.files.blobs, {*case.env, *case.secrets}
    shrunk = [
        f"{path} ({size(was[path].size)} → {size(blob.size)})"
        for path, blob in case.files.blobs.items()
        if blob != was[path]
    ]
    tools = (calls(original) - calls(case)).most_common()
    return {
        "exchanges": listed(removed=[f"{tool} × {times:,}" for tool, times in tools]),
        "faults": listed(removed=[f.id for f in original.faults if f not in case.faults]),
        "files": listed(removed=[path for path in was if path not in case.files], shrank=shrunk),
        "variables": listed(
            removed=[name for name in (*original.env, *original.secrets) if name not in kept]
        ),
    }
