"""Recognising a model's arguments in those that a framework passed to a function."""

from contextlib import suppress
from datetime import datetime
from typing import Any


def became(asked: Any, passed: Any) -> bool:
    """Whether a framework may have turned a model's arguments into those that a function got.

    It adds defaults, drops or renames members, and converts values to the annotated types. For a
    function with one structured parameter, it may show the model only that parameter's fields.
    """
    if not (isinstance(asked, dict) and isinstance(passed, dict)):
        return False
    places = [passed, *(value for value in passed.values() if len(passed) == 1)]
    return any(
        _agree(asked, place) and (not asked or not place or asked.keys() & place.keys())
        for place in places
        if isinstance(place, dict)
    )


def _agree(asked: Any, passed: Any) -> bool:
    if isinstance(asked, dict) and isinstance(passed, dict):
        return all(_agree(asked[name], passed[name]) for name in asked.keys() & passed.keys())
    if isinstance(asked, list) and isinstance(passed, list):  # A set has an order of its own.
        return asked == passed or all(any(_agree(a, p) for p in passed) for a in asked)
    for read in (float, datetime.fromisoformat):
        with suppress(ValueError):
            return read(str(asked)) == read(str(passed))
    return asked is None or str(asked).strip().lower() == str(passed).strip().lower()
