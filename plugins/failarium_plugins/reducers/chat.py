"""One request to a model, in any protocol that has an adapter."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._json import Object, child, children, objects, string
from failarium_plugins.adapters.anthropic import AnthropicMessages
from failarium_plugins.adapters.gemini import Gemini
from failarium_plugins.adapters.openai_chat import OpenAIChat
from failarium_plugins.adapters.openai_responses import OpenAIResponses
from failarium_plugins.reducers._encoding import decode
from failarium_plugins.reducers._schema import Schema
from failarium_plugins.reducers.payload import Parsed, Payload

_DIALECTS = (OpenAIChat(), AnthropicMessages(), OpenAIResponses(), Gemini())
_REQUIRED = {"model", "max_tokens", "tools", *(dialect.history for dialect in _DIALECTS)}
_ABOUT_TOOLS = ("tool_choice", "toolConfig", "tool_config", "parallel_tool_calls")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_BLOCKS = ("content", "parts")
_PROSE = ("content", "text", "input", "system", "instructions", "description")
_PAYLOADS = ("arguments", "args", "input", "output", "response")

_GONE = object()
NodeId = Hashable
"""An object's id, or an object's id and one of its keys."""


class Chat(Parsed):
    """Drops messages, calls, tools, fields and parts of schemas, and shrinks what is left.

    A value is a parsed request body, its list of messages alone, or the bytes of either. Each
    candidate is a request that a provider should accept if it accepted the original: a call and
    its result go together, and no text, message or list is left empty.
    """

    patterns = ("*.chat.json",)

    def dump(self, value: Any) -> bytes:
        if not isinstance(value, bytes | dict | list):
            raise TypeError(f"it takes a request or its messages, not {type(value).__name__}")
        return super().dump(value)

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        if isinstance(value, bytes):
            yield self.inside(*decode(value))
        elif isinstance(value, list):
            key = "contents" if any("parts" in m for m in objects(value)) else "messages"
            yield sdk.part({key: value}, lambda body: body[key], reducer=self)
        else:
            # Places are known by identity, so no object may stand in two of them.
            yield from _ChatRequest(sdk.load_json(self.dump(value))).moves()


class _ChatRequest:
    def __init__(self, body: Object) -> None:
        self.body = body
        self.history = next((d.history for d in _DIALECTS if d.history in body), "messages")
        self.messages = children(body, self.history)
        links = max(map(self._links, _DIALECTS), key=len)
        self.pairs = _pairs(links)
        self.linked = {id(link.node) for _, link in links}
        self.tools = [tool for entry in children(body, "tools") for tool in _declared(entry)]

    def _links(self, dialect: sdk.ModelAdapter) -> list[tuple[int, sdk.Link]]:
        return [(at, link) for at, m in enumerate(self.messages) for link in dialect.links(m)]

    def moves(self) -> Iterator[sdk.Move[Object]]:
        yield self._drop("messages", [list(map(id, group)) for group in self._groups()])
        yield self._drop("tools", [[id(tool)] for tool in self.tools])
        yield self._drop("calls", [[id(link.node) for _, link in pair] for pair in self.pairs])
        yield self._drop("fields", [[(id(self.body), k)] for k in self.body if k not in _REQUIRED])
        yield self._drop("blocks", [[place] for place in self._extras()])
        for owner, key, reducer in self._values(self.body, inside_link=False):
            put = partial(self._put, owner, key, reducer == "text")
            yield sdk.part(owner[key], put, reducer=reducer, name=key)

    def _groups(self) -> list[list[Object]]:
        """The messages in runs that share no call, each with the reasoning that led to it."""
        reach = [at + (m.get("type") == "reasoning") for at, m in enumerate(self.messages)]
        for (first, _), *rest in self.pairs:
            reach[first] = max([reach[first], *(at for at, _ in rest)])
        groups: list[list[Object]] = []
        end = -1
        for at, message in enumerate(self.messages):
            if at > end:
                groups.append([])
            groups[-1].append(message)
            end = max(end, reach[at])
        return groups

    def _extras(self) -> Iterator[NodeId]:
        """What a message or a tool can do without."""
        for message in self.messages:
            blocks = [block for key in _BLOCKS for block in children(message, key)]
            if len(blocks) > 1:
                yield from (id(block) for block in blocks if id(block) not in self.linked)
            if message.get("tool_calls") and string(message, "content"):
                yield id(message), "content"
        for tool in self.tools:
            function = child(tool, "function") or tool
            optional = ("description", "title", "annotations", "outputSchema", "_meta")
            yield from ((id(function), key) for key in optional if key in function)

    def _values(
        self, node: Object, *, inside_link: bool
    ) -> Iterator[tuple[Object, str, str | sdk.Reducer[Any]]]:
        """Each text, schema and tool payload under `node`, with the reducer for it."""
        inside_link |= id(node) in self.linked
        for key, value in node.items():
            prose = key in _PROSE and isinstance(value, str)
            if inside_link and (prose or key in _PAYLOADS) and not children(node, key):
                yield node, key, Payload()
            elif prose:
                yield node, key, "text"
            elif isinstance(value, dict) and "type" in value and _names_a_schema(key):
                yield node, key, Schema()
            else:
                for inner in [value] if isinstance(value, dict) else children(node, key):
                    yield from self._values(inner, inside_link=inside_link)

    def _put(self, owner: Object, key: str, prose: bool, value: Any) -> Object:
        blank = (prose or key == "text") and isinstance(value, str) and not value.strip()
        return dict(
            _edited(self.body, {(id(owner), key): "." if blank and value != owner[key] else value})
        )

    def _drop(self, name: str, units: Sequence[list[NodeId]]) -> sdk.Move[Object]:
        def rebuild(kept: list[list[NodeId]]) -> Object:
            staying = set(map(id, kept))
            return self._without(p for unit in units if id(unit) not in staying for p in unit)

        return sdk.drop(units, rebuild, name=name)

    def _without(self, places: Iterable[NodeId]) -> Object:
        """The request less `places`, and less whatever they leave with no purpose."""
        if not (gone := dict.fromkeys(places, _GONE)):
            return self.body
        for holder in (*self.messages, *children(self.body, "tools")):
            if _emptied(holder, gone):
                gone[id(holder)] = _GONE
        body: Object = _edited(self.body, gone)
        if self.tools and self.history in body and not body["tools"]:
            body = {k: v for k, v in body.items() if k not in ("tools", *_ABOUT_TOOLS)}
        elif _tool_names(self.tools) & _chosen(body) - _tool_names(children(body, "tools")):
            body = {k: v for k, v in body.items() if k not in _ABOUT_TOOLS}
        if self.messages and not body[self.history]:
            content = {"parts": [{"text": "."}]} if self.history == "contents" else {"content": "."}
            body[self.history] = [{"role": "user", **content}]
        return body


def _pairs(links: list[tuple[int, sdk.Link]]) -> list[list[tuple[int, sdk.Link]]]:
    """Each call with its results, and each orphan alone. Without ids, they pair in order."""
    pairs: list[list[tuple[int, sdk.Link]]] = []
    by_id: dict[str, list[tuple[int, sdk.Link]]] = {}
    waiting: list[list[tuple[int, sdk.Link]]] = []
    for at, link in links:
        if not link.is_result:
            pairs.append([(at, link)])
            by_id[link.id] = pairs[-1]
            waiting = [pair for pair in waiting if pair[0][0] == at] + [pairs[-1]]
        elif link.id and link.id in by_id:
            by_id[link.id].append((at, link))
        elif waiting and not (link.id and waiting[0][0][1].id):
            waiting.pop(0).append((at, link))
        else:
            pairs.append([(at, link)])
    return pairs


def _declared(entry: Object) -> list[Object]:
    """The tools in one entry of `tools`. Gemini puts many in one."""
    return [tool for key in _DECLARATIONS for tool in children(entry, key)] or [entry]


def _tool_names(entries: list[Object]) -> set[str]:
    tools = (tool for entry in entries for tool in _declared(entry))
    return {string(child(tool, "function") or tool, "name") for tool in tools} - {""}


def _chosen(body: Object) -> set[str]:
    """The strings in a request's choice of tool, among which are the names that it insists on."""
    members = [v for key in _ABOUT_TOOLS for node in objects(body.get(key)) for v in node.values()]
    flat = (item for v in members for item in (v if isinstance(v, list) else [v]))
    return {item for item in flat if isinstance(item, str)}


def _names_a_schema(key: str) -> bool:
    return key.lower().endswith(("schema", "parameters"))


def _emptied(holder: Object, gone: Mapping[NodeId, Any]) -> bool:
    """Whether a message, or an entry of `tools`, had something in it and loses it all."""
    places: list[NodeId] = [(id(holder), "content")] if string(holder, "content") else []
    for key in (*_BLOCKS, "tool_calls", *_DECLARATIONS):
        places += map(id, children(holder, key))
    places += [id(holder["function_call"])] if holder.get("function_call") else []
    return bool(places) and all(place in gone for place in places)


def _edited(node: Any, changes: Mapping[NodeId, Any]) -> Any:
    """A copy of `node`, with each place in `changes` replaced or gone."""
    if isinstance(node, list):
        return [_edited(item, changes) for item in node if id(item) not in changes]
    if not isinstance(node, dict):
        return node
    members = {}
    for key, value in node.items():
        if id(value) not in changes:
            place = id(node), key
            new = changes[place] if place in changes else _edited(value, changes)
            if new is not _GONE and not (key == "tool_calls" and value and not new):
                members[key] = new
    return members
