"""A mapping that cannot change, hashes and pickles, which the standard library lacks."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

V = TypeVar("V")


class FrozenMap(Mapping[str, V]):
    """Iterates in key order, so that equal maps behave alike."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[str, V] | None = None) -> None:
        self._items = {key: items[key] for key in sorted(items)} if items else {}

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def frozen_text(items: Mapping[str, str]) -> Mapping[str, str]:
    """An attrs converter for a field that maps text to text."""
    return items if isinstance(items, FrozenMap) else FrozenMap(items)
