"""A folder: a dict from paths to contents."""

import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from functools import partial

from failarium import sdk
from failarium_plugins.reducers._encoding import utf8
from failarium_plugins.reducers._names import renamed, renamed_keys

Tree = Mapping[str, bytes | sdk.Blob]


class Files:
    """Drops files, then hands each one left to the reducer for its name."""

    def parse(self, data: bytes) -> Tree:
        """Read a JSON object whose strings hold one byte in each character."""
        return {path: text.encode("latin-1") for path, text in json.loads(data).items()}

    def dump(self, value: Tree) -> bytes:
        texts = {path: sdk.Blob.of(data).read().decode("latin-1") for path, data in value.items()}
        return json.dumps(texts).encode()

    def measure(self, value: Tree) -> tuple[int, str]:
        if not isinstance(value, Mapping):
            raise TypeError(f"it takes a dict from paths to bytes, not {type(value).__name__}")
        size, digest = 0, hashlib.sha256()
        for path, content in value.items():
            if not (isinstance(path, str) and isinstance(content, bytes | sdk.Blob)):
                raise TypeError(f"paths are strings and contents are bytes, unlike {path!r}")
            blob, name = sdk.Blob.of(content), utf8(path)
            size += len(name) + blob.size
            digest.update(b"%b\0%b" % (name, blob.sha256.encode()))
        return size, digest.hexdigest()

    def with_names(self, value: Tree, new: Mapping[str, str]) -> Tree:
        """A file or a folder that some content names is renamed with it. Its suffix stays."""

        def rename(path: str) -> str:
            stem, suffix = posixpath.splitext(path)
            return renamed(stem, new) + suffix

        return renamed_keys(value, rename)

    def moves(self, value: Tree) -> Iterator[sdk.Move[Tree]]:
        def put(path: str, content: bytes) -> Tree:
            return {**value, path: content}

        yield sdk.drop(list(value.items()), dict, name="files")
        for path, content in value.items():
            yield sdk.file(path, content, partial(put, path))
