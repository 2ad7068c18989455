"""Copying a folder into a case: what is taken, what is left out, and what is said about it."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import AnyStr, BinaryIO

import attrs
from pathspec import GitIgnoreSpec
from pathspec.pattern import RegexMatchResult
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from failarium._model.case import Note, NoteKind
from failarium._model.files import Files, parents, path_problem
from failarium._util import cancel, encoding, limits, validators
from failarium._util.blob import CHUNK, Blob, Spool
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._util.regex import compile_regex

IGNORE_FILE = ".failariumignore"
VENV_MARKER = "pyvenv.cfg"

_CLUTTER = [
    ".git",
    ".hg",
    ".svn",
    ".idea",
    ".vscode",
    ".DS_Store",
    ".venv",
    "venv/",
    "node_modules",
    "__pycache__/",
    "*.pyc",
    "*.pyo",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    "*.failarium",
    "*.failarium.html",
    ".failarium/",
    ".failarium-*.part",
]
_DOTENV = [".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template"]
_FEW_WILDCARDS = 2

_Found = tuple[str, str, os.stat_result]
"""A file's path in the case, where its content is, and its status."""


@attrs.frozen
class Snapshot:
    files: Files
    notes: tuple[Note, ...]
    excluded: tuple[str, ...]
    """The folders that were left out."""
    dotenvs: tuple[str, ...] = ()
    """The `.env` files that were."""

    @classmethod
    def of(
        cls,
        blobs: Mapping[str, Blob],
        executable: set[str],
        folders: set[str],
        notes: Iterable[Note],
        excluded: Iterable[str],
    ) -> "Snapshot":
        occupied = {folder for path in [*blobs, *folders] for folder in parents(path)}
        files = Files.of(blobs, executable=executable, folders=folders - occupied)
        return cls(files, tuple(notes), tuple(excluded))


def snapshot(root: Path, exclude: Iterable[str] = ()) -> Snapshot:
    """A copy of `root` as it is now. Later changes to the folder do not reach it."""
    if not root.is_dir():
        raise invalid(f"{root} is not a folder")
    walk = FolderScan(root.resolve(), rules_of(root, exclude))
    with os_errors(f"cannot read {root}"):
        found = walk.all()
    spool = Spool()
    blobs = {path: _copy(source, spool) for path, source in found.items()}
    notes = (note for _, note in walk.notes)
    copied = Snapshot.of(blobs, walk.executable, walk.folders, notes, walk.excluded)
    dotenvs = (path for path, note in walk.notes if note.kind == "excluded")
    return attrs.evolve(copied, dotenvs=tuple(dotenvs))


def rules_of(root: Path, exclude: Iterable[str]) -> GitIgnoreSpec:
    """What is left out of a copy of `root`."""
    rules = globs([*_CLUTTER, *_DOTENV, *_ignore_file(root)], IGNORE_FILE)
    return rules + globs(exclude, "exclude")


def globs(patterns: Iterable[str], what: str) -> GitIgnoreSpec:
    """Patterns in gitignore syntax, which is that of every option that picks files."""
    compiled = []
    for pattern in validators.items(patterns, what):
        try:
            compiled.append(_Glob(pattern))
        except (ValueError, re.error, FailariumError) as error:
            why = f"the pattern {pattern!r:.80} in {what} is not valid: {error!s:.200}"
            raise invalid(why) from error
    return GitIgnoreSpec(compiled, backend="simple")


class _Glob(GitIgnoreSpecPattern):
    """Python's `re` is quicker for a usual pattern, but can take years over `*a*a*a*a*a*a*b`."""

    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self._linear = None
        if self.regex and len(re.findall(r"\*+", pattern)) > _FEW_WILDCARDS:
            self._linear = compile_regex(self.regex.pattern)

    def match_file(self, file: AnyStr) -> RegexMatchResult | None:
        if self._linear is None:
            usual: RegexMatchResult | None = super().match_file(file)
            return usual
        # RE2 takes only valid Unicode, which a file's name need not be.
        match = self._linear.search(os.fsencode(file).decode(errors="replace"))
        return RegexMatchResult(match) if match else None


def pattern_for(place: Path, root: Path) -> list[str]:
    """The pattern, if one is needed, that keeps a capture's own output out of it."""
    if not (place := place.resolve()).is_relative_to(root := root.resolve()):
        return []
    return ["/" + re.sub(r"([][*?\\ ])", r"\\\1", str(place.relative_to(root)))]


def read_file(path: Path) -> Blob:
    """A copy of one file, or of what a pipe gives."""
    if not path.exists() or path.is_dir():
        raise invalid(f"{path} is not a file")
    limits.check(str(path), path.stat().st_size, limits.FILE_BYTES)
    return _copy(str(path), Spool())


def _ignore_file(root: Path) -> list[str]:
    path = root / IGNORE_FILE
    with os_errors(f"cannot read {path}"):
        if not path.is_file():
            return []
        limits.check(str(path), path.stat().st_size, limits.IGNORE_FILE_BYTES)
        lines = encoding.read_text(path.read_bytes(), str(path)).splitlines()
    limits.check(str(path), len(lines), limits.IGNORE_FILE_LINES, "lines")
    # PowerShell's `>>` appends UTF-16 to any file, and no path has a NUL.
    lines = [line.replace("\0", "") for line in lines]
    # An unreadable character matches any, so the file that was meant is still left out. In a line
    # that brings files back, it matches none.
    return [line if line[:1] == "!" else line.replace(encoding.UNREADABLE, "?") for line in lines]


def _copy(source: str, spool: Spool) -> Blob:
    with os_errors(f"cannot read {source}"), open(source, "rb") as file:
        return copy(file, source, spool)


def copy(file: BinaryIO, name: str, spool: Spool) -> Blob:
    cancel.check()
    while chunk := file.read(CHUNK):
        spool.write(chunk)
        limits.check(name, spool.pending, limits.FILE_BYTES)  # it may be growing
    return spool.cut()


class FolderScan:
    """Decides on every entry, and checks the limits, before any content is read."""

    def __init__(
        self,
        root: Path,
        rules: GitIgnoreSpec,
        listed: Callable[[str, str], Iterable[str]] = lambda _, folder: os.listdir(folder),
    ) -> None:
        """`listed` gives the names in a folder, from its path in the case and its place on disk."""
        self._root, self._rules, self._listed = root, rules, listed
        self._count = 0
        self.notes: list[tuple[str, Note]] = []
        """Each with the path that it is about."""
        self.excluded: list[str] = []
        self.folders: set[str] = set()
        self.executable: set[str] = set()

    def all(self, paths: Iterable[str] | None = None) -> dict[str, str]:
        """Each file's path in the case, and where its content is. `paths` narrows the scan."""
        found: dict[str, str] = {}
        total = 0
        root = str(self._root)
        entries = self._visit("", root, ()) if paths is None else self._revisit(paths)
        for path, source, status in entries:
            found[path] = source
            total += status.st_size
            limits.check(f"{path} (exclude it to go on)", status.st_size, limits.FILE_BYTES)
            limits.check(f"the files in {self._root}", total, limits.TOTAL_BYTES)
            if status.st_mode & 0o111:
                self.executable.add(path)
        return found

    def _revisit(self, paths: Iterable[str]) -> Iterator[_Found]:
        for path in paths:
            above = tuple(os.path.realpath(self._root / step) for step in [*parents(path), ""])
            yield from self._entry(path, os.path.join(above[0], os.path.basename(path)), above)

    def _visit(self, path: str, folder: str, above: tuple[str, ...]) -> Iterator[_Found]:
        for name in sorted(self._listed(path, folder)):
            inner = f"{path}/{name}" if path else name
            yield from self._entry(inner, os.path.join(folder, name), (*above, folder))

    def _entry(self, path: str, place: str, above: tuple[str, ...]) -> Iterator[_Found]:
        # A running program may remove a file, such as a database's journal, at any moment.
        with suppress(FileNotFoundError, NotADirectoryError):
            source = self._source(path, place, above)
            if source is None:
                return
            self._count += 1
            limits.check(f"{self._root} (exclude some)", self._count, limits.FILES, "entries")
            status = os.stat(source)
            if stat.S_ISREG(status.st_mode):
                yield path, source, status
            elif not stat.S_ISDIR(status.st_mode):
                self._note(
                    path, "skipped", f"{path} is a socket, pipe or device, so it was left out"
                )
            elif not os.access(source, os.R_OK | os.X_OK):
                message = f"{path} is a folder that you cannot read, so it was left out"
                self._note(path, "skipped", message)
            else:
                self.folders.add(path)
                yield from self._visit(path, source, above)

    def _source(self, path: str, place: str, above: tuple[str, ...]) -> str | None:
        """Where the content of an entry is, or None to leave it out."""
        is_link = stat.S_ISLNK(os.lstat(place).st_mode)
        if self._ignored(path, place):
            if os.path.isdir(place):
                self.excluded.append(path)
            elif _dotenv().match_file(path):
                self._note(path, "excluded", f"{path} was left out, and the run does not see it")
            return None
        if problem := path_problem(path):
            self._note(path, "skipped", f"{path!r} was left out: the name {problem}")
            return None
        if not is_link:
            return place
        target = os.path.realpath(place)
        why = self._link_problem(target, above)
        done = f"left out: {why}" if why else "stored as a copy of what it points to"
        self._note(path, "symlink", f"the link {path} -> {os.readlink(place)} was {done}")
        return None if why else target

    def _link_problem(self, target: str, above: tuple[str, ...]) -> str | None:
        if not os.path.exists(target):
            return "it is broken"
        if not Path(target).is_relative_to(self._root):
            return "it leads outside the root"
        if any(Path(folder).is_relative_to(target) for folder in above):
            return "it leads back to a folder that holds it"
        path = os.path.relpath(target, self._root)
        if any(self._ignored(step, f"{self._root}/{step}") for step in [path, *parents(path)]):
            return "it leads to something excluded"
        return None

    def _ignored(self, path: str, source: str) -> bool:
        if not os.path.isdir(source):
            return self._rules.match_file(path)
        verdict = self._rules.check_file(path + "/").include
        # A virtual environment is known by its marker, whatever it is called.
        return os.path.isfile(f"{source}/{VENV_MARKER}") if verdict is None else verdict

    def _note(self, path: str, kind: NoteKind, message: str) -> None:
        self.notes.append((path, Note(kind, message)))


@cache
def _dotenv() -> GitIgnoreSpec:
    return globs(_DOTENV, IGNORE_FILE)
