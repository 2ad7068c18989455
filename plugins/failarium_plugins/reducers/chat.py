"""One request to a model, in any protocol that has an adapter."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from failarium import sdk
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._json import Object, children, remove, string
from failarium_plugins.adapters._repair import Repair, pairs
from failarium_plugins.adapters._texts import STAND_IN, put_text
from failarium_plugins.adapters._tools import function_of
from failarium_plugins.adapters.anthropic import AnthropicMessages
from failarium_plugins.adapters.bedrock import BedrockConverse, has_converse_blocks
from failarium_plugins.adapters.gemini import Gemini
from failarium_plugins.adapters.gemini_interactions import GeminiInteractions
from failarium_plugins.adapters.openai_chat import OpenAIChat
from failarium_plugins.adapters.openai_responses import OpenAIResponses
from failarium_plugins.reducers._encoding import decode
from failarium_plugins.reducers._parsed import Parsed
from failarium_plugins.reducers._schema import Schema
from failarium_plugins.reducers.payload import Payload

_REQUIRED = {
    *("model", "modelId", "agent", "max_tokens", "anthropic_version"),
    *("tools", "messages", "input", "contents"),
}
_PROSE = ("content", "text", "input", "system", "instructions", "description")
_PAYLOADS = ("arguments", "args", "input", "output", "response", "result", "json")
_OPTIONAL_IN_A_TOOL = ("description", "title", "annotations", "outputSchema", "_meta")
_SIGNATURES = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
_RUN_BY_GEMINI = ("executablecode", "codeexecutionresult", "toolcall", "toolresponse")
_ANTHROPIC_FIELDS = ("system", "thinking", "mcp_servers", "anthropic_version")
_GEMINI_STEPS = ("user_input", "model_output", "function_result")
_INTERACTION_FIELDS = (
    "agent",
    "generation_config",
    "previous_interaction_id",
    "system_instruction",
)

Spot = tuple[Object, str | None]
"""An object, or one of its members."""


class Chat(Parsed):
    """Drops messages, calls, tools, fields and parts of schemas, and shrinks what is left.

    A value is a parsed request body, its list of messages alone, or the bytes of either. Each
    candidate is a request that a provider should accept if it accepted the original: it gets the
    same repairs as a request that an adapter writes.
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
            key = _history_key(value)
            yield sdk.part({key: value}, lambda body: body[key], reducer=self)
        else:
            # Places are known by identity, so no object may stand in two of them.
            yield from _ChatRequest(sdk.load_json(self.dump(value))).moves()


def _history_key(items: list[Any]) -> str:
    """The field in which a bare list of messages would be sent."""
    messages = [item for item in items if isinstance(item, dict)]
    if any("parts" in message for message in messages):
        return "contents"
    return "input" if any("type" in m and "role" not in m for m in messages) else "messages"


def _adapter_for(body: Object) -> BuiltInAdapter:
    """The protocol of a body, which comes without its URL. Ollama's has the shape of Chat's."""
    if "contents" in body:
        return Gemini()
    if "input" in body and "messages" not in body:
        has_steps = any(item.get("type") in _GEMINI_STEPS for item in children(body, "input"))
        is_gemini = has_steps or not body.keys().isdisjoint(_INTERACTION_FIELDS)
        return GeminiInteractions() if is_gemini else OpenAIResponses()
    if has_converse_blocks(body):
        return BedrockConverse()
    messages = children(body, "messages")
    if OpenAIChat().own_links(messages):  # Some servers of this protocol also take `thinking`.
        return OpenAIChat()
    blocks = (block for m in messages for block in children(m, "content"))
    has_its_blocks = any(
        string(block, "type").endswith(("tool_use", "tool_result"))
        or not block.keys().isdisjoint({"signature", "source", "citations"})
        for block in blocks
    )
    has_its_tools = any("input_schema" in tool for tool in children(body, "tools"))
    if has_its_blocks or has_its_tools or any(key in body for key in _ANTHROPIC_FIELDS):
        return AnthropicMessages()
    return OpenAIChat()


class _ChatRequest:
    def __init__(self, body: Object) -> None:
        self.body = body
        self.adapter = _adapter_for(body)
        self.messages = children(body, self.adapter.history)
        self.pairs = pairs(self.adapter, self.messages)
        self.linked = {id(link.node) for pair in self.pairs for _, link in pair}
        self.tools = [node for _, node in self.adapter.tools(body)]

    def moves(self) -> Iterator[sdk.Move[Object]]:
        body = self.body
        yield self._drop("messages", [[(m, None) for m in group] for group in self._groups()])
        yield self._drop("tools", [[(tool, None)] for tool in self.tools])
        yield self._drop("calls", [[(link.node, None) for _, link in pair] for pair in self.pairs])
        yield self._drop("fields", [[(body, key)] for key in body if key not in _REQUIRED])
        yield self._drop("blocks", [[spot] for spot in self._extras()])
        for owner, key, reducer in self._values(body, inside_link=False):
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

    def _extras(self) -> Iterator[Spot]:
        """What a message or a tool can do without."""
        for message in self.messages:
            blocks = [] if _is_sealed(message) else children(message, self.adapter.blocks)
            for block in blocks if len(blocks) > 1 else ():
                if id(block) not in self.linked and not _is_sealed(block):
                    yield block, None
            if message.get("tool_calls") and string(message, "content"):
                yield message, "content"
        for tool in self.tools:
            if "tools" not in tool:  # A namespace of tools must have a description.
                function = function_of(tool)
                yield from ((function, key) for key in _OPTIONAL_IN_A_TOOL if key in function)

    def _values(
        self, node: Object, *, inside_link: bool
    ) -> Iterator[tuple[Object, str, str | sdk.Reducer[Any]]]:
        """Each text, schema and tool payload under `node`, with the reducer for it."""
        if _is_sealed(node) and id(node) not in self.linked:
            return
        inside_link |= id(node) in self.linked
        for key, value in node.items():
            prose = key in _PROSE and isinstance(value, str)
            if inside_link and (prose or key in _PAYLOADS) and not children(node, key):
                yield node, key, Payload()
            elif prose:
                yield node, key, "text"
            elif _is_schema(key, value):
                yield node, key, Schema()
            else:
                for inner in [value] if isinstance(value, dict) else children(node, key):
                    yield from self._values(inner, inside_link=inside_link)

    def _put(self, owner: Object, key: str, prose: bool, value: Any) -> Object:
        if sdk.dump_json(value) == sdk.dump_json(owner[key]):
            return self.body
        blank = (prose or key == "text") and isinstance(value, str) and not value.strip()

        def edit(body: Object, copies: dict[int, Any]) -> None:
            put_text(copies[id(owner)], key, STAND_IN if blank else value)

        return self._edited(edit)

    def _drop(self, name: str, units: Sequence[list[Spot]]) -> sdk.Move[Object]:
        def rebuild(kept: list[list[Spot]]) -> Object:
            staying = set(map(id, kept))
            gone = [spot for unit in units if id(unit) not in staying for spot in unit]
            return self._edited(partial(_take_out, gone)) if gone else self.body

        return sdk.drop(units, rebuild, name=name)

    def _edited(self, edit: Callable[[Object, dict[int, Any]], None]) -> Object:
        """A repaired copy of the request. `edit` gets it, and each object's copy by its id."""
        copies: dict[int, Any] = {}
        body = copy.deepcopy(self.body, copies)
        repair = Repair(self.adapter, body)
        edit(body, copies)
        repair.finish()
        return body


def _take_out(spots: list[Spot], body: Object, copies: dict[int, Any]) -> None:
    for node, key in spots:
        if key is not None:
            del copies[id(node)][key]
    remove(body, [copies[id(node)] for node, key in spots if key is None])


def _is_sealed(node: Object) -> bool:
    """Whether a provider refuses a message in which `node` is changed or missing."""
    if node.get("type") == "redacted_thinking" or "reasoningContent" in node:
        return True
    if any(string(node, key) for key in _SIGNATURES):
        return True
    return any(key.replace("_", "").lower() in _RUN_BY_GEMINI for key in node)


def _is_schema(key: str, value: Any) -> bool:
    if not (isinstance(value, dict) and key.lower().endswith(("schema", "parameters", "json"))):
        return False
    return not value.keys().isdisjoint({"type", "properties", "anyOf", "oneOf", "allOf", "$ref"})
