"""Keeping an edited request valid. The request writer and the chat reducer both end here.

An edit says only what it wants gone or changed. That may break a provider's rules, so a repair is
begun before the edit and finished after it. It restores each rule that the request kept before,
and no other: a request that a provider refused must still be refused for the same reason.

First, whatever the edit left with no purpose goes. Then `STAND_IN` fills each place where the
protocol needs a message. What is particular to one protocol is in its `Rules`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, takewhile
from typing import Any, ClassVar, Protocol

from failarium import sdk
from failarium_plugins.adapters._json import Object, children, objects, remove, string
from failarium_plugins.adapters._texts import STAND_IN

_TOOL_LISTS = ("tools", "functions", "mcp_servers")
_NEEDS = {"stream_options": "stream", "top_logprobs": "logprobs"}
"""Fields that OpenAI refuses unless another one is set."""

CallAndResults = list[tuple[int, sdk.Link]]
"""A call and its results, each with the position of its item in the history."""


class Rules(Protocol):
    """What a repair needs to know of a protocol."""

    history: ClassVar[str]
    alternates: ClassVar[bool]
    opens_with_user: ClassVar[bool]
    about_tools: ClassVar[tuple[str, ...]]

    def links(self, message: Object) -> Iterable[sdk.Link]: ...
    def role(self, item: Object) -> str: ...
    def spell(self, message: sdk.Message) -> list[Object]: ...
    def is_blank(self, item: Object) -> bool: ...
    def is_result(self, item: Object) -> bool: ...
    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]: ...
    def prune(self, body: Object, original: Object) -> None: ...
    def restore(self, body: Object, original: Object) -> None: ...


class Repair:
    """Made before `body` is edited in place, and finished afterwards."""

    def __init__(self, rules: Rules, body: Object) -> None:
        self._rules, self._body = rules, body
        self._original: Object = sdk.load_json(sdk.dump_json(body))
        # Calls need not have ids, so they are known by identity. Holding them keeps that unique.
        self._pairs = pairs(rules, self._items())
        self._blank = [item for item in self._items() if rules.is_blank(item)]

    def finish(self) -> None:
        rules, body, original = self._rules, self._body, self._original
        self._mend_tools()
        if self._items() != children(original, rules.history):
            self._drop_unpaired()
        rules.prune(body, original)
        was_blank = set(map(id, self._blank))
        remove(body, [i for i in self._items() if rules.is_blank(i) and id(i) not in was_blank])
        self._fill_roles()
        rules.restore(body, original)
        for field, needed in _NEEDS.items():
            if original.get(needed) and not body.get(needed):
                body.pop(field, None)

    def _items(self) -> list[Object]:
        return children(self._body, self._rules.history)

    def _drop_unpaired(self) -> None:
        """Remove each call or result whose partner has gone, unless a new one took its place."""
        now = {id(link.node): link for item in self._items() for link in self._rules.links(item)}
        known = {id(link.node) for pair in self._pairs for _, link in pair}
        added = {(link.is_result, link.id) for node, link in now.items() if node not in known}
        unpaired = []
        for pair in self._pairs:
            links = [link for _, link in pair]
            ids = {link.id for link in links}
            lost = [link for link in links if id(link.node) not in now]
            if any(added.isdisjoint((link.is_result, id) for id in ids) for link in lost):
                unpaired += [link.node for link in links]
        remove(self._body, unpaired)

    def _fill_roles(self) -> None:
        rules = self._rules
        was = self._turns(children(self._original, rules.history))
        if not was:
            return
        items = self._items()
        now = self._turns(items)
        missing: dict[int, Any] = {}  # the role that is needed before each position
        if rules.alternates and all(a != b for (_, a), (_, b) in pairwise(was)):
            for (_, before), (at, role) in pairwise(now):
                if role == before:
                    missing[at] = "user" if role == "assistant" else "assistant"
        if now and rules.opens_with_user and (was[0][1], now[0][1]) == ("user", "assistant"):
            missing[now[0][0]] = "user"
        # A history that ends with the model asks it to go on, which many models refuse.
        if not now or (was[-1][1], now[-1][1]) == ("user", "assistant"):
            missing[len(items)] = "user"
        for at in sorted(missing, reverse=True):
            items[at:at] = rules.spell(sdk.Message(role=missing[at], text=STAND_IN))
        if missing:
            self._body[rules.history] = items

    def _turns(self, items: list[Object]) -> list[tuple[int, str]]:
        """Where each turn of the user or the model begins, and whose it is."""
        turns = []
        for at, item in enumerate(items):
            goes_on = at and self._rules.is_result(item) and self._rules.is_result(items[at - 1])
            if self._rules.role(item) != "system" and not goes_on:
                turns.append((at, self._rules.role(item)))
        return turns

    def _mend_tools(self) -> None:
        body, original = self._body, self._original
        was, now = ([tool for tool, _ in self._rules.tools(b)] for b in (original, body))
        if len(was) == len(now) and {t.name for t in was} == {t.name for t in now}:
            return
        for entry in children(body, "tools"):
            for key in [key for key, value in entry.items() if value == [] and "type" not in entry]:
                del entry[key]
        remove(body, [entry for entry in children(body, "tools") if not entry])
        for key in _TOOL_LISTS:
            # An MCP server's list of tools has no history, and may be empty.
            if body.get(key) == [] and original.get(key) and self._rules.history in body:
                del body[key]
        gone = {tool.name for tool in was} - {tool.name for tool in now}
        no_functions = any(not t.hosted for t in was) and all(t.hosted for t in now)
        choices = [body.get(key) for key in self._rules.about_tools]
        if no_functions or not now or gone & strings_in(choices):
            for key in self._rules.about_tools:
                body.pop(key, None)


def pairs(rules: Rules, items: list[Object]) -> list[CallAndResults]:
    """Each call with its results, and each orphan alone. Without ids, they pair in order."""
    found: list[CallAndResults] = []
    by_id: dict[str, CallAndResults] = {}
    waiting: list[CallAndResults] = []
    for at, item in enumerate(items):
        for link in rules.links(item):
            if not link.is_result:
                found.append([(at, link)])
                by_id[link.id] = found[-1]
                waiting = [pair for pair in waiting if pair[0][0] == at] + [found[-1]]
            elif link.id and link.id in by_id:
                by_id[link.id].append((at, link))
            elif waiting and not (link.id and waiting[0][0][1].id):
                waiting.pop(0).append((at, link))
            else:
                found.append([(at, link)])
    return found


def strings_in(choice: Any) -> set[str]:
    """The strings in a request's choice of tool, among which are the names that it insists on."""
    members = [v for node in objects(choice) for v in node.values()]
    flat = (item for v in members for item in (v if isinstance(v, list) else [v]))
    return {item for item in flat if isinstance(item, str)}


def keep_opening_reasoning(
    messages: list[Object],
    before: list[Object],
    *,
    settings: Object,
    is_reasoning: Callable[[Object], bool],
    is_result: Callable[[Object], bool],
) -> None:
    """While `settings` have `thinking` on, Claude wants the current turn to open with it."""

    def opener(history: list[Object]) -> Object:
        """The first answer of the loop of calls and results that a history ends in, if it does."""
        found: Object = {}
        for message in reversed(history):
            if message.get("role") == "assistant":
                found = message
            elif not any(map(is_result, children(message, "content"))):
                break
        return found

    reasoning = list(takewhile(is_reasoning, children(opener(before), "content")))
    blocks = children(opener(messages), "content")
    if reasoning and blocks and settings.get("thinking") and not is_reasoning(blocks[0]):
        if any(block in reasoning for m in messages for block in children(m, "content")):
            # It still opens an earlier message, and a signature may not be used twice.
            del settings["thinking"]
        else:
            opener(messages)["content"] = reasoning + blocks


def ids_in(items: Any) -> set[str]:
    """The ids of all the calls and other items in `items`."""
    return {string(node, key) for node in objects(items) for key in ("id", "call_id")} - {""}


def make_direct(items: Iterable[Object], gone: set[str]) -> None:
    """Give the model each call that was made by code, where the call that ran the code is gone."""
    for item in items:
        caller = item.get("caller")
        if isinstance(caller, dict) and gone & {string(caller, key) for key in caller}:
            item["caller"] = {"type": "direct"}
