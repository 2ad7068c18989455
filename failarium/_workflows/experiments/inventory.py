"""Inventory: what is stored, how large it is, and what refers to what."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

from failarium._archive import SUFFIX, reader, saved_runs
from failarium._archive.bundle import sealed
from failarium._util import cancel, limits
from failarium._util.errors import FailariumError, invalid
from failarium._util.public import public
from failarium._util.to_json import Result
from failarium._util.validators import check_count

_MOST_ENTRIES = 1_000_000
_METADATA_BYTES = 96 * limits.MIB


@public
@attrs.frozen(kw_only=True)
class InventoryItem:
    """A saved run with all that is inside it, a case, or a file that is neither."""

    path: str
    kind: saved_runs.RunKind | Literal["case", "sealed", "unknown"]
    bytes: int
    files: int
    status: saved_runs.RunStatus | None = None
    case_id: str | None = None
    refers_to: tuple[str, ...] = ()
    """The baseline that a verification rests on, and the files of the case that was run."""
    referred_by: tuple[str, ...] = ()


@public
@attrs.frozen(kw_only=True, repr=False)
class Inventory(Result):
    """The result of `inventory`. Unless `complete` is true, every total is a lower bound."""

    path: Path
    items: tuple[InventoryItem, ...]
    complete: bool
    problems: tuple[str, ...]
    max_bytes: int | None

    @property
    def bytes(self) -> int:
        return sum(item.bytes for item in self.items)

    @property
    def files(self) -> int:
        return sum(item.files for item in self.items)

    @property
    def budget(self) -> Literal["within", "over", "unknown"] | None:
        if self.max_bytes is None:
            return None
        return "over" if self.bytes > self.max_bytes else "within" if self.complete else "unknown"

    def __repr__(self) -> str:
        return f"<Inventory of {self.path}: {len(self.items):,} items, {self.bytes:,} bytes>"


def inventory(
    folder: str | os.PathLike[str] = saved_runs.STORAGE,
    *,
    max_entries: int = 20_000,
    max_bytes: int | None = None,
) -> Inventory:
    """List the saved runs and cases in `folder`, with their sizes. Links are not followed.

    Args:
        max_entries: How many files and folders to look at, at most.
        max_bytes: A budget to hold the total against.
    """
    check_count("max_entries", max_entries, most=_MOST_ENTRIES)
    check_count("max_bytes", max_bytes, least=0)
    home, scan = Path(folder).absolute(), _StorageScan(max_entries)
    if not home.is_dir() and (home.name != saved_runs.STORAGE.name or os.path.lexists(home)):
        raise invalid(f"{folder} is not a folder")
    items = _linked(list(scan.items(home, ".", 0)) if home.is_dir() else [])
    gone = [
        f"{item.path} rests on {place}, which is no longer there"
        for item in items
        for place in item.refers_to
        if not os.path.lexists(home / place)
    ]
    return Inventory(
        path=home,
        items=tuple(items),
        complete=not scan.problems,
        problems=(*scan.problems, *gone),
        max_bytes=max_bytes,
    )


class _StorageScan:
    def __init__(self, most: int) -> None:
        self._most, self._entries, self._metadata = most, 0, 0
        self.problems: dict[str, None] = {}

    def items(self, folder: Path, path: str, depth: int) -> Iterator[InventoryItem]:
        entries = self._list(folder, depth)
        if header := next((entry for entry in entries if entry.name == saved_runs.HEADER), None):
            sizes = list(self._sizes(entries, depth))
            item = InventoryItem(path=path, kind="unknown", bytes=sum(sizes), files=len(sizes))
            yield self._described(item, header)
            return
        for entry in entries:
            inner = os.path.normpath(f"{path}/{entry.name}")
            if entry.is_dir(follow_symlinks=False):
                yield from self.items(Path(entry.path), inner, depth + 1)
            elif inner != ".gitignore":
                size = sum(self._sizes([entry], depth))
                yield self._described(
                    InventoryItem(path=inner, kind="unknown", bytes=size, files=1), entry
                )

    def _described(self, item: InventoryItem, entry: os.DirEntry[str]) -> InventoryItem:
        """`item` with what its header or manifest says of it."""
        file, is_run = Path(entry.path), entry.name == saved_runs.HEADER
        if not entry.is_file(follow_symlinks=False):
            return item
        if file.suffix in (SUFFIX, *sealed.SUFFIXES) and sealed.is_sealed(file):
            return attrs.evolve(item, kind="sealed")
        if not (is_run or file.suffix == SUFFIX):
            return item
        self._metadata += min(sum(self._sizes([entry], 0)), limits.MANIFEST_BYTES)
        if self._metadata > _METADATA_BYTES:
            self.problems[f"it read its limit of {_METADATA_BYTES:,} bytes of metadata"] = None
            return item
        try:
            if not is_run:
                with reader.opened(file) as opened:
                    case_id = reader.claimed_id(opened, item.path)
                return attrs.evolve(item, kind="case", case_id=case_id)
            header = saved_runs.read_header(file.parent)
        except FailariumError as error:  # Its message might quote the file, so only the code.
            self.problems[f"{item.path} is damaged or too new ({error.code})"] = None
            return item
        places = tuple(os.path.normpath(os.path.join(item.path, place)) for place in header.refers)
        return attrs.evolve(
            item, kind=header.kind, status=header.status, case_id=header.case_id, refers_to=places
        )

    def _sizes(self, entries: list[os.DirEntry[str]], depth: int) -> Iterator[int]:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from self._sizes(self._list(Path(entry.path), depth + 1), depth + 1)
                continue
            try:
                yield entry.stat(follow_symlinks=False).st_size
            except OSError as error:
                self.problems[f"cannot read {entry.path}: {error.strerror}"] = None

    def _list(self, folder: Path, depth: int) -> list[os.DirEntry[str]]:
        cancel.check()
        found = []
        if depth > limits.DEPTH:
            self.problems[f"it went no deeper than {limits.DEPTH} levels"] = None
            return []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if self._entries == self._most:
                        self.problems[f"it stopped at its limit of {self._most:,} entries"] = None
                        break
                    self._entries += 1
                    found.append(entry)
        except OSError as error:
            self.problems[f"cannot read {folder}: {error.strerror}"] = None
        return sorted(found, key=lambda entry: entry.name)


def _linked(items: list[InventoryItem]) -> list[InventoryItem]:
    cases, referrers = defaultdict(list), defaultdict(list)
    for item in items:
        if item.kind == "case":
            cases[item.case_id].append(item.path)
    items = [
        attrs.evolve(item, refers_to=(*item.refers_to, *cases[item.case_id]))
        if item.status
        else item
        for item in items
    ]
    for item in items:
        for place in item.refers_to:
            # A baseline may be a stage of another investigation, which is then the one in use.
            for holder in {place, os.path.dirname(place)}:
                referrers[holder].append(item.path)
    return [attrs.evolve(item, referred_by=tuple(referrers[item.path])) for item in items]
