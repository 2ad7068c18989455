"""OpenTelemetry spans, from OTLP and from the shapes in which other tools write them out."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any

from failarium._importers import jaeger
from failarium._importers.json_records import TraceRecord
from failarium._util.errors import FailariumError
from failarium.sdk._importer import TraceSpan


@cache
def _protobuf_name(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


_OTLP_LISTS = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords")
_TEMPO_LISTS = ("batches", "instrumentationLibrarySpans")
_LISTS = {form for name in _OTLP_LISTS + _TEMPO_LISTS for form in (name, _protobuf_name(name))}
ENVELOPES = frozenset({*_LISTS, "trace", "result", "data"})
"""The last three are what Tempo's second API, Jaeger and Phoenix put around an export."""

_ERROR_CODES = ("2", "2.0", "STATUS_CODE_ERROR", "ERROR")
_TIMES = range(1 << 64)
_WRONG_SHAPE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_COLUMN = "attributes."
"""A table of spans, as Phoenix exports it, has a column for each attribute."""


class NotOtlpError(ValueError):
    """Its message quotes nothing of the file."""


@contextmanager
def otlp_errors(record: TraceRecord, label: str) -> Iterator[None]:
    try:
        yield
    except _WRONG_SHAPE as error:
        why = error if type(error) is NotOtlpError else "a value is missing or has the wrong type"
        message = f"{label}, line {record.line}, is not OTLP: {why}"
        raise FailariumError(message, code="format_error") from None


def read(record: TraceRecord, label: str) -> TraceSpan | None:
    """The span or log record, or None if the record is something else, such as an empty scope."""
    node = record.value
    with otlp_errors(record, label):
        if record.name in ("logRecords", "log_records") or _is_log(node):
            return _log(node)
        if isinstance(node, dict) and "spanID" in node:
            return _span(jaeger.as_otlp(node))
        if record.name == "spans" or (_context(node, "spanId") and _context(node, "traceId")):
            return _span(node)
        for name in _LISTS & node.keys():
            if node[name]:
                raise NotOtlpError(f"{name} is not a list")
    return None


def resource_of(record: TraceRecord) -> dict[str, Any]:
    """The attributes of what made a span. The file must have been read to its end."""
    if "spanID" in record.value:
        return {"service.name": jaeger.service(record.value, record.around)}
    holders = (*record.around, record.value)
    return _attributes(next(filter(None, (each.get("resource") for each in holders)), {}))


def _get(holder: Any, name: str) -> Any:
    """A field by its JSON name, or by its protobuf name, which some writers keep."""
    if not isinstance(holder, dict):
        raise NotOtlpError(f"expected an object that has {name}")
    return holder.get(name, holder.get(_protobuf_name(name)))


def _first(holder: Any, *names: str) -> Any:
    return next(filter(None, (_get(holder, name) for name in names)), None)


def _each(holder: Any, *names: str) -> list[Any]:
    if not isinstance(found := _first(holder, *names) or [], list):
        raise NotOtlpError(f"{names[0]} is not a list")
    return found


def _context(node: Any, name: str) -> Any:
    """An id, which the SDK's console exporter and Phoenix keep under `context`."""
    context = _get(node, "context")
    inner = _get(context, name) if isinstance(context, dict) else None
    return _first(node, name, f"context.{name}") or inner


def _is_log(node: Any) -> bool:
    return _get(node, "body") is not None and "name" not in node and _context(node, "spanId")


def _log(node: Any) -> TraceSpan:
    trace_id, id = (_id(_context(node, name)) for name in ("traceId", "spanId"))
    return TraceSpan(trace_id=trace_id, id=id, events=(_event(node),))


def _span(node: Any) -> TraceSpan:
    status = _get(node, "status")
    status = status if isinstance(status, dict) else {"code": status or _get(node, "statusCode")}
    failed = str(_first(status, "code", "statusCode")).upper() in _ERROR_CODES
    message = _first(status, "message", "description") or _get(node, "statusMessage")
    attributes = _attributes(node)
    for name, value in node.items():
        if name.startswith(_COLUMN) and value is not None:
            attributes[name.removeprefix(_COLUMN)] = value
    if "span_kind" in node:
        attributes.setdefault("openinference.span.kind", node["span_kind"])
    return TraceSpan(
        trace_id=_id(_context(node, "traceId")),
        id=_id(_context(node, "spanId")),
        parent=_id(_first(node, "parentSpanId", "parentId")),
        name=str(node.get("name") or ""),
        start_ns=_time(node, "startTime"),
        end_ns=_time(node, "endTime"),
        error=str(message or "") if failed else None,
        attributes=attributes,
        events=tuple(map(_event, _each(node, "events", "spanEvents"))),
    )


def _event(node: Any) -> tuple[str, dict[str, Any]]:
    attributes = _attributes(node)
    if (body := node.get("body")) is not None:
        is_boxed = isinstance(body, dict) and _first(body, "kvlistValue", "stringValue")
        attributes["body"] = _value(body) if is_boxed else body
    name = _first(node, "name", "eventName") or attributes.get(
        "event.name", attributes.get("event")
    )
    return str(name or ""), attributes


def _time(span: Any, name: str) -> int:
    name = name if _get(span, name) else f"{name}UnixNano"
    given = _get(span, name) or 0
    if isinstance(given, str) and ":" in given:
        moment = datetime.fromisoformat(given)
        given = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000
    if int(given) not in _TIMES:
        raise NotOtlpError(f"a span's {name} does not fit in 64 bits")
    return int(given)


def _id(given: Any) -> str:
    """OTLP has ids in hex, and protobuf's own JSON has them in base64."""
    text = str(given or "")
    if re.fullmatch(r"[\w+/-]{11}=|[\w+/-]{22}==", text, re.ASCII):
        return base64.urlsafe_b64decode(text).hex()
    return text.lower().removeprefix("0x")


def _attributes(holder: Any, name: str = "attributes") -> dict[str, Any]:
    """OTLP's list of boxed values, or a plain map."""
    if isinstance(plain := _get(holder, name), dict):
        return dict(plain)
    return {str(_get(p, "key")): _value(_get(p, "value") or {}) for p in _each(holder, name)}


def _value(boxed: Any) -> Any:
    if (number := _get(boxed, "intValue")) is not None:
        return int(number)
    if (array := _get(boxed, "arrayValue")) is not None:
        return list(map(_value, _each(array, "values")))
    if (members := _get(boxed, "kvlistValue")) is not None:
        return _attributes(members, "values")
    return next(iter(boxed.values()), None)
