"""Anthropic's rules for content blocks, restored after an answer or a request was edited."""

from collections.abc import Hashable, Iterable
from itertools import takewhile
from typing import NamedTuple

from failarium import sdk
from failarium_plugins.adapters._json import (
    Object,
    child,
    children,
    close_gap,
    number,
    objects,
    remove,
    string,
)
from failarium_plugins.adapters._repair import ids_in, keep_opening_reasoning, make_direct
from failarium_plugins.adapters._texts import STAND_IN


class _ContentBlock(NamedTuple):
    """One content block of an answer, with the events that stream it."""

    key: int
    block: Object
    events: list[Object]


def drop_call(answer: sdk.AnswerParts, call: sdk.CallParts) -> None:
    """Remove a call, with any result that the provider gave it and the citations of that result."""
    blocks = _blocks(answer)
    own = set(map(id, call.nodes))
    results = [b for b in blocks if call.id and b.block.get("tool_use_id") == call.id]
    gone = [b for b in blocks if id(b.block) in own] + results
    if any(_sources(b.block) for b in results):
        answer.remove(event for event in answer.events if "citation" in child(event, "delta"))
        _drop_citations(b.block for b in blocks)
    make_direct((b.block for b in blocks), {call.id})
    _remove(answer, blocks, gone)
    if not any(b.block.get("type") == "tool_use" for b in _blocks(answer)):
        for event in answer.events:
            for node in (event, child(event, "message"), child(event, "delta")):
                if node.get("stop_reason") == "tool_use":
                    node["stop_reason"] = "end_turn"


def drop_empty_text(answer: sdk.AnswerParts, changed: list[Hashable]) -> None:
    blocks = _blocks(answer)
    emptied = [b for b in blocks if b.key in changed and not answer.text(b.key).get()]
    if emptied:
        _remove(answer, blocks, emptied)


def _blocks(answer: sdk.AnswerParts) -> list[_ContentBlock]:
    blocks: dict[int, _ContentBlock] = {}
    for event in answer.events:
        for at, block in enumerate(children(child(event, "message") or event, "content")):
            blocks[at] = _ContentBlock(at, block, [])
        index = number(event, "index", -1)
        if "content_block" in event:
            blocks[index] = _ContentBlock(index, child(event, "content_block"), [])
        if index in blocks:
            blocks[index].events.append(event)
    return list(blocks.values())


def _remove(
    answer: sdk.AnswerParts, blocks: list[_ContentBlock], gone: list[_ContentBlock]
) -> None:
    """Remove some blocks, and any thinking that they leave last: a message may not end with it."""
    keys = {b.key for b in gone}
    left = [b for b in reversed(blocks) if b.key not in keys]
    gone = gone + list(takewhile(lambda b: _is_thinking(b.block), left))
    answer.remove(node for b in gone for node in (b.block, *b.events))
    for key in sorted((b.key for b in gone), reverse=True):
        close_gap(answer.events, "index", key)


def _is_thinking(block: Object) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _sources(value: object) -> list[Object]:
    """The blocks that a citation can point into."""
    kinds = ("document", "search_result", "web_search_result")
    return [node for node in objects(value) if node.get("type") in kinds]


def _drop_citations(blocks: Iterable[Object]) -> None:
    for block in blocks:
        if block.get("type") == "text" and isinstance(block.get("citations"), list):
            del block["citations"]


def prune(body: Object, original: Object) -> None:
    """Remove from an edited request whatever refers to something that has gone."""
    messages, before = children(body, "messages"), children(original, "messages")
    blocks = [block for message in messages for block in children(message, "content")]
    if _sources(messages) != _sources(before):  # Citations count documents by their position.
        _drop_citations(blocks)
    make_direct(blocks, ids_in(before) - ids_in(messages))
    if not _ends_with_thinking(before):
        for message in messages:
            remove(message, takewhile(_is_thinking, reversed(children(message, "content"))))
    _prune_tools(body, original)


def _ends_with_thinking(messages: list[Object]) -> bool:
    return any(_is_thinking(block) for m in messages for block in children(m, "content")[-1:])


def _prune_tools(body: Object, original: Object) -> None:
    def names(request: Object, key: str) -> set[str]:
        return {string(tool, "name") for tool in children(request, key)} - {""}

    servers = names(original, "mcp_servers") - names(body, "mcp_servers")
    remove(body, [t for t in children(body, "tools") if string(t, "mcp_server_name") in servers])
    if servers and body.get("tools") == []:
        del body["tools"]
    gone = names(original, "tools") - names(body, "tools")
    references = (n for n in objects(body.get("messages")) if n.get("type") == "tool_reference")
    remove(body, [node for node in references if string(node, "tool_name") in gone])
    tools = children(body, "tools")
    if gone and tools and all(tool.get("defer_loading") for tool in tools):
        del tools[0]["defer_loading"]  # At least one tool must be loaded from the start.


def restore(body: Object, original: Object) -> None:
    """Put back what a request needs: the text of an error, and the thinking that opens a turn."""
    messages, before = children(body, "messages"), children(original, "messages")
    if not _silent_errors(before):
        for block in _silent_errors(messages):
            block["content"] = STAND_IN
    keep_opening_reasoning(
        messages,
        before,
        settings=body,
        is_reasoning=_is_thinking,
        is_result=lambda block: block.get("type") == "tool_result",
    )


def _silent_errors(messages: list[Object]) -> list[Object]:
    blocks = (block for message in messages for block in children(message, "content"))
    failed = (b for b in blocks if b.get("type") == "tool_result" and b.get("is_error"))
    return [b for b in failed if not (string(b, "content").strip() or children(b, "content"))]
