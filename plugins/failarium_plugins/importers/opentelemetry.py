"""OpenTelemetry spans in the GenAI conventions, or in those of OpenLLMetry or OpenInference."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from failarium import sdk
from failarium_plugins.importers import _attributes
from failarium_plugins.importers._values import word

_NO_MODEL_SPANS = (
    "spans of a model's calls; instrument the model's client, and " + _attributes.SETTING
)


class OpenTelemetry:
    """Any file of spans: OTLP, Tempo, Jaeger, Phoenix, or the SDK's console output."""

    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        return any(islice(trace.spans(), 1))

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        logged: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        waiting = []
        for span in trace.spans():
            if span.name is None:
                logged[span.trace_id, span.id] += span.events
                continue
            call = _call(span, span.events)
            if isinstance(call.request, sdk.Conversation) and not call.request.messages:
                waiting.append(span)  # Its messages may be in log records, anywhere in the file.
            else:
                yield call
        for span in waiting:
            yield _call(span, [*span.events, *logged[span.trace_id, span.id]])


def _call(span: sdk.TraceSpan, events: _attributes.Events) -> sdk.TracedCall:
    attributes = _attributes.flat(span.attributes)
    kind = _attributes.kind_of(attributes)
    call = sdk.TracedCall(
        run=span.trace_id,
        id=span.id,
        parent=span.parent,
        name=span.name or "",
        start=span.start_ns / 1e9,
        end=span.end_ns / 1e9,
        error=_error(span),
        missing=() if kind else (_NO_MODEL_SPANS,),
    )
    if kind == "model":
        return _attributes.read_model(call, attributes, events)
    if kind == "tool":
        return _attributes.read_tool(call, attributes, events)
    return call


def _error(span: sdk.TraceSpan) -> str | None:
    if span.error is None:
        return None
    raised = dict(span.events).get("exception", {})
    type = word(raised, "exception.type") or word(span.attributes, "error.type")
    message = word(raised, "exception.message") or span.error
    return message if not type or message.startswith(type) else f"{type}: {message}"
