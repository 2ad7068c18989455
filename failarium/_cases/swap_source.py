"""Giving a case another version of its program, while it keeps its own inputs."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import attrs
from pathspec import GitIgnoreSpec

from failarium._cases.remove_secrets import secrets_at_hand, withhold
from failarium._cases.snapshot import globs, snapshot
from failarium._model.case import Case
from failarium._model.file_roles import is_program
from failarium._model.files import Files
from failarium._redact.names import SHORTEST
from failarium._redact.secrets import placeholder
from failarium._util import limits
from failarium._util.errors import invalid

_LINE = 200


@attrs.frozen
class Roles:
    """Which files are source and which are input: as the user says, or else as they look."""

    sources: GitIgnoreSpec
    inputs: GitIgnoreSpec

    @classmethod
    def of(cls, sources: Iterable[str] = (), inputs: Iterable[str] = ()) -> "Roles":
        return cls(globs(sources, "sources"), globs(inputs, "inputs"))

    def is_source(self, path: str, *versions: Case) -> bool:
        """The first of `versions` that has the file decides, so that an edit cannot."""
        if self.inputs.match_file(path):
            return False
        holder = next(case for case in versions if path in case.files)
        return self.sources.match_file(path) or is_program(holder, path)


def version(case: Case, files: Files) -> Case:
    """`case` with `files` in place of its own, less the files and secrets that capture left out."""
    barred = globs(case.exclude, "the case's exclude")
    files = files.only(
        path
        for path in [*files, *files.folders]
        if path in case.files or not barred.match_file(path)
    )
    other = withhold(attrs.evolve(case, files=files), secrets_at_hand(case), {})
    for name, value in set(_in_place_of_placeholders(case, other.files)):
        other = attrs.evolve(case, files=withhold(other, {name: value}, {}).files)
    return attrs.evolve(case, files=other.files)


def version_in(root: Path, case: Case, roles: Roles, exclude: Iterable[str] = ()) -> Case:
    """`case` with all the files of `root`, which must hold a version of its program."""
    tree = version(case, snapshot(root, exclude).files)
    if why := misplaced(case, tree.files, roles):
        raise invalid(f"{root} does not hold this case's program: {why}")
    return tree


def with_source(case: Case, tree: Case, roles: Roles) -> Case:
    """`case` with the source that `tree` has, and with its own inputs."""
    named = {posixpath.normpath(posixpath.join(case.cwd, word)) for word in case.command}

    def taken(path: str) -> bool:
        # A script that was written only to show the failure is in no checkout.
        return roles.is_source(path, case, tree) and (path in tree.files or path not in named)

    return swapped(case, tree, taken)


def swapped(case: Case, other: Case, taken: Callable[[str], bool]) -> Case:
    """`case` with the `taken` paths as `other` has them: changed, added or gone."""
    holders = {path: other if taken(path) else case for path in {*case.files, *other.files}}
    held = {path: holder.files for path, holder in holders.items() if path in holder.files}
    files = Files.of(
        {path: files.blobs[path] for path, files in held.items()},
        executable=(path for path, files in held.items() if path in files.executable),
        folders=case.files.folders - held.keys(),
    )
    return attrs.evolve(case, files=files)


def differing(before: Files, after: Files) -> list[str]:
    """The paths that were added, removed, edited, or made executable or not."""
    edited = {p for p in {*before, *after} if before.blobs.get(p) != after.blobs.get(p)}
    return sorted(edited | (before.executable ^ after.executable))


def misplaced(case: Case, files: Iterable[str], roles: Roles) -> str | None:
    """Why `files` cannot be a version of the case's program, if they hold nothing of the case."""
    files = set(files)
    own = [path for path in case.files if roles.is_source(path, case)]
    if not own or files.intersection(own):
        return None
    homes = sorted(path.removesuffix(f"/{own[0]}") for path in files if path.endswith(f"/{own[0]}"))
    if homes:
        return f"it has {own[0]} only further down; name its folder {homes[0]}"
    return f"it has none of its files, such as {own[0]}" if files.isdisjoint(case.files) else None


def _in_place_of_placeholders(case: Case, files: Files) -> Iterator[tuple[str, str]]:
    """Secrets that need not be set here: whatever stands where the case has a placeholder."""
    for path in differing(case.files, files) if case.secrets else ():
        blobs = [case.files.blobs.get(path), files.blobs.get(path)]
        texts = [blob.read() for blob in blobs if blob and blob.size <= limits.REGEX_BYTES]
        for name in case.secrets if len(texts) == 2 else ():
            for line in texts[0].splitlines():
                lead, found, tail = line.partition(placeholder(name).encode())
                if found:
                    start = rb"^[ \t]*" if len(lead) <= _LINE else b""
                    around = (
                        start + re.escape(lead.lstrip()[-_LINE:]),
                        re.escape(tail[:1]) or rb"\r?$",
                    )
                    value = rb"([^\s'\"]{%d,4096}?)" % SHORTEST
                    values = set(re.findall(value.join(around), texts[1], re.MULTILINE))
                    if len(values) == 1:
                        yield name, os.fsdecode(values.pop())
