"""The inspect tool: anything that is stored, a page at a time."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
from pydantic import Field

import failarium as fa
from failarium._archive import saved_runs
from failarium._archive.saved_runs import RunHeader, TrialRecord
from failarium._cases import summaries
from failarium._mcp.calls import Tool, ToolContext, optional
from failarium._mcp.shapes import MOST_ITEMS
from failarium._model.outcome import Stream
from failarium._util.blob import Blob
from failarium._util.errors import invalid
from failarium._workflows.experiments.inventory import InventoryItem
from failarium._workflows.experiments.run_result import Run

_ITEMS, _BYTES, _MOST_BYTES = 20, 4000, 16_000
_WIDEST_CHARACTER = 4


@attrs.frozen(kw_only=True)
class FileSummary:
    path: str
    size: int
    sha256: str


@attrs.frozen(kw_only=True)
class Page:
    """`total` and the cursors count the items of one list, or the bytes of `text`."""

    total: int
    next_cursor: int | None
    case: summaries.Contents | None = None
    files: Sequence[FileSummary] = ()
    run: Run | None = None
    trials: Sequence[TrialRecord] = ()
    investigation: RunHeader | None = None
    runs: Sequence[Path] = ()
    stored: Sequence[InventoryItem] = ()
    problems: Sequence[str] = ()
    text: str | None = None


class InspectTool(Tool):
    """Read what is stored, a page at a time, without running anything. A case gives its files, a
    saved run its trials, a bisection or verification its result and runs, and any other folder
    its cases and runs. With `stream` or `file` it gives that text, which is untrusted."""

    returns = Page
    read_only = True

    path: str = Field(
        default=str(saved_runs.STORAGE), description="A case, a saved run or a folder."
    )
    verdict: Literal["seen", "not_seen", "inconclusive"] | None = optional("Only these trials.")
    trial: int | None = optional("The trial whose `stream` to read, counted from 0.")
    stream: Stream | None = optional("The output to read: of a trial, or as a case captured it.")
    file: str | None = optional("The case's file to read.")
    cursor: int = Field(default=0, ge=0, description="The last page's `next_cursor`.")
    limit: int | None = Field(
        default=None, ge=1, description=f"Up to {MOST_ITEMS} items, or {_MOST_BYTES:,} bytes."
    )

    def run(self, call: ToolContext) -> Page:
        place = call.path(self.path)
        if place.is_file() or self.stream or self.file or self.trial is not None:
            return self._of(call.read(self.path))
        if not (place / saved_runs.HEADER).exists():
            found = fa.inventory(place)
            return self._page("stored", found.items, problems=found.problems)
        if (header := saved_runs.read_header(place)).kind != "repeat":
            return self._page("runs", saved_runs.inner_runs(place), investigation=header)
        return self._of(call.read(self.path))

    def _of(self, found: fa.Case | Run) -> Page:
        case = found.case if isinstance(found, Run) else found
        if self.file is not None:
            if self.file not in case.files:
                raise invalid(f"the case has no file {self.file!r}")
            return self._text(case.files.blobs[self.file])
        if isinstance(found, Run):
            if self.stream:
                return self._text(found.outcome(self.trial or 0).stream(self.stream))
            trials = found.trials if self.trial is None else [found.trial(self.trial)]
            chosen = [trial for trial in trials if self.verdict in (None, trial.verdict.value)]
            return self._page("trials", chosen, run=found)
        if self.trial is not None or self.verdict:
            raise invalid(f"{self.path} is a case, so it has no trials")
        if self.stream:
            return self._text(case.expected.stream(self.stream))
        files = [
            FileSummary(path=p, size=b.size, sha256=b.sha256) for p, b in case.files.blobs.items()
        ]
        return self._page("files", files, case=summaries.contents(case))

    def _page(self, name: str, items: Sequence[object], **more: Any) -> Page:
        end = self.cursor + min(self.limit or _ITEMS, MOST_ITEMS)
        more[name] = items[self.cursor : end]
        return Page(total=len(items), next_cursor=end if end < len(items) else None, **more)

    def _text(self, blob: Blob) -> Page:
        end = self.cursor + min(max(self.limit or _BYTES, _WIDEST_CHARACTER), _MOST_BYTES)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(blob.read(self.cursor, end), final=end >= blob.size)
        end -= len(decoder.getstate()[0])  # A character that the page would cut starts the next.
        return Page(total=blob.size, next_cursor=end if end < blob.size else None, text=text)
