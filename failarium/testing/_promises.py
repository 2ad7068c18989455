"""How the conformance checks say which promise a plugin broke."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def promise(words: str, plugin: object) -> Iterator[None]:
    """Turn any error in the block into an `AssertionError` that opens with `words`."""
    try:
        yield
    except Exception as error:
        detail = error if type(error) is AssertionError else f"it raised {error!r}"
        raise AssertionError(f"{words}; {type(plugin).__name__}: {detail}") from error


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"expected {wanted!r:.400}, got {got!r:.400}")


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of `items`, evenly spaced."""
    return list(items[:: len(items) // most + 1])
