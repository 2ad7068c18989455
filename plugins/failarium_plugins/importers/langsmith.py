"""LangSmith: runs as its API gives them, or as the client sends them in two halves."""

from collections.abc import Iterable, Iterator
from typing import Any

from failarium import sdk
from failarium_plugins.importers._calls import model_call, tool_call
from failarium_plugins.importers._values import (
    as_list,
    as_object,
    last_error,
    seconds,
    usage,
    word,
)

_ENVELOPES = ("runs", "data", "post", "patch")
_SETTING = "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"
_TOKENS = ("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")


class LangSmith:
    """Runs, one a line, in a list, under `runs`, or nested under `child_runs`."""

    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        first = next(trace.records(*_ENVELOPES), {})
        return "run_type" in first or "dotted_order" in first

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        halves: dict[str, bytes] = {}  # as JSON, which takes a fraction of the memory
        for run in _with_children(trace.records(*_ENVELOPES)):
            id = word(run, "id", "run_id")
            run = sdk.load_json(halves.pop(id, b"{}")) | run
            has_ended = run.get("outputs") or run.get("error")
            if id and not (has_ended and run.get("inputs") and "run_type" in run):
                halves[id] = sdk.dump_json(run)
            else:
                yield _call(run)
        while halves:
            yield _call(sdk.load_json(halves.pop(next(iter(halves)))))


def _with_children(runs: Iterable[Any], **inherited: str) -> Iterator[dict[str, Any]]:
    for node in map(as_object, runs):
        run = inherited | {name: value for name, value in node.items() if value is not None}
        children = as_list(run.pop("child_runs", None))
        yield run
        family = {"trace_id": word(run, "trace_id"), "parent_run_id": word(run, "id", "run_id")}
        yield from _with_children(children, **family)


def _call(run: dict[str, Any]) -> sdk.TracedCall:
    call = sdk.TracedCall(
        run=word(run, "trace_id"),
        id=word(run, "id", "run_id"),
        name=word(run, "name"),
        parent=word(run, "parent_run_id"),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        error=last_error(word(run, "error")) or None,
    )
    inputs, outputs, extra = (as_object(run.get(name)) for name in ("inputs", "outputs", "extra"))
    if run.get("run_type") == "tool":
        return tool_call(
            call,
            name=call.name,
            id=word(extra, "tool_call_id"),
            arguments=inputs["input"] if inputs.keys() == {"input"} else inputs,
            output=outputs["output"] if outputs.keys() == {"output"} else outputs or None,
        )
    if run.get("run_type") != "llm":
        return call
    settings, metadata = (as_object(extra.get(n)) for n in ("invocation_params", "metadata"))
    return model_call(
        call,
        model=word(inputs | settings | metadata, "model", "model_name", "ls_model_name"),
        inputs=[inputs or run.get("inputs")],
        outputs=[outputs or run.get("outputs")],
        tools=[settings.get("tools"), settings.get("functions")],
        usage=usage(run, *_TOKENS)
        or usage(outputs.get("usage_metadata"), *_TOKENS)
        or usage(as_object(outputs.get("llm_output")).get("token_usage"), *_TOKENS),
        setting=_SETTING,
    )
