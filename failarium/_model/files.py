"""The files of a case: a mapping from path to content that reads only what is asked for."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from failarium._util import limits
from failarium._util.blob import Blob
from failarium._util.errors import invalid
from failarium._util.frozen import FrozenMap
from failarium._util.public import public


def path_problem(path: str) -> str | None:
    """Why `path` cannot name something in a workspace, or None if it can."""
    try:
        parts = path.encode().split(b"/")
    except UnicodeEncodeError:
        return "is not valid Unicode"
    if "\\" in path or "\0" in path:
        return "holds a backslash or a NUL"
    if {b"", b".", b".."}.intersection(parts):
        return "is not a plain relative path"
    if len(parts) > limits.DEPTH:
        return f"is more than {limits.DEPTH} levels deep"
    if len(path.encode()) > limits.PATH_BYTES or max(map(len, parts)) > limits.NAME_BYTES:
        return f"is longer than {limits.PATH_BYTES} bytes, or {limits.NAME_BYTES} in one name"
    return None


def parents(path: str) -> Iterator[str]:
    """The folders that hold `path`, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


@public
@attrs.frozen(eq=False, repr=False)
class Files(Mapping[str, bytes]):
    """Relative POSIX paths and their bytes, in path order."""

    blobs: Mapping[str, Blob] = attrs.field(factory=FrozenMap)
    executable: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()
    """Folders that exist although no file is in them."""

    @classmethod
    def of(
        cls,
        content: Mapping[str, bytes | str | Blob],
        *,
        executable: Iterable[str] = (),
        folders: Iterable[str] = (),
    ) -> "Files":
        """Check that one workspace can hold these paths, and return them as `Files`."""
        if isinstance(content, Files):
            return content
        folders = frozenset(folders)
        paths = [*content, *folders]
        limits.check("the workspace", len(paths), limits.FILES, "files")
        for path in paths:
            if problem := path_problem(path):
                raise invalid(f"the path {path!r} {problem}")
        for path in content.keys() & folders.union(*map(parents, paths)):
            raise invalid(f"the path {path!r} is both a file and a folder")
        blobs = FrozenMap({path: Blob.of(data) for path, data in content.items()})
        return cls(blobs, frozenset(executable).intersection(blobs), folders)

    def only(self, paths: Iterable[str]) -> "Files":
        """Return only these files and empty folders."""
        kept = set(paths)
        blobs = FrozenMap({path: self.blobs[path] for path in kept if path in self.blobs})
        return Files(blobs, self.executable & kept, self.folders & kept)

    def edited(self, content: Mapping[str, bytes | Blob]) -> "Files":
        """Return the same files, with new content for some."""
        blobs = {path: Blob.of(content.get(path, blob)) for path, blob in self.blobs.items()}
        return attrs.evolve(self, blobs=FrozenMap(blobs))

    def added(self, content: Mapping[str, bytes | Blob]) -> "Files":
        """Return these files and more. A new file replaces one at the same path."""
        return Files.of({**self.blobs, **content}, executable=self.executable, folders=self.folders)

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs.values())

    def __getitem__(self, path: str) -> bytes:
        return self.blobs[path].read()

    def __contains__(self, path: object) -> bool:
        return path in self.blobs

    def __iter__(self) -> Iterator[str]:
        return iter(self.blobs)

    def __len__(self) -> int:
        return len(self.blobs)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Files):
            return self._state() == other._state()
        return super().__eq__(other)

    def __hash__(self) -> int:
        return hash(self._state())

    def __repr__(self) -> str:
        return f"<{len(self):,} files, {self.size:,} bytes>"

    def _state(self) -> tuple[object, ...]:
        return self.blobs, self.executable, self.folders
