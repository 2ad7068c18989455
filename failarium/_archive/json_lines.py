"""Logs of JSON values, as other tools write them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from failarium._model import decode
from failarium._util.errors import FailariumError

_GAP = re.compile(r"[\s\x1e\ufeff\x1a]*")


def values(data: bytes, label: str) -> Iterator[tuple[str, Any]]:
    """Each value and where it is, whether they stand one a line, indented, or in one array."""
    text, at, line, read = decode.text(data), 0, 1, json.JSONDecoder().raw_decode
    while (start := _GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = read(text, start)
        except RecursionError:
            message = f"{label}, line {line}, is nested too deeply"
            raise FailariumError(message, code="limit_exceeded") from None
        except ValueError as error:
            raise FailariumError(
                f"{label} is not valid JSON: {error}", code="format_error"
            ) from error
        for item in value if isinstance(value, list) else [value]:
            yield f"{label}, line {line},", item
        line += text.count("\n", start, at)
