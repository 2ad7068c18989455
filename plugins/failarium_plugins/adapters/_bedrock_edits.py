"""Converse's rules for content blocks, restored after an answer or a request was edited."""

import copy
from collections import defaultdict
from collections.abc import Hashable
from itertools import takewhile
from typing import Any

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
from failarium_plugins.adapters._repair import keep_opening_reasoning
from failarium_plugins.adapters._texts import STAND_IN

INDEX = "contentBlockIndex"
NO_TOOL: Object = {"toolSpec": {"name": "no_tool", "inputSchema": {"json": {"type": "object"}}}}
"""Bedrock refuses a history with calls unless some tool is offered, so this one stands in."""

_EVENTS = ("contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata")


def fields_of(event: Object) -> Object:
    """An event's own fields. `InvokeModel` puts them under the event's name."""
    return next((child(event, name) for name in _EVENTS if name in event), event)


def whole_blocks(event: Object) -> list[Object]:
    return children(child(event, "output", "message"), "content")


def is_hosted(call: Object) -> bool:
    return call.get("type") == "server_tool_use"


def drop_call(answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
    """Remove a call, with any result that the provider gave it."""
    own = set(map(id, call.nodes))
    gone = {at for at, nodes in _blocks(answer).items() if own & set(map(id, nodes))}
    _remove(answer, gone | {at for at, r in answer.hosted_results.items() if r.id == call.id})
    uses = (child(_content(nodes[0]), "toolUse") for nodes in _blocks(answer).values())
    if not any(use and not is_hosted(use) for use in uses):
        for fields in map(fields_of, answer.events):
            if fields.get("stopReason") == "tool_use":
                fields["stopReason"] = "end_turn"


def mend_text(answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
    """Remove the citations of changed text, and the blocks that are left empty."""
    for at, nodes in _blocks(answer).items():
        for node in nodes if at in changed else ():
            if node.pop("citationsContent", None):
                node["text"] = answer.text(at).get()
            elif "citation" in _content(node):
                answer.remove([node])
    _remove(answer, {at for at in changed if not answer.text(at).get()})


def _blocks(answer: sdk.AnswerParts) -> dict[int, list[Object]]:
    """For each index, the whole block or the events that stream it."""
    blocks: defaultdict[int, list[Object]] = defaultdict(list)
    for event in answer.events:
        for at, block in enumerate(whole_blocks(event)):
            blocks[at].append(block)
        if INDEX in fields_of(event):
            blocks[number(fields_of(event), INDEX, -1)].append(event)
    return blocks


def _content(node: Object) -> Object:
    """A whole block, or what one event says of its block."""
    return child(fields_of(node), "start") or child(fields_of(node), "delta") or node


def _remove(answer: sdk.AnswerParts, gone: set[Any]) -> None:
    """Remove some blocks, and any reasoning that they leave last: a message may not end with it."""
    blocks = _blocks(answer)
    left = [at for at in reversed(blocks) if at not in gone]
    if gone:
        gone |= set(takewhile(lambda at: _is_reasoning(_content(blocks[at][0])), left))
    answer.remove(node for at, nodes in blocks.items() if at in gone for node in nodes)
    for index in sorted(gone, reverse=True):
        close_gap([fields_of(event) for event in answer.events], INDEX, index)


def _is_reasoning(block: Object) -> bool:
    return "reasoningContent" in block


def _members(body: Object, kind: str) -> list[Object]:
    """What the blocks of one kind hold, in all messages."""
    blocks = (block for m in children(body, "messages") for block in children(m, "content"))
    return [child(block, kind) for block in blocks if kind in block]


def prune(body: Object, original: Object) -> None:
    """Remove from an edited request whatever refers to something that has gone."""
    ends = (children(message, "content")[-1:] for message in children(original, "messages"))
    if not any(_is_reasoning(block) for end in ends for block in end):
        for message in children(body, "messages"):
            remove(message, takewhile(_is_reasoning, reversed(children(message, "content"))))
    config = child(body, "toolConfig")
    if config == child(original, "toolConfig"):
        return
    tools = [child(t, "toolSpec") or child(t, "systemTool") for t in children(config, "tools")]
    chosen = string(child(config, "toolChoice", "tool"), "name")
    if chosen and all(tool.get("name") != chosen for tool in tools):
        del config["toolChoice"]
    for tool in tools:
        if tool.get("description") == "":
            del tool["description"]
    if not any(tools):
        body.pop("toolConfig", None)


def restore(body: Object, original: Object) -> None:
    """Put back what a request needs: a tool, some texts, and the reasoning that opens a turn."""
    if _lacks_tools(body) and not _lacks_tools(original):
        body["toolConfig"] = {"tools": [copy.deepcopy(NO_TOOL)]}
    if not _silent_errors(original):
        for result in _silent_errors(body):
            result["content"] = [{"text": STAND_IN}]
    if not _bare_documents(original):
        for message in _bare_documents(body):
            message["content"].append({"text": STAND_IN})
    keep_opening_reasoning(
        children(body, "messages"),
        children(original, "messages"),
        settings=child(body, "additionalModelRequestFields"),
        is_reasoning=_is_reasoning,
        is_result=lambda block: "toolResult" in block,
    )


def _lacks_tools(body: Object) -> bool:
    return "toolConfig" not in body and bool(
        _members(body, "toolUse") or _members(body, "toolResult")
    )


def _silent_errors(body: Object) -> list[Object]:
    failed = (result for result in _members(body, "toolResult") if result.get("status") == "error")
    return [r for r in failed if all(block == {"text": ""} for block in children(r, "content"))]


def _bare_documents(body: Object) -> list[Object]:
    """The messages that have a document and no text."""

    def has(message: Object, kind: str) -> bool:
        return any(kind in block for block in children(message, "content"))

    return [m for m in children(body, "messages") if has(m, "document") and not has(m, "text")]
