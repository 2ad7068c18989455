"""Phrases that messages share."""

from collections.abc import Iterable


def some(names: Iterable[str], most: int = 12) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def times(count: int) -> str:
    return {1: "once", 2: "twice", 3: "three times"}.get(count, f"{count:,} times")
