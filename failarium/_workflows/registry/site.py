"""Site: publish a folder of cases as static pages, and hold back what looks sensitive."""

import hashlib
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import attrs

from failarium._archive import SUFFIX, find, reader, writer
from failarium._archive.bundle import sealed
from failarium._cases.walk import CasePart
from failarium._model.case import Case
from failarium._report import progress
from failarium._report.case import page
from failarium._report.failure import Failure, failure_of
from failarium._report.pages import render
from failarium._report.told import told_turns
from failarium._util import atomic, cancel, validators
from failarium._util.errors import FailariumError, invalid
from failarium._util.public import public
from failarium._util.to_json import Result
from failarium._util.wording import count, some
from failarium._workflows.registry import search_text
from failarium._workflows.share.contents import Survey
from failarium._workflows.share.findings import DETECTORS, KINDS, Finding, Scanner

_INDEX, _SPECIMENS, _NO_JEKYLL = _OWN = "index.html", "specimens", ".nojekyll"
_SEARCHED_BYTES, _LEAST_BYTES = 8_000_000, 1000
"""The output that the index page holds for all cases together, and at least for each stream."""
_WORDS_IN_A_NAME = 6


@public
@attrs.frozen(kw_only=True)
class HeldCase:
    """A file that was kept off the site, and why."""

    path: Path
    reason: str
    findings: tuple[Finding, ...] = ()
    """What looks like a secret or personal data. With none, the file could not be read."""


@public
@attrs.frozen(kw_only=True, repr=False)
class Site(Result):
    """The result of `build_site`."""

    path: Path
    published: tuple[Path, ...]
    """The cases that have a page and a download."""
    sealed: tuple[Path, ...]
    """The sealed cases. They get a download, still sealed, and no page."""
    held: tuple[HeldCase, ...]

    def __repr__(self) -> str:
        others = f"{len(self.sealed):,} sealed, {len(self.held):,} held back"
        return f"<Site at {self.path}: {count(len(self.published), 'case')}, {others}>"


class _Listed(NamedTuple):
    """A case's line on the index page."""

    stem: str
    name: str
    failure: Failure
    about: str
    minimized: bool
    bytes: int
    saved_as: str
    """The name under which a browser saves its download."""
    texts: Mapping[str, str]


def build_site(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    title: str = "Cases",
    recursive: bool = False,
    allow: Iterable[str] = (),
    force: bool = False,
    on_case: Callable[[Path, int], object] | None = None,
) -> Site:
    """Write a static, searchable registry of the cases in `folder`. Nothing is run or uploaded.

    A case in which `share` would find a secret or personal data is held back.

    Args:
        recursive: Look in subfolders too.
        allow: Ids or kinds of the findings that may be published, such as "email".
        force: Replace `out` if it is an earlier site. No other folder is ever replaced.
        on_case: Called with the path of each file before it is read, and the number still to come.
    """
    site, allowed = Path(out), _allowed(allow)
    inside = site.resolve() / _SPECIMENS
    if Path(folder).resolve().is_relative_to(inside):
        raise FailariumError(f"{folder} is inside {out}; name another", code="conflict_error")
    paths = [p for p in find(Path(folder), recursive=recursive) if p.parent.resolve() != inside]
    earlier = site.is_dir() and {entry.name for entry in site.iterdir()} == set(_OWN)
    if earlier and not force:
        message = f"{out} already holds a site; replace it with --force (force=True)"
        raise FailariumError(message, code="conflict_error")
    share = min(
        max(_SEARCHED_BYTES // (2 * len(paths) or 1), _LEAST_BYTES), search_text.OUTPUT_BYTES
    )
    with (
        atomic.new_folder(site, force=earlier) as draft,
        progress.or_shown(on_case, progress.reading_line) as tell,
    ):
        builder = _Builder(draft, allowed, share)
        for number, path in enumerate(paths, 1):
            cancel.check()
            if tell:
                tell(path, len(paths) - number)
            builder.add(path)
        builder.finish(title)
    return Site(
        path=site.absolute(),
        published=tuple(builder.published),
        sealed=tuple(builder.sealed),
        held=tuple(builder.held),
    )


def _allowed(allow: Iterable[str]) -> set[str]:
    for word in (words := validators.texts(allow)):
        if word not in KINDS and str(word).rpartition("-")[0] not in KINDS:
            raise invalid(f"cannot allow {word!r}: give a finding's id, or one of {some(KINDS)}")
    return set(words)


class _Builder:
    """No name in the site comes from a case: its files are named by hashes."""

    def __init__(self, draft: Path, allowed: set[str], output_bytes: int) -> None:
        self._draft, self._allowed, self._output_bytes = draft, allowed, output_bytes
        self._listed: dict[str, _Listed] = {}
        self.published: list[Path] = []
        self.sealed: dict[Path, tuple[str, str, int]] = {}
        self.held: list[HeldCase] = []
        (draft / _SPECIMENS).mkdir()

    def add(self, path: Path) -> None:
        try:
            is_sealed = sealed.is_sealed(path)
            with reader.opened(path) as file:
                case = None if is_sealed else reader.read(file, str(path))
            if held := self._held(path, case):
                self.held.append(held)
            elif case is None:
                self._add_sealed(path)
            else:
                self._add_case(case)
                self.published.append(path)
        except FailariumError as error:
            self.held.append(HeldCase(path=path, reason=str(error)))

    def finish(self, title: str) -> None:
        groups = search_text.grouped(
            self._listed.values(), lambda case: str(case.failure), lambda c: (c.bytes, c.stem)
        )
        texts = [list(case.texts.values()) for _, cases in groups for case in cases]
        index = render(
            "site.html",
            title=title,
            groups=groups,
            sealed=list(self.sealed.values()),
            output_bytes=self._output_bytes,
            search={
                "term": search_text.TERM,
                "quotes": search_text.QUOTES,
                "fields": search_text.FIELDS,
                "shortestId": search_text.SHORTEST_ID,
                "cases": texts,
            },
        )
        (self._draft / _INDEX).write_bytes(index.encode())
        (self._draft / _NO_JEKYLL).touch()
        # A site is for others to read, so it gets the user's usual mode, not an owner-only one.
        shutil.copymode(self._draft / _SPECIMENS, self._draft)

    def _held(self, path: Path, case: Case | None) -> HeldCase | None:
        scanner = Scanner(DETECTORS, {})
        if case is None:
            scanner.text(path.name, CasePart("name"))
        else:
            Survey(case, scanner)
            scanner.search_traffic(case.tape)
        places: defaultdict[Finding, list[str]] = defaultdict(list)
        for part, found in scanner.findings.items():
            for finding in found:
                places[finding].append(str(part))
        if case is not None:
            # The download has all of the manifest, even fields that this release does not know.
            # Many a version looks like an address, and the survey has seen the machine.
            scanner.findings.clear()
            rest = {**case._manifest(), "capture": {**case._manifest()["capture"], "machine": None}}
            scanner.text(json.dumps(rest, ensure_ascii=False), CasePart("name"))
            for finding in scanner.findings[CasePart("name")] - places.keys():
                places[finding].append("the manifest")
        findings = sorted(f for f in places if self._allowed.isdisjoint([f.kind, f.id]))
        reason = some((f"{f.id} ({f.masked}) in {some(places[f], 2)}" for f in findings), 5)
        return HeldCase(path=path, reason=reason, findings=tuple(findings)) if findings else None

    def _add_sealed(self, path: Path) -> None:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        link = f"{_SPECIMENS}/sealed-{digest[:20]}{path.suffix}"
        shutil.copyfile(path, self._draft / link)
        self.sealed[path] = path.name, link, path.stat().st_size

    def _add_case(self, case: Case) -> None:
        if (stem := f"{_SPECIMENS}/{case.id[:20]}") in self._listed:
            return
        download = self._draft / f"{stem}{SUFFIX}"
        told, _ = told_turns(case.tape)
        words = re.findall(r"[A-Za-z0-9]+", case.name)[:_WORDS_IN_A_NAME]
        saved_as = f"{'-'.join([*(word[:20] for word in words), case.id[:8]])}{SUFFIX}"
        html = page(case, file=saved_as, download=download.name)
        (self._draft / f"{stem}.html").write_bytes(html.encode())
        with download.open("wb") as file:
            writer.write(case, file)  # Anew, since a ZIP can carry bytes that no reader looks at.
        held = {"turn": told, "fault": case.faults, "file": case.files}
        self._listed[stem] = _Listed(
            stem=stem,
            name=case.name,
            failure=failure_of(case),
            about=", ".join(count(len(items), noun) for noun, items in held.items() if items),
            minimized=case.minimization is not None,
            bytes=download.stat().st_size,
            saved_as=saved_as,
            texts=search_text.texts(case, told, "", self._output_bytes),
        )
