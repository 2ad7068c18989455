"""A span as Jaeger's own query API and its viewer's download have it, rewritten as OTLP."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

_NS_PER_MICROSECOND = 1000


def service(span: dict[str, Any], around: Sequence[dict[str, Any]]) -> Any:
    """The name of the service that made `span`, which the trace around it may hold."""
    process = span.get("process") or ChainMap(*around)["processes"][span["processID"]]
    return process.get("serviceName")


def as_otlp(span: dict[str, Any]) -> dict[str, Any]:
    tags = span.get("tags") or []
    failed = any(tag["key"] == "error" and tag["value"] in (True, "true") for tag in tags)
    references = span.get("references") or []
    parents = [each["spanID"] for each in references if each["refType"] == "CHILD_OF"]
    start = int(span["startTime"])
    return {
        # Jaeger leaves out the leading zeros of an id.
        "traceId": span["traceID"].zfill(32),
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": parents[0].zfill(16) if parents else None,
        "name": span.get("operationName"),
        "startTimeUnixNano": start * _NS_PER_MICROSECOND,
        "endTimeUnixNano": (start + int(span["duration"])) * _NS_PER_MICROSECOND,
        "status": {"code": "ERROR" if failed else "UNSET"},
        "attributes": _attributes(tags),
        "events": [{"attributes": _attributes(log["fields"])} for log in span.get("logs") or []],
    }


def _attributes(tags: list[dict[str, Any]]) -> dict[str, Any]:
    return {str(tag["key"]): tag.get("value") for tag in tags}
