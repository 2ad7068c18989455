"""The Responses API's rules for items, restored after an answer or a request was edited.

Most are about reasoning. OpenAI refuses a reasoning item without what it led to, and an item that
it knows by its id without the reasoning that led to it.
"""

from collections.abc import Callable, Hashable

import attrs

from failarium import sdk
from failarium_plugins.adapters._json import (
    Object,
    child,
    children,
    close_gap,
    number,
    remove,
    string,
)
from failarium_plugins.adapters._repair import ids_in, make_direct
from failarium_plugins.adapters._texts import STAND_IN, drop_annotations


@attrs.define
class _Output:
    """One item of an answer: each copy of it, and the events that stream it."""

    index: int
    copies: list[Object] = attrs.Factory(list)
    events: list[Object] = attrs.Factory(list)

    def get(self, key: str) -> str:
        return string(self.copies[-1], key) if self.copies else ""


def drop_call(answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
    """Remove a call, with any output that the provider gave it."""
    outputs = _outputs(answer)
    own = set(map(id, call.nodes))
    gone = [o for o in outputs if own & set(map(id, o.copies))]
    # A tool search that the provider ran has no call id, and its output comes next.
    after = {(o.index + 1, o.get("type").removesuffix("_call") + "_output") for o in gone}
    gone += [
        o
        for o in outputs
        if o not in gone
        and (o.get("call_id") == call.id if o.get("call_id") else (o.index, o.get("type")) in after)
    ]
    answer.remove(call.nodes)
    _remove(answer, outputs, gone)


def mend_text(answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
    """Remove the annotations of changed text, emptied parts, and messages left with no part."""
    outputs = _outputs(answer)
    gone = []
    for output in outputs:
        mine = [key for key in changed if isinstance(key, tuple) and key[0] == output.index]
        for key in sorted(mine, reverse=True):
            _mend_part(answer, output, key[1], emptied=not answer.text(key).get())
        has_parts = any(children(copy, "content") for copy in output.copies)
        if mine and not (has_parts or any("content_index" in event for event in output.events)):
            gone.append(output)
    _remove(answer, outputs, gone)


def _mend_part(answer: sdk.AnswerParts, output: _Output, at: int, *, emptied: bool) -> None:
    parts = [part for copy in output.copies for part in children(copy, "content")[at : at + 1]]
    events = [event for event in output.events if event.get("content_index") == at]
    if emptied:
        answer.remove(parts + events)
        output.events = [event for event in output.events if event.get("content_index") != at]
        close_gap(output.events, "content_index", at)
        return
    answer.remove(event for event in events if "annotation" in event)
    for node in (*parts, *events, *(child(event, "part") for event in events)):
        drop_annotations(node)


def _outputs(answer: sdk.AnswerParts) -> list[_Output]:
    outputs: dict[int, _Output] = {}
    for event in answer.events:
        if "output_index" in event:
            index = number(event, "output_index")
            output = outputs.setdefault(index, _Output(index))
            output.events.append(event)
            output.copies += [event["item"]] if child(event, "item") else []
            continue
        streamed = {o.get("id"): o for o in outputs.values() if o.events and o.get("id")}
        for at, item in enumerate(children(child(event, "response") or event, "output")):
            output = streamed.get(string(item, "id")) or outputs.setdefault(at, _Output(at))
            output.copies.append(item)
    return [outputs[index] for index in sorted(outputs)]


def _remove(answer: sdk.AnswerParts, outputs: list[_Output], gone: list[_Output]) -> None:
    """Remove some items, and the reasoning that led only to them."""
    indexes = {output.index for output in gone}
    led_to: list[bool] = []  # whether each item after this reasoning is gone
    was_reasoning = False
    for output in reversed(outputs):
        is_reasoning = output.get("type") == "reasoning"
        if not is_reasoning:
            led_to = [*([] if was_reasoning else led_to), output.index in indexes]
        elif led_to and all(led_to):
            indexes.add(output.index)
        was_reasoning = is_reasoning
    answer.remove(node for o in outputs if o.index in indexes for node in o.copies + o.events)
    for index in sorted(indexes, reverse=True):
        close_gap(answer.events, "output_index", index)


def is_stored(body: Object) -> bool:
    """Whether the provider holds the earlier turns, with the calls that the results answer."""
    return bool(string(body, "previous_response_id") or body.get("conversation"))


def prune(body: Object, original: Object, by_model: Callable[[Object], bool]) -> None:
    """Remove from an edited request whatever refers to something that has gone."""
    before = children(original, "input")
    if is_stored(original):
        _answer_stored_calls(body, before)
    gone = ids_in(before) - ids_in(body.get("input"))
    items = children(body, "input")
    make_direct(items, gone)
    remove(body, [item for item in items if string(item, "approval_request_id") in gone])

    was = _reasoning(before, by_model)
    for reasoning, led_to in _reasoning(children(body, "input"), by_model):
        then = next((items for old, items in was if old == reasoning), [])
        if then and (not led_to or (ids_in(then) and ids_in(then).isdisjoint(ids_in(led_to)))):
            remove(body, [reasoning])
    left = children(body, "input")
    lost = {string(item, "id") for old, led_to in was if old not in left for item in led_to}
    for item in left:
        # Without its id, the item is taken for one that the program wrote. A hosted call needs it.
        if string(item, "id") in lost - {""}:
            if "call_id" in item or "role" in item:
                del item["id"]
            else:
                remove(body, [item])


def _reasoning(
    items: list[Object], by_model: Callable[[Object], bool]
) -> list[tuple[Object, list[Object]]]:
    """Each reasoning item, with the model's items that follow it up to the next reasoning."""
    found: list[tuple[Object, list[Object]]] = []
    led_to: list[Object] | None = None
    for item in items:
        if item.get("type") == "reasoning":
            led_to = [] if led_to is None or led_to else led_to
            found.append((item, led_to))
        elif not by_model(item):
            led_to = None
        elif led_to is not None:
            led_to.append(item)
    return found


def _answer_stored_calls(body: Object, before: list[Object]) -> None:
    """A call that the provider holds needs its output for as long as the request refers to it."""
    calls = {string(item, "call_id") for item in before if "output" not in item}
    owed = [item for item in before if "output" in item and string(item, "call_id") not in calls]
    ids = {string(item, "call_id") for item in owed} - {""}
    items = children(body, "input")
    if not is_stored(body):
        remove(body, [item for item in items if string(item, "call_id") in ids])
        return
    missing = [item for item in owed if string(item, "call_id") in ids - ids_in(items)]
    for item in reversed(missing):
        is_text = item.get("type") in ("function_call_output", "custom_tool_call_output")
        body["input"] = [item | {"output": STAND_IN} if is_text else item, *children(body, "input")]
