"""The reducer protocol: how a plugin says what may be taken out of a value."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

__all__ = ["Reducer"]

T = TypeVar("T")


class Reducer(Protocol[T]):
    """Describes the structure of one format. Entry-point group: `failarium.reducers`."""

    def parse(self, data: bytes, /) -> T: ...

    def dump(self, value: T, /) -> bytes: ...

    def moves(self, value: T, /) -> Iterable[object]: ...
