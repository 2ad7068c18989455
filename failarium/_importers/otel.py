"""OpenTelemetry traces as a correlation log: which span was which call, and none of its content."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from failarium._cases.load import CaseLike, load_case
from failarium._importers import spans
from failarium._importers.trace_file import RecordFile
from failarium._model.calls import Call
from failarium._model.case import Case
from failarium._model.manifest import canonical
from failarium._redact.secrets import Redactor
from failarium._util import limits
from failarium._util.errors import FailariumError
from failarium._util.public import public
from failarium._util.to_json import to_document
from failarium.sdk._frames import load_json
from failarium.sdk._importer import TraceSpan

PATH = ".failarium/agent-spans.jsonl"
"""Where a case holds its log."""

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
    # All spans are found and counted before the slower work of reading any.
    records = list(RecordFile(Path(path), limits.TRACE_BYTES).placed(spans.ENVELOPES))
    scrub = cache(Redactor().scrub_text)
    found = {}
    for record in records:
        span = spans.read(record, label)
        if span and span.name is not None:
            with spans.otlp_errors(record, label):
                shared = _harmless(spans.resource_of(record), scrub)
                # One may be sent again.
                found[span.trace_id, span.id] = _span(span, shared, scrub, hash_content)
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


def _harmless(attributes: dict[str, Any], scrub: Callable[[str], str]) -> dict[str, Any]:
    """The attributes that may be copied: listed ones whose values are short labels or counts."""
    kept: dict[str, Any] = {}
    for name, value in attributes.items():
        if name in _LABEL_NAMES and isinstance(value, str) and _LABEL.fullmatch(value.strip()):
            kept[name] = scrub(value.strip())
        elif name in _COUNT_NAMES and (count := _COUNT.fullmatch(str(value))):
            kept[name] = int(count[1])
    return kept


def _span(
    span: TraceSpan, shared: dict[str, Any], scrub: Callable[[str], str], hashed: bool
) -> Span:
    known = {name: value for _, event in span.events for name, value in event.items()}
    known |= span.attributes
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
        trace_id=_id(span.trace_id, "traceId", 16),
        span_id=_id(span.id, "spanId", 8),
        parent_span_id=_id(span.parent, "parentSpanId", 8) if span.parent else None,
        start_ns=span.start_ns,
        end_ns=span.end_ns,
        failed=span.error is not None,
        **kept,
    )


def _id(text: str, name: str, size: int) -> str:
    """Anything but a true id could be content."""
    if not re.fullmatch(f"[0-9a-f]{{{2 * size}}}", text):
        raise spans.NotOtlpError(f"a span's {name} is not {size} bytes in hex or base64")
    return text


def _sha256(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
