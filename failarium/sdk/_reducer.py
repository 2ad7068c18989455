"""The reducer protocol: how a plugin says what may be taken out of a value.

A reducer describes structure and the engine searches. Order, caching, budget, repeats and
parallelism are the engine's, so every reducer gets them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import attrs

from failarium._util.blob import Blob
from failarium._util.public import public_in_sdk

__all__ = ["Blob", "Move", "Reducer", "drop", "file", "part", "replace"]

T = TypeVar("T")
Item = TypeVar("Item")


@public_in_sdk
class Reducer(Protocol[T]):
    """Describes the structure of one format. Entry-point group: `failarium.reducers`.

    More members are optional. `patterns` is a tuple of globs: the files that the reducer is
    offered. `measure(value)` gives a size and a string that only equal values share, for values
    too large to `dump` on every call. `names_in(value)` gives each use of a name that may be
    shortened, and `with_names(value, new)` returns the value with a mapping of names applied.
    """

    def parse(self, data: bytes, /) -> T:
        """Return the value that a file holds. Raise `ValueError` if it is not in this format."""

    def dump(self, value: T, /) -> bytes:
        """Return the value as a file. The engine takes its size and its cache key from this."""

    def moves(self, value: T, /) -> "Iterable[Move[T]]":
        """Yield the ways to shrink `value`, coarsest first. Do not change `value` in place."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class Drop(Generic[T]):
    """The move that `drop` makes."""

    items: Sequence[Any]
    rebuild: Callable[[list[Any]], T]
    name: str
    fine: bool


@public_in_sdk
@attrs.frozen(kw_only=True)
class Replace(Generic[T]):
    """The move that `replace` makes."""

    candidates: Iterable[T]
    name: str
    fine: bool


@public_in_sdk
@attrs.frozen(kw_only=True)
class Part(Generic[T]):
    """The move that `part` and `file` make."""

    value: Any
    put: Callable[[Any], T]
    reducer: str | Reducer[Any] | None
    """None for a file, whose name decides."""
    name: str


Move: TypeAlias = Drop[T] | Replace[T] | Part[T]
"""One way to make a value smaller. Made by `drop`, `replace`, `part` or `file`."""


def drop(
    items: Sequence[Item], rebuild: Callable[[list[Item]], T], *, name: str = "", fine: bool = False
) -> Move[T]:
    """A move in which any of `items` may be removed. `rebuild` makes the value from the rest.

    `name` labels the move in the history, and tells it from the value's other moves as they come
    and go. A `fine` move gains little for each call, so `effort="quick"` skips it.
    """
    return Drop(items=items, rebuild=rebuild, name=name, fine=fine)


def replace(candidates: Iterable[T], *, name: str = "", fine: bool = False) -> Move[T]:
    """A move in which any of `candidates` may replace the value. Give the most promising first.

    One that is no smaller is skipped. After a success the new value is reduced from its first
    move, unless this move is `fine`: then the search goes on from the same place in the list.
    """
    return Replace(candidates=candidates, name=name, fine=fine)


def part(
    value: Item, put: Callable[[Item], T], *, reducer: str | Reducer[Item], name: str = ""
) -> Move[T]:
    """A move that hands `value`, a piece of the whole, to `reducer`. `put` rebuilds the whole."""
    return Part(value=value, put=put, reducer=reducer, name=name)


def file(name: str, content: bytes | Blob, put: Callable[[bytes], T]) -> Move[T]:
    """Like `part`, for a file. Its `name` decides which reducer gets it.

    Content that no such reducer can parse is reduced as text, or else as bytes. A blob is not
    read until its turn comes.
    """
    return Part(value=content, put=put, reducer=None, name=name)
