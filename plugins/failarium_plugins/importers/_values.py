"""Values as traces hold them: under one of several names, and often as text."""

import ast
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from failarium import sdk

_OPENS = re.compile(r"\s*[\[{]")
_LONGEST_REPR = 1 << 16
"""Python's parser takes some hundred bytes of memory for each character."""
_RAISED = re.compile(r"^[\w.]*(?:Error|Exception|Retry|Exceeded)\b:.*", re.MULTILINE)


def parsed(value: Any) -> Any:
    """The list or object that a string holds as JSON. Any other value is given back."""
    return sdk.load_json(value, value) if isinstance(value, str) and _OPENS.match(value) else value


def literal(value: Any) -> Any:
    """As `parsed`, but the string may also be a Python repr."""
    value = parsed(value)
    if isinstance(value, str) and _OPENS.match(value) and len(value) < _LONGEST_REPR:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return sdk.load_json(sdk.dump_json(ast.literal_eval(value)))
    return value


def as_object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    value = parsed(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def pick(node: Any, *names: str) -> Any:
    """The first of these members that is not null."""
    if isinstance(node, dict):
        for name in names:
            if node.get(name) is not None:
                return node[name]
    return None


def word(node: Any, *names: str) -> str:
    """The first of these members that is text and is not empty."""
    if isinstance(node, dict):
        for name in names:
            if isinstance(node.get(name), str) and node[name]:
                return str(node[name])
    return ""


def seconds(moment: Any) -> float:
    """A time in ISO 8601, or in milliseconds since 1970. One that cannot be read is 0."""
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(moment, str):
            return float(moment / 1000)
        read = datetime.fromisoformat(moment)
        return read.replace(tzinfo=read.tzinfo or UTC).timestamp()
    return 0


def usage(node: Any, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> sdk.Usage | None:
    with suppress(ValueError, TypeError, OverflowError):
        spent = int(pick(node, *inputs)), int(pick(node, *outputs) or 0)
        return sdk.Usage(input_tokens=spent[0], output_tokens=spent[1])
    return None


def last_error(text: str) -> str:
    """The line of a traceback that names its error, or else all of the text."""
    lines = _RAISED.findall(text) if "Traceback (most" in text else []
    return str(lines[-1]) if lines else text
