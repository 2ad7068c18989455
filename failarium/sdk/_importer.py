"""The importer protocol: how a plugin reads the calls of a run from another tool's file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import attrs
from attrs.validators import instance_of, optional

from failarium._model.tape import Request, Response
from failarium._util.public import public_in_sdk
from failarium.sdk._adapter import ToolCall, ToolResult
from failarium.sdk._conversation import Answer, Conversation

_RESPONSES = {Conversation: Answer, ToolCall: ToolResult, Request: Response}


@public_in_sdk
@attrs.frozen(kw_only=True)
class TracedCall:
    """One call in a trace: to a model, to a tool, or over HTTP."""

    request: Conversation | ToolCall | Request | None = None
    """None for any other span. It then only links its children to its parent, or has an error."""
    response: Answer | ToolResult | Response | None = None
    """The kind that goes with `request`, or None if the trace has none."""
    error: str | None = attrs.field(default=None, validator=optional(instance_of(str)))
    """What it failed with, if possible as Python prints it: `KeyError: 'total'`."""
    run: str = attrs.field(default="", validator=instance_of(str))
    """The id of its run, in a format whose files may hold several."""
    id: str = attrs.field(default="", validator=instance_of(str))
    parent: str = attrs.field(default="", validator=instance_of(str))
    """The id of the span around it. By these, spans that describe one call are found."""
    name: str = attrs.field(default="", validator=instance_of(str))
    """The span's. Equal calls at one time are two if it is the same, and otherwise one."""
    start: float = attrs.field(default=0, validator=instance_of((int, float)))
    """In seconds. Calls are put in this order, and equal ones stay in the importer's."""
    end: float = attrs.field(default=0, validator=instance_of((int, float)))
    missing: tuple[str, ...] = ()
    """What the trace lacks of this call, and what was guessed instead or which setting would have
    kept it. Each goes on from the words "not recorded:"."""

    def __attrs_post_init__(self) -> None:
        kind = _RESPONSES.get(type(self.request))
        if self.request is not None and kind is None:
            raise TypeError("request is a Conversation, a ToolCall, a Request or None")
        if self.response is not None and type(self.response) is not kind:
            raise TypeError(f"a {type(self.response).__name__} does not answer this request")


@public_in_sdk
@attrs.frozen(kw_only=True)
class TraceSpan:
    """An OpenTelemetry span with all its content, whichever tool wrote it out."""

    trace_id: str
    id: str
    parent: str = ""
    name: str | None = None
    """None for a log record. It has one event, and the id of the span that the event is of."""
    start_ns: int = 0
    end_ns: int = 0
    error: str | None = None
    """The message of an error status, which may be empty. None for any other status."""
    attributes: Mapping[str, Any] = attrs.field(factory=dict)
    events: tuple[tuple[str, Mapping[str, Any]], ...] = ()
    """The name and attributes of each. A body is the attribute `body`."""


@public_in_sdk
class TraceFile(ABC):
    """The file that an importer is given. Its readers hold one record at a time, keep to the
    limits, and raise an error that names the place where the file is damaged."""

    path: Path

    @abstractmethod
    def records(self, *envelopes: str) -> Iterator[dict[str, Any]]:
        """Yield the objects of a JSON, JSON Lines or YAML file, from its start.

        A list stands for its items. An object that has a list or an object under one of the names
        in `envelopes` stands for that: a HAR file's records are `records("log", "entries")`.
        """

    @abstractmethod
    def spans(self) -> Iterator[TraceSpan]:
        """Yield the spans and log records of an OTLP, Tempo or Jaeger file, or of a plain list."""


@public_in_sdk
class Importer(Protocol):
    """Reads one format of trace. Entry-point group: `failarium.importers`."""

    def recognises(self, trace: TraceFile, /) -> bool:
        """Return whether the file is in this format, by its first few records."""

    def read(self, trace: TraceFile, /) -> Iterable[TracedCall]:
        """Yield the calls in the file, in any order, with their secrets still in them.

        For a file that is not valid it raises `ValueError`, with a message that quotes no content.
        """
