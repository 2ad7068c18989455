"""Checks for arguments and fields. They hold whether a file or a Python call gave the value."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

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


def is_count(number: object, least: int = 1) -> bool:
    """Whether `number` is a whole number from `least` up. Python's True is not one here."""
    return isinstance(number, int) and not isinstance(number, bool) and number >= least


def check_count(name: str, number: Any, *, least: int = 1, most: float = math.inf) -> None:
    """Refuse an argument that is given and is not a whole number in this range."""
    if number is None or (is_count(number, least) and number <= most):
        return
    allowed = f", at least {least:,}" if most == math.inf else f" from {least:,} to {most:,}"
    raise invalid(f"{name} is a whole number{allowed}, not {number!r:.40}")


def check_confidence(confidence: object) -> None:
    if not (isinstance(confidence, float) and 0 < confidence < 1):
        raise invalid(f"a confidence lies between 0 and 1, as 0.95 does; got {confidence!r}")


def timeout_seconds(timeout: float) -> float:
    """Return a timeout as a float, or refuse it."""
    if not (isinstance(timeout, int | float) and 0 < timeout <= limits.TIMEOUT_SECONDS):
        raise invalid(f"a timeout is more than 0 seconds and at most a week, not {timeout!r}")
    return float(timeout)


def items(values: Iterable[T], name: str = "") -> tuple[T, ...]:
    """Return a list as a tuple, or refuse what is no list.

    A string would be taken letter by letter, and a mapping would lose its values. The message
    gives only the type, since people pass `env={"KEY": secret}`.
    """
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        wanted = f"{name} takes a list" if name else "expected a list"
        raise invalid(f"{wanted}, not one {type(values).__name__}; put it in brackets")
    return tuple(values)


def texts(values: Iterable[str]) -> tuple[str, ...]:
    """`items` as an attrs converter, with the types that a field of strings needs."""
    return items(values)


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


def required(_: Any, field: Any, value: object) -> None:
    if value is None:
        raise invalid(f"{field.name} cannot be None")


def between(least: int, most: float) -> Validator:
    def validate(_: Any, field: Any, value: object) -> None:
        check_count(field.name, value, least=least, most=most)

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


def text_map(values: Mapping[str, str | int | float]) -> Mapping[str, str]:
    """Names and texts. YAML reads `Retry-After: 1` as a number, which means its spelling."""
    if not isinstance(values, Mapping) or not all(
        isinstance(name, str) and isinstance(value, str | int | float)
        for name, value in values.items()
    ):
        raise invalid(f"expected names with a text for each, not {values!r:.60}")
    return FrozenMap({n: v if isinstance(v, str) else json.dumps(v) for n, v in values.items()})
