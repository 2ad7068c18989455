"""Bytes that share their storage with all similar bytes.

An agent sends its whole history with every request, so the sum of the requests is quadratic in
what was said. A rope cuts a body where its content says to, and holds each distinct piece once.
"""

import hashlib
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

_SHORTEST_PIECE, _LONGEST_PIECE = 256, 4096
_BOUNDARY = b"},"  # where a message ends in any JSON list of messages
_GROUP = 32
"""Pieces are grouped, about this many at a time, so that lists of pieces are shared as well."""

_alive: "WeakValueDictionary[bytes, Rope]" = WeakValueDictionary()


class Rope:
    """Immutable bytes, as one piece or as other ropes joined."""

    __slots__ = ("__weakref__", "digest", "parts", "size")
    parts: "bytes | tuple[Rope, ...]"
    digest: bytes
    size: int

    def __new__(cls, parts: "bytes | tuple[Rope, ...]") -> "Rope":
        piece = isinstance(parts, bytes)
        hashed = parts if isinstance(parts, bytes) else b"".join([part.digest for part in parts])
        digest = hashlib.sha256((b"\0" if piece else b"\1") + hashed).digest()
        rope = _alive.get(digest)
        if rope is None:
            rope = super().__new__(cls)
            rope.parts, rope.digest = parts, digest
            rope.size = len(parts) if isinstance(parts, bytes) else sum(p.size for p in parts)
            _alive[digest] = rope
        return rope

    @classmethod
    def of(cls, content: "bytes | Rope") -> "Rope":
        if isinstance(content, Rope):
            return content
        if len(content) <= 2 * _SHORTEST_PIECE:
            return cls(bytes(content))
        groups: list[list[Rope]] = [[]]
        for piece in map(cls, _cut(bytes(content))):
            groups[-1].append(piece)
            if piece.digest[0] % _GROUP == 0:
                groups.append([])
        return cls(tuple(cls(tuple(group)) for group in groups if group))

    def read(self) -> bytes:
        if isinstance(self.parts, bytes):
            return self.parts
        return b"".join([part.read() for part in self.parts])

    def unseen(self, seen: set[bytes]) -> Iterator["Rope"]:
        """The ropes in this one whose digests are not yet in `seen`, each after its parts."""
        if self.digest not in seen:
            seen.add(self.digest)
            for part in () if isinstance(self.parts, bytes) else self.parts:
                yield from part.unseen(seen)
            yield self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rope) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rope, (self.parts,)

    def __repr__(self) -> str:
        return repr(self.read()) if self.size <= 200 else f"<{self.size:,} bytes>"


def _cut(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        found = data.find(_BOUNDARY, start + _SHORTEST_PIECE, start + _LONGEST_PIECE)
        end = start + _LONGEST_PIECE if found < 0 else found + 1
        yield data[start:end]
        start = end
