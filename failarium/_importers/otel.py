"""OpenTelemetry traces as a correlation log: which span was which call, and none of its content."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import attrs

from failarium._archive import json_lines
from failarium._cases.load import CaseLike, load_case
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

_MOST_BYTES = 64 * limits.MIB
_LABELS = {
    "service": ("service.name",),
    "operation": ("gen_ai.operation.name", "mcp.method.name", "openinference.span.kind"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    "agent": ("gen_ai.agent.name",),
    "tool": ("gen_ai.tool.name", "mcp.tool.name", "tool.name"),
    "tool_call_id": ("gen_ai.tool.call.id", "tool_call.id"),
    "response_id": ("gen_ai.response.id",),
    "conversation_id": ("gen_ai.conversation.id", "session.id"),
    "error_type": ("error.type",),
}
_COUNTS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
}
"""These two list all that is copied. What is not known to be harmless is left out."""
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
    """Read the spans of an OTLP JSON or JSON Lines file of up to 64 MiB, in order of start.

    Args:
        hash_content: Keep a SHA-256 of each prompt, argument and result. Whoever can guess one
            can confirm the guess from its hash.
    """
    with os_errors(f"cannot read {path}"), Path(path).open("rb") as file:
        limits.check(os.fspath(path), os.fstat(file.fileno()).st_size, _MOST_BYTES)
        limits.check(os.fspath(path), len(data := file.read(_MOST_BYTES + 1)), _MOST_BYTES)
    found: dict[tuple[str, str], Span] = {}
    redactor = Redactor()
    for where, export in json_lines.values(data, os.fspath(path)):
        try:
            for span in _spans(export, redactor, hash_content):
                found[span.trace_id, span.span_id] = span  # An exporter may send one again.
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            why = error if type(error) is _NotOtlpError else "a value has the wrong type"
            raise FailariumError(f"{where} is not OTLP: {why}", code="format_error") from None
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


def _spans(export: Any, redactor: Redactor, hashed: bool) -> Iterator[Span]:
    for resource in _each(export, "resourceSpans"):
        shared = _attributes(_each(_get(resource, "resource") or {}, "attributes"))
        for scope in _each(resource, "scopeSpans") + _each(resource, "instrumentationLibrarySpans"):
            for span in _each(scope, "spans"):
                told = [pair for e in _each(span, "events") for pair in _each(e, "attributes")]
                known = shared | _attributes(told) | _attributes(_each(span, "attributes"))
                yield _span(span, known, redactor, hashed)


def _span(span: Any, known: dict[str, Any], redactor: Redactor, hashed: bool) -> Span:
    kept: dict[str, Any] = {}
    for field, names in _LABELS.items():
        texts = (known[name].strip() for name in names if isinstance(known.get(name), str))
        kept[field] = next((redactor.scrub_text(t) for t in texts if _LABEL.fullmatch(t)), None)
    for field, names in _COUNTS.items():
        kept[field] = next((known[name] for name in names if type(known.get(name)) is int), None)
    if hashed:
        content = {name: value for name, value in known.items() if _CONTENT.fullmatch(name)}
        kept["content_sha256"] = {name: _sha256(value) for name, value in content.items()} or None
        if kept["tool"] and (given := content.get(_ARGUMENTS)) is not None:
            arguments = load_json(given, given) if isinstance(given, str) else given
            kept["identity"] = Call(tool=kept["tool"], arguments=arguments).identity
    return Span(
        trace_id=_id(span, "traceId", 16),
        span_id=_id(span, "spanId", 8),
        parent_span_id=_id(span, "parentSpanId", 8) if _get(span, "parentSpanId") else None,
        start_ns=int(_get(span, "startTimeUnixNano") or 0),
        end_ns=int(_get(span, "endTimeUnixNano") or 0),
        failed=_get(_get(span, "status") or {}, "code") in (2, "STATUS_CODE_ERROR"),
        **kept,
    )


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
