"""Checks for the fields of a plan. They hold whether a file or a Python call filled the field."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.frozen import FrozenMap
from failarium._util.jsonpath import compile_path
from failarium._util.regex import compile_regex

T = TypeVar("T")
Validator = Callable[[Any, Any, Any], None]

RAW = {"raw": True}
"""Marks a field whose converter takes the value as a document spells it."""

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_SPAN = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?(ns|us|µs|ms|s|m|h)")


def each(check: Callable[[Any], object]) -> Validator:
    """A validator that passes over None, and applies `check` to each item of a tuple."""

    def validate(_: Any, __: Any, value: Any) -> None:
        for item in value if isinstance(value, tuple) else [value] * (value is not None):
            check(item)

    return validate


def _identifier(text: object) -> None:
    if not (isinstance(text, str) and _ID.fullmatch(text)):
        raise invalid(
            f"{text!r:.60} cannot be an id: use a letter or digit, then up to 127 of those or ._-"
        )


identifier, regex, jsonpath = each(_identifier), each(compile_regex), each(compile_path)


def between(least: int, most: int) -> Validator:
    def validate(_: Any, field: Any, value: object) -> None:
        if value is not None and not (type(value) is int and least <= value <= most):
            raise invalid(f"{field.name} is from {least:,} to {most:,}, not {value!r:.40}")

    return validate


def one_of(*choices: str) -> Validator:
    def validate(_: Any, field: Any, value: object) -> None:
        if value not in choices:
            raise invalid(f"{field.name} is one of {', '.join(choices)}, not {value!r:.60}")

    return validate


def duration(value: float | str | None) -> float | None:
    """Seconds, from a number or from text such as 500ms or 1m30s."""
    if value is None:
        return None
    seconds: Any = 0 if value == "0" else value
    if isinstance(seconds, str) and 0 < len(seconds) < 64 and not _SPAN.sub("", seconds):
        seconds = round(sum(float(n) * _UNITS[unit] for n, unit in _SPAN.findall(seconds)), 9)
    if type(seconds) not in (int, float) or not 0 <= seconds <= limits.DELAY_SECONDS:
        raise invalid(
            f"expected a duration such as 500ms or 15s, of at most {limits.DELAY_SECONDS} s, "
            f"not {value!r:.40}"
        )
    return float(seconds)


def items(values: Iterable[T]) -> tuple[T, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise invalid(f"expected a list, not {values!r:.60}; put it in brackets")
    return tuple(values)


def texts(values: Iterable[str]) -> tuple[str, ...]:
    return items(values)


def text_map(values: Mapping[str, str | int | float]) -> Mapping[str, str]:
    """Names and texts. YAML reads `Retry-After: 1` as a number, which means its spelling."""
    if not isinstance(values, Mapping) or not all(
        isinstance(name, str) and isinstance(value, str | int | float)
        for name, value in values.items()
    ):
        raise invalid(f"expected names with a text for each, not {values!r:.60}")
    return FrozenMap({n: v if isinstance(v, str) else json.dumps(v) for n, v in values.items()})


def document(value: Any) -> Any:
    """Part of a plan as JSON values, as a file spells it: without what is left at its default."""
    if hasattr(value, "_document"):
        return value._document()
    if isinstance(value, tuple | list):
        return list(map(document, value))
    if isinstance(value, Mapping):
        return {name: document(item) for name, item in value.items()}
    if not attrs.has(type(value)):
        return value
    found = ((field, getattr(value, field.name)) for field in attrs.fields(type(value)))
    return {field.name: document(item) for field, item in found if item != field.default}


def is_count(number: object) -> bool:
    return isinstance(number, int) and not isinstance(number, bool) and number >= 1
