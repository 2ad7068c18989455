"""Logs of JSON values, as other tools write them."""

import json
import re
from typing import Any

from failarium._model import decode
from failarium._util import encoding, limits
from failarium._util.errors import FailariumError

GAP = re.compile(r"[\s\x1e\ufeff\x1a]*")
"""Between values: space, and the marks that are left where files were joined."""


def values(data: bytes, label: str) -> list[tuple[str, Any]]:
    """Each value and where it is, whether they stand one a line, indented, or in one array."""
    with limits.memory_errors(label):
        return _values(encoding.read_text(data, label), label)


def _values(text: str, label: str) -> list[tuple[str, Any]]:
    most = max(limits.JSON_VALUES, len(text) // limits.LOG_BYTES_PER_VALUE)
    decode.check_values(text, label, most)
    found: list[tuple[str, Any]] = []
    at, line, count, read = 0, 1, 0, json.JSONDecoder().raw_decode
    while (start := GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = read(text, start)
        except RecursionError:
            message = f"{label}, line {line}, is nested too deeply"
            raise FailariumError(message, code="limit_exceeded") from None
        except ValueError as error:
            message = f"{label} is not valid JSON: {decode.reason(error)}"
            raise FailariumError(message, code="format_error") from error
        records = value if isinstance(value, list) else [value]
        count += len(records) or 1  # or there could be any number of empty arrays
        limits.check(label, count, limits.LOG_RECORDS, "records")
        where = f"{label}, line {line},"
        found += [(where, record) for record in records]
        line += text.count("\n", start, at)
    return found
