"""OpenTelemetry traces as a correlation log: which span was which call, and none of its content."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from failarium._archive import json_lines
from failarium._cases.load import CaseLike, load_case
from failarium._importers import jaeger
from failarium._model.calls import Call
from failarium._model.case import Case
from failarium._model.manifest import canonical
from failarium._redact.secrets import Redactor
from failarium._util import limits
from failarium._util.errors import FailariumError, os_errors
from failarium._util.public import public
from failarium._util.to_json import to_document
from failarium.sdk._frames import load_json

PATH = ".failarium/agent-spans.jsonl"
"""Where a case holds its log."""

_ENVELOPES = ("trace", "result")
"""What Tempo's second API and Jaeger's third put around an export."""
_RESOURCES = ("resourceSpans", "batches")
"""OTLP's name for an export's list, and Tempo's."""
_ERROR_CODES = ("2", "2.0", "STATUS_CODE_ERROR", "ERROR")
_TIMES = range(1 << 64)
_WRONG_SHAPE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_LABELS = {
    "service": ("service.name",),
    "operation": ("gen_ai.operation.name", "mcp.method.name", "openinference.span.kind"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "model": (
        "gen_ai.response.model",
        "gen_ai.request.model",
        "llm.model_name",
        "embedding.model_name",
    ),
    "agent": ("gen_ai.agent.name", "agent.name"),
    "tool": ("gen_ai.tool.name", "mcp.tool.name", "tool.name"),
    "tool_call_id": ("gen_ai.tool.call.id", "tool_call.id"),
    "response_id": ("gen_ai.response.id",),
    "conversation_id": ("gen_ai.conversation.id", "session.id"),
    "error_type": ("error.type",),
}
_COUNTS = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
}
"""These two list all that is copied. What is not known to be harmless is left out."""
_LABEL_NAMES = frozenset(chain(*_LABELS.values()))
_COUNT_NAMES = frozenset(chain(*_COUNTS.values()))
_COUNT = re.compile(r"([0-9]{1,19})(?:\.0)?")
"""Exporters write a count as an integer, as a double or as text."""
_LABEL = re.compile(r"[\w.:/@+-]{1,200}(?: [\w.:/@+-]{1,40}){0,3}")
_ARGUMENTS = "gen_ai.tool.call.arguments"
_CONTENT = re.compile(
    r"gen_ai\.(?:(?:in|out)put\.messages|system_instructions|tool\.call\.(?:arguments|result)"
    r"|(?:prompt|completion)(?:\.\d+\.content)?)|(?:in|out)put\.value"
)


@public
@attrs.frozen(kw_only=True)
class Span:
    """One OpenTelemetry span, without its name, its events or any attribute that could hold
    content."""

    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    start_ns: int
    end_ns: int
    failed: bool = False
    service: str | None = None
    operation: str | None = None
    provider: str | None = None
    model: str | None = None
    agent: str | None = None
    tool: str | None = None
    tool_call_id: str | None = None
    """The same as a `Call.id` on the tape."""
    response_id: str | None = None
    conversation_id: str | None = None
    error_type: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    identity: str | None = None
    """With content hashes, the tool call's identity, as the ledger has it."""
    content_sha256: dict[str, str] | None = attrs.field(default=None, hash=False)


def read_spans(path: str | os.PathLike[str], *, hash_content: bool = False) -> tuple[Span, ...]:
    """Read the spans of an OTLP, Tempo or Jaeger file, in JSON or JSON Lines, in order of start.

    Args:
        hash_content: Keep a SHA-256 of each prompt, argument and result. Whoever can guess one
            can confirm the guess from its hash.
    """
    label = os.fspath(path)
    with os_errors(f"cannot read {path}"), Path(path).open("rb") as file:
        limits.check(label, os.fstat(file.fileno()).st_size, limits.TRACE_BYTES)
        data = file.read(limits.TRACE_BYTES + 1)
    limits.check(label, len(data), limits.TRACE_BYTES)  # A pipe has no size beforehand.
    spans = _read(json_lines.values(data, label), label, hash_content)
    found = {(span.trace_id, span.span_id): span for span in spans}  # One may be sent again.
    if not found:
        message = f"{path} holds no spans; OTLP JSON has them under resourceSpans"
        raise FailariumError(message, code="format_error")
    return tuple(sorted(found.values(), key=lambda s: (s.start_ns, s.trace_id, s.span_id)))


def with_spans(case: CaseLike, spans: Iterable[Span]) -> Case:
    """Return `case` with the spans as one of its files, to be stored and sealed with it."""
    case = load_case(case)
    return attrs.evolve(case, files=case.files.added({PATH: dump(spans)}))


def dump(spans: Iterable[Span]) -> bytes:
    return b"".join(canonical(to_document(span)) for span in spans)


class _NotOtlpError(ValueError):
    """Its message quotes nothing of the file."""


@cache
def _protobuf_name(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def _get(holder: Any, name: str) -> Any:
    """A field by its JSON name, or by its protobuf name, which some writers keep."""
    if not isinstance(holder, dict):
        raise _NotOtlpError(f"expected an object that has {name}")
    return holder.get(name, holder.get(_protobuf_name(name)))


def _each(holder: Any, name: str) -> list[Any]:
    if not isinstance(found := _get(holder, name) or [], list):
        raise _NotOtlpError(f"{name} is not a list")
    return found


def _read(exports: list[tuple[str, Any]], label: str, hashed: bool) -> list[Span]:
    """All spans are found and counted before the slower work of reading any."""
    scrub = cache(Redactor().scrub_text)
    listed = []
    for where, export in exports:
        with _otlp_errors(where):
            for resource in _resources(export, label):
                spans = [span for scope in _scopes(resource) for span in _each(scope, "spans")]
                if spans:
                    listed.append((where, resource, spans))
    limits.check(label, sum(len(spans) for *_, spans in listed), limits.SPANS, "spans")
    found = []
    for where, resource, spans in listed:
        with _otlp_errors(where):
            pairs = _each(_get(resource, "resource") or {}, "attributes")
            shared = _harmless(_attributes(pairs), scrub)
            found += [_span(span, shared, scrub, hashed) for span in spans]
    return found


@contextmanager
def _otlp_errors(where: str) -> Iterator[None]:
    try:
        yield
    except _WRONG_SHAPE as error:
        why = error if type(error) is _NotOtlpError else "a value is missing or has the wrong type"
        raise FailariumError(f"{where} is not OTLP: {why}", code="format_error") from None


def _resources(export: Any, label: str) -> list[Any]:
    """The resources of an export, whichever tool wrapped it."""
    for name in _ENVELOPES:
        if isinstance(inner := _get(export, name), dict):
            export = inner
    traces = export["data"] if isinstance(export.get("data"), list) else [export]
    traces = [trace for trace in traces if "traceID" in trace and "spans" in trace]
    limits.check(label, sum(len(trace["spans"]) for trace in traces), limits.SPANS, "spans")
    resources = [resource for name in _RESOURCES for resource in _each(export, name)]
    resources += [resource for trace in traces for resource in jaeger.resource_spans(trace)]
    limits.check(label, len(resources), limits.SPANS, "resources")
    return resources


def _scopes(resource: Any) -> list[Any]:
    return _each(resource, "scopeSpans") + _each(resource, "instrumentationLibrarySpans")


def _harmless(attributes: dict[str, Any], scrub: Callable[[str], str]) -> dict[str, Any]:
    """The attributes that may be copied: listed ones whose values are short labels or counts."""
    kept: dict[str, Any] = {}
    for name, value in attributes.items():
        if name in _LABEL_NAMES and isinstance(value, str) and _LABEL.fullmatch(value.strip()):
            kept[name] = scrub(value.strip())
        elif name in _COUNT_NAMES and (count := _COUNT.fullmatch(str(value))):
            kept[name] = int(count[1])
    return kept


def _span(span: Any, shared: dict[str, Any], scrub: Callable[[str], str], hashed: bool) -> Span:
    told = [pair for event in _each(span, "events") for pair in _each(event, "attributes")]
    known = _attributes(told + _each(span, "attributes"))
    copied = shared | _harmless(known, scrub)
    # Of the names for a field, the first one listed wins.
    kept: dict[str, Any] = {
        field: copied[name]
        for field, names in (_LABELS | _COUNTS).items()
        for name in reversed(names)
        if name in copied
    }
    if hashed:
        content = {name: value for name, value in known.items() if _CONTENT.fullmatch(name)}
        kept["content_sha256"] = {name: _sha256(value) for name, value in content.items()} or None
        if "tool" in kept and (given := content.get(_ARGUMENTS)) is not None:
            arguments = load_json(given, given) if isinstance(given, str) else given
            kept["identity"] = Call(tool=kept["tool"], arguments=arguments).identity
    return Span(
        trace_id=_id(span, "traceId", 16),
        span_id=_id(span, "spanId", 8),
        parent_span_id=_id(span, "parentSpanId", 8) if _get(span, "parentSpanId") else None,
        start_ns=_time(span, "startTimeUnixNano"),
        end_ns=_time(span, "endTimeUnixNano"),
        failed=str(_get(_get(span, "status") or {}, "code")).upper() in _ERROR_CODES,
        **kept,
    )


def _time(span: Any, name: str) -> int:
    nanoseconds = int(_get(span, name) or 0)
    if nanoseconds not in _TIMES:
        raise _NotOtlpError(f"a span's {name} does not fit in 64 bits")
    return nanoseconds


def _id(span: Any, name: str, size: int) -> str:
    """OTLP has ids in hex, and protobuf's own JSON has them in base64."""
    text = str(_get(span, name))
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}", text):
        return text.lower()
    if re.fullmatch(r"[\w+/-]+=+", text, re.ASCII) and len(text) == (size + 2) // 3 * 4:
        return base64.urlsafe_b64decode(text).hex()
    raise _NotOtlpError(f"a span's {name} is not {size} bytes in hex or base64")


def _attributes(pairs: list[Any]) -> dict[str, Any]:
    return {str(_get(pair, "key")): _value(_get(pair, "value") or {}) for pair in pairs}


def _value(boxed: Any) -> Any:
    if (number := _get(boxed, "intValue")) is not None:
        return int(number)
    if (array := _get(boxed, "arrayValue")) is not None:
        return list(map(_value, _each(array, "values")))
    if (members := _get(boxed, "kvlistValue")) is not None:
        return _attributes(_each(members, "values"))
    return next(iter(boxed.values()), None)


def _sha256(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
