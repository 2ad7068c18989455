"""A trace as Jaeger's own query API and its viewer's download have it, rewritten as OTLP."""

from typing import Any

_NS_PER_MICROSECOND = 1000


def resource_spans(trace: dict[str, Any]) -> list[dict[str, Any]]:
    """The spans of `trace` in OTLP's shape, each under a resource that names its service."""
    resources = []
    for span in trace["spans"]:
        process = span.get("process") or trace["processes"][span["processID"]]
        service = {"key": "service.name", "value": process.get("serviceName")}
        resources.append(
            {
                "resource": {"attributes": _attributes([service])},
                "scopeSpans": [{"spans": [_span(span)]}],
            }
        )
    return resources


def _span(span: dict[str, Any]) -> dict[str, Any]:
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
        "startTimeUnixNano": start * _NS_PER_MICROSECOND,
        "endTimeUnixNano": (start + int(span["duration"])) * _NS_PER_MICROSECOND,
        "status": {"code": "ERROR" if failed else "UNSET"},
        "attributes": _attributes(tags),
        "events": [{"attributes": _attributes(log["fields"])} for log in span.get("logs") or []],
    }


def _attributes(tags: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"key": tag["key"], "value": {"stringValue": tag.get("value")}} for tag in tags]
