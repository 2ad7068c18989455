"""Messages in whichever dialect a trace holds them.

A trace keeps what its sender logged: a provider's request, OpenTelemetry's parts, LangChain's or
Vercel's objects, or a mixture. They differ in their names far more than in their shapes. So there
is one reader, which knows each thing by all its names, and not one for each dialect.
"""

import re
from typing import Any, Literal

import attrs

from failarium import sdk
from failarium_plugins.importers._values import as_list, as_object, parsed, pick, word

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot", "choice"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_AROUND_A_ROLE = re.compile(r"^(?:gen_ai|messagerole)\.|\.?message(?:chunk)?$")
"""As in the event `gen_ai.user.message`, and the class `AIMessageChunk`."""
_LISTS = ("messages", "contents", "input", "prompt", "prompts", "output", "completion")
_CHOICES = ("choices", "candidates", "generations")
_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_WRAPPERS = ("kwargs", "message", "data", "message_content", "tool_call")
_TEXTS = ("", "text", "input_text", "output_text", "refusal")
_THOUGHTS = re.compile("reasoning|thinking", re.IGNORECASE)
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call")
_RESULTS = (
    *("tool_call_response", "tool_result", "tool-result"),
    *("function_call_output", "custom_tool_call_output"),
)
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_HIDDEN = ("__REDACTED__", "<elided>")


class MessageReader:
    """Gathers the messages and tools of one request, or of one answer."""

    def __init__(self, role: Role) -> None:
        """`role` is that of a message which names none."""
        self._role = role
        self.messages: list[sdk.Message] = []
        self.tools: dict[str, sdk.ToolDefinition] = {}
        self.missing: dict[str, None] = {}
        self._called: set[str] = set()

    def read(self, value: Any, role: Role | None = None) -> None:
        """Add a message, a list of them, or a whole request or response."""
        role = role or self._role
        node = parsed(value)
        if isinstance(value, str) and not self._holds_messages(node):
            node = value  # A model may well answer in JSON.
        if isinstance(node, str):
            self._part(role, node)
        elif _is_pair(node):
            self._message({"role": node[0], "content": node[1]}, role)
        elif isinstance(node, list):
            for item in node:
                self.read(item, role)
        elif isinstance(node, dict):
            self._object(node, role)

    def read_tools(self, value: Any) -> None:
        for node in map(as_object, as_list(value)):
            group = pick(node, "function_declarations", "functionDeclarations", "tools")
            inner = pick(node, "function", "toolSpec", "tool", "json_schema")
            if group or inner:
                self.read_tools(group or inner)
            elif name := word(node, "name"):
                self.tools[name] = sdk.ToolDefinition(
                    name=name,
                    description=word(node, "description"),
                    parameters=as_object(pick(node, *_SCHEMAS)) or None,
                )

    def _holds_messages(self, node: Any) -> bool:
        """Whether parsed text is a dialect's structure, and not just something that was said."""
        if isinstance(node, list):
            return any(_is_pair(i) or self._holds_messages(parsed(i)) for i in node[:1])
        if not isinstance(node, dict):
            return False
        lists = _LISTS if self._role == "user" else ("messages",)
        is_response = node.get("object") == "response" or word(node, "id").startswith("resp_")
        signs = (*lists, *_CHOICES, "lc")
        inner = [node, *(node[n] for n in (*_WRAPPERS, "content") if isinstance(node.get(n), dict))]
        return is_response or any(n in node for n in signs) or any(map(_is_message, inner))

    def _object(self, node: dict[str, Any], role: Role) -> None:
        if node.get("lc") and isinstance(node.get("id"), list) and node["id"]:
            node = {"type": node["id"][-1], **as_object(node.get("kwargs"))}
        inner = next((node[n] for n in _WRAPPERS if isinstance(node.get(n), dict)), None)
        if "parts" in as_object(node.get("content")) and "role" not in node:
            inner = as_object(node["content"])  # Gemini's candidate
        if inner is not None and not pick(node, "tool_calls", "parts"):
            self._object(inner, _role_of(node) or role)
        elif choices := pick(node, *_CHOICES):
            self._choice(choices, role)
        elif _is_message(node) or all(node.get(name) is None for name in _LISTS):
            self._message(node, role)
        else:
            for holder in (node, as_object(node.get("config"))):
                self.read_tools(pick(holder, "tools", "functions", "toolConfig"))
                if self._role == "user":  # A response may echo the instructions.
                    self._content("system", pick(holder, *_SYSTEM))
            self.read(pick(node, *_LISTS), role)

    def _choice(self, choices: Any, role: Role) -> None:
        while isinstance(choices, list) and choices:
            if len(choices) > 1:
                self.missing["a model's choices after the first"] = None
            choices = choices[0]
        self.read(choices, role)

    def _message(self, node: dict[str, Any], usual: Role) -> None:
        role, named = _role_of(node), word(node, "role")
        content = pick(node, "parts", "contents", "content", "blocks", "text", "message")
        if role is None and _kind(node):
            return self._part(usual, node)
        # LangChain's handler for Langfuse puts a tool's name in the place of its role.
        if role == "tool" or word(node, "tool_call_id") or (not role and named in self._called):
            return self._tool_message(node, content)
        role = role or usual
        extra = as_object(node.get("additional_kwargs"))
        calls = node.get("tool_calls") or node.get("toolCalls") or extra.get("tool_calls")
        calls = calls or node.get("invalid_tool_calls") or node.get("function_call")
        self._content(role, content, has_calls=bool(calls))
        for call in map(as_object, as_list(calls)):
            self._call(call)
        if isinstance(content, dict | list) or content or calls:
            return None
        return self._part(role, word(node, "refusal"))

    def _tool_message(self, node: dict[str, Any], content: Any) -> None:
        id, parts = word(node, *_CALL_IDS), as_list(content)
        if parts and all(_kind(part) in ("call", "result") for part in parts):
            self._content("user", parts)
        elif not id and _is_definition(content):
            self.read_tools(content)
        elif content is not None or id:
            failed = node.get("status") == "error"
            self._result({"id": id, "name": node.get("name"), "is_error": failed}, content)

    def _content(self, role: Role, content: Any, *, has_calls: bool = False) -> None:
        parts = parsed(content)
        if isinstance(content, str) and not (isinstance(parts, list) and _are_parts(parts)):
            parts = [content]
        elif isinstance(parts, dict) and "parts" in parts:
            parts = parts["parts"]
        elif isinstance(parts, dict) and not _kind(parts):
            parts = [sdk.dump_json(parts).decode()]  # The trace has parsed what was said.
        for at, part in enumerate(as_list(parts)):
            # LangChain has each call twice: in the provider's blocks, and in `tool_calls`.
            if not (has_calls and _kind(part) == "call"):
                self._part(role, part, goes_on=at > 0)

    def _part(self, role: Role, part: Any, *, goes_on: bool = False) -> None:
        part = pick(part, "message_content") or part
        kind = _kind(part)
        if kind == "call":
            self._call(part)
        elif kind == "result":
            node = pick(part, "function_response", "functionResponse", "toolResult") or part
            self._result(node, pick(node, "response", "result", "output", "content"))
        elif isinstance(part, str) or kind == "text":
            text = part if isinstance(part, str) else word(part, "text", "content", "refusal")
            if text in _HIDDEN:
                self.missing["text that the instrumentation was told to hide"] = None
            elif text:
                self._add(sdk.Message(role="user" if role == "tool" else role, text=text), goes_on)
        elif kind == "thought":
            self.missing["the model's reasoning"] = None
        elif part:
            self.missing["images, files, and the calls of tools that the provider ran"] = None

    def _call(self, part: dict[str, Any]) -> None:
        node = (
            as_object(pick(part, "tool_call", "function_call", "functionCall", "toolUse")) or part
        )
        function = as_object(node.get("function")) or node
        call = sdk.ToolCall(
            name=word(function, "name", "toolName", "tool_name"),
            arguments=parsed(pick(function, "arguments", "args", "input")),
            id=word(node, *_CALL_IDS) or None,
        )
        if call.name:
            self._called.add(call.name)
            self._add(sdk.Message(role="assistant", calls=(call,)))
        else:
            self.missing["the name of a tool, whose call was left out"] = None

    def _result(self, node: Any, content: Any) -> None:
        if isinstance(content, list) and content and all(_kind(p) == "text" for p in content):
            content = "\n".join(word(part, "text", "content") for part in content)
        elif word(content, "type") in ("text", "json", "error-text") and "value" in content:
            content = content["value"]  # Vercel's box
        result = sdk.ToolResult(
            content="" if content is None else content,
            id=word(node, *_CALL_IDS) or None,
            name=word(node, "name", "toolName") or None,
            error=pick(node, "is_error", "isError") is True,
        )
        self._add(sdk.Message(role="user", results=(result,)))

    def _add(self, new: sdk.Message, goes_on: bool = False) -> None:
        """An answer is one message, and so are the results of its calls."""
        last = self.messages[-1] if self.messages else None
        if last is None or last.role != new.role:
            self.messages.append(new)
        elif goes_on or new.role == "assistant" or (new.results and not last.text):
            gap = "\n" * bool(last.text and new.text and new.role != "assistant")
            self.messages[-1] = attrs.evolve(
                last,
                text=last.text + gap + new.text,
                calls=last.calls + new.calls,
                results=last.results + new.results,
            )
        else:
            self.messages.append(new)


def _role_of(node: dict[str, Any]) -> Role | None:
    named = word(node, "role", "event.name", "type").lower()
    if "function" in node:  # The `type` of a call is "function", as the role of a result is.
        return None
    return _ROLES.get(_AROUND_A_ROLE.sub("", named))


def _is_message(node: dict[str, Any]) -> bool:
    has_content = not node.keys().isdisjoint(("content", "parts", "tool_calls", "toolCalls"))
    return bool(("role" in node or _role_of(node)) and has_content) or _are_parts([node])


def _is_pair(node: Any) -> bool:
    """Whether it is LangChain's short form, `["user", "Hello"]`."""
    is_pair = isinstance(node, list) and len(node) == 2 and isinstance(node[0], str)
    return is_pair and node[0] in _ROLES


def _is_definition(content: Any) -> bool:
    """Whether a "result" is a tool's schema, which is how Langfuse has those of LangChain."""
    return isinstance(content, dict) and any(name in content for name in ("function", *_SCHEMAS))


def _are_parts(parts: list[Any]) -> bool:
    """Whether these are surely parts. A bare `text` could be a member of any JSON."""
    kinds = [_kind(part) for part in parts]
    typed = (kind and (kind != "text" or "type" in p) for kind, p in zip(kinds, parts, strict=True))
    return any(typed)


def _kind(part: Any) -> Literal["call", "result", "thought", "text", ""]:
    if not isinstance(part, dict):
        return ""
    type = word(part, "type", "block_type")
    if type in _RESULTS or pick(part, "function_response", "functionResponse", "toolResult"):
        return "result"
    is_call = "toolName" in part or ("id" in part and "name" in as_object(part.get("function")))
    if type in _CALLS or is_call or pick(part, "function_call", "functionCall", "toolUse"):
        return "call"
    if _THOUGHTS.search(type) or part.get("thought") is True or "reasoningContent" in part:
        return "thought"
    has_text = isinstance(pick(part, "text", *["content", "refusal"] * bool(type)), str)
    return "text" if type in _TEXTS and has_text else ""
