"""Langfuse: a trace's download, the API's pages, and exports of the table of observations."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from failarium import sdk
from failarium_plugins.importers import _attributes
from failarium_plugins.importers._calls import tool_message
from failarium_plugins.importers._values import as_object, pick, seconds, usage, word

_ENVELOPES = ("data", "trace", "observations")
_SETTING = (
    "export with the input and output fields, and in the program leave capture_input, "
    "capture_output and LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED on"
)


class Langfuse:
    """Observations. Their input and output are in the dialect of whatever sent them."""

    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        # The trace itself may come first.
        return any(map(_is_observation, islice(trace.records(*_ENVELOPES), 2)))

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        return map(_call, filter(_is_observation, trace.records(*_ENVELOPES)))


def _is_observation(node: dict[str, Any]) -> bool:
    is_placed = word(node, "traceId", "trace_id") and pick(node, "startTime", "start_time")
    return bool(is_placed and word(node, "id") and word(node, "type").isupper())


def _call(node: dict[str, Any]) -> sdk.TracedCall:
    failed = node.get("level") == "ERROR"
    call = sdk.TracedCall(
        run=word(node, "traceId", "trace_id"),
        id=node["id"],
        name=word(node, "name"),
        parent=word(node, "parentObservationId", "parent_observation_id"),
        start=seconds(pick(node, "startTime", "start_time")),
        end=seconds(pick(node, "endTime", "end_time")),
        error=word(node, "statusMessage", "status_message") if failed else None,
    )
    attributes = _as_attributes(node)
    if node["type"] == "GENERATION":
        return _attributes.read_model(call, attributes, setting=_SETTING)
    is_tool = node["type"] == "TOOL" or _attributes.kind_of(attributes) == "tool"
    if is_tool or tool_message(node.get("output")):
        return _attributes.read_tool(call, attributes)
    return call


def _as_attributes(node: dict[str, Any]) -> dict[str, Any]:
    """The span that the observation was made from, as far as its metadata keeps that."""
    metadata = as_object(node.get("metadata"))
    flattened = {name.removeprefix("attributes."): value for name, value in metadata.items()}
    spent = usage(pick(node, "usageDetails", "usage_details", "usage"), ("input",), ("output",))
    own = {
        "gen_ai.request.model": word(node, "model", "providedModelName", "provided_model_name"),
        "gen_ai.tool.definitions": metadata.get("tools"),
        "gen_ai.usage.input_tokens": spent and spent.input_tokens,
        "gen_ai.usage.output_tokens": spent and spent.output_tokens,
        "langfuse.observation.input": node.get("input"),
        "langfuse.observation.output": node.get("output"),
    }
    known = {name: value for name, value in own.items() if value not in (None, "")}
    return _attributes.flat(flattened | as_object(metadata.get("attributes"))) | known
